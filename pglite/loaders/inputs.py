"""Describes what is to be loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.fs

from pglite.errors import without_secrets
from pglite.graph.edge_type import EdgeEnds
from pglite.graph.node_type import NODE_TYPE
from pglite.graph.typed_graph import TypedGraph
from pglite.loaders.reading.schema import EdgeSchema, Schema
from pglite.options.inputs import InputOptions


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

    @property
    def is_pipe(self) -> bool:
        """If so, it can be read only once."""
        path = Path(self.data if isinstance(self.data, str) else "")
        try:
            return path.is_fifo() or path.is_char_device()
        except OSError:  # A URI may be too long for a path.
            return False


@dataclass(frozen=True)
class EdgeInput(Input):
    """The edges of one edge type. `types` holds the node types of sources and targets, if the config names them."""

    edge_type: str = "edge"
    types: tuple[str | None, str | None] = (None, None)
    types_are_defaults: bool = False  # A model implied them, so a file's own columns of types come first.
    time_column: str | None = None  # This is the column of --holdout-by.
    schema: Schema | None = None  # A model has settled how such an input is read.
    # A file for a trained model needs only its ends. Histories need their order too, and sessions are histories with
    # any key or none. Pairs to be scored are all taken, whatever their verdict.
    use: Literal["training", "edges", "histories", "sessions", "pairs"] = "training"
    may_name_types: bool = True  # Its header may give two node types.
    may_name_one_type: bool = False  # So may one such as user_id,friend_id, since another input has given two.
    is_one_of_several: bool = False  # Several inputs need not all have times or relations.
    asks_relations: bool = False  # It is a query of a model that has several.
    # A graph object can have nodes without edges. These are the ids of all its sources and targets.
    lone_nodes: tuple[pa.Array | None, pa.Array | None] = (None, None)

    @property
    def is_query(self) -> bool:
        return self.use != "training"

    @property
    def keeps_order(self) -> bool:
        """Whether its rows have times in any case. Without a column of them, they have their numbers."""
        return self.use in ("histories", "sessions")

    @property
    def fewest_columns(self) -> int:
        """A single session needs no key."""
        return 1 if self.use == "sessions" else 2

    @property
    def keeps_times(self) -> bool:
        return self.time_column is not None or self.options.task == "recommend"

    @property
    def has_exact_ids(self) -> bool:
        """Whether even NULL is an id."""
        return self.schema.has_exact_ids if self.schema and self.is_query else self.options.id_type == "string"

    def single_columns(self) -> list[tuple[str, str, str]]:
        """The flag, the role and the column for each option that names one column."""
        options = self.options
        given = [
            ("--time-column", "time", options.time_column),
            ("--relation-column", "relation", options.relation_column),
        ]
        given = [each for each in given if each[2] != "none"] + [("--holdout-by", "time", self.time_column)]
        return [(flag, role, column.strip()) for flag, role, column in given if column is not None]

    def roles_to_read(self) -> list[str]:
        """The roles that its columns may have though no option gives them, in the order in which they choose."""
        options = self.options
        has_line = options.min_weight is not None or any(each.min_weight is not None for each in self.known_schemas())
        has_dislikes = self.use != "pairs" and (options.task == "recommend" or has_line)
        has_one_type = self.schema is not None and list(self.schema.id_types) == [NODE_TYPE]
        has_own_types = (self.types == (None, None) or self.types_are_defaults) and not has_one_type
        is_wanted = {
            "source_type": has_own_types,
            "target_type": has_own_types,
            "weight": options.weighted,
            "time": (not self.is_query or self.keeps_order)
            and options.time_column is None
            and self.time_column is None,
            "rating": has_dislikes,
            "verdict": has_dislikes and options.task == "recommend",
            "relation": (not self.is_query or self.asks_relations) and options.relation_column is None,
        }
        return [role for role in is_wanted if is_wanted[role]]

    def known_schemas(self) -> list[EdgeSchema]:
        """The model's readings that may be this input's. A config tells its inputs apart by name and by types."""
        edges = [] if self.schema is None else self.schema.edges
        if self.types != (None, None) and not self.types_are_defaults:
            edges = [each for each in edges if each.types == self.types]
        named = [each for each in edges if each.edge_type == self.edge_type]
        return named or (edges if self.is_query or not self.is_one_of_several else [])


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
    schema: Schema | None = None  # If it is set, a model has settled how such inputs are read, or `graph` was so.

    @property
    def edge_ends(self) -> list[EdgeEnds]:
        return list(dict.fromkeys(each.types for each in self.edges))
