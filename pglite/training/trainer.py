"""What a run needs of a trainer, and what a unit of work is for checkpoints."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias

import msgspec
from numpy.typing import NDArray

from pglite.errors import PgliteError
from pglite.options.declaration import flag
from pglite.options.run import RunOptions
from pglite.training.history.settings import HistoryState
from pglite.training.propagation.settings import SearchState
from pglite.training.relations.settings import RelationState
from pglite.training.slot_index import SlotIndex
from pglite.training.table_group import Changes, Kind, TableGroup

CURVE_POINTS = 50

Arrays: TypeAlias = dict[str, NDArray[Any]]  # Each has an entry for every node.


class TrainState(msgspec.Struct):
    """How far training has come. A unit of work depends on its number alone, so there is no generator to save."""

    epoch: int = 0
    n_passes: int = 0  # This counts the passes that are done in that epoch.
    rounds_done: tuple[list[int], int] | None = None  # Amid a sweep of buckets, these are its plan and a count.
    worker_tokens: list[int] = []
    n_bytes: int = 0  # This counts what was moved between workers.
    losses: list[float] = []  # Each epoch adds the mean loss of a pair and its negatives.
    # Each point sums the loss and the measured pairs of an equal share of the run.
    curve: list[tuple[float, float]] = msgspec.field(default_factory=lambda: [(0.0, 0.0)] * CURVE_POINTS)
    loss: float = 0  # This and the next two are the epoch's sums so far.
    n_measured: float = 0
    n_pairs: float = 0
    changes: dict[Kind, dict[str, Changes]] | None = None  # It is set once the tables are final.
    search: SearchState | None = None  # The propagation trainer keeps its place here, and has a loss for each step.
    history: HistoryState | None = None
    relations: RelationState | None = None


class Advance(NamedTuple):
    """Work that was just done, for the progress bar."""

    share: float  # It is a share of the whole training.
    n_tokens: int = 0


class Trainer:
    """Fits a run's tables, in stretches of work between which a checkpoint can be saved.

    This one trains nothing, so new nodes keep rows that count as untrained, and export infers their vectors.
    """

    def start(self, tables: TableGroup, slots: SlotIndex | None, state: TrainState, saved: Arrays | None) -> float:
        """Get ready to go on from `state`, which it keeps up to date. Returns the share of training that is done.

        All rows have been added. `saved` is what `snapshot` returned, if the run goes on from a checkpoint.
        """
        return 0

    def train(self, is_due: Callable[[], bool]) -> Generator[Advance, None, None]:
        """Do one stretch: at least one unit of work, and no more once a checkpoint is due."""
        yield Advance(1)

    def is_done(self) -> bool:
        return True

    def finish(self) -> None:
        """Leave the final rows in the tables, and mark those that were trained."""

    def snapshot(self) -> Arrays:
        """Bring the tables up to date for a checkpoint. Returns what else it must hold."""
        return {}


class Diverged(PgliteError):
    def __init__(self, options: RunOptions, symptom: str) -> None:
        rates = ", or ".join(f"{flag(name)} than {getattr(options, name):g}" for name in options.rates())
        super().__init__(f"training diverged: {symptom}. Nothing was written", advice=f"try a lower {rates}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling would call __init__ with the message alone, so it crosses processes as its base class."""
        return PgliteError, self.args, vars(self)
