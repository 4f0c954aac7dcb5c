"""The Method seam: all that differs from one way of learning to another. Nothing outside asks which is in use."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pglite._support.arrays import Rows
from pglite.backends.backend import Backend
from pglite.graph.ranking import Scorer
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.options.run import RunOptions
from pglite.training.trainer import Trainer, TrainState
from pglite.vectors.compose import Compose
from pglite.vectors.features.stages import blending
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import PartReader
from pglite.vectors.place import Place
from pglite.vectors.stage import Job, Stage

OptionsT = TypeVar("OptionsT", bound=RunOptions)


class Needs(NamedTuple):
    """The bytes that a method takes beyond its tables and the exported vectors."""

    training: int = 0
    each_thread: int = 0
    exporting: int = 0
    checkpoint: int = 0  # This and the next are on disk.
    parts: int = 0
    from_disk: int = 0  # This stays in memory even if the rows are on disk.


class EdgeTraits(NamedTuple):
    """What the first edges of an input have beside their ends."""

    has_relations: bool
    has_times: bool


class Method(ABC, Generic[OptionsT]):
    """An instance serves one run. What is needed before the input is read, or after the run, is on the class."""

    name: ClassVar[str]  # Stored models know it by this.
    options_type: type[OptionsT]  # It takes these options, and refuses all others.
    # It serves a run that gives this option this value, or with None any value.
    selector: ClassVar[tuple[str, str | None]]
    defaults: ClassVar[Mapping[str, object]] = {}  # These come before the declared ones.
    # It always works as these options of other methods say, so a run may give them these values.
    implied: ClassVar[Mapping[str, object]] = {}
    limits: ClassVar[str] = "has no such option"  # This is the reason that a refusal gives.
    loss_unit: ClassVar[str] = "epochs"  # The report has a loss for each of these.

    def __init__(self, options: OptionsT, job: Job) -> None:
        """Resolve the options that name things in the graph."""
        self.options = options
        self.job = job
        self.warnings: list[str] = []  # These are about the options, so --strict fails on them.

    @abstractmethod
    def trainer(self, backend: Backend) -> Trainer: ...

    def stages(self, state: TrainState) -> list[Stage]:
        """The way from the trained rows to the vectors. It starts with Compose and ends with Place."""
        return [Compose(), *blending(self.job), Place()]

    def choose(self, given: Collection[str]) -> dict[str, Any]:
        """Values that suit the graph, for options that are not `given`."""
        return {}

    def report(self, state: TrainState) -> dict[str, Any]:
        """Its own keys of report.json."""
        return {}

    def listed_nodes(self) -> dict[str, Rows]:
        """The nodes that it took from the file of each of its options. A resumed run must have the same."""
        return {}

    def write_extras(self, folder: Path, run: int) -> None:
        """Write the files that `extras` names."""
        return

    @classmethod
    def extras(cls, options: OptionsT) -> list[str]:
        """The files that it writes beside the model."""
        return []

    @classmethod
    def check(cls, options: OptionsT, inputs: Inputs) -> None:
        """Refuse the mistakes that can be seen before any data is read."""
        return

    @classmethod
    def check_warm_start(cls, options: OptionsT, last: Mapping[str, Any], name: str) -> None:
        """Refuse to go on from the model `name`, which had the `last` options. The FIXED ones are checked already."""
        return

    @classmethod
    def runs_from_disk(cls, traits: EdgeTraits | None) -> bool:
        """Without `traits`, whether it does for any input."""
        return False

    @classmethod
    def scores_in_pieces(cls, stages: Sequence[Stage]) -> bool:
        """Whether a model's scorer can do with vectors that are read a few at a time."""
        return False

    @classmethod
    def needs(cls, options: OptionsT, graph: TypedGraph, n_nodes: int) -> Needs:
        """`n_nodes` also counts those that a warm start carries."""
        return Needs()

    @classmethod
    def scorer(cls, nodes: NodeVectors, stages: Sequence[Stage], part: PartReader) -> Scorer:
        """How its models score pairs, in lists and in evaluation alike."""
        return Scorer(nodes.vectors, nodes.vectors)
