"""Turns a table's cells into lists of values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._support.arrays import to_arrow, to_numpy
from pglite.loaders.files.arrow_files import as_text

# ASCII's unit separator stands between the items of a list while it is being split.
_JOINER = "\x1f"

# Outside brackets only integers make a list, since 'Paris, TX' is one value.
_INTEGER_LIST = r"^\d+([,;|] ?\d+)+$"
# A bare word in brackets, such as [deleted], is one value and does not match.
_BRACKETED = r"""(?s)^\[(|[\d\s'"].*|.*,.*)\]$"""
_ITEM = r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)"""
# Python prints a set in braces, and R a vector as c(...).
_ITEMS = r"""(?:(?:'[^']*'|"[^"]*"|\d+)(?:, ?)?)+"""
_SET_OR_VECTOR = rf"^(?:\{{({_ITEMS})\}}|c\(({_ITEMS})\)|set\(\)|character\(0\))$"
# NumPy 2 prints each number of a list as np.float64(...).
_WRAPPED_REALS = r"np\.float\d+\(([^()]*)\)|^c\(([^()]*)\)$"


def as_lists(cells: pa.Array, *, of_reals: bool) -> pa.LargeListArray:
    """Each cell's values as strings. An empty cell and a null have none, nor has a NaN unless `of_reals` is set."""
    if pa.types.is_nested(cells.type):
        lists = _nested_as_text(cells)
        return lists if of_reals else _without_empty(lists)
    texts = as_text(cells)
    if of_reals:
        if pc.match_substring(texts, "(").true_count:
            texts = pc.replace_substring_regex(texts, _WRAPPED_REALS, r"\1\2")
        inside = pc.utf8_trim(texts, "[]() \r\n")
        lists = pc.split_pattern_regex(inside, r"\s*[,;|]\s*|\s+")
        # A gap inside a list of reals is kept, so that the caller can report it.
        return _without_empty(lists, whole_cells_only=True)
    if pa.types.is_floating(cells.type):
        # pandas stores a column of integers with gaps as floats, with NaN in the gaps.
        is_gap = pc.is_nan(cells).fill_null(True)
        texts = pc.if_else(is_gap, "", texts)
    if pc.match_substring_regex(texts, _SET_OR_VECTOR).true_count:
        texts = pc.replace_substring_regex(texts, _SET_OR_VECTOR, r"[\1\2]")
    lists = from_lengths(np.ones(len(texts), np.int64), texts)
    is_integer_list = pc.match_substring_regex(texts, _INTEGER_LIST)
    if is_integer_list.true_count:
        integers = pc.split_pattern_regex(texts, r"[,;|] ?")
        lists = pc.if_else(is_integer_list, integers.cast(lists.type), lists)
    is_bracketed = pc.match_substring_regex(texts, _BRACKETED)
    if is_bracketed.true_count:
        items = _split_bracketed(texts)
        lists = pc.if_else(is_bracketed, items.cast(lists.type), lists)
    return _without_empty(lists)


def as_keys(cells: pa.Array, separator: str | None) -> pa.LargeListArray:
    """Each cell's values: uint64 if the column holds only such, and otherwise strings, cut at any `separator`."""
    is_nested = pa.types.is_nested(cells.type)
    if pa.types.is_integer(getattr(cells.type, "value_type", cells.type) if is_nested else cells.type):
        values = cells.flatten() if is_nested else cells.drop_null()
        if not values.null_count and (to_numpy(values) >= 0).all():
            lengths = list_lengths(cells) if is_nested else to_numpy(cells.is_valid())
            return from_lengths(lengths, values.cast(pa.uint64()))
    lists = as_lists(cells, of_reals=False)
    if separator is None:
        return lists
    pieces = pc.split_pattern(lists.flatten(), separator)
    offsets = to_numpy(pieces.offsets).astype(np.int64)[to_numpy(lists.offsets)]
    return _without_empty(pa.LargeListArray.from_arrays(to_arrow(offsets), pc.utf8_trim_whitespace(pieces.values)))


def list_lengths(lists: pa.Array) -> NDArray[np.int64]:
    """The length of each list, which is 0 for a null."""
    lengths = pc.list_value_length(lists)
    return to_numpy(lengths.fill_null(0) if lengths.null_count else lengths).astype(np.int64, copy=False)


def _nested_as_text(cells: pa.Array) -> pa.LargeListArray:
    if hasattr(cells.type, "value_type"):
        cells = cells.cast(pa.large_list(cells.type.value_type))
    return from_lengths(list_lengths(cells), as_text(cells.flatten()))


def _split_bracketed(texts: pa.Array) -> pa.Array:
    """The items of lists that Python or NumPy has printed, without their quotes."""
    inside = pc.utf8_slice_codeunits(texts, 1, -1)
    # NumPy prints its lists without commas, and wraps a long one over several lines.
    inside = pc.replace_substring_regex(inside, r"\r?\n\s*", " ")
    are_bare_integers = pc.match_substring_regex(inside, r"^[\d ]*$")
    inside = pc.if_else(are_bare_integers, pc.replace_substring(inside, " ", ","), inside)
    inside = pc.replace_substring(inside, "' '", "','")
    joined = pc.replace_substring_regex(inside, _ITEM, rf"\1\2\3{_JOINER}")
    return pc.split_pattern(joined, _JOINER)


def from_lengths(lengths: np.ndarray, values: pa.Array) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(to_arrow(np.r_[0, np.cumsum(lengths, dtype=np.int64)]), values)


def _without_empty(lists: pa.Array, *, whole_cells_only: bool = False) -> pa.LargeListArray:
    """The lists without empty strings. With `whole_cells_only`, one is removed only if it is alone in its list."""
    values = lists.flatten()
    lengths = list_lengths(lists)
    keep = to_numpy(pc.binary_length(values)) > 0
    if whole_cells_only:
        keep |= np.repeat(lengths > 1, lengths)
    return keep_values(from_lengths(lengths, values), keep)


def keep_values(lists: pa.LargeListArray, keep: np.ndarray) -> pa.LargeListArray:
    """The lists with only the values that `keep` marks. It has a flag for each value of each list."""
    offsets = to_numpy(lists.offsets)
    n_kept_before = np.r_[0, np.cumsum(keep, dtype=np.int64)]
    new_offsets = n_kept_before[offsets - offsets[0]]
    values = lists.flatten().filter(to_arrow(keep))
    return pa.LargeListArray.from_arrays(to_arrow(new_offsets), values)
