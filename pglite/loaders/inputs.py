"""Describes what is to be loaded."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.fs

from pglite.config import InputOptions
from pglite.errors import without_secrets
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.reading.schema import Schema


@dataclass(frozen=True)
class Input:
    """A file, folder, glob, URI or table in memory, with the options for reading it."""

    data: str | pa.Table
    options: InputOptions
    max_parts: int | None = None  # Only this many files are read, as with PGLBox's num_part.

    @property
    def name(self) -> str:
        """What reports and messages call it."""
        return without_secrets(self.data) if isinstance(self.data, str) else "<table>"


@dataclass(frozen=True)
class EdgeInput(Input):
    """The edges of one edge type. `types` holds the node types of sources and targets, if the config names them."""

    edge_type: str = "edge"
    types: tuple[str | None, str | None] = (None, None)
    types_are_defaults: bool = False  # A model implied them, so a file's own columns of types come first.
    layout_is_kept: bool = False  # The delimiter and the header are the last run's, whose file may have been text.
    time_column: str | None = None  # If it is set, each edge's time is read too.
    # A graph object can have nodes without edges. These are the ids of all its sources and targets.
    lone_nodes: tuple[pa.Array | None, pa.Array | None] = (None, None)


@dataclass(frozen=True)
class NodeInput(Input):
    """Some nodes and their slots. If `type` is set, it is the type of every row of a table."""

    type: str | None = None
    kept_types: tuple[str, ...] | None = None  # If it is set, rows that name another type are left out.
    fills_gaps: bool = False  # If it is set, only the typed nodes that the inputs before it lack are read.


@dataclass(frozen=True)
class PglboxRun:
    """What a PGLBox config says beyond inputs and options."""

    output: str | None
    writes_text: bool
    without_effect: dict[str, str]  # It gives the reason for each key that has no effect.
    refusals: list[str]  # These stop training, but the data can still be loaded.
    keys: dict[str, str]  # It maps each flag that the user has not given to the config's key for it.


@dataclass(frozen=True)
class Inputs:
    """Everything that one graph is loaded from."""

    edges: list[EdgeInput]
    nodes: list[NodeInput]
    name: str = "<input>"  # This is what the user gave as SOURCE.
    pglbox: PglboxRun | None = None
    graph: TypedGraph | None = None  # If it is set, the inputs have been read already, and gave this.
    schema: Schema | None = None  # If it is set, a model has settled how such inputs are read.
