"""A run's walks, cut into numbered passes. A pass depends only on the options, its epoch and its number."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pglite._support.arrays import Rows
from pglite._support.machine import StopFlag
from pglite.graph.walking.routes import Routes
from pglite.graph.walking.sampling import walk_tables
from pglite.graph.walking.walk_options import WalkOptions

MAX_POSITIONS = 1 << 16
# An epoch has at least this many passes, so that a small graph too sees the rate fall and keeps every thread busy.
MIN_PASSES = 64
# Passes that are joined share a learning rate, so an epoch needs as many groups of them.
_MIN_GROUPS = MIN_PASSES

OptionsT = TypeVar("OptionsT", bound=WalkOptions)


class Walks(NamedTuple):
    nodes: Rows  # Its shape is [n_walks, walk_length], and it holds -1 past a dead end.
    lengths: Rows
    done: float  # This is the share of the run's walks that come before these.


class Schedule:
    """Says which walks each pass has. Walks are numbered through all epochs."""

    def __init__(self, n_starts: int, options: WalkOptions, max_positions: int) -> None:
        self._walks_per_epoch = n_starts * options.walks
        if options.max_walks is not None:
            self._walks_per_epoch = min(self._walks_per_epoch, options.max_walks)
        self._n_epochs = options.epochs
        self.walks_per_pass = max(1, min(max_positions // options.walk_length, self._walks_per_epoch // MIN_PASSES))
        self.n_passes = -(-self._walks_per_epoch // self.walks_per_pass)

    def walks_of(self, epoch: int, number: int, n_passes: int = 1) -> range:
        """The walks of `n_passes` passes, from the pass `number` on."""
        epoch_start = epoch * self._walks_per_epoch
        start = number * self.walks_per_pass
        stop = min((number + n_passes) * self.walks_per_pass, self._walks_per_epoch)
        return range(epoch_start + start, epoch_start + stop)

    def done_before(self, walk: int) -> float:
        return walk / (self._n_epochs * self._walks_per_epoch)

    def group_size(self, max_walks: int) -> int:
        """How many passes are joined for a backend that takes up to `max_walks` at once."""
        return max(1, min(max_walks // self.walks_per_pass, self.n_passes // _MIN_GROUPS))

    def groups(self, passes: range, max_walks: int, is_due: Callable[[], bool]) -> Iterator[range]:
        """`passes` in groups of that size. After the first group, it ends as soon as a checkpoint is due."""
        size = self.group_size(max_walks)
        for first in passes[::size]:
            if first > passes.start and is_due():
                return
            yield range(first, min(first + size, passes.stop))


class WalkPlan(Schedule):
    """Makes any pass of walks on request, on any thread."""

    def __init__(
        self,
        routes: Routes,
        options: WalkOptions,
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
        """The compiled walker cannot be pickled, so the receiver makes its own."""
        return vars(self) | {"_walker": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._walker = self.tables.walker()

    def make(self, epoch: int, number: int) -> Walks:
        return self.make_from(self.walks_of(epoch, number))

    def make_from(self, walks: range) -> Walks:
        options = self._options
        nodes, lengths = self._walker.walk(
            self.routes.starts, options.seed, walks.start, len(walks), options.walk_length, self.routes.first_hops
        )
        return Walks(nodes, lengths, self.done_before(walks.start))


def seeded_for_run(options: OptionsT, run: int) -> OptionsT:
    """The options with the seed that a run's walks and negatives use, so that a warm start trains on fresh ones."""
    if run == 1:
        return options
    seed = np.random.SeedSequence([options.seed, run]).generate_state(1, np.uint64)[0]
    return replace(options, seed=int(seed) >> 1)
