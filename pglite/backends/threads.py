"""Trains on this process's threads, in place in the tables."""

from collections.abc import Callable, Generator
from contextlib import closing
from itertools import takewhile

from pglite._core import skipgram
from pglite._machine import StopFlag, ordered_map, thread_count
from pglite.graph.walks import WalkPlan
from pglite.training.skipgram.kernel import Outcome, items_of, train_pass
from pglite.training.skipgram.passes import Pass, PassPlan
from pglite.training.skipgram.task import Task


class ThreadRunner:
    """Each thread makes a pass and trains it without locks, so a run repeats exactly on one thread only."""

    def __init__(self, task: Task) -> None:
        self._task, self._stop, self._n_threads = task, StopFlag(), thread_count(task.options.threads)
        walks = WalkPlan(task.routes, task.options, self._n_threads, self._stop, task.max_positions)
        self._plan = PassPlan(task.graph, walks, task.options, has_slots=task.slots is not None)
        self._sides = {role: family.side() for role, family in task.families.items()}

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        numbers = iter(passes)  # one is drawn only to be trained, so those that are done are the first ones

        def goes_on(turn: int) -> bool:
            return turn == passes.start or not is_due()

        def train_next(turn: int) -> Outcome | None:
            return self.train_pass(self._plan.make(epoch, next(numbers))) if goes_on(turn) else None

        with closing(ordered_map(train_next, takewhile(goes_on, passes), self._n_threads, self._stop.set)) as outcomes:
            yield from filter(None, outcomes)

    def train_pass(self, work: Pass) -> Outcome:
        task = self._task
        task.coverage.add(work)
        items, bags = items_of(work, task.slots, task.options)
        sides = {role: self._sides[role].take(own) for role, own in items.items()}
        return train_pass(skipgram.train, work, sides, bags, task.method, task.options, self._stop)

    def sync(self) -> None:
        """The tables are trained in place."""
