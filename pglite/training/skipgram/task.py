"""What the skip-gram trainer hands to a backend, and what it gets back."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Protocol

from pglite._support.machine import StopFlag
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walking.walks import WalkPlan
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import KernelSettings, Outcome
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import PassPlan
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import TableGroup


@dataclass(frozen=True)
class SkipGramTask:
    """All that is needed to make and train any pass."""

    graph: TypedGraph
    options: SkipGramOptions  # Their seed is that of this run's walks.
    tables: TableGroup
    slots: SlotIndex | None
    walks: WalkPlan
    passes: PassPlan
    settings: KernelSettings
    coverage: Coverage
    stop: StopFlag  # Setting it ends the walks and kernels that are under way.


class Runner(Protocol):
    """Trains a task's passes: on threads or on a GPU."""

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        """Train `passes` in order, at least one, until a checkpoint is due."""

    def sync(self) -> None:
        """Bring the task's tables and coverage up to date."""
