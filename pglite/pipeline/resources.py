"""The memory and disk space that a run will need, worked out before it starts."""

from collections.abc import Sequence

from pglite._core.optimizers import first_state
from pglite.backends.backend import Backend, MemoryParts
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.walks import MAX_POSITIONS
from pglite.methods.choice import method_of
from pglite.model.manifest import StoredSpace
from pglite.model.store import StoredModel
from pglite.options.declaration import names_in
from pglite.options.run import RunOptions
from pglite.scratch.files import DiskScratch
from pglite.training.skipgram.effort import PAIRS_IN_A_SWEEP
from pglite.training.tables import padded
from pglite.vectors.features.fusion import fusion_bytes, sampling_bytes

_INDEX_BYTES = 40  # A key, its counters and its places in the hash table take this much just after a growth.
_NODE_BYTES = 48  # This covers a node's addresses, its start, its entry for negatives, and NumPy's temporaries.
_VALUE_BYTES = 6  # This covers a slot value's row number and flags.
_SLOT_ROW_BYTES = 16  # This covers a slot row's key and address.
_HUGE_PAGE = 1 << 21
_EMPTY_TABLE_BYTES = 20_000
_DISK_NODE_BYTES = 60
_WARM_NODE_BYTES = 40
_DISK_FIXED_BYTES = 150_000_000
_FIXED_BYTES = 100_000_000  # Most of this is the Parquet writer's buffers.
_THREAD_BYTES = 100 * MAX_POSITIONS + 12_000_000


def memory_parts(
    graph: TypedGraph,
    options: RunOptions,
    last: StoredModel | None = None,
    *,
    keeps_tables: bool,
) -> MemoryParts:
    """The bytes that a run's parts take, beyond the graph itself. A warm start goes on from `last`."""
    inherited = [] if last is None else last.manifest.spaces
    n_nodes, n_slot_rows, n_slot_values = _count_rows(graph, options, inherited)
    own = method_of(options).needs(options, graph, n_nodes)

    # Edge types are merged for walking, and directed edges are doubled for smoothing.
    n_edge_copies = 1 if len(graph.edge_types) > 1 else 0
    if graph.has_directed_edges:
        n_edge_copies += 2
    entry_bytes = 8 if graph.is_weighted else 4

    row_bytes = _row_bytes(options, "center")
    table_bytes = n_nodes * row_bytes
    for node_type in graph.node_types:
        # A table's last block may be untouched beyond its last huge page, and is never larger than the rest of it.
        table_bytes += min(_HUGE_PAGE, len(node_type.ids) * row_bytes) + _EMPTY_TABLE_BYTES
    slot_row_bytes = _row_bytes(options, "slot") + _SLOT_ROW_BYTES

    vector_bytes = n_nodes * 4 * options.dim
    feature_width = _feature_width(graph, options)
    export_scratch = fusion_bytes(graph.n_nodes, feature_width, options.dim) if feature_width else 0
    if options.output_types is not None or options.output_nodes is not None or inherited:
        export_scratch = max(export_scratch, vector_bytes)  # Choosing or carrying nodes copies the vectors.
    pooled_bytes = 3 * min(n_nodes, MAX_POSITIONS // 2) * 4 * padded(options.dim) if n_slot_values else 0

    # Factoring works on copies of the slots' rows.
    factoring_bytes = 3 * n_slot_rows * 4 * options.dim if options.fuses_features else 0

    slot_bytes = n_slot_values * _VALUE_BYTES + n_slot_rows * slot_row_bytes

    # From disk, each merging of edge types has offsets of its own, and the features are fitted to a sample.
    disk_node_bytes = _DISK_NODE_BYTES + 8 * n_edge_copies + (_WARM_NODE_BYTES if inherited else 0)
    sample_bytes = sampling_bytes(graph.n_nodes, feature_width, options.dim) if feature_width else 0

    return MemoryParts(
        n_nodes=n_nodes,
        keeps_tables=keeps_tables,
        node_tables=len(options.node_roles) * table_bytes,
        slot_tables=slot_bytes,
        vectors=vector_bytes,
        merged_edges=n_edge_copies * (graph.n_entries * entry_bytes + 8 * n_nodes),
        trainer_scratch=own.training + factoring_bytes,
        walked_edges=graph.n_entries * (12 if graph.is_weighted else 4),
        export_scratch=own.exporting + export_scratch,
        each_thread=_THREAD_BYTES + pooled_bytes + own.each_thread,
        bookkeeping=n_nodes * _NODE_BYTES + _FIXED_BYTES,
        last_edges=0 if last is None else 3 * last.edge_bytes,
        from_disk=n_nodes * disk_node_bytes
        + slot_bytes
        + factoring_bytes
        + sample_bytes
        + own.from_disk
        + _DISK_FIXED_BYTES,
    )


def disk_needed(
    graph: TypedGraph, options: RunOptions, last: StoredModel | None, backend: Backend, *, with_text: bool
) -> int:
    """The bytes on disk at the run's peak. A dump of walks is left out, since no one can tell how it compresses."""
    n_nodes, n_slot_rows, _ = _count_rows(graph, options, [] if last is None else last.manifest.spaces)
    own = method_of(options).needs(options, graph, n_nodes)
    tables = own.checkpoint + n_nodes * len(options.node_roles) * _row_bytes(options, "center")
    tables += n_slot_rows * _row_bytes(options, "slot")
    edges = 24 * n_nodes + 8 * graph.n_edges + (0 if last is None else last.edge_bytes)
    bytes_per_number = 4
    if with_text:
        bytes_per_number += 13
    if backend.files_vectors:
        bytes_per_number += 8  # The vectors are then made in up to two more files.
    vectors = n_nodes * options.dim * bytes_per_number
    ids = sum(int(node_type.ids.nbytes) for node_type in graph.node_types)
    if isinstance(graph.scratch, DiskScratch):
        # Training has the rows at work, two checkpoints, its pairs and its tables for steps. The export has one
        # checkpoint, the vectors twice, what features are made from, and the edges' weights and their copy.
        pairs = 8 * PAIRS_IN_A_SWEEP * n_nodes
        training = 3 * tables + pairs + (8 * graph.n_entries if graph.is_weighted else 0)
        copies = 2 + (4 if _feature_width(graph, options) else 0)
        return max(training, tables + copies * vectors + edges + own.parts + 4 * graph.n_entries) + 3 * ids
    # Beside the last checkpoint lies either the next one or the rest of the model.
    return tables + max(tables, vectors + edges + own.parts) + 3 * ids


def _count_rows(graph: TypedGraph, options: RunOptions, inherited: Sequence[StoredSpace]) -> tuple[int, int, int]:
    """The nodes, slot rows and slot values, if the smaller of each old and new space lies within the larger."""
    n_nodes = {node_type.name: len(node_type.ids) for node_type in graph.node_types}
    n_inherited_slot_rows = 0
    for space in inherited:
        if space.kind == "type":
            n_nodes[space.name] = max(space.n_keys, n_nodes.get(space.name, 0))
        else:
            n_inherited_slot_rows += space.n_keys
    names = graph.slots if options.slots is None else names_in(options.slots)
    slots = [slot for name, slot in graph.slots.items() if name in names and slot.kind != "float"]
    n_slot_rows = max(sum(slot.n_distinct for slot in slots), n_inherited_slot_rows)
    return sum(n_nodes.values()), n_slot_rows, sum(len(slot.values) for slot in slots)


def _feature_width(graph: TypedGraph, options: RunOptions) -> int:
    """The columns from which feature vectors are made, if all slots are factored that may be."""
    if options.feature_mix == "off":
        return 0
    slots = [slot for name, slot in graph.slots.items() if options.slots is None or name in names_in(options.slots)]
    width = sum(slot.width for slot in slots if isinstance(slot, FloatSlot))
    has_keys = any(slot.kind != "float" for slot in slots)
    return width + options.dim if has_keys and options.fuses_features else width


def _row_bytes(options: RunOptions, role: str) -> int:
    settings = options.table_settings(role)
    value_bytes = padded(options.dim) * settings.precision // 8
    state_bytes = 4 * len(first_state(settings.optimizer, options.dim))
    return value_bytes + state_bytes + _INDEX_BYTES
