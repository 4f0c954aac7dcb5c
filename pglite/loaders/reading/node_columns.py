"""Tells which nodes the rows of a table are, by matching its columns with the ends of the edges."""

import re
from collections.abc import Iterator, Sequence
from shlex import quote

from pglite.errors import quoted
from pglite.graph.node_type import NODE_TYPE
from pglite.loaders.reading import names
from pglite.loaders.reading.node_schema import TableSchema
from pglite.loaders.reading.schema import End
from pglite.loaders.reading.table_rows import TableRows
from pglite.loaders.report import Refusal


def choose_table(table: TableRows, ends: Sequence[End], id_column: str | None, node_type: str | None) -> TableSchema:
    """The table's id column, and its type column or its type. Options may have given `id_column` and `node_type`."""
    type_column = None if node_type else first_named([name for name in table.names if name != id_column], "type")
    if id_column is None:
        id_column = _id_column(table, [name for name in table.names if name != type_column], ends)
    if type_column is not None and not _holds_types(table, id_column, type_column, ends):
        type_column = None
    if type_column is None and node_type is None:
        node_type = _type_of(table, id_column, ends)
    return TableSchema(table.name, table.names, id_column, type_column, node_type)


def first_named(columns: Sequence[str], role: str) -> str | None:
    """The column with the most usual name for the role "id" or "type"."""
    by_plain_name = {names.plain(name): name for name in reversed(columns)}
    usual = names.ID_NAMES if role == "id" else names.TYPE_NAMES
    return next((by_plain_name[name] for name in usual if name in by_plain_name), None)


def _id_column(table: TableRows, columns: list[str], ends: Sequence[End]) -> str:
    """The best-named of the columns that hold the edges' ids. If none holds any, the names alone decide."""
    own = [name for name in columns if not names.is_index(name)]
    if not own:
        raise Refusal("columns", "expected a header that names an id column, found only one of types")
    usual = first_named(own, "id")
    ends = _named_in(table.name, ends) or ends
    named = [name for name in own if names.names_an_id(name) or _named_after(name, ends)]
    shares = {name: table.share(name, _named_after(name, ends) or ends) for name in named or own[:1]}
    # An id may repeat under several types, but a later column whose values repeat refers to other nodes.
    holders = [name for name, share in shares.items() if share and (name == usual or table.is_unique(name))]
    holders = holders or [name for name in own[:1] if shares.get(name) and usual is None]
    holders = [name for name in holders if 2 * shares[name] > max(shares[other] for other in holders)]
    if not holders:
        # Any column, such as a rank, may have some of the ids by chance, so one that is not named as ids needs most.
        holders = [name for name in columns if table.share(name, ends) > 0.5 and table.is_unique(name)]
    if not holders:
        return usual or (named or own)[0]
    holders = [name for name in holders if _named_after(name, ends)] or ([usual] if usual in holders else holders)
    if len(holders) > 1:
        flags = " or ".join(f"--node-id-column {quote(name)}" for name in holders[:4])
        message = f"expected one column that could hold the ids, found {len(holders)}"
        raise Refusal("columns", message, advice=f"pass {flags}")
    return holders[0]


def _holds_types(table: TableRows, id_column: str, type_column: str, ends: Sequence[End]) -> bool:
    """Whether a column that is named `type` holds node types, and not a feature such as the format of a show."""
    if not ends or any(end.type is None for end in ends):
        return True
    values = {value.casefold() for value in table.distinct(type_column)}
    own = {str(end.type).casefold() for end in _named_after(id_column, ends)}
    if len(own) == 1 and not values & ({str(end.type).casefold() for end in ends} - own):
        return values == own  # A table of user_id holds users, whatever else they are.
    if len(values) < 2 or values & {str(end.type).casefold() for end in ends} or not table.is_unique(id_column):
        return True
    by_end = [table.values_beside(id_column, end, type_column) for end in ends]
    return any(one and other and one.isdisjoint(other) for one in by_end for other in by_end)


def _type_of(table: TableRows, id_column: str, ends: Sequence[End]) -> str:
    """The type of a table that names none."""
    if not ends or any(end.type in (None, NODE_TYPE) for end in ends):
        return NODE_TYPE
    for hinted in _hinted_ends(table, id_column, ends):
        if len({end.type for end in hinted}) == 1:
            return str(hinted[0].type)
    if all(end.is_guessed for end in ends):
        return NODE_TYPE
    types = list(dict.fromkeys(str(end.type) for end in ends))
    found = f"ids that do not tell {' from '.join(map(quoted, types[:3]))}"
    flags = " or ".join(f"--nodes-type {quote(name)}" for name in types[:3])
    raise Refusal("columns", f"expected a column named type, found {found}", advice=f"add one, or pass {flags}")


def _hinted_ends(table: TableRows, id_column: str, ends: Sequence[End]) -> Iterator[Sequence[End]]:
    """The ends that each kind of evidence leaves, the strongest first."""
    yield ends
    yield _named_after(id_column, ends)
    yield _named_in(table.name, ends)
    table.require_all_rows()
    yield [end for end in ends if table.share(id_column, [end])]
    shares = [table.share(id_column, [end]) for end in ends]
    # Where both kinds count from 1, the table of one holds some ids of the other.
    if min(shares) < 0.6 and not set(ends[0].ids).isdisjoint(ends[1].ids):
        yield [end for end, share in zip(ends, shares, strict=True) if share > 0.9]
    kind = names.kind_named(id_column) or names.kind_named(table.name) or ""
    if names.is_known_kind(kind):
        is_person = names.is_kind_of_person(kind)
        yield [end for end in ends if names.is_kind_of_person(str(end.type)) == is_person]
        yield ends[0::2] if is_person else ends[1::2]  # People are usually the sources.


def _named_after(name: str, ends: Sequence[End]) -> list[End]:
    """The ends after whose type or column something is named, as item_id and items are after item."""
    stem = _stem(name)
    return [end for end in ends if stem not in ("", "node") and stem in (_stem(end.type or ""), _stem(end.column))]


def _named_in(file_name: str, ends: Sequence[End]) -> list[End]:
    words = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", file_name)
    return [end for word in (file_name, *words) for end in _named_after(word, ends)]


def _stem(name: str) -> str:
    return names.plain(name).removesuffix("id").removesuffix("s")
