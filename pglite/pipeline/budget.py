"""What a run will need, worked out before it starts."""

from pglite.config import TrainOptions
from pglite.graph.graph import Graph
from pglite.model.vectors import smoothing_bytes
from pglite.tables.sparse_table import padded
from pglite.training.passes import MAX_POSITIONS

_INDEX_BYTES = 40  # a key and its slots, just after a growth
_NODE_BYTES = 48  # addresses, starts, the negatives' table, and NumPy's temporaries
_FIXED_BYTES = 120_000_000  # file buffers, and the huge page at the end of each block
_THREAD_BYTES = 100 * MAX_POSITIONS + 12_000_000


def memory_needed(graph: Graph, options: TrainOptions, n_threads: int, *, keeps_tables: bool) -> int:
    """Bytes at the run's peak, beyond the graph itself."""
    n_nodes, adjacency = graph.n_nodes, graph.adjacency
    table = n_nodes * (4 * padded(options.dim) + _INDEX_BYTES)
    vectors = n_nodes * 4 * options.dim
    aliases = 0 if adjacency.weights is None else 8 * len(adjacency.neighbors)
    both_ways = 2 * adjacency.nbytes if graph.directed else 0
    scratch = smoothing_bytes(n_nodes) if options.smooth or graph.directed else 0
    peak = max(both_ways, 2 * table + aliases, 2 * table * keeps_tables + vectors + scratch)
    return peak + both_ways + n_nodes * _NODE_BYTES + n_threads * _THREAD_BYTES + _FIXED_BYTES


def disk_needed(graph: Graph, options: TrainOptions) -> int:
    return 3 * (graph.n_nodes * 4 * options.dim + int(graph.ids.nbytes))
