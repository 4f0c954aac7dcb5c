"""A run's walks, cut into numbered passes. A pass depends only on the options, its epoch and its number."""

from typing import NamedTuple

from pglite._arrays import Rows
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.graph.routes import Routes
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
        self,
        routes: Routes,
        options: TrainOptions,
        n_threads: int,
        stop: StopFlag | None = None,
        max_positions: int = MAX_POSITIONS,
    ) -> None:
        self.routes = routes
        self._options = options
        self._walker = make_walker(routes.hops, options.p, options.q, n_threads, stop)
        self._n_walks = len(routes.starts) * options.walks
        if options.max_walks is not None:
            self._n_walks = min(self._n_walks, options.max_walks)
        self._walks_per_pass = max(1, min(max_positions // options.walk_length, self._n_walks // _MIN_PASSES))
        self.n_passes = -(-self._n_walks // self._walks_per_pass)

    def make(self, epoch: int, number: int) -> Walks:
        options = self._options
        first = number * self._walks_per_pass
        n_walks = min(self._walks_per_pass, self._n_walks - first)
        first += epoch * self._n_walks
        nodes, lengths = self._walker.walk(
            self.routes.starts, options.seed, first, n_walks, options.walk_length, self.routes.first_hops
        )
        return Walks(nodes, lengths, first / (options.epochs * self._n_walks))
