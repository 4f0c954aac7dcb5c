"""The bookkeeping of a trainer on walks. Its unit of work is a pass, and a stretch ends with its epoch."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import takewhile
from typing import Generic, TypeVar

from pglite._support.machine import StopFlag, ordered_map, thread_count
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes, no_pairs
from pglite.graph.walking.walks import seeded_for_run
from pglite.training.newcomers import start_from_neighbors
from pglite.training.pairs.options import PairOptions
from pglite.training.skipgram.kernel import Outcome, untrained_loss
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import CURVE_POINTS, Advance, Arrays, Diverged, Trainer, TrainState

# The limits are multiples of an untrained model's loss. The mean of a few pairs is noisy, so it gets the wider one.
_RECENT_LIMIT = 2
_RECENT_PAIRS = 5_000
_EPOCH_LIMIT = 1.25
_EPOCH_PAIRS = 20_000

log = logging.getLogger("pglite")

OptionsT = TypeVar("OptionsT", bound=PairOptions)


class PairTrainer(Trainer, ABC, Generic[OptionsT]):
    def __init__(self, graph: TypedGraph, routes: Routes, options: OptionsT, warn: Callable[[str], None]) -> None:
        self._graph = graph
        self._routes = routes
        self._options = options
        self._warn = warn
        self._n_threads = thread_count(options.threads)
        self._stop = StopFlag()

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        self._options = seeded_for_run(self._options, tables.run)
        self._state = state
        if saved is None and self._options.warm_start is not None:
            self._start_newcomers(tables)
        self._n_passes, n_workers = self._prepare(tables, slots, saved)
        state.worker_tokens += [0] * (n_workers - len(state.worker_tokens))
        self._forget_recent()
        return (state.epoch + state.n_passes / self._n_passes) / self._options.epochs

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        passes = range(self._state.n_passes, self._n_passes)
        with closing(self._train_passes(self._state.epoch, passes, is_due)) as outcomes:
            for outcome in outcomes:
                self._add(outcome)
                progress = outcome.n_passes if outcome.progress is None else outcome.progress
                n_tokens = outcome.n_tokens if outcome.progress is None else 0
                yield Advance(progress / (self._n_passes * self._options.epochs), n_tokens)
        if self._state.n_passes == self._n_passes:
            self._end_epoch()

    def is_done(self) -> bool:
        return self._state.epoch == self._options.epochs

    @abstractmethod
    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        """Returns the number of passes in an epoch, and that of the workers."""

    @abstractmethod
    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        """Train `passes` in order, at least one, until a checkpoint is due."""

    def _start_newcomers(self, tables: TableGroup) -> None:
        start_from_neighbors(tables, self._graph.undirected)

    def _add(self, outcome: Outcome) -> None:
        state = self._state
        self._add_to_curve(outcome)
        state.n_passes += outcome.n_passes
        state.worker_tokens[outcome.worker] += outcome.n_tokens
        state.n_bytes += outcome.n_bytes
        state.loss += outcome.loss
        state.n_measured += outcome.n_measured
        state.n_pairs += outcome.n_pairs
        self._recent_loss += outcome.loss
        self._n_recent += outcome.n_measured
        if self._n_recent >= _RECENT_PAIRS or not math.isfinite(outcome.loss):
            self._check(self._recent_loss / max(self._n_recent, 1), _RECENT_LIMIT)
            self._forget_recent()

    def _end_epoch(self) -> None:
        state = self._state
        if not state.n_pairs:
            raise no_pairs()
        limit = _EPOCH_LIMIT if state.n_measured >= _EPOCH_PAIRS else _RECENT_LIMIT
        loss = state.loss / max(state.n_measured, 1)
        self._check(loss, limit)
        state.losses.append(loss)
        state.epoch += 1
        state.n_passes = 0
        state.loss = 0
        state.n_measured = 0
        state.n_pairs = 0
        self._forget_recent()
        log.info("epoch %d of %d: loss %.4f", state.epoch, self._options.epochs, loss)
        start = untrained_loss(self._options)
        if state.epoch == self._options.epochs and loss > limit * start:
            self._warn(
                f"the last epoch's loss, {loss:.3g}, is above an untrained model's {start:.3g}; try a lower --lr"
            )

    def _add_to_curve(self, outcome: Outcome) -> None:
        state = self._state
        n_done = state.epoch * self._n_passes + state.n_passes
        point = n_done * CURVE_POINTS // (self._n_passes * self._options.epochs)
        # Each worker reports its share of a sweep, and the first of those counts the passes as done.
        point = min(point, CURVE_POINTS - 1)
        loss, n_measured = state.curve[point]
        state.curve[point] = (loss + outcome.loss, n_measured + outcome.n_measured)

    def _forget_recent(self) -> None:
        self._recent_loss = 0.0
        self._n_recent = 0.0

    def _check(self, loss: float, limit: float) -> None:
        start = untrained_loss(self._options)
        if not math.isfinite(loss) or (self._options.keeps_first_loss and loss > limit * start):
            symptom = f"in epoch {self._state.epoch + 1} the loss went from {start:.3g} to {loss:.3g}"
            raise Diverged(self._options, symptom)


def in_turns(
    train_pass: Callable[[int], Outcome], passes: range, is_due: Callable[[], bool], n_threads: int, stop: StopFlag
) -> Generator[Outcome, None, None]:
    """Train the first of `passes`, and as many of the others as start before a checkpoint is due."""
    # A turn may be queued before a checkpoint is due and start after that, so it is checked at both times.
    # It takes a pass's number only once it is sure to train, so the passes that are done have no gaps.
    numbers = iter(passes)

    def goes_on(turn: int) -> bool:
        return turn == 0 or not is_due()

    def train_next(turn: int) -> Outcome | None:
        return train_pass(next(numbers)) if goes_on(turn) else None

    turns = takewhile(goes_on, range(len(passes)))
    with closing(ordered_map(train_next, turns, n_threads, stop.set)) as outcomes:
        yield from filter(None, outcomes)
