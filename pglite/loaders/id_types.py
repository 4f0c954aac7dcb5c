"""Tells from the first ids of a column whether they are integers or strings, and which values are no ids at all."""

import re
from collections.abc import Sequence

from pglite._core.parsing.text import as_integer, is_number

# Programs write a missing value in these ways. NA and the like are names too, so a string id may be one of those.
NULL_IDS = (
    *("\\N", "NULL", "null", "Null", "nan", "NaN", "NAN", "None", "<NA>", "#N/A", "N/A", "n/a", "NaT", "undefined"),
    *("#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "(null)"),
)
NULLS = tuple(dict.fromkeys(word.lower() for word in (*NULL_IDS, "", "na", "-nan", "nil")))
_NULLS = {word.encode() for word in (*NULLS, "inf", "-inf")}
# This matches values such as 12a and 1 033, and full-width digits.
_NEARLY_DIGITS = re.compile(r"\d[\d.,'\s]*\D?|-\d{1,4}")
# Points are not accepted between the groups, because IP addresses would match too.
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,\s]\d{3})+")
_ROUNDED = re.compile(rb"\d([.,]\d+)?[eE]\+\d+|\d{16,}\.0+")
_SIGNED_HASH = re.compile(rb"-\d{6,}")
_MANY_CODES = 10


def is_null(value: bytes) -> bool:
    """Whether the value is one of the ways in which programs write a missing value."""
    return value.lower() in _NULLS


def is_rounded(value: bytes) -> bool:
    """Whether the value is a large whole number as a spreadsheet or a float column prints it."""
    return bool(_ROUNDED.fullmatch(value))


def are_node_strings(ids: Sequence[bytes]) -> bool:
    """Whether a column's ids are strings. Among integers, a few other values are damage, and become bad rows."""
    distinct = [value for value in dict.fromkeys(ids) if not is_null(value)]
    codes = [value for value in distinct if not _is_meant_as_integer(value)]
    if len(codes) in (0, len(distinct)) and not any(_NEARLY_DIGITS.fullmatch(code.decode()) for code in codes[:1]):
        return len(codes) == len(distinct)
    is_first = codes[0] == distinct[0] and (
        codes[0].startswith(b"0") or not _NEARLY_DIGITS.fullmatch(codes[0].decode())
    )
    return (
        any(map(_SIGNED_HASH.fullmatch, codes))
        or (len(codes) > 2 and 2 * len(codes) > len(distinct))
        or (len(codes) >= _MANY_CODES and 20 * len(codes) > len(distinct))
        or (is_first and 5 * len(codes) > len(distinct))
    )


def are_strings(sources: Sequence[bytes], targets: Sequence[bytes]) -> list[bool]:
    """As are_node_strings for two ends. Beside integers, an end of nulls or of real numbers is a broken one."""
    guesses = [are_node_strings(ids) for ids in (sources, targets)]
    is_broken = [
        all(is_null(value) or (b"." in value and is_number(value)) for value in ids) for ids in (sources, targets)
    ]
    return [guess and not (broken and not all(guesses)) for guess, broken in zip(guesses, is_broken, strict=True)]


def _is_meant_as_integer(value: bytes) -> bool:
    return as_integer(value) is not None or is_rounded(value) or bool(_GROUPED_THOUSANDS.fullmatch(value.decode()))
