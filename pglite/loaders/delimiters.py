"""Guesses the delimiter of a text file, and splits its first lines into fields."""

from collections.abc import Sequence

from pglite._core.text import as_integer, split_line
from pglite.config import DELIMITERS
from pglite.loaders.chunks import SampleLine

Row = list[bytes]

_DELIMITER_NAMES = {character: name for name, character in DELIMITERS.items()}


def split_fields(line: bytes, delimiter: bytes) -> Row:
    """The fields of a line. A line with broken quotes has none."""
    return split_line(line, delimiter[0]) or []


def filled_width(row: Sequence[bytes] | Sequence[str]) -> int:
    """The number of fields in a row, not counting the empty ones at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def guess_delimiter(sample: Sequence[SampleLine]) -> bytes:
    """The likeliest delimiter of the lines.

    One that splits at least half of the lines beats one that does not. After that, the one that gives the most lines
    two leading integers wins, and a tie goes to the earliest in DELIMITERS.
    """

    def score(delimiter: bytes) -> tuple[bool, int]:
        rows = [split_fields(line.text, delimiter) for line in sample]
        split_rows = [row for row in rows if len(row) > 1]
        splits_half = 2 * len(split_rows) >= len(sample)
        return splits_half, sum(map(_starts_with_two_integers, split_rows))

    candidates = [delimiter.encode() for delimiter in DELIMITERS.values()]
    return max(candidates, key=score)


def delimiter_name(delimiter: bytes) -> str:
    """The delimiter as --delimiter spells it, such as "tab"."""
    character = delimiter.decode()
    return _DELIMITER_NAMES.get(character, character)


def _starts_with_two_integers(row: Row) -> bool:
    return as_integer(row[0]) is not None and as_integer(row[1]) is not None
