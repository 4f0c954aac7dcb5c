"""What a run will need, worked out before it starts."""

from collections.abc import Sequence

from pglite._core.optimizers import first_state
from pglite.backends.cuda.runner import pinned_bytes
from pglite.backends.ray.worker import pass_positions
from pglite.config import TrainOptions, names_in
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import MAX_POSITIONS
from pglite.model.smoothing import smoothing_bytes
from pglite.model.stored_tables import StoredSpace
from pglite.training.skipgram.passes import padded

_INDEX_BYTES = 40  # a key, its counters and its slots, just after a growth
_NODE_BYTES = 48  # addresses, starts, the negatives' table, and NumPy's temporaries
_VALUE_BYTES = 6  # a slot value's row number, and flags
_HOME_BYTES = 32  # with workers: a node's shard and place, and their sorting
_CARGO_BYTES = 14  # for each number of a pass's rows: a float, and five packed copies on their way
_HUGE_PAGE = 1 << 21
_TABLE_BYTES = 20_000  # an empty table's objects and first blocks
_FIXED_BYTES = 100_000_000  # mostly the Parquet writer's buffers
_THREAD_BYTES = 100 * MAX_POSITIONS + 12_000_000


def memory_needed(
    graph: TypedGraph,
    options: TrainOptions,
    n_threads: int,
    inherited: Sequence[StoredSpace] = (),
    *,
    keeps_tables: bool,
) -> int:
    """Bytes at the run's peak, beyond the graph itself."""
    n_values, n_rows = _slot_sizes(graph, options)
    n_nodes, n_rows = _with_inherited(graph, n_rows, inherited)
    lists = [edge_type.lists for edge_type in graph.edge_types]
    weighted = any(adjacency.weights is not None for adjacency in lists)
    n_entries = sum(len(adjacency.neighbors) for adjacency in lists)
    # Edge types are merged for walking, and directed edges are doubled for smoothing.
    n_copies = (len(lists) > 1) + 2 * graph.has_directed_edges
    merged = n_copies * (n_entries * 4 * (1 + weighted) + 8 * n_nodes)
    row_bytes = _row_bytes(options, options.optimizer)
    # A table's last block may be untouched beyond its last huge page, and is never larger than the rest of the table.
    slack = sum(min(_HUGE_PAGE, len(each.ids) * row_bytes) + _TABLE_BYTES for each in graph.node_types)
    tables = _n_roles(options) * (n_nodes * row_bytes + slack)
    step_tables = n_entries * weighted * (8 if (options.p, options.q) == (1, 1) else 16)
    vectors = n_nodes * 4 * options.dim
    scratch = smoothing_bytes(n_nodes) if options.smooth else 0
    if options.output_types is not None or options.output_nodes is not None or inherited:
        scratch = max(scratch, vectors)
    composing = tables // _n_roles(options) + vectors
    peak = max(2 * merged, tables + step_tables, composing, tables * keeps_tables + vectors + scratch)
    slots = n_values * _VALUE_BYTES + n_rows * (_row_bytes(options, options.slot_optimizer) + 16)
    if options.workers is not None:
        driver = max(2 * merged, scratch) + merged + n_nodes * (_NODE_BYTES + _HOME_BYTES) + _FIXED_BYTES
        cargo = min(3 * pass_positions(n_nodes, options), _n_roles(options) * n_nodes) * options.dim * _CARGO_BYTES
        actors = tables + slots + n_entries * 4 * (1 + 2 * weighted) + options.workers * cargo
        return driver + keeps_tables * (tables + slots + vectors) + (options.ray_address is None) * actors
    pooled = 3 * min(n_nodes, MAX_POSITIONS // 2) * 4 * padded(options.dim) * bool(n_values)
    peak += pinned_bytes(options, n_nodes) if options.device == "cuda" else 0
    return peak + merged + slots + n_nodes * _NODE_BYTES + n_threads * (_THREAD_BYTES + pooled) + _FIXED_BYTES


def disk_needed(graph: TypedGraph, options: TrainOptions, inherited: Sequence[StoredSpace], *, with_text: bool) -> int:
    """Without any dump of walks, which compresses by an amount that cannot be told."""
    id_bytes = sum(int(each.ids.nbytes) for each in graph.node_types)
    n_nodes, n_slot_rows = _with_inherited(graph, _slot_sizes(graph, options)[1], inherited)
    tables = n_nodes * _n_roles(options) * _row_bytes(options, options.optimizer)
    tables += n_slot_rows * _row_bytes(options, options.slot_optimizer)
    edges = 16 * n_nodes + int(8 * graph.n_edges / (1 - options.holdout)) if options.holdout else 0
    # A checkpoint is written before the last one goes. With workers, vectors are made in up to two more files.
    vectors = n_nodes * (4 + 13 * with_text + 8 * bool(options.workers)) * options.dim
    return tables + max(tables, vectors + edges) + 3 * id_bytes


def _with_inherited(graph: TypedGraph, n_slot_rows: int, inherited: Sequence[StoredSpace]) -> tuple[int, int]:
    """Nodes and slot rows, if the smaller of each old and new space lies within the larger."""
    n_nodes = {each.name: len(each.ids) for each in graph.node_types}
    n_nodes |= {each.name: max(each.n_keys, n_nodes.get(each.name, 0)) for each in inherited if each.kind == "type"}
    return sum(n_nodes.values()), max(n_slot_rows, sum(each.n_keys for each in inherited if each.kind == "slot"))


def _n_roles(options: TrainOptions) -> int:
    return 1 if options.shared_table else 2


def _row_bytes(options: TrainOptions, optimizer: str) -> int:
    return 4 * (padded(options.dim) + len(first_state(optimizer, options.dim))) + _INDEX_BYTES


def _slot_sizes(graph: TypedGraph, options: TrainOptions) -> tuple[int, int]:
    """The values of the slots that are trained, and how many are distinct."""
    names = graph.slots if options.slots is None else names_in(options.slots)
    slots = [slot for name, slot in graph.slots.items() if name in names and slot.kind != "float"]
    return sum(len(slot.values) for slot in slots), sum(slot.n_distinct for slot in slots)
