"""How a run read its node files, which its model keeps."""

from typing import Literal

import msgspec


class SlotForm(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the cells of one slot are read."""

    kind: Literal["keys", "numbers", "dates"]
    width: int = 0  # A node has this many real numbers. It is 0 for keys.
    separator: str | None = None  # Text is cut into keys at this character.
    decimal: str | None = None  # This is the decimal mark of lone numbers. It is None until a table has shown some.
    unit: str = ""
    gap_word: str | None = None  # It stands for a missing value, as the usual nulls do.
    date_form: str | None = None
    origin: float = 0  # A date becomes its days since 1970, less this.


class TableSchema(msgspec.Struct, frozen=True):
    """Which nodes the rows of one table are."""

    name: str  # This is the name of its input, without folders and suffixes.
    columns: list[str]
    id_column: str
    type_column: str | None
    type: str | None  # Without a type column, all rows have this type.


class NodeSchema(msgspec.Struct, frozen=True):
    """What was settled about a run's node files."""

    tables: list[TableSchema] = []
    slots: dict[str, SlotForm] = {}
    type_names: dict[str, str] = {}  # It maps a type as the node files spell it to the edges' spelling.


def form_of_width(width: int) -> SlotForm:
    """The form of a slot of which only the width is known, as from --float-features."""
    return SlotForm("numbers" if width else "keys", width)
