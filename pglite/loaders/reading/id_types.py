"""Tells from the first ids of a file whether its ids are integers or strings."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from pglite._core.text import as_integer, is_number

_NULLS = {b"", b"na", b"n/a", b"#n/a", b"<na>", b"nan", b"-nan", b"null", b"none", b"nil", b"\\n", b"inf", b"-inf"}
_SPREADSHEET_ERROR = re.compile(rb"#[A-Z/0]{3,}[!?]")
# This matches values such as 12a and 1 033, and full-width digits.
_NEARLY_DIGITS = re.compile(r"\d[\d.,'\s]*\D?")
# Points are not accepted between the groups, because IP addresses would match too.
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,\s]\d{3})+")
_SIGNED_OR_PADDED = re.compile(rb"[+-]\d+|0\d+")
_ROUNDED = re.compile(rb"\d([.,]\d+)?[eE]\+\d+|\d{16,}\.0+")


def is_null(value: bytes) -> bool:
    """Whether the value is one of the ways in which programs write a missing value."""
    return value.lower() in _NULLS or bool(_SPREADSHEET_ERROR.fullmatch(value))


def is_rounded(value: bytes) -> bool:
    """Whether the value is a large whole number as a spreadsheet or a float column prints it."""
    return bool(_ROUNDED.fullmatch(value))


def are_strings(rows: Iterable[Sequence[bytes]]) -> list[bool] | None:
    """Whether each id is a string, in the first row that is not all nulls. The result is None without such a row.

    Beside an integer, a null or a malformed number is taken for a broken integer, so that its line is refused.
    """
    for ids in rows:
        if all(map(is_null, ids)):
            continue
        if any(map(_is_meant_as_integer, ids)):
            return [not _could_be_integer(value) for value in ids]
        return [True] * len(ids)
    return None


def are_node_strings(ids: Sequence[bytes]) -> bool:
    """Whether the ids of a node file are strings. Each id is judged together with the one on the next row."""
    rows: list[Sequence[bytes]] = list(pairwise(ids))
    rows.append(ids[-1:])
    guess = are_strings(rows)
    return guess is None or guess[0]


def _is_meant_as_integer(value: bytes) -> bool:
    return as_integer(value) is not None or is_rounded(value) or bool(_GROUPED_THOUSANDS.fullmatch(value.decode()))


def _could_be_integer(value: bytes) -> bool:
    if _is_meant_as_integer(value) or is_null(value):
        return True
    if _SIGNED_OR_PADDED.fullmatch(value):
        return False
    return is_number(value) or bool(_NEARLY_DIGITS.fullmatch(value.decode()))
