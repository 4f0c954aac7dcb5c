"""What a run will need, worked out before it starts."""

from pglite.config import TrainOptions
from pglite.graph.graph import Graph
from pglite.graph.walks import MAX_POSITIONS
from pglite.model.vectors import smoothing_bytes
from pglite.tables.storage import padded

_INDEX_BYTES = 40  # a key, its counters and its slots, just after a growth
_NODE_BYTES = 48  # addresses, starts, the negatives' table, and NumPy's temporaries
_HUGE_PAGE = 1 << 21
_FIXED_BYTES = 100_000_000  # mostly the Parquet writer's buffers
_THREAD_BYTES = 100 * MAX_POSITIONS + 12_000_000


def memory_needed(graph: Graph, options: TrainOptions, n_threads: int, *, keeps_tables: bool) -> int:
    """Bytes at the run's peak, beyond the graph itself."""
    n_nodes, lists = graph.n_nodes, [edge_type.adjacency for edge_type in graph._edge_types]
    weighted = any(adjacency.weights is not None for adjacency in lists)
    n_entries = sum(len(adjacency.neighbors) for adjacency in lists)
    # Edge types are merged for walking, and directed edges are doubled for smoothing.
    n_copies = (len(lists) > 1) + 2 * graph._directed
    merged = n_copies * (n_entries * 4 * (1 + weighted) + 8 * n_nodes)
    table = n_nodes * (4 * padded(options.dim) + _INDEX_BYTES) + len(graph._node_types) * _HUGE_PAGE
    vectors = n_nodes * 4 * options.dim
    scratch = smoothing_bytes(n_nodes) if options.smooth or graph._directed else 0
    peak = max(2 * merged, 2 * table + 8 * n_entries * weighted, 2 * table * keeps_tables + vectors + scratch)
    return peak + merged + n_nodes * _NODE_BYTES + n_threads * _THREAD_BYTES + _FIXED_BYTES


def disk_needed(graph: Graph, options: TrainOptions) -> int:
    return 3 * (graph.n_nodes * 4 * options.dim + sum(int(each.ids.nbytes) for each in graph._node_types))
