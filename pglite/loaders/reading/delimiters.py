"""Guesses the delimiter of a text file, and splits its first lines into fields."""

from collections.abc import Sequence

from pglite._core.parsing.text import as_integer, split_line
from pglite.loaders.files.chunks import SampleLine
from pglite.loaders.report import Refusal
from pglite.options.inputs import DELIMITERS, DOUBLE_COLON

Row = list[bytes]

_DELIMITER_NAMES = {character.encode(): name for name, character in DELIMITERS.items()}
# Hive separates its fields with the byte 1, and MovieLens with two colons.
_DELIMITER_NAMES |= {b"\x01": "\\x01", DOUBLE_COLON: "::"}


def split_fields(line: bytes, delimiter: bytes) -> Row:
    """The fields of a line. A line with broken quotes has none."""
    return split_line(line, delimiter[0]) or []


def filled_width(row: Sequence[bytes] | Sequence[str]) -> int:
    """The number of fields in a row, not counting the empty ones at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def guess_delimiter(sample: Sequence[SampleLine], earlier: bytes | None = None) -> bytes:
    """The likeliest delimiter of the lines.

    One that splits at least half of the lines beats one that does not. After that, the one that gives the most lines
    two leading integers wins, and a tie goes to the `earlier` one of a model, or else to the first in DELIMITERS. The
    first line may be a header, whose integers mean nothing.
    """

    def score(delimiter: bytes) -> tuple[bool, int]:
        rows = [split_fields(line.text, delimiter) for line in sample]
        n_split = sum(len(row) > 1 for row in rows)
        return 2 * n_split >= len(sample), sum(map(_starts_with_two_integers, rows[1:] or rows))

    return max(filter(None, [earlier, *_DELIMITER_NAMES]), key=score)


def require_no_rival(sample: Sequence[SampleLine], chosen: bytes) -> None:
    """Refuse lines that another delimiter gives three or more fields, with no `chosen` inside the first two."""
    # Tabs hardly stand inside a value.
    if chosen == b"\t" or len(sample) < 2 or _starts_with_two_integers(split_fields(sample[-1].text, chosen)):
        return
    for rival in _DELIMITER_NAMES:
        rows = (split_fields(line.text, rival) for line in sample)
        if rival != chosen and all(len(row) > 2 and chosen not in row[0] + row[1] for row in rows):
            flags = " or ".join(f"--delimiter {delimiter_name(each)}" for each in (chosen, rival))
            raise Refusal("ambiguous", "two delimiters fit the lines", advice=f"pass {flags}")


def delimiter_name(delimiter: bytes) -> str:
    """The delimiter as --delimiter spells it, such as "tab"."""
    return _DELIMITER_NAMES.get(delimiter) or delimiter.decode()


def _starts_with_two_integers(row: Row) -> bool:
    return len(row) > 1 and as_integer(row[0]) is not None and as_integer(row[1]) is not None
