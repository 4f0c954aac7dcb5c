"""Writes CSV and TSV, and finds the text that a spreadsheet would run as a formula."""

import csv
import logging
import re
from collections.abc import Iterable
from pathlib import PurePath
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc

from pglite.errors import quoted

_FORMULA = r"^[\t\r]|^\s*[-=+@]"
_NUMBER = r"^[-+]?\d+(\.\d+)?$"


def delimited(rows: Iterable[Iterable[object]], delimiter: str) -> str:
    """The rows as lines that end in a line feed, with quotes around each cell that needs them."""
    lines: list[str] = []
    # Before Python 3.13, a line break in a cell is quoted only if the writer's own line ending holds it.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter, lineterminator="\r\n")
    writer.writerows(rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def inert(cell: object) -> object:
    """For a file that people read: the cell, with the apostrophe that makes a spreadsheet show it as text."""
    is_formula = isinstance(cell, str) and re.match(_FORMULA, cell) and not re.match(_NUMBER, cell)
    return f"'{cell}" if is_formula else cell


def is_sheet(path: PurePath) -> bool:
    return bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes})


class FormulaWatch:
    """For a file that programs read, whose ids must stay exact: warns once if it holds such a cell."""

    def __init__(self) -> None:
        self._has_warned = False

    def check(self, table: pa.Table) -> None:
        for column in table.columns:
            if self._has_warned or column.type not in (pa.string(), pa.large_string()):
                continue
            is_formula = pc.and_not(
                pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
            )
            found = column.filter(is_formula)
            if len(found):
                self._has_warned = True
                logging.getLogger("pglite").warning(
                    "%s is written exactly, and a spreadsheet would run it as a formula; import the columns as text",
                    quoted(found[0].as_py()),
                )
