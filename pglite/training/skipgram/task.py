"""What training works on, wherever its passes run."""

from collections.abc import Callable, Generator
from typing import Protocol

from pglite.config import TrainOptions
from pglite.graph.routes import Routes
from pglite.graph.typed_graph import TypedGraph
from pglite.graph.walks import MAX_POSITIONS, seeded_for_run
from pglite.training.skipgram.coverage import Coverage
from pglite.training.skipgram.kernel import Outcome, method_of
from pglite.training.skipgram.newcomers import start_from_neighbors
from pglite.training.slot_pooling import SlotIndex, index_slots
from pglite.training.table_group import Spaces
from pglite.training.tables import Family

_POSITIONS_WITH_SLOTS = 1 << 13


class Runner(Protocol):
    """Trains a task's passes: on threads, on a GPU, or on workers."""

    def train(self, epoch: int, passes: range, is_due: Callable[[], bool]) -> Generator[Outcome, None, None]:
        """The first of `passes`, at least one, until a checkpoint is due."""

    def sync(self) -> None:
        """Bring the task's tables and coverage up to date."""


class Task:
    def __init__(self, graph: TypedGraph, routes: Routes, spaces: Spaces, options: TrainOptions) -> None:
        self.graph, self.routes, self.options = graph, routes, seeded_for_run(options, spaces.run)
        self.method = method_of(options, len(graph.node_types), routes.allowed)
        self.coverage = Coverage(graph.n_nodes, routes.allowed)
        self.max_positions = max_positions(graph, has_slots=bool(spaces.slot_values))
        own = [spaces.types[name] for name in graph.type_names]
        keys, identities = [space.keys for space in own], [each.identities() for each in graph.node_types]
        self.families = {
            role: Family.of([space.tables[role] for space in own], keys, identities) for role in own[0].tables
        }
        self.slots: SlotIndex | None = None
        if slots := spaces.slot_values:
            self.slots, keys = index_slots(list(slots.values()), graph.n_nodes, options.slot_pool)
            identities = [slot.identities(own) for slot, own in zip(slots.values(), keys, strict=True)]
            self.families["slot"] = Family.of([spaces.slots[name].table for name in slots], keys, identities)

    @property
    def node_families(self) -> list[Family]:
        return [family for role, family in self.families.items() if role != "slot"]

    def start_newcomers(self, spaces: Spaces) -> None:
        start_from_neighbors(self.node_families, spaces.ever_trained(self.graph), self.graph.undirected)

    def finish(self) -> None:
        """Count this run for the keys that it trained. Slot values that no run has trained go, and are unknown."""
        paired, centers = self.coverage.paired, self.coverage.centers
        for family in self.node_families:
            family.count(paired)
        if self.slots is not None:
            self.families["slot"].count(self.slots.used_by(paired if self.options.shared_table else centers))
            for table in self.families["slot"].tables:
                table.evict(min_count=1)


def max_positions(graph: TypedGraph, *, has_slots: bool) -> int:
    """Of a pass. Its pooled slots and their gradients should stay in the cache, as they do anyway for a small graph."""
    return _POSITIONS_WITH_SLOTS if has_slots and graph.n_nodes > 2 * _POSITIONS_WITH_SLOTS else MAX_POSITIONS
