"""How often training meets each node, which bounds how much of it can go on at once."""

from typing import NamedTuple

import numpy as np

from pglite._support.arrays import Floats
from pglite._support.machine import thread_count
from pglite.graph.walking.sampling import negative_weights
from pglite.training.skipgram.task import SkipGramTask

_SAMPLE_POSITIONS = 1 << 21


class Visits(NamedTuple):
    shares: Floats  # This is each node's share of the walks' positions or of the negatives, whichever is larger.
    n_nodes: int  # Walks reach at least this many.


def expected_visits(task: SkipGramTask) -> Visits:
    """An estimate from real walks, since metapaths, start nodes and directed edges can keep them to a corner."""
    graph = task.graph
    options = task.options
    first_epoch = task.walks.walks_of(0, 0, task.walks.n_passes)
    nodes = task.walks.make_from(first_epoch[: _SAMPLE_POSITIONS // options.walk_length]).nodes
    shares = np.bincount(nodes[nodes >= 0], minlength=graph.n_nodes).astype(np.float32)
    is_reached = shares > 0
    is_reached[task.walks.routes.starts] = True
    shares /= shares.sum()
    n_threads = thread_count(options.threads)
    weights = negative_weights(graph.undirected, graph.type_offsets, options.negative_power, n_threads)
    for node_type in graph.node_types:
        walked = shares[node_type.nodes]
        drawn = weights[node_type.nodes]
        np.maximum(walked, drawn * (walked.sum() / drawn.sum()), out=walked)
    return Visits(shares, int(is_reached.sum()))
