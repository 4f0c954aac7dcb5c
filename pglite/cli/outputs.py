"""Where a command's results go: a file that it may write, in the format of its name, or standard output."""

import codecs
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pglite._support.disk import replacing
from pglite._support.machine import slices
from pglite._support.spreadsheets import FormulaWatch, delimited
from pglite.errors import ConfigError, printable, spelled_out
from pglite.model.output import is_part_of_model

PARQUET = (".parquet", ".pq")

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PART_ROWS = 1 << 13  # Rows become text this many at a time, since as Python objects they take ten times the memory.


def check_file(path: Path, model: Path, overwrite: bool, suffixes: tuple[str, ...]) -> None:
    """Refuse a path that a command must not write. If there are `suffixes`, its name must end in one."""
    if is_part_of_model(path, model):
        raise ConfigError(f"-o: {printable(path)} is part of a model", advice="name another file")
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        expected = f"a file named {' or '.join(suffixes)}" if suffixes else "a file"
        found = f"the folder {printable(path)}" if path.is_dir() else printable(path)
        raise ConfigError(f"-o: expected {expected}, found {found}")
    if path.exists() and not overwrite:
        raise ConfigError(f"{printable(path)} exists", advice="pass --overwrite to replace it")


def check_table_output(path: Path | None, model: Path, overwrite: bool) -> None:
    if path is not None:
        check_file(path, model, overwrite, (*PARQUET, *_DELIMITERS))
    elif overwrite:
        raise ConfigError("--overwrite needs -o")


def write_tables(tables: Iterator[pa.Table], path: Path | None) -> None:
    """Stream tables that have a column of scores. A file appears only once it is whole."""
    first = next(tables)  # Most errors come with the first table, and so before anything is printed.
    all_tables = chain([first], tables)
    if path is None:
        # A terminal gets control codes spelled out. A pipe gets every id exactly, in quotes where it needs them.
        spell = spelled_out if sys.stdout.isatty() else None
        _write_rows(sys.stdout, "\t", first.column_names, all_tables, ".6g", spell)
        return
    with replacing(path) as file:
        if path.suffix.lower() in PARQUET:
            with pq.ParquetWriter(file, first.schema) as writer:
                for table in all_tables:
                    writer.write_table(table)
        else:
            # Nine digits are enough for a float32 to be read back exactly.
            text = codecs.getwriter("utf-8")(file)
            _write_rows(text, _DELIMITERS[path.suffix.lower()], first.column_names, all_tables, ".9g", None)


def print_facts(facts: list[tuple[str, Any]]) -> None:
    width = max(len(name) for name, _ in facts) + 1
    for name, fact in facts:
        print(f"{name + ':':{width}} {fact}")


def _write_rows(
    file: Any,
    delimiter: str,
    names: list[str],
    tables: Iterable[pa.Table],
    digits: str,
    spell: Callable[[Any], str] | None,
) -> None:
    file.write(delimited([names], delimiter))
    formulas = FormulaWatch()
    parts = (table[rows] for table in tables for rows in slices(len(table), _PART_ROWS))
    for part in parts:
        columns = [_cells(column, digits) for column in part.columns]
        if spell is None:
            formulas.check(part)
        else:
            columns = [list(map(spell, column)) for column in columns]
        # Each part is written at once, since a write to a file that is being checksummed costs as much as a row.
        file.write(delimited(zip(*columns, strict=True), delimiter))


def _cells(column: pa.ChunkedArray, digits: str) -> list[Any]:
    cells = column.to_pylist()
    if pa.types.is_floating(column.type):
        return [format(cell, digits) for cell in cells]
    if pa.types.is_boolean(column.type):
        return [str(cell).lower() for cell in cells]
    return ["" if cell is None else cell for cell in cells] if column.null_count else list(cells)
