"""The manifest of a stored model, and the names of its files. docs/reference/format.md describes them."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from pglite._support import disk
from pglite.graph.edge_type import EdgeEnds
from pglite.loaders.reading.schema import Schema
from pglite.methods.choice import method_named
from pglite.methods.method import Method
from pglite.model.input_profile import InputProfile
from pglite.training.table_group import Kind
from pglite.vectors.parts import Part
from pglite.vectors.recipe import Recipe
from pglite.vectors.relate import Relate
from pglite.vectors.stage import Stage

FORMAT = "pglite model"
VERSION = 6
MODEL = "model"
EMBEDDINGS = "embeddings.parquet"
REPORT = "report.json"
MANIFEST = f"{MODEL}/manifest.json"
OTHERS = f"{MODEL}/other_embeddings.parquet"
A_PATH = "given"  # A fingerprint has this for the value of an option whose path it does not keep.


def _subclasses(kind: type[Stage]) -> list[type[Stage]]:
    return [each for child in kind.__subclasses__() for each in (child, *_subclasses(child))]


if TYPE_CHECKING:
    AnyStage: TypeAlias = Stage
else:
    AnyStage = reduce(operator.or_, _subclasses(Stage))  # The methods have imported all that they use.


class InputDigest(msgspec.Struct, frozen=True):
    name: str  # It is for messages only, since a file may move.
    digest: int


class Fingerprint(msgspec.Struct, frozen=True):
    """What a run was given."""

    run: int  # It is 1, or one more than the model that the run started from.
    method: str
    options: dict[str, Any]
    inputs: dict[str, InputDigest]
    counts: dict[str, dict[str, int]]  # It counts nodes and edges by type, the node files' rows, and slot values.
    unseen: float  # This is the share of linked pairs that this run and all before it have held out.
    given: dict[str, Any]  # A warm start takes these options over.
    chosen: list[str] = []  # These options were not given, and pglite chose their values from the graph.
    by_time: bool = False  # Any edges that it holds out are the latest.


class StoredSpace(msgspec.Struct, frozen=True):
    """Where a KeySpace is stored. Paths start at the output folder, or at the checkpoint's."""

    name: str
    kind: Kind
    id_type: str
    n_keys: int
    tables: dict[str, str]  # It maps each role to a table's folder.
    dictionary: str | None  # For strings, row k of this file holds the string of key k.


class ModelManifest(disk.Versioned, frozen=True, rename={"fingerprint": "origin", "schema": "reading"}):
    recipe: Recipe
    stages: list[AnyStage]
    fingerprint: Fingerprint
    statuses: dict[str, int]
    spaces: list[StoredSpace]
    files: dict[str, disk.Stamp]
    extras: list[str]  # The run wrote these entries of the output folder, but they are no part of the model.
    edge_ends: list[EdgeEnds]
    schema: Schema
    profile: InputProfile
    unhidden_types: list[str] = msgspec.field(default_factory=list)  # These edge types hide no target.
    # For each edge type, an earlier model of the chain did so well on the latest new edges.
    new_edge_aucs: dict[str, float] = msgspec.field(default_factory=dict)

    @property
    def method(self) -> type[Method[Any]]:
        return method_named(self.fingerprint.method)

    @property
    def scores_in_pieces(self) -> bool:
        return self.method.scores_in_pieces(self.stages)

    @property
    def relate(self) -> Relate | None:
        """Only a model that tells relations or directions apart has this stage."""
        return next((stage for stage in self.stages if isinstance(stage, Relate)), None)

    def names(self, kind: Kind) -> list[str]:
        return [space.name for space in self.spaces if space.kind == kind]

    def space(self, name: str, role: str) -> StoredSpace:
        return next(space for space in self.spaces if space.name == name and role in space.tables)


def file_of(part: Part[Any]) -> str:
    return f"{MODEL}/{part.name}.arrow"
