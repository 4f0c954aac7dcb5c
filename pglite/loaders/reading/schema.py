"""How a run read its input. The model keeps this, so that later files are read alike and nothing is guessed twice."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from pglite.loaders.reading.node_schema import NodeSchema

# These are the node types of an input's sources and of its targets. Each is None unless something names it.
EndTypes: TypeAlias = tuple[str | None, str | None]


class Column(msgspec.Struct, frozen=True):
    position: int  # It counts from 1.
    name: str | None  # It is None in a file without a header.


class EdgeSchema(msgspec.Struct, frozen=True):
    """How one edge input was read."""

    edge_type: str
    columns: dict[str, Column]  # It has the column of each role.
    width: int
    types: EndTypes
    directed: bool
    delimiter: str | None = None  # This and the next are None unless an option gave them.
    header: bool | None = None
    time_form: str | None = None
    min_weight: float | None = None  # A rating below this was a dislike.


class Schema(msgspec.Struct, frozen=True):
    id_types: dict[str, str]  # It gives "int" or "string" for each node type.
    edges: list[EdgeSchema] = []
    nodes: NodeSchema | None = None


class End(NamedTuple):
    """What the first rows of an edge input show of its sources or its targets. Node tables are matched with these."""

    type: str | None
    is_guessed: bool  # Only the column's name gave the type.
    column: str  # This is the column's name, which is empty in a file without a header.
    ids: Sequence[bytes]
