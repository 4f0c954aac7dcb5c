"""The trainer of --epochs 0, which leaves a warm start's rows as they are."""

from collections.abc import Callable, Generator

from pglite._support.arrays import Floats
from pglite.graph.adjacency import Adjacency
from pglite.graph.typed_graph import TypedGraph
from pglite.training.encoder import Encoder
from pglite.training.table_group import TableGroup
from pglite.training.trainer import Advance, Arrays, TrainState


class IdleTrainer:
    """New nodes get rows that count as untrained, so export infers their vectors."""

    def __init__(self, graph: TypedGraph, encoder: Encoder) -> None:
        self._graph = graph
        self._encoder = encoder

    def start(self, tables: TableGroup, state: TrainState, saved: Arrays | None) -> float:
        self._encoder.prepare(self._graph, tables)
        return 0

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        yield Advance(1)

    def is_done(self) -> bool:
        return True

    def finish(self) -> None:
        """No row is marked as trained."""

    def snapshot(self) -> Arrays:
        return {}

    def refine(self, vectors: Floats, state: TrainState, held_out: Adjacency | None) -> None:
        """There is nothing to do, since only --task recommend refines, and it has no epochs."""
