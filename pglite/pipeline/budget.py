"""The memory and disk space that a run will need, worked out before it starts."""

from collections.abc import Sequence
from typing import NamedTuple

from pglite._core.optimizers import first_state
from pglite._support.machine import ceil_div
from pglite.backends.backend import Backend, MemoryParts
from pglite.config import NATIVE_LAYERS, TrainOptions, names_in
from pglite.graph.slots import FloatSlot
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import MAX_POSITIONS
from pglite.model.fusion import fusion_bytes
from pglite.model.smoothing import smoothing_bytes
from pglite.model.stored_tables import StoredSpace
from pglite.training.gnn.trainer import MOST_PAIRS, pass_positions
from pglite.training.tables import node_roles, optimizer_of, padded, precision_of

_INDEX_BYTES = 40  # A key, its counters and its places in the hash table take this much just after a growth.
_NODE_BYTES = 48  # This covers a node's addresses, its start, its entry for negatives, and NumPy's temporaries.
_VALUE_BYTES = 6  # This covers a slot value's row number and flags.
_SLOT_ROW_BYTES = 16  # This covers a slot row's key and address.
_RANKING_NODE_BYTES = 100  # This covers a node's scales, masses and drawn negatives in --task recommend.
_TORCH_COPIES = 4  # PyTorch keeps each edge's message and each relation's steps for the way back.
_HUGE_PAGE = 1 << 21
_EMPTY_TABLE_BYTES = 20_000
_FIXED_BYTES = 100_000_000  # Most of this is the Parquet writer's buffers.
_THREAD_BYTES = 100 * MAX_POSITIONS + 12_000_000


class _RowCounts(NamedTuple):
    n_nodes: int
    n_slot_rows: int
    n_slot_values: int


def memory_parts(
    graph: TypedGraph,
    options: TrainOptions,
    inherited: Sequence[StoredSpace] = (),
    *,
    keeps_tables: bool,
) -> MemoryParts:
    """The bytes that a run's parts take, beyond the graph itself. `inherited` are a warm start's spaces."""
    n_nodes, n_slot_rows, n_slot_values = _count_rows(graph, options, inherited)
    is_weighted = any(edge_type.lists.weights is not None for edge_type in graph.edge_types)
    n_entries = sum(len(edge_type.lists.neighbors) for edge_type in graph.edge_types)

    # Edge types are merged for walking, and directed edges are doubled for smoothing.
    n_edge_copies = 1 if len(graph.edge_types) > 1 else 0
    if graph.has_directed_edges:
        n_edge_copies += 2
    entry_bytes = 8 if is_weighted else 4
    step_bytes = 0
    if is_weighted:
        step_bytes = 8 if (options.p, options.q) == (1, 1) else 16

    row_bytes = _row_bytes(options, "center")
    table_bytes = n_nodes * row_bytes
    for node_type in graph.node_types:
        # A table's last block may be untouched beyond its last huge page, and is never larger than the rest of it.
        table_bytes += min(_HUGE_PAGE, len(node_type.ids) * row_bytes) + _EMPTY_TABLE_BYTES
    slot_row_bytes = _row_bytes(options, "slot") + _SLOT_ROW_BYTES

    vector_bytes = n_nodes * 4 * options.dim
    export_scratch = smoothing_bytes(n_nodes) if options.smooth and options.smoothing != "rounds" else 0
    feature_width = _feature_width(graph, options)
    if feature_width:
        export_scratch += fusion_bytes(graph.n_nodes, feature_width, options.dim)
    if options.output_types is not None or options.output_nodes is not None or inherited:
        export_scratch = max(export_scratch, vector_bytes)  # Choosing or carrying nodes copies the vectors.
    pooled_bytes = 3 * min(n_nodes, MAX_POSITIONS // 2) * 4 * padded(options.dim) if n_slot_values else 0

    trainer_scratch = n_entries * step_bytes
    if options.smooth:
        trainer_scratch += 3 * n_slot_rows * 4 * options.dim  # Factoring works on copies of the slots' rows.
    if options.task == "recommend":
        packed_bytes = _packed_bytes(n_nodes, options)
        # Training has four packed matrices and one of floats. It keeps its links with and without the validation edges.
        link_bytes = 8 * n_entries * (2 if graph.has_directed_edges else 1)
        trainer_scratch = 6 * packed_bytes + 2 * link_bytes + n_nodes * _RANKING_NODE_BYTES
        export_scratch += 3 * packed_bytes + link_bytes

    batch_bytes = 0
    if options.gnn is not None:
        list_bytes = n_entries * (16 if is_weighted else 4) + 8 * n_nodes * (1 + len(graph.edge_types))
        batch_bytes = _gnn_batch_bytes(graph, n_entries, options)
        trainer_scratch += list_bytes
        if options.gnn not in NATIVE_LAYERS:  # Batches take turns then.
            trainer_scratch += _TORCH_COPIES * batch_bytes
            batch_bytes = 0
        layer_bytes = len(options.hop_fanouts()[0]) * vector_bytes
        export_scratch += list_bytes + layer_bytes * (3 if inherited else 1)  # Carrying reads the last run's too.

    return MemoryParts(
        n_nodes=n_nodes,
        keeps_tables=keeps_tables,
        node_tables=len(node_roles(options)) * table_bytes,
        slot_tables=n_slot_values * _VALUE_BYTES + n_slot_rows * slot_row_bytes,
        vectors=vector_bytes,
        merged_edges=n_edge_copies * (n_entries * entry_bytes + 8 * n_nodes),
        trainer_scratch=trainer_scratch,
        walked_edges=n_entries * (12 if is_weighted else 4),
        export_scratch=export_scratch,
        each_thread=_THREAD_BYTES + pooled_bytes + batch_bytes,
        bookkeeping=n_nodes * _NODE_BYTES + _FIXED_BYTES,
    )


def disk_needed(
    graph: TypedGraph, options: TrainOptions, inherited: Sequence[StoredSpace], backend: Backend, *, with_text: bool
) -> int:
    """The bytes on disk at the run's peak. A dump of walks is left out, since no one can tell how it compresses."""
    n_nodes, n_slot_rows, _ = _count_rows(graph, options, inherited)
    tables = n_nodes * len(node_roles(options)) * _row_bytes(options, "center")
    tables += n_slot_rows * _row_bytes(options, "slot")
    edges = 16 * n_nodes + 8 * graph.n_edges
    if options.task == "recommend":
        edges += 8 * n_nodes + 8 * graph.n_edges
        tables += _packed_bytes(n_nodes, options)  # A checkpoint holds the optimizer's moments too.
    bytes_per_number = 4
    if options.gnn is not None:
        bytes_per_number += 4 * len(options.hop_fanouts()[0])
    if with_text:
        bytes_per_number += 13
    if not backend.has_local_tables:
        bytes_per_number += 8  # The vectors are then made in up to two more files.
    vectors = n_nodes * options.dim * bytes_per_number
    ids = sum(int(node_type.ids.nbytes) for node_type in graph.node_types)
    # Beside the last checkpoint lies either the next one or the rest of the model.
    return tables + max(tables, vectors + edges) + 3 * ids


def _count_rows(graph: TypedGraph, options: TrainOptions, inherited: Sequence[StoredSpace]) -> _RowCounts:
    """It assumes that the smaller of each old and new space lies within the larger."""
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
    return _RowCounts(sum(n_nodes.values()), n_slot_rows, sum(len(slot.values) for slot in slots))


def _feature_width(graph: TypedGraph, options: TrainOptions) -> int:
    """The columns from which feature vectors are made, if all slots are factored that may be."""
    if options.feature_mix == "off":
        return 0
    slots = [slot for name, slot in graph.slots.items() if options.slots is None or name in names_in(options.slots)]
    width = sum(slot.width for slot in slots if isinstance(slot, FloatSlot))
    has_keys = any(slot.kind != "float" for slot in slots)
    return width + options.dim if has_keys and options.smooth else width


def _gnn_batch_bytes(graph: TypedGraph, n_entries: int, options: TrainOptions) -> int:
    """A batch's inputs, outputs and their gradients, if each node has the graph's mean degree."""
    n_nodes = max(graph.n_nodes, 1)  # validate estimates an empty graph too.
    n_types = len(graph.edge_types)
    # All layers but LightGCN keep a result for each relation, and an edge type is usually two relations.
    rows_per_target = 4 if options.gnn == "lightgcn" else 4 + 2 * n_types
    n_reached = float(min(n_nodes, pass_positions(options)))
    n_rows = 2.0 * MOST_PAIRS if options.simgcl else 0.0
    for fanout in options.hop_fanouts()[0]:
        n_rows += rows_per_target * n_reached
        n_reached = min(n_nodes, n_reached * (1 + min(fanout * n_types, n_entries / n_nodes)))
    return int((n_rows + 3 * n_reached) * 4 * options.dim)


def _packed_bytes(n_nodes: int, options: TrainOptions) -> int:
    """The size of one of the propagation trainer's matrices."""
    return n_nodes * 2 * ceil_div(options.dim, 16) * 16


def _row_bytes(options: TrainOptions, role: str) -> int:
    value_bytes = padded(options.dim) * precision_of(options, role) // 8
    state_bytes = 4 * len(first_state(optimizer_of(options, role), options.dim))
    return value_bytes + state_bytes + _INDEX_BYTES
