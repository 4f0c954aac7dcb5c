"""How a run read its input. The model keeps this, so that later files are read alike and nothing is guessed twice."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from pglite.loaders.reading.node_schema import NodeSchema
from pglite.loaders.reading.profiles import UNITS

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
    weighted: bool
    given_columns: str | None = None  # This and the next two are None unless an option gave them.
    delimiter: str | None = None
    header: bool | None = None
    time_form: str | None = None
    min_weight: float | None = None  # A rating below this was a dislike. If it is None, one of 0 or less was.
    top_rating: float | None = None  # It is set if `min_weight` is the middle of a scale.
    has_relations: bool = False  # The run had several in its columns, so a later file of one alone keeps its direction.

    @property
    def end_names(self) -> tuple[str, str]:
        return self.columns["source"].name or "", self.columns["target"].name or ""

    @property
    def time_unit(self) -> float:
        """What a second is in the numbers of its times, or 1 if those are not known to count from 1970."""
        return UNITS.get(self.time_form or "", 1)

    def find(self, names: Sequence[str | None], *, is_part: bool = False) -> dict[str, int]:
        """The place from 0 of each role among columns of these names. A later part may lack the first one's header."""
        places = {name.lower(): place for place, name in reversed(list(enumerate(names))) if name}
        found = {}
        for role, column in self.columns.items():
            alike = (column.name, None) if is_part else (column.name,)
            if len(names) == self.width and names[column.position - 1] in alike:
                found[role] = column.position - 1
            elif column.name and column.name.lower() in places:
                found[role] = places[column.name.lower()]
        return found

    def is_for(self, names: Sequence[str | None], given_columns: str | None, *, by_name: bool) -> bool:
        """Whether a file of these columns is of this input, rather than of another that the model has."""
        has_ends = self.find(names).keys() >= {"source", "target"}
        if by_name:
            return has_ends and all(self.end_names)
        return has_ends and given_columns == self.given_columns


class Schema(msgspec.Struct, frozen=True):
    id_types: dict[str, str]  # It gives "int" or "string" for each node type.
    edges: list[EdgeSchema] = []
    nodes: NodeSchema | None = None
    has_exact_ids: bool = False  # With --id-type string, even NULL is an id.


class End(NamedTuple):
    """What the first rows of an edge input show of its sources or its targets. Node tables are matched with these."""

    type: str | None
    is_guessed: bool  # Only the column's name gave the type.
    column: str  # This is the column's name, which is empty in a file without a header.
    ids: Sequence[bytes]
