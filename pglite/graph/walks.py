"""A run's walks, cut into numbered passes. A pass depends only on the options, its epoch and its number."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from pglite._arrays import Rows
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.graph.routes import Routes
from pglite.graph.sampling import walk_tables

MAX_POSITIONS = 1 << 16
MIN_PASSES = 64  # in an epoch, so that a small graph too sees the rate fall and keeps every thread busy


class Walks(NamedTuple):
    nodes: Rows  # [n_walks, walk_length], -1 past a dead end
    lengths: Rows
    done: float  # the share of the run's walks that come before these


class Schedule:
    """Which walks each pass has. Walks are numbered through all epochs."""

    def __init__(self, n_starts: int, options: TrainOptions, max_positions: int) -> None:
        self._n_walks = min(n_starts * options.walks, options.max_walks or 1 << 62)  # in an epoch
        self._n_epochs = options.epochs
        self.walks_per_pass = max(1, min(max_positions // options.walk_length, self._n_walks // MIN_PASSES))
        self.n_passes = -(-self._n_walks // self.walks_per_pass)

    def walks_of(self, epoch: int, number: int, n_passes: int = 1) -> range:
        before, last = epoch * self._n_walks, min((number + n_passes) * self.walks_per_pass, self._n_walks)
        return range(before + number * self.walks_per_pass, before + last)

    def done_before(self, walk: int) -> float:
        return walk / (self._n_epochs * self._n_walks)


class WalkPlan(Schedule):
    """Makes any pass of walks on request, on any thread."""

    def __init__(
        self,
        routes: Routes,
        options: TrainOptions,
        n_threads: int,
        stop: StopFlag | None = None,
        max_positions: int = MAX_POSITIONS,
    ) -> None:
        super().__init__(len(routes.starts), options, max_positions)
        self.routes = routes
        self._options = options
        self.tables = walk_tables(routes.hops, options.p, options.q, n_threads)
        self._walker = self.tables.walker(stop)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_walker": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _walker=state["tables"].walker())

    def make(self, epoch: int, number: int) -> Walks:
        return self.make_from(self.walks_of(epoch, number))

    def make_from(self, walks: range) -> Walks:
        options = self._options
        nodes, lengths = self._walker.walk(
            self.routes.starts, options.seed, walks.start, len(walks), options.walk_length, self.routes.first_hops
        )
        return Walks(nodes, lengths, self.done_before(walks.start))


def seeded_for_run(options: TrainOptions, run: int) -> TrainOptions:
    """The options with the seed that a run's walks and negatives use, so that a warm start trains on fresh ones."""
    if run == 1:
        return options
    seed = np.random.SeedSequence([options.seed, run]).generate_state(1, np.uint64)[0]
    return msgspec.structs.replace(options, seed=int(seed) >> 1)
