"""Turns a table's cells into lists of values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pglite._arrays import to_arrow, to_numpy
from pglite.loaders.arrow_files import as_text

_JOINER = "\x1f"  # ASCII's unit separator

# Outside brackets only integers make a list, since 'Paris, TX' is one value.
_INTEGER_LIST = r"^\d+([,;|] ?\d+)+$"
_BRACKETED = r"""^\[(|[\d\s'"].*|.*,.*)\]$"""  # but not [deleted]
_ITEM = r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)"""


def as_lists(cells: pa.Array, *, of_reals: bool) -> pa.LargeListArray:
    """Each cell's values as strings. An empty cell, a null and a float's NaN have none."""
    if pa.types.is_nested(cells.type):
        lists = cells.cast(pa.large_list(cells.type.value_type)) if hasattr(cells.type, "value_type") else cells
        lengths = to_numpy(pc.list_value_length(lists).fill_null(0))
        lists = _from_lengths(lengths, as_text(lists.flatten()))
        return lists if of_reals else _without_empty(lists)
    texts = as_text(cells)
    if pa.types.is_floating(cells.type) and not of_reals:  # pandas holds an integer column with gaps this way
        texts = pc.if_else(pc.is_nan(cells).fill_null(True), "", texts)
    if of_reals:
        inside = pc.utf8_trim(texts, "[] ")
        return _without_empty(pc.split_pattern_regex(inside, r"\s*[,;|]\s*|\s+"), whole_cells_only=True)
    lists = _from_lengths(np.ones(len(texts), np.int64), texts)
    is_integers, is_bracketed = (pc.match_substring_regex(texts, pattern) for pattern in (_INTEGER_LIST, _BRACKETED))
    if is_integers.true_count:
        lists = pc.if_else(is_integers, pc.split_pattern_regex(texts, r"[,;|] ?").cast(lists.type), lists)
    if is_bracketed.true_count:
        inside = pc.utf8_slice_codeunits(texts, 1, -1)
        # NumPy prints its lists without commas.
        inside = pc.if_else(
            pc.match_substring_regex(inside, r"^[\d ]*$"), pc.replace_substring(inside, " ", ","), inside
        )
        inside = pc.replace_substring(inside, "' '", "','")
        joined = pc.replace_substring_regex(inside, _ITEM, rf"\1\2\3{_JOINER}")
        lists = pc.if_else(is_bracketed, pc.split_pattern(joined, _JOINER).cast(lists.type), lists)
    return _without_empty(lists)


def _from_lengths(lengths: np.ndarray, values: pa.Array) -> pa.LargeListArray:
    return pa.LargeListArray.from_arrays(to_arrow(np.r_[0, np.cumsum(lengths, dtype=np.int64)]), values)


def _without_empty(lists: pa.Array, *, whole_cells_only: bool = False) -> pa.LargeListArray:
    values, lengths = lists.flatten(), to_numpy(pc.list_value_length(lists))
    keep = to_numpy(pc.binary_length(values)) > 0
    if whole_cells_only:  # a gap inside a list of reals is a fault, which the caller reports
        keep |= np.repeat(lengths > 1, lengths)
    return keep_values(_from_lengths(lengths, values), keep)


def keep_values(lists: pa.LargeListArray, keep: np.ndarray) -> pa.LargeListArray:
    """Filter the values inside the lists."""
    offsets = to_numpy(lists.offsets)
    kept_before = np.r_[0, np.cumsum(keep, dtype=np.int64)]
    return pa.LargeListArray.from_arrays(
        to_arrow(kept_before[offsets - offsets[0]]), lists.flatten().filter(to_arrow(keep))
    )
