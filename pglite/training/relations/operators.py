"""The trainer of the form "operators". Its unit of work is one step of a few blocks."""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._support.machine import thread_count
from pglite.options.run import RunOptions
from pglite.training.relations.learner import OperatorLearner, first_weights
from pglite.training.relations.lesson import TripleLesson
from pglite.training.relations.log import TripleLog
from pglite.training.relations.rows import NodeRows
from pglite.training.relations.scorer import Operators
from pglite.training.relations.search import OperatorSearch
from pglite.training.relations.settings import FormTrial, OperatorSettings, RelationState
from pglite.training.relations.tuning import TuningTriples
from pglite.training.slot_index import SlotIndex
from pglite.training.slot_pooling import SlotRows
from pglite.training.table_group import TableGroup
from pglite.training.trainer import CURVE_POINTS, Advance, Arrays, Diverged, Trainer, TrainState

WAYS = "ways"  # The tables keep the ways' weights under this name.
_LESSON_ENTRY_BYTES = 30  # This covers an entry's count, its place in its group, and that in an epoch.
_SPARE_BYTES = 64 << 20

# It takes the tables, and the bytes that the trainer is still to take.
MakeRows: TypeAlias = Callable[[TableGroup, int], NodeRows]


class Fit(NamedTuple):
    log: TripleLog
    settings: OperatorSettings
    is_new: NDArray[np.bool_] | None = None  # A warm start's rows have learned all entries but these.


class OperatorTrainer(Trainer):
    """Given tuning triples, it tries settings and adds their trials to the state. Otherwise it does one fit."""

    def __init__(
        self, work: TuningTriples | Fit, plain_way: int | None, options: RunOptions, make_rows: MakeRows
    ) -> None:
        self._make_rows = make_rows
        self._work = work
        self._plain_way = plain_way
        self._options = options
        self._n_threads = thread_count(options.threads)
        self._search = OperatorSearch(len(work.log.triples))
        self._lesson: TripleLesson | None = None

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        self._progress = state.relations = state.relations or RelationState()
        self._state = state
        self._tables = tables
        self._slots = slots
        self._seed = [self._options.seed, tables.run]
        log = self._work.log
        weights = first_weights(log.triples.n_ways, self._options.dim, self._plain_way, self._seed)
        if WAYS in tables.dense:
            stored = tables.dense[WAYS].reshape(2, -1, weights.shape[2])
            weights[:, : stored.shape[1]] = stored
        tables.dense = {WAYS: weights.ravel()}
        slot_rows = None if slots is None else SlotRows(slots, tables.addresses("slot"), self._options)
        self._rows = self._make_rows(tables, len(log.triples) * _LESSON_ENTRY_BYTES + _SPARE_BYTES)
        self._learner = OperatorLearner(self._rows, slot_rows, weights, self._plain_way, self._options, self._n_threads)
        if saved is None:
            self._begin_lesson()
        else:
            self._lesson = self._next_lesson()
            self._rows.squares[:] = saved["squares"]
            self._fit_steps_to_lesson()
        return 0

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        progress = self._progress
        work = self._work
        while (lesson := self._lesson) is not None:
            if progress.n_steps < lesson.n_steps:
                self._step(lesson)
            share = 1 if isinstance(work, Fit) else lesson.settings.epochs / self._search.n_epochs
            if progress.n_steps == lesson.n_steps:
                self._end_lesson(lesson)
            yield Advance(share / max(lesson.n_steps, 1))
            if is_due():
                return

    def is_searching(self) -> bool:
        return self._lesson is not None

    def is_done(self) -> bool:
        return self._lesson is None

    def finish(self) -> None:
        self._tables.mark_linked(self._work.log.degrees > 0, self._slots)
        self._state.losses = [loss / n_steps for loss, n_steps in self._state.curve if n_steps]

    def snapshot(self) -> Arrays:
        if self.is_done():
            return {}
        self._rows.hold(())
        return {"squares": self._rows.squares}

    def _fit_steps_to_lesson(self) -> None:
        """With other partitions a lesson has other steps, and goes on from the same share of them."""
        progress = self._progress
        n_steps = 0 if self._lesson is None else self._lesson.n_steps
        if progress.of_steps:
            progress.n_steps = progress.n_steps * n_steps // progress.of_steps
        progress.of_steps = n_steps

    def _next_lesson(self) -> TripleLesson | None:
        work = self._work
        if isinstance(work, Fit):
            return TripleLesson(work.log, work.settings, self._seed, work.is_new, self._rows.partitions)
        settings = self._search.next_settings(self._progress.trials)
        return None if settings is None else TripleLesson(work.log, settings, self._seed, None, self._rows.partitions)

    def _begin_lesson(self) -> None:
        work = self._work
        self._lesson = self._next_lesson()
        self._progress.n_steps = 0
        self._fit_steps_to_lesson()
        self._state.curve = [(0.0, 0.0)] * CURVE_POINTS
        if isinstance(work, Fit) and work.is_new is not None:
            self._learner.calm(work.log.triples.filter(~work.is_new).degrees())
        elif self._lesson is not None:
            self._learner.reset(self._seed)

    def _step(self, lesson: TripleLesson) -> None:
        number = self._progress.n_steps
        loss = self._learner.step(lesson, number)
        if not np.isfinite(loss):
            raise Diverged(self._options, f"the loss of the relations became {loss}")
        point = number * CURVE_POINTS // lesson.n_steps
        total, n_steps = self._state.curve[point]
        self._state.curve[point] = (total + loss, n_steps + 1)
        self._progress.n_steps += 1

    def _end_lesson(self, lesson: TripleLesson) -> None:
        self._lesson = None
        if isinstance(self._work, Fit):
            self._rows.hold(())
            del self._learner, self._rows  # Whatever comes next needs none of their memory.
            return
        verdict = self._work.judge(self._learner.vectors(), Operators(self._learner.weights), self._n_threads)
        self._progress.trials.append(FormTrial("operators", *verdict, lesson.settings))
        self._begin_lesson()
