"""Reads a node table as the run that made a model did."""

from collections.abc import Sequence
from shlex import quote

from pglite.errors import quoted
from pglite.loaders.reading.names import listed_names
from pglite.loaders.reading.node_columns import choose_table, first_named
from pglite.loaders.reading.node_schema import TableSchema
from pglite.loaders.reading.schema import End
from pglite.loaders.reading.table_rows import TableRows
from pglite.loaders.report import Refusal


def kept_table(
    rows: TableRows, tables: Sequence[TableSchema], ends: Sequence[End], id_column: str | None, node_type: str | None
) -> TableSchema | None:
    """How the model's run read this table, or None if it is a new one. Options may give `id_column` and `node_type`.

    Without `ends`, the rows are a few nodes for `infer`, which may also stand under the plain names id and type.
    """
    last = _same_table(rows, tables, has_edges=bool(ends))
    if last is None:
        return None
    new_columns = [name for name in rows.names if name not in last.columns]
    if id_column is None and last.id_column in rows.names:
        id_column = last.id_column
    if id_column is None and not ends:
        id_column = first_named(new_columns, "id")
    if id_column is None:
        example = quote(next(iter(new_columns), "NAME"))
        raise _gone("id", last.id_column, rows, f"if it has another name now, pass --node-id-column {example}")

    if node_type is not None:
        return TableSchema(rows.name, rows.names, id_column, None, node_type)
    if last.type_column in rows.names:
        return TableSchema(rows.name, rows.names, id_column, last.type_column, None)
    named_types = {end.type for end in ends if not end.is_guessed} - {None}
    if first_named(new_columns, "type") or (last.type is not None and named_types and last.type not in named_types):
        return choose_table(rows, ends, id_column, None)
    if last.type_column is None:
        return TableSchema(rows.name, rows.names, id_column, None, last.type)
    if ends:
        raise _gone("type", last.type_column, rows, "if all rows have one type now, name it with --nodes-type")
    return choose_table(rows, ends, id_column, None)


def _same_table(rows: TableRows, tables: Sequence[TableSchema], *, has_edges: bool) -> TableSchema | None:
    """The one table that has this name or most of these columns. Files are often named anew each night."""

    def likeness(table: TableSchema) -> tuple[bool, float]:
        shared = set(table.columns) & set(rows.names)
        return table.name == rows.name != "<table>", len(shared) / len({*table.columns, *rows.names})

    best = max(map(likeness, tables), default=(False, 0))
    alike = [table for table in tables if likeness(table) == best]
    if len({(table.id_column, table.type_column, table.type) for table in alike}) != 1:
        return None
    has_name, share = best
    is_only_one = len(tables) == 1 and (rows.is_alone or not has_edges)
    return alike[0] if has_name or share > 0.5 or is_only_one else None


def _gone(role: str, name: str, rows: TableRows, remedy: str) -> Refusal:
    expected = f"the {role} column {quoted(name)}, which the model was trained with"
    return Refusal("columns", f"expected {expected}, found {listed_names(rows.names)}", advice=remedy)
