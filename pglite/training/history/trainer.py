"""The trainer of --task recommend for edges with times. It learns histories around the work of that of tastes."""

import logging
from collections.abc import Callable, Generator
from typing import TypeAlias

import msgspec
import numpy as np

from pglite._core.row_store import read_rows
from pglite._support.arrays import Floats
from pglite._support.machine import thread_count
from pglite.options.run import HISTORY_ROLES, RunOptions
from pglite.training.history.encoder import Encoder, Head
from pglite.training.history.learner import HistoryLearner, Lesson, Weights, closing_lesson, first_lesson
from pglite.training.history.log import EventLog, Rehearsal
from pglite.training.history.settings import HistorySettings, HistoryState
from pglite.training.history.weighing import Pairing, Weigher
from pglite.training.propagation.learner import scale_rows
from pglite.training.propagation.trainer import Judge, PropagationTrainer
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Advance, Arrays, Diverged, Trainer, TrainState

HEAD = "history"
MakeTastes: TypeAlias = Callable[[Judge | None], PropagationTrainer]

_TASTE_SHARE = 0.25  # The progress bar gives the tastes this share.
_SAMPLE_ROWS = 1 << 13

log = logging.getLogger("pglite")


class HistoryTrainer(Trainer):
    """A fresh run has a `rehearsal`, on which it chooses its settings. A warm start keeps the `inherited` ones."""

    def __init__(
        self,
        events: EventLog,
        rehearsal: Rehearsal | None,
        inherited: HistorySettings | None,
        make_tastes: MakeTastes,
        options: RunOptions,
    ) -> None:
        self._log = events
        self._rehearsal = rehearsal
        self._inherited = inherited
        self._options = options
        self._n_threads = thread_count(options.threads)
        self._weigher: Weigher | None = None
        judge = None if rehearsal is None else Judge(rehearsal.tuning, self._weigh, self._is_taste_telling)
        self._tastes = make_tastes(judge)

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        is_first_stretch = state.history is None
        self._progress = state.history = state.history or HistoryState(settings=self._inherited)
        self._tables = tables
        target_type = self._log.target_type
        dim = self._options.dim
        tables.add_roles(target_type, HISTORY_ROLES)
        if HEAD in tables.dense:
            head = tables.dense[HEAD].reshape(3, -1).copy()
        else:
            first = Head.first(dim, np.random.default_rng([self._options.seed, 0])).flat()
            head = np.vstack([first, np.zeros((2, len(first)), np.float32)])
        tables.dense = {HEAD: head.ravel()}
        space = tables.types[target_type.name]
        past, upcoming = (space.tables[role].addresses(space.keys) for role in HISTORY_ROLES)
        self._weights = Weights(past, upcoming, head)
        if is_first_stretch and self._inherited is not None:
            self._shrink(self._inherited.row_length)
        self._learner: HistoryLearner | None = None
        self._early_share = 0.0 if self._rehearsal is None else 0.6
        share_done = _TASTE_SHARE * self._tastes.start(tables, slots, state, saved)
        return share_done + (0 if self._progress.settings is None else self._early_share)

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        progress = self._progress
        if self._rehearsal is not None and progress.settings is None:
            seed = [self._options.seed, self._tables.run, 1]
            learner = self._learner_for(first_lesson(self._rehearsal.early, seed))
            while progress.n_early_steps < learner.n_steps:
                self._step(learner, progress.n_early_steps)
                progress.n_early_steps += 1
                yield Advance(self._early_share / learner.n_steps)
                if is_due():
                    return
        if not self._tastes.is_done():
            self._learner = None
            for advance in self._tastes.train(is_due):
                yield Advance(_TASTE_SHARE * advance.share)
            if not self._tastes.is_done():
                return
        self._weigher = None
        is_new = self._log.is_new if self._rehearsal is None else ~self._log.events.among(self._rehearsal.early)
        assert is_new is not None
        seed = [self._options.seed, self._tables.run, 2]
        learner = self._learner_for(closing_lesson(self._log.events, is_new, seed))
        while progress.n_closing_steps < learner.n_steps:
            self._step(learner, progress.n_closing_steps)
            progress.n_closing_steps += 1
            yield Advance((1 - _TASTE_SHARE - self._early_share) / learner.n_steps)
            if is_due():
                return
        progress.is_done = True

    def is_done(self) -> bool:
        return self._progress.is_done

    def finish(self) -> None:
        self._learner = None
        self._tastes.finish()
        settings = self._progress.settings
        assert settings is not None
        if self._inherited is None:
            words = "on the latest edges of %s sources, NDCG@10 is %.4f; alone, histories get %.4f, tastes %.4f and recent popularity %.4f"
            log.info(
                words,
                f"{settings.n_sources:,}",
                *(settings.ndcgs[name] for name in ("all", "history", "taste", "recent_popularity")),
            )
        row_length = self._row_length() if self._inherited is None else settings.row_length
        latest = float(self._log.events.times.max())
        self._progress.settings = msgspec.structs.replace(settings, row_length=row_length, latest=latest)

    def snapshot(self) -> Arrays:
        return self._tastes.snapshot()

    def _learner_for(self, lesson: Lesson) -> HistoryLearner:
        if self._learner is None:
            target_type = self._log.target_type
            self._learner = HistoryLearner(self._weights, target_type, self._options.dim, lesson, self._n_threads)
        return self._learner

    def _step(self, learner: HistoryLearner, number: int) -> None:
        loss = learner.step(number)
        if not np.isfinite(loss):
            raise Diverged(self._options, f"the loss of the histories became {loss}")

    def _weigh(self, vectors: Floats, queries: Floats) -> None:
        """The trainer of tastes calls this with the vectors of its best trial so far, and its sources' queries."""
        assert self._rehearsal is not None
        rehearsal = self._rehearsal
        target_type = self._log.target_type
        dim = self._options.dim
        if self._weigher is None:
            self._weigher = Weigher(self._log, rehearsal, self._n_threads)
        encoder = Encoder(Head.of(self._weights.head[0], dim), self._weights.past.rows, target_type.start)
        targets = np.arange(target_type.start, target_type.nodes.stop, dtype=np.int32)
        rows = encoder.kernels.units(targets, self._weights.upcoming.rows)
        taste = Pairing(queries[:, :dim], vectors[target_type.nodes, :dim])
        self._progress.settings = self._weigher.weigh(encoder, rows, taste)

    def _is_taste_telling(self, n_trials: int) -> bool:
        assert self._progress.settings is not None
        return self._progress.settings.is_taste_telling(n_trials)

    def _row_length(self) -> float:
        targets = np.unique(self._log.events.targets[:: 1 + len(self._log.events) // _SAMPLE_ROWS])
        sample = np.empty((len(targets), self._options.dim), np.float32)
        read_rows(self._weights.upcoming.rows[targets - self._log.target_type.start], sample)
        return float(np.median(np.linalg.norm(sample, axis=1)))

    def _shrink(self, length: float) -> None:
        """Rows grow as they are trained, so each night would learn less than the last. No score depends on their scale."""
        factor = min(1.0, length / self._row_length())
        for side in self._weights[:2]:
            scale_rows(side.rows, self._options.dim, factor)
