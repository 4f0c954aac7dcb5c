"""Tells from the names of a file's columns what they hold, whatever the format of the file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pglite.errors import quoted
from pglite.loaders.report import Refusal

# These names and most of the patterns below are compared with the result of `plain`.
ID_NAMES = ("id", "nodeid", "node", "nid")
TYPE_NAMES = ("type", "nodetype", "ntype")

_SUFFIX = r"(node|vertex)?(id|idx|index|name)?"
_SOURCE = re.compile(rf"(node|id)?(src|source|from|head|start|origin){_SUFFIX}")
_TARGET = re.compile(rf"(node|id)?(dst|dest|destination|target|tgt|to|tail|end){_SUFFIX}")
_END = re.compile(
    r"(node|vertex|id|user|item|product|movie|customer|author|paper|protein|gene|parent|child|follower|followee"
    rf"|citing|cited|subject|object|sender|receiver){_SUFFIX}[012ab]?(id)?|uid|iid|row|col"
)
_WEIGHT = re.compile(r"(edge)?weights?")
_LABEL = re.compile(r"(label|class|category|group|target|y)(e?s|id|name)?")
_ROW_NUMBER = re.compile(r"index|id|edgeid")
_ID_SUFFIX = re.compile(r"[\W_](id|Id|ID)$|[a-z](Id|ID)$")


class EndColumns(NamedTuple):
    """The columns of an edge's two ends, counted from 0."""

    source: int
    target: int
    are_named: bool  # It is False if the columns were chosen by their position alone.


def plain(name: str) -> str:
    """The name in lower case, without punctuation, spaces or a remark in parentheses."""
    return re.sub(r"\(.*\)|[\W_]", "", name.lower())


def is_index(name: str) -> bool:
    """Whether the name is what pandas or R calls a column of row numbers."""
    return bool(re.fullmatch(r"|Unnamed: 0(\.\d)?|__index_level_0__", name))


def ends_in_id(name: str) -> bool:
    """Whether the name is like user_id or userId."""
    return bool(_ID_SUFFIX.search(name))


def names_an_id(name: str) -> bool:
    return plain(name) in ID_NAMES or ends_in_id(name)


def names_an_end(name: str) -> bool:
    return any(pattern.fullmatch(plain(name)) for pattern in (_SOURCE, _TARGET, _END))


def names_a_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(plain(name)))


def names_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)))


def listed_names(names: Sequence[str]) -> str:
    """The first few names, quoted for a message."""
    return ", ".join(map(quoted, names[:20]))


def end_columns(names: Sequence[str]) -> EndColumns:
    """The columns that are named as source and target, or else the first two after any row numbers."""
    first = _count_row_number_columns(names)
    starts_with_ends = all(map(names_an_end, names[first : first + 2]))
    sources = [column for column, name in enumerate(names) if _SOURCE.fullmatch(plain(name))]
    targets = [column for column, name in enumerate(names) if _TARGET.fullmatch(plain(name))]
    if len(sources) == 1 and len(targets) == 1:
        # In a header such as user,item,from,to the last two columns are dates.
        are_dates = starts_with_ends and min(sources[0], targets[0]) > first + 1
        if not are_dates:
            return EndColumns(sources[0], targets[0], True)
    return EndColumns(first, first + 1, starts_with_ends)


def choose_columns(names: Sequence[str] | None, width: int, chosen: str | None, weighted: bool) -> tuple[int, int, int]:
    """The source, target and weight columns, counted from 0. The weight's is -1 unless `weighted` is set.

    `chosen` is the value of --columns, if the user gave one.
    """
    if chosen is not None:
        found = [_find_column(word.strip(), names, width, "--columns") for word in chosen.split(",")]
        if len(set(found)) < len(found):
            raise Refusal("columns", f"expected --columns to name different columns, found {quoted(chosen)}")
        weight = found[2] if weighted else -1
        return found[0], found[1], weight
    ends = end_columns(names) if names else EndColumns(0, 1, False)
    weight = weight_column(names, ends.source, ends.target) if weighted else -1
    if weight >= width or weight in (ends.source, ends.target):
        raise Refusal("columns", f"expected a column of weights after the ids (--weighted), found {width} columns")
    return ends.source, ends.target, weight


def time_column(word: str, names: Sequence[str] | None, width: int, chosen: Sequence[int]) -> int:
    """The column that --holdout-by gives. `chosen` are those of the source, the target and the weight."""
    column = _find_column(word.strip(), names, width, "--holdout-by")
    if column in chosen:
        message = f"expected --holdout-by to give a column that is no id or weight, found {quoted(word)}; see --columns"
        raise Refusal("columns", message)
    return column


def weight_column(names: Sequence[str] | None, source: int, target: int) -> int:
    """The first column that is named as a weight, or else the one after the ids."""
    for column, name in enumerate(names or ()):
        if names_a_weight(name):
            return column
    return max(source, target) + 1


def _count_row_number_columns(names: Sequence[str]) -> int:
    """The number of leading columns that only number the rows. At least two columns are left over."""
    count = 0
    for name in names[:-2]:
        if not is_index(name) and not _ROW_NUMBER.fullmatch(plain(name)):
            break
        # A column named id is the source, unless both ends are named after it.
        if plain(name) == "id" and not all(map(names_an_end, names[count + 1 : count + 3])):
            break
        count += 1
    return count


def _find_column(word: str, names: Sequence[str] | None, width: int, flag: str) -> int:
    """The column that a word of the `flag` gives: by position, by exact name, or by name in any case."""
    if re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= width:
        return int(word) - 1
    if names:
        matches = [column for column, name in enumerate(names) if name == word]
        if not matches:
            matches = [column for column, name in enumerate(names) if name.lower() == word.lower()]
        if len(matches) == 1:
            return matches[0]
        known = f", or one of {listed_names(names)}"
    else:
        known = " (the file has no header)"
    raise Refusal("columns", f"expected {flag} to give a position from 1 to {width}{known}, found {quoted(word)}")
