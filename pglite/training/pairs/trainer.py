"""The bookkeeping of a trainer on walks. Its unit of work is a pass, and a stretch ends with its epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Generic, TypeVar

from pglite._support.machine import StopFlag, thread_count
from pglite.graph.routes import Routes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import seeded_for_run
from pglite.training.newcomers import start_from_neighbors
from pglite.training.pairs.loss_watch import LossWatch
from pglite.training.pairs.options import PairOptions
from pglite.training.skipgram.kernel import Outcome
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Advance, Arrays, Trainer, TrainState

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
            start_from_neighbors(tables, self._graph.undirected)
        self._n_passes, n_workers = self._prepare(tables, slots, saved)
        state.worker_tokens += [0] * (n_workers - len(state.worker_tokens))
        self._watch = LossWatch(self._options, state, self._n_passes, self._warn)
        return (state.epoch + state.n_passes / self._n_passes) / self._options.epochs

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        passes = range(self._state.n_passes, self._n_passes)
        with closing(self._train_passes(self._state.epoch, passes, is_due)) as outcomes:
            for outcome in outcomes:
                self._watch.add(outcome)
                yield Advance(outcome.n_passes / (self._n_passes * self._options.epochs), outcome.n_tokens)
        if self._state.n_passes == self._n_passes:
            self._watch.end_epoch()

    def is_done(self) -> bool:
        return self._state.epoch == self._options.epochs

    @abstractmethod
    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        """Returns the number of passes in an epoch, and that of the workers."""

    @abstractmethod
    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        """Train `passes` in order, at least one, until a checkpoint is due."""
