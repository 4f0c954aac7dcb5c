"""The skip-gram trainer. A backend runs its passes."""

from collections.abc import Callable, Generator

from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.routes import Routes
from pglite.graph.walking.walks import MAX_POSITIONS, WalkPlan
from pglite.training.pairs.trainer import PairTrainer
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import Outcome, kernel_settings
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import PassPlan
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Arrays

_POSITIONS_WITH_SLOTS = 1 << 13


def positions_in_a_pass(graph: TypedGraph, slots: SlotIndex | None) -> int:
    """A pass's pooled slots and their gradients should stay in the cache, as they do anyway for a small graph."""
    return _POSITIONS_WITH_SLOTS if slots is not None and graph.n_nodes > 2 * _POSITIONS_WITH_SLOTS else MAX_POSITIONS


class SkipGramTrainer(PairTrainer[SkipGramOptions]):
    def __init__(
        self,
        graph: TypedGraph,
        routes: Routes,
        options: SkipGramOptions,
        warn: Callable[[str], None],
        make_runner: Callable[[SkipGramTask], Runner],
    ) -> None:
        super().__init__(graph, routes, options, warn)
        self._make_runner = make_runner

    def finish(self) -> None:
        self._runner.sync()
        del self._runner  # Export needs its memory, also on a GPU.
        self._coverage.mark_trained(self._task.tables, self._task.slots)
        del self._task

    def snapshot(self) -> Arrays:
        if not self.is_done():
            self._runner.sync()
        return {"paired": self._coverage.paired, "centers": self._coverage.centers}

    def _prepare(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> tuple[int, int]:
        self._task = self._make_task(tables, slots, saved)
        self._coverage = self._task.coverage
        self._runner = self._make_runner(self._task)
        return self._task.walks.n_passes, 1

    def _train_passes(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        return self._runner.train(epoch, passes, is_due)

    def _make_task(self, tables: TableGroup, slots: SlotIndex | None, saved: Arrays | None) -> SkipGramTask:
        graph = self._graph
        options = self._options
        walks = WalkPlan(self._routes, options, self._n_threads, self._stop, positions_in_a_pass(graph, slots))
        return SkipGramTask(
            graph=graph,
            options=options,
            tables=tables,
            slots=slots,
            walks=walks,
            passes=PassPlan(graph, walks, options, has_slots=slots is not None),
            settings=kernel_settings(options, len(graph.node_types), self._routes.allowed),
            coverage=Coverage(graph.n_nodes, self._routes.allowed, saved),
            stop=self._stop,
        )
