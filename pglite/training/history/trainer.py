"""The trainer of --task recommend for edges with times. It learns histories around the work of that of tastes."""

import logging
from collections.abc import Callable, Generator
from typing import TypeAlias

import msgspec
import numpy as np

from pglite._core.edge_hashes import mixed
from pglite._core.row_store import read_rows
from pglite._support.arrays import Floats, Rows
from pglite._support.machine import thread_count
from pglite.options.run import HISTORY_ROLES, RunOptions
from pglite.training.history.encoder import Encoder, Head
from pglite.training.history.learner import HistoryLearner, Lesson, Weights, closing_lesson, first_lesson
from pglite.training.history.log import EventLog, Rehearsal, sources_to_ask
from pglite.training.history.settings import HistorySettings, HistoryState
from pglite.training.history.weighing import Past, Taste, Weigher
from pglite.training.propagation.companions import Companions
from pglite.training.propagation.trainer import Judge, PropagationTrainer
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.tables import scale_rows
from pglite.training.trainer import Advance, Arrays, Diverged, Trainer, TrainState

HEAD = "history"  # The tables keep the head under this name.
MakeTastes: TypeAlias = Callable[[Judge | None], PropagationTrainer]

# In a fresh run, the progress bar gives these shares to the first fit and to the tastes.
_FIRST_SHARE = 0.6
_TASTE_SHARE = 0.3

log = logging.getLogger("pglite")


class HistoryTrainer(Trainer):
    """A fresh run first learns all but the new events of its `rehearsal`, and weighs the terms on those.

    A warm start keeps the `inherited` weights. Either ends by learning the new events.
    """

    def __init__(
        self,
        events: EventLog,
        rehearsal: Rehearsal | None,
        inherited: HistorySettings | None,
        make_tastes: MakeTastes,
        options: RunOptions,
    ) -> None:
        self._log = events
        self._sources = None if rehearsal is None else rehearsal.tuning.sources
        self._inherited = inherited
        self._options = options
        self._n_threads = thread_count(options.threads)
        self._first_share = 0.0 if rehearsal is None else _FIRST_SHARE
        self._weighers: dict[str | None, Weigher] = {}
        self._learner: HistoryLearner | None = None
        self._tastes = make_tastes(
            None if rehearsal is None else Judge(rehearsal.tuning, self._weigh, self._is_telling, self._take_companions)
        )

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        is_resumed = state.history is not None
        self._progress = state.history = state.history or HistoryState(settings=self._inherited)
        self._seed = [self._options.seed, tables.run]
        tables.add_roles(self._log.target_type, HISTORY_ROLES)
        if HEAD in tables.dense:
            head = tables.dense[HEAD].reshape(3, -1).copy()
        else:
            first = Head.first(self._options.dim, np.random.default_rng(self._seed)).flat()
            head = np.vstack([first, np.zeros((2, len(first)), np.float32)])
        tables.dense = {HEAD: head.ravel()}
        space = tables.types[self._log.target_type.name]
        past, upcoming = (space.tables[role].addresses(space.keys) for role in HISTORY_ROLES)
        self._weights = Weights(past, upcoming, head)
        if self._inherited is not None and not is_resumed:
            self._shrink(self._inherited.row_length)
        share_done = _TASTE_SHARE * self._tastes.start(tables, slots, state, saved)
        return share_done + (self._first_share if self._progress.phase != "first" else 0)

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        progress = self._progress
        while True:
            if progress.phase == "first":
                is_over = self._sources is None or (yield from self._fit(self._first_lesson, self._first_share, is_due))
            elif progress.phase == "tastes":
                is_over = yield from self._train_tastes(is_due)
            else:
                is_over = yield from self._fit(self._closing_lesson, 1 - _TASTE_SHARE - self._first_share, is_due)
            if not is_over:
                return
            self._learner = None
            progress.next_phase()
            if self.is_done():
                return

    def is_done(self) -> bool:
        return self._progress.phase == "done"

    def finish(self) -> None:
        self._tastes.finish()
        settings = self._progress.settings
        assert settings is not None
        if self._inherited is None:
            self._progress.settings = msgspec.structs.replace(settings, row_length=self._row_length())
            log.info(
                "NDCG@10 on %s sources' latest edges: %.4f; histories alone %.4f, tastes %.4f, recent popularity %.4f",
                f"{settings.n_sources:,}",
                *(settings.ndcgs[name] for name in ("all", "history", "taste", "recent_popularity")),
            )

    def _first_lesson(self) -> Lesson:
        return first_lesson(self._log.read_events().filter(~self._log.is_new), [*self._seed, 1])

    def _closing_lesson(self) -> Lesson:
        return closing_lesson(self._log.read_events(), self._log.is_new, [*self._seed, 2])

    def _fit(
        self, lesson: Callable[[], Lesson], share: float, is_due: Callable[[], bool]
    ) -> Generator[Advance, None, bool]:
        """Returns whether the lesson is over."""
        if self._learner is None:
            target_type = self._log.target_type
            self._learner = HistoryLearner(self._weights, target_type, self._options.dim, lesson(), self._n_threads)
        while self._progress.n_steps < self._learner.n_steps:
            loss = self._learner.step(self._progress.n_steps)
            if not np.isfinite(loss):
                raise Diverged(self._options, f"the loss of the histories became {loss}")
            self._progress.n_steps += 1
            yield Advance(share / self._learner.n_steps)
            if is_due():
                return False
        return True

    def _train_tastes(self, is_due: Callable[[], bool]) -> Generator[Advance, None, bool]:
        # The weighers are made before the tastes take their memory.
        if not self._weighers and self._sources is not None and self._tastes.is_searching():
            self._make_weighers(self._sources)
        for advance in self._tastes.train(is_due):
            if not self._tastes.is_searching():
                self._weighers = {}
            yield Advance(_TASTE_SHARE * advance.share)
        return self._tastes.is_done()

    def _make_weighers(self, sources: Rows) -> None:
        target_type = self._log.target_type
        encoder = Encoder(Head.of(self._weights.head[0], self._options.dim), self._weights.past.rows, target_type.start)
        targets = np.arange(target_type.start, target_type.nodes.stop, dtype=np.int32)
        past = Past(self._log, encoder, encoder.kernels.units(targets, self._weights.upcoming.rows), self._n_threads)
        self._span_lengths = past.span_lengths
        self._weighers = {None: Weigher(past, sources)}
        for name, (_, later) in past.kinds.items():
            own = sources_to_ask(later, past.early.lengths() > 0, mixed(np.arange(later.n_sources, dtype=np.uint64), 0))
            if own is not None:
                self._weighers[name] = Weigher(past, own, name)

    def _take_companions(self, companions: Companions, weight: float) -> None:
        for weigher in self._weighers.values():
            weigher.offer_companions(companions.table if weight else None)

    def _weigh(self, vectors: Floats, queries: Floats) -> None:
        dim = self._options.dim
        targets = vectors[self._log.target_type.nodes, :dim]
        of_all = self._weighers[None]
        weights, ndcgs = of_all.weigh(Taste(queries[:, :dim], targets))
        kind_weights = {
            name: weigher.weigh(Taste(vectors[weigher.sources, :dim], targets))[0]
            for name, weigher in self._weighers.items()
            if name is not None
        }
        if not weights.history:
            # The vectors have room for histories only by this weight, and a kind may need them.
            needed = (each.history + sum(map(abs, each.kind_histories)) for each in kind_weights.values())
            weights = msgspec.structs.replace(weights, history=max(needed, default=0.0))
        source_type, target_type = self._log.ends
        self._progress.settings = HistorySettings(
            source_type.name,
            target_type.name,
            weights,
            self._span_lengths,
            len(of_all.sources),
            of_all.repeat_share,
            ndcgs,
            kinds=tuple(self._log.kinds),
            kind_weights=kind_weights,
        )

    def _is_telling(self, n_trials: int) -> bool:
        assert self._progress.settings is not None
        return self._progress.settings.is_taste_telling(n_trials)

    def _row_length(self) -> float:
        """The median among the next rows of the targets that have events."""
        targets = self._log.usual_targets
        sample = np.empty((len(targets), self._options.dim), np.float32)
        read_rows(self._weights.upcoming.rows[targets - self._log.target_type.start], sample)
        return float(np.median(np.linalg.norm(sample, axis=1)))

    def _shrink(self, length: float) -> None:
        """Rows grow as they are trained, so each night would learn less than the last. Their scale changes no score."""
        factor = min(1.0, length / self._row_length())
        for side in (self._weights.past, self._weights.upcoming):
            scale_rows(side.rows, self._options.dim, factor)
