"""The trainer that learns from random walks. Its unit of work is a pass, and a stretch ends with its epoch."""

from collections.abc import Callable, Generator
from contextlib import closing

from pglite._support.arrays import Floats
from pglite._support.machine import StopFlag, thread_count
from pglite.config import TrainOptions
from pglite.graph.adjacency import Adjacency
from pglite.graph.routes import Routes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import MAX_POSITIONS, WalkPlan, seeded_for_run
from pglite.training.encoder import Encoder
from pglite.training.newcomers import start_from_neighbors
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import method_of
from pglite.training.skipgram.loss_watch import LossWatch
from pglite.training.skipgram.passes import PassPlan
from pglite.training.skipgram.task import Runner, SkipGramTask
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Advance, Arrays, TrainState

_POSITIONS_WITH_SLOTS = 1 << 13


class SkipGramTrainer:
    def __init__(
        self,
        graph: TypedGraph,
        routes: Routes,
        options: TrainOptions,
        encoder: Encoder,
        make_runner: Callable[[SkipGramTask], Runner],
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._graph = graph
        self._routes = routes
        self._options = options
        self._encoder = encoder
        self._make_runner = make_runner

    def start(self, tables: TableGroup, state: TrainState, saved: Arrays | None) -> float:
        self._state = state
        self._task = self._make_task(tables)
        self._coverage = self._task.coverage
        if saved is not None:
            self._coverage.paired[:] = saved["paired"]
            self._coverage.centers[:] = saved["centers"]
        elif self._options.warm_start is not None:
            start_from_neighbors(tables, self._graph.undirected)
        self._runner = self._make_runner(self._task)
        state.worker_tokens += [0] * (self._runner.n_workers - len(state.worker_tokens))
        self._n_passes = self._task.walks.n_passes
        self._watch = LossWatch(self._options, state, self._n_passes, self._warn)
        return (state.epoch + state.n_passes / self._n_passes) / self._options.epochs

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        passes = range(self._state.n_passes, self._n_passes)
        with closing(self._runner.train(self._state.epoch, passes, is_due)) as outcomes:
            for outcome in outcomes:
                self._watch.add(outcome)
                yield Advance(outcome.n_passes / (self._n_passes * self._options.epochs), outcome.n_tokens)
        if self._state.n_passes == self._n_passes:
            self._watch.end_epoch()

    def is_done(self) -> bool:
        return self._state.epoch == self._options.epochs

    def finish(self) -> None:
        self._runner.sync()
        del self._runner  # Export needs its memory, also on a GPU.
        tables = self._task.tables
        coverage = self._task.coverage
        for role in tables.node_roles:
            tables.mark_trained(role, coverage.paired)
        if self._task.slots is not None:
            # Slots are added to centres only, unless one table serves both roles.
            pooled_nodes = coverage.paired if self._options.shared_table else coverage.centers
            tables.mark_trained("slot", self._task.slots.used_by(pooled_nodes))
        del self._task

    def snapshot(self) -> Arrays:
        if not self.is_done():
            self._runner.sync()
        return {"paired": self._coverage.paired, "centers": self._coverage.centers}

    def refine(self, vectors: Floats, state: TrainState, held_out: Adjacency | None) -> None:
        """There is nothing to do, since skip-gram trains the encoded vectors themselves."""

    def _make_task(self, tables: TableGroup) -> SkipGramTask:
        graph = self._graph
        options = seeded_for_run(self._options, tables.run)
        slots = self._encoder.prepare(graph, tables)
        max_positions = MAX_POSITIONS
        # A pass's pooled slots and their gradients should stay in the cache, as they do anyway for a small graph.
        if slots is not None and graph.n_nodes > 2 * _POSITIONS_WITH_SLOTS:
            max_positions = _POSITIONS_WITH_SLOTS
        stop = StopFlag()
        walks = WalkPlan(self._routes, options, thread_count(options.threads), stop, max_positions)
        return SkipGramTask(
            graph=graph,
            options=options,
            tables=tables,
            slots=slots,
            walks=walks,
            passes=PassPlan(graph, walks, options, has_slots=slots is not None),
            method=method_of(options, len(graph.node_types), self._routes.allowed),
            coverage=Coverage(graph.n_nodes, self._routes.allowed),
            stop=stop,
        )
