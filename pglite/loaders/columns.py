"""What column names and first values mean, whatever the format of the file."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from pglite._core.text import as_integer, is_number
from pglite.errors import quoted
from pglite.loaders.report import Refusal

_SUFFIX = r"(node|vertex)?(id|idx|index|name)?"
_SOURCE = re.compile(rf"(node|id)?(src|source|from|head|start|origin){_SUFFIX}")
_TARGET = re.compile(rf"(node|id)?(dst|dest|destination|target|tgt|to|tail|end){_SUFFIX}")
_END = re.compile(
    r"(node|vertex|id|user|item|product|movie|customer|author|paper|protein|gene|parent|child|follower|followee"
    rf"|citing|cited|subject|object|sender|receiver){_SUFFIX}[012ab]?(id)?|uid|iid|row|col"
)
_WEIGHT = re.compile(r"(edge)?weights?")
_ROW_NUMBER = re.compile(r"index|id|edgeid")

_NULLS = {b"", b"na", b"n/a", b"#n/a", b"<na>", b"nan", b"-nan", b"null", b"none", b"nil", b"\\n", b"inf", b"-inf"}
_ERROR_CELL = re.compile(rb"#[A-Z/0]{3,}[!?]")
_NEARLY_DIGITS = re.compile(r"\d[\d.,'\s]*\D?")  # 12a, 1 033, full-width digits
_GROUPED = re.compile(r"[1-9]\d{0,2}([,\s]\d{3})+")  # not by points, which would take in IP addresses
_SIGNED_OR_PADDED = re.compile(rb"[+-]\d+|0\d+")
_ROUNDED = re.compile(rb"\d([.,]\d+)?[eE]\+\d+|\d{16,}\.0+")


def plain(name: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", name.lower())


def is_index(name: str) -> bool:
    """Whether it is what pandas or R calls a column of row numbers."""
    return bool(re.fullmatch(r"|Unnamed: 0(\.\d)?|__index_level_0__", name))


def is_null(value: bytes) -> bool:
    return value.lower() in _NULLS or bool(_ERROR_CELL.fullmatch(value))


def is_rounded(value: bytes) -> bool:
    """Whether it is a large whole number as a spreadsheet or a float column prints it."""
    return bool(_ROUNDED.fullmatch(value))


def names_an_end(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in (_SOURCE, _TARGET, _END))


def names_a_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(plain(name)))


def end_columns(names: Sequence[str]) -> tuple[int, int, bool]:
    """(source, target, whether the names say so). Otherwise they are the first two after any row index."""
    simple = list(map(plain, names))
    first = 0
    while first + 2 < len(names) and (is_index(names[first]) or _ROW_NUMBER.fullmatch(simple[first])):
        if simple[first] == "id" and not all(map(names_an_end, names[first + 1 : first + 3])):
            break
        first += 1
    leading = all(map(names_an_end, names[first : first + 2]))
    sources, targets = ([i for i, name in enumerate(simple) if role.fullmatch(name)] for role in (_SOURCE, _TARGET))
    # In user,item,from,to the last two are dates.
    if len(sources) == len(targets) == 1 and not (leading and min(sources + targets) > first + 1):
        return sources[0], targets[0], True
    return first, first + 1, leading


def choose_columns(names: Sequence[str] | None, width: int, chosen: str | None, weighted: bool) -> tuple[int, int, int]:
    """The source, target and weight columns, from 0. The weight is -1 if not wanted."""
    if chosen is not None:
        found = [_find(word.strip(), names, width) for word in chosen.split(",")]
        if len(set(found)) < len(found):
            raise Refusal("columns", f"expected --columns to name different columns, found {quoted(chosen)}")
        return found[0], found[1], found[2] if weighted else -1
    source, target, _ = end_columns(names) if names else (0, 1, False)
    weight = weight_column(names, source, target) if weighted else -1
    if weight >= width or weight in (source, target):
        raise Refusal("columns", f"expected a column of weights after the ids (--weighted), found {width} columns")
    return source, target, weight


def weight_column(names: Sequence[str] | None, source: int, target: int) -> int:
    named = [i for i, name in enumerate(names or ()) if names_a_weight(name)]
    return named[0] if named else max(source, target) + 1


def are_strings(rows: Iterable[Sequence[bytes]]) -> list[bool] | None:
    """For each id of the first row that says anything, whether it is a string. None if no row does.

    Beside an integer, a null or a malformed number is taken for a broken integer, so that its line is refused.
    """
    for ids in rows:
        if not all(map(is_null, ids)):
            integers = [_is_meant_as_integer(value) for value in ids]
            return [
                not integer and not (any(integers) and (is_null(value) or _is_malformed(value)))
                for value, integer in zip(ids, integers, strict=True)
            ]
    return None


def are_node_strings(ids: Sequence[bytes]) -> bool:
    """The same for a node file, where the next id stands in for the one beside the first."""
    guess = are_strings([*pairwise(ids), ids[-1:]])
    return guess is None or guess[0]


def _is_meant_as_integer(value: bytes) -> bool:
    return as_integer(value) is not None or is_rounded(value) or bool(_GROUPED.fullmatch(value.decode()))


def _is_malformed(value: bytes) -> bool:
    return not _SIGNED_OR_PADDED.fullmatch(value) and (
        is_number(value) or bool(_NEARLY_DIGITS.fullmatch(value.decode()))
    )


def _find(word: str, names: Sequence[str] | None, width: int) -> int:
    if re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= width:
        return int(word) - 1
    for fold in (str, str.lower):
        places = [i for i, name in enumerate(names or ()) if fold(name) == fold(word)]
        if len(places) == 1:
            return places[0]
    known = f", or one of {', '.join(map(quoted, names[:20]))}" if names else " (the file has no header)"
    raise Refusal("columns", f"expected --columns to give a position from 1 to {width}{known}, found {quoted(word)}")
