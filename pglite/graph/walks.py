"""A run's walks, cut into numbered passes. A pass depends only on the options, its epoch and its number."""

from typing import NamedTuple

import numpy as np

from pglite._arrays import Rows
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.graph.adjacency import Adjacency
from pglite.graph.sampling import make_walker

MAX_POSITIONS = 1 << 16
_MIN_PASSES = 64  # in an epoch, so that a small graph too sees the rate fall and keeps every thread busy


class Walks(NamedTuple):
    nodes: Rows  # [n_walks, walk_length], -1 past a dead end
    lengths: Rows
    done: float  # the share of the run's walks that come before these


class WalkPlan:
    """Makes any pass of walks on request, on any thread."""

    def __init__(
        self, adjacency: Adjacency, options: TrainOptions, n_threads: int, stop: StopFlag | None = None
    ) -> None:
        self._options = options
        self._walker = make_walker(adjacency, options.p, options.q, n_threads, stop)
        self._starts = np.flatnonzero(adjacency.degrees()).astype(np.int32)
        self._n_walks = len(self._starts) * options.walks
        self._walks_per_pass = max(1, min(MAX_POSITIONS // options.walk_length, self._n_walks // _MIN_PASSES))
        self.n_passes = -(-self._n_walks // self._walks_per_pass)

    def make(self, epoch: int, number: int) -> Walks:
        options = self._options
        first = number * self._walks_per_pass
        n_walks = min(self._walks_per_pass, self._n_walks - first)
        first += epoch * self._n_walks
        nodes, lengths = self._walker.walk(self._starts, options.seed, first, n_walks, options.walk_length)
        return Walks(nodes, lengths, first / (options.epochs * self._n_walks))
