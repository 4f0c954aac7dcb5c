"""The text formats of edges that are more than delimited rows: what marks each, and how it becomes such rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from pglite._core.parsing.text import as_integer, is_number
from pglite._support.arrays import string_buffers, strings
from pglite.errors import quoted
from pglite.loaders.files.chunks import TextFile
from pglite.loaders.files.foreign_formats import not_read
from pglite.loaders.reading.delimiters import Row, filled_width
from pglite.loaders.report import Refusal, string_ids_advice
from pglite.options.inputs import InputOptions

MATRIX_MARKET = "Matrix Market"
NETWORKX = "networkx edge list"
TUPLES = "tuples in brackets"
ADJACENCY = "adjacency list"

ADJACENCY_SUFFIXES = (".adjlist", ".adj")

# networkx writes an edge and then a dict of its attributes.
_NETWORKX_LINE = re.compile(rb"([^\s,;]+ \S+ |[^\t]+\t[^\t]+\t|[^,]+,[^,]+,)\{(?:'.*)?\}\s*")
_ENDS_IN_DICT = re.compile(rb"[^\t{]*[^\t{,;] \{(?:'.*)?\}\s*")
_NETWORKX_WEIGHT = r"""(?m)([ \t,])\{(?:[^\r\n]*, )?'weight': (?:np\.\w+\()?([^,(){}\r\n]*)[^\r\n]*\}[ \t]*(\r|$)"""
_NETWORKX_DICT = r"(?m)([ \t,])\{(?:'[^\r\n]*)?\}[ \t]*(\r|$)"
_TUPLE_LINE = re.compile(rb"\s*(\([^()\t,]+,[^()\t]+\)|\[[^\[\]\t,]+,[^\[\]\t]+\]),?\s*")
_TUPLE_BRACKETS = r"(?m)^[ \x{feff}]*[(\[]([^\r\n]*)[)\]],? *(\r|$)"
_PYTHON_STRING = r"""(?m)(^|, ?)u?'([^'"\\\r\n]*)'"""


def adopt_dialect(text: TextFile, options: InputOptions) -> str | None:
    """The format that the first lines show, if any. From then on `text` gives delimited rows."""
    lines = [line.text for line in text.sample]
    if lines and re.match(rb"(?i)(\xef\xbb\xbf)?%%?MatrixMarket", text.first_line()):
        if re.search(rb"(?i)\b(array|complex)\b", text.first_line()):
            advice = "pass pglite.train a sparse matrix of real numbers, as from scipy.io.mmread"
            raise not_read("a dense or complex matrix in Matrix Market", advice)
        return MATRIX_MARKET
    if not lines:
        return None
    if all(map(_NETWORKX_LINE.fullmatch, lines)):
        # networkx counts an edge without a weight as 1.
        has_weights = options.weighted or any(b"'weight': " in line for line in lines)
        without_weight = r"\11\2" if has_weights else r"\2"
        rules = [(_NETWORKX_WEIGHT, r"\1\2\3")] if has_weights else []
        text.rewrite(_replacing([*rules, (_NETWORKX_DICT, without_weight)]))
        return NETWORKX
    if options.columns is None and all(map(_ENDS_IN_DICT.fullmatch, lines)):
        for line in text.sample:
            if len(line.text.partition(b" {")[0].split()) > 2:
                message = f"expected two ids before networkx's attributes, found {quoted(line.text)}"
                advice = "if names hold spaces, write the file with delimiter='\\t'"
                raise Refusal("format", message, line.number, advice=advice)
    if options.delimiter is None and all(map(_TUPLE_LINE.fullmatch, lines)):
        text.rewrite(_replacing([(_TUPLE_BRACKETS, r"\1\2"), (_PYTHON_STRING, r'\1"\2"')]))
        return TUPLES
    if all(re.match(rb"[^\s:]+:(\s|$)", line) for line in lines) and options.columns is None:
        text.rewrite(_replacing([(r"(?m)^([^\s:#%]+):(\s|$)", r"\1\2"), (r",[ \t]*", " ")]))
        return ADJACENCY
    return ADJACENCY if text.file.suffix in ADJACENCY_SUFFIXES and options.columns is None else None


def delimiter_of(text: TextFile, dialect: str | None) -> bytes | None:
    """The delimiter, if the dialect settles it."""
    if dialect == ADJACENCY:
        lines = b" ".join(line.text for line in text.sample)
        has_integers = all(as_integer(word) is not None for word in lines.split())
        return next((mark for mark in (b"\t", b",", b";") if mark in lines and not has_integers), b" ")
    return {MATRIX_MARKET: b" ", TUPLES: b","}.get(dialect or "")


def check_adjacency(rows: Sequence[Row], options: InputOptions) -> None:
    """A neighbour such as 2:0.5 has its weight with it, unless the nodes before the lists look the same."""
    if options.weighted:
        raise Refusal("columns", "expected a column of weights (--weighted), found an adjacency list")
    weighed = [cell for row in rows for cell in row[1:] if b":" in cell and is_number(cell.rpartition(b":")[2])]
    if weighed and options.id_type != "string" and not any(b":" in row[0] for row in rows if row):
        message = f"expected a neighbour, found {quoted(weighed[0])}, which seems to have a weight"
        raise Refusal("ambiguous", message, advice=string_ids_advice("write a row for each edge, or if it is an id"))


def look_like_adjacency(rows: Sequence[Row]) -> bool:
    """Whether rows without a header are each a node and its neighbours, rather than edges of which some are damaged."""
    widths = Counter(map(filled_width, rows))
    heads = {row[0] for row in rows if row}
    if len(widths) < 3 or len(heads) < len(rows) or 4 * max(widths.values()) > 3 * len(rows):
        return False
    cells = [cell for row in rows for cell in row[: filled_width(row)]]
    if all(as_integer(cell) is not None for cell in cells):
        return True
    n_known = sum(not heads.isdisjoint(row[1:]) for row in rows)
    return not any(map(is_number, cells)) and 2 * n_known >= len(rows)


def _replacing(rules: Sequence[tuple[str, str]]) -> Callable[[bytearray], bytearray]:
    """A function that applies each pair of a pattern and its replacement to a chunk."""

    def change(chunk: bytearray) -> bytearray:
        text = strings(np.array([0, len(chunk)], np.int64), bytes(chunk))
        for pattern, replacement in rules:
            text = pc.replace_substring_regex(text, pattern, replacement)
        offsets, changed = string_buffers(text)
        return bytearray(changed[: offsets[1]])

    return change
