"""The Stage seam. A method lists the steps from rows to vectors, export applies them, and infer extends them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite._support.machine import slices
from pglite.backends.backend import Backend
from pglite.graph.adjacency import Adjacency
from pglite.graph.holdout import HeldOut
from pglite.graph.node_type import NODE_TYPE, NodeType
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.inputs import Inputs
from pglite.options.run import RunOptions
from pglite.training.table_group import TableGroup
from pglite.vectors import estimates
from pglite.vectors.features.node_features import NodeFeatures
from pglite.vectors.given import GivenGraph
from pglite.vectors.node_vectors import NodeVectors
from pglite.vectors.parts import Part, PartReader, T
from pglite.vectors.recipe import Recipe, UsedSlots

_PART_NODES = 1 << 13


class Stage(msgspec.Struct, tag=True, tag_field="stage"):
    """One step. Its fields are stored in the model, and what it learns about the nodes goes into parts."""

    title: ClassVar[str] = "compose"  # Its time is reported under this name.
    needs_all_vectors: ClassVar[bool] = False  # The scores of its models cannot be had in one sweep through a file.

    def apply(self, work: "Work") -> None:
        """Change the vectors of the graph's nodes in place."""

    def carry(self, work: "Work") -> None:
        """Renumber its parts as the work's nodes, among which a warm start has put those that it carries."""

    def extend(self, new: "NewNodes") -> None:
        """Do the same step for nodes that the model has not seen, and leave the others as they are."""

    def facts(self) -> dict[str, object]:
        """What `pglite info` shows of it."""
        return {}


StageT = TypeVar("StageT", bound=Stage)


class LastRun(Protocol):
    """What methods and stages may ask of the model that a warm start goes on from."""

    @property
    def options(self) -> Mapping[str, Any]: ...

    @property
    def n_nodes(self) -> int:
        """The size of its graph."""

    @property
    def labels(self) -> NodeVectors:
        """Its nodes, without their vectors."""

    @property
    def trained_slots(self) -> list[str]: ...

    def stage(self, kind: type[StageT]) -> StageT | None: ...

    def read(self, part: Part[T]) -> T | None: ...

    def last_trained(self, node_types: Sequence[NodeType]) -> Adjacency:
        """The pairs that it was last trained on, in the numbering of `node_types`."""

    def rotation_from(self, today: NodeVectors) -> Floats:
        """The rotation that brings today's trained vectors closest to the ones that the same nodes had."""


@dataclass(frozen=True)
class Job:
    """What a run has settled before it trains."""

    inputs: Inputs
    graph: TypedGraph  # It lacks the held-out edges while those are to be scored.
    whole_graph: TypedGraph
    slots: UsedSlots
    recipe: Recipe
    last: LastRun | None
    n_threads: int
    warn: Callable[[str], None]


@dataclass
class Work:
    """An export under way. The first stage sets `nodes` and `features`."""

    job: Job
    options: RunOptions
    tables: TableGroup
    backend: Backend
    held_out: HeldOut | None  # The graph has these edges, but the rows have not been trained on them.
    frees_tables: bool  # The node types' tables may be used up.
    advance: Callable[[float], None]  # It is told each share of a stage that is done.
    parts: dict[Part[Any], Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=lambda: {"mix": None, "features_as_edges": {}})
    nodes: NodeVectors = field(init=False)
    features: NodeFeatures = field(init=False)


@dataclass
class NewNodes:
    """An infer under way. Its arrays have an entry for each given node."""

    given: GivenGraph
    known: NodeVectors
    recipe: Recipe
    part: PartReader
    features: NodeFeatures  # These are those of the listed nodes.
    vectors: Floats
    is_fixed: NDArray[np.bool_]  # It marks the nodes that keep the model's vector.
    has_estimate: NDArray[np.bool_]  # It marks the others that have got one.
    own_share: float = 0  # However many neighbours a node has, it keeps this much of what its features say.
    has_spread: bool = False

    def listed(self) -> Iterator[tuple[str, Rows]]:
        """The new nodes that a node file lists, some of one type at a time."""
        names = [*self.known.names, NODE_TYPE]
        for node_type in self.given.listed.node_types:
            new = (node_type.start + np.flatnonzero(~self.is_fixed[node_type.nodes])).astype(np.int32)
            codes = self.given.nodes.codes[new]
            for code in np.unique(codes):
                of_type = new[codes == code]
                yield from ((names[code], of_type[part]) for part in slices(len(of_type), _PART_NODES))

    def spread(self, settled: NDArray[np.bool_] | bool = False) -> None:
        """Blend their neighbours' vectors into the new nodes that are not `settled`, unless an earlier stage has."""
        edges = self.given.edges
        if edges is not None and not self.has_spread:
            reached = estimates.spread(self.vectors, self.is_fixed | settled, self.has_estimate, edges, self.own_share)
            self.has_estimate = reached & ~self.is_fixed
        self.has_spread = True
