"""How often training meets each node, which bounds how much of it can go on at once."""

from typing import NamedTuple

import numpy as np

from pglite._arrays import Floats, Offsets
from pglite._machine import thread_count
from pglite.graph.sampling import negative_weights
from pglite.graph.walks import WalkPlan
from pglite.training.skipgram.task import Task

_SAMPLE_POSITIONS = 1 << 21


class Visits(NamedTuple):
    shares: Floats  # each node's, of the walks' positions or of the negatives, whichever is larger
    n_nodes: int  # that walks reach, at least


def expected_visits(task: Task, plan: WalkPlan, type_offsets: Offsets) -> Visits:
    """From real walks. Metapaths, start nodes and directed edges can keep them to a corner of the graph."""
    graph, options = task.graph, task.options
    nodes = plan.make_from(plan.walks_of(0, 0, plan.n_passes)[: _SAMPLE_POSITIONS // options.walk_length]).nodes
    shares = np.bincount(nodes[nodes >= 0], minlength=graph.n_nodes).astype(np.float32)
    reached = shares > 0
    reached[task.routes.starts] = True
    shares /= shares.sum()
    drawn = negative_weights(graph.undirected, type_offsets, options.negative_power, thread_count(options.threads))
    cuts = type_offsets[1:-1]
    for own, weights in zip(np.split(shares, cuts), np.split(drawn, cuts), strict=True):
        np.maximum(own, weights * (own.sum() / weights.sum()), out=own)
    return Visits(shares, int(reached.sum()))
