"""Training and smoothing on this process's threads."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import skipgram, smoothing
from pglite._support.arrays import Floats, zero_matrix
from pglite._support.machine import run_parts, thread_count
from pglite.graph.adjacency import Adjacency
from pglite.training.pairs.trainer import in_turns
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.kernel import Outcome, rows_of, train_pass
from pglite.training.skipgram.passes import Pass
from pglite.training.skipgram.task import SkipGramTask

_PART_EDGES = 1 << 17
_ROW_PART_EDGES = 1 << 16

_FEWEST_SHARED_ROWS = 8


class ThreadRunner:
    """Each thread makes a pass and trains it without locks, so a run repeats exactly on one thread only."""

    def __init__(self, task: SkipGramTask) -> None:
        self._task = task
        self._sides = {role: task.tables.addresses(role) for role in task.tables.roles}

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        task = self._task
        # Threads that all update the same few rows overshoot, and have no work worth sharing.
        is_tiny = all(len(side.rows) < _FEWEST_SHARED_ROWS for side in self._sides.values())
        n_threads = 1 if is_tiny else thread_count(task.options.threads)

        def train_pass(number: int) -> Outcome:
            return self.train_pass(task.passes.make(epoch, number))

        return in_turns(train_pass, passes, is_due, n_threads, task.stop)

    def train_pass(self, work: Pass) -> Outcome:
        task = self._task
        task.coverage.add(work)
        numbers, bags = rows_of(work, task.slots, task.options)
        sides = {role: self._sides[role].take(numbers[role]) for role in numbers}
        return train_pass(skipgram.train, work, sides, bags, task.settings, task.options, task.stop)

    def sync(self) -> None:
        """There is nothing to do, since the tables are trained in place."""


class ThreadAverager:
    """Smoothing treats columns separately, so it needs room for two blocks of them and no second matrix."""

    def __init__(self, adjacency: Adjacency, n_threads: int) -> None:
        self.width = smoothing.BLOCK_WIDTH
        self._adjacency = adjacency
        self._strengths = adjacency.strengths()
        self._parts = list(adjacency.parts(_PART_EDGES))
        self._n_threads = n_threads
        self._blocks = np.split(zero_matrix(2 * adjacency.n_nodes, smoothing.BLOCK_WIDTH), 2)

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        before, after = self._blocks
        width = columns.shape[1]
        run_parts(lambda part: np.copyto(before[part, :width], columns[part]), self._parts, self._n_threads)
        before[:, width:] = 0
        for _ in range(n_steps):
            run_parts(partial(self._step, before, after), self._parts, self._n_threads)
            before, after = after, before
            after_step()
        return before[:, :width]

    def _step(self, before: Floats, after: Floats, part: slice) -> None:
        edges = self._adjacency
        smoothing.average(
            edges.offsets, edges.neighbors, edges.weights, self._strengths, before, after, part.start, part.stop
        )


class ThreadRowAverager:
    def __init__(self, adjacency: Adjacency, n_threads: int) -> None:
        self._lists = (adjacency.offsets, adjacency.neighbors, adjacency.weights, adjacency.strengths())
        self._parts = list(adjacency.parts(_ROW_PART_EDGES))
        self._n_threads = n_threads

    def run(
        self,
        halves: NDArray[np.uint16],
        n_steps: int,
        own_share: float,
        sharpness: float,
        after_step: Callable[[], None],
    ) -> int:
        kernel = chosen_kernel()

        def average(source: int, part: slice) -> None:
            smoothing.average_halves(kernel, *self._lists, halves, source, own_share, sharpness, part.start, part.stop)

        for step in range(n_steps):
            run_parts(partial(average, step % 2), self._parts, self._n_threads)
            after_step()
        return n_steps % 2
