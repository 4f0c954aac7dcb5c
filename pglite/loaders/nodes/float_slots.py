"""Checks a float feature batch by batch, and keeps each batch's numbers where they lie."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pglite._arrays import Floats, Rows, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.files.cells import list_lengths
from pglite.loaders.nodes.reals import parse_reals


class FloatRows(NamedTuple):
    """Row rows[i] of a batch has the numbers matrix[places[i]]."""

    rows: Rows
    places: Rows
    matrix: Floats
    n_gaps: int


def commonest_width(lists: pa.LargeListArray) -> int:
    """The commonest length of the lists that are not empty, or 0 if there are none."""
    counts = np.bincount(list_lengths(lists), minlength=1)
    counts[0] = 0
    return int(counts.argmax())


def checked_floats(batch: RowBatch, name: str, width: int, lists: pa.LargeListArray) -> FloatRows:
    """The numbers of `lists`, which has a list for each row of the batch. Bad rows are rejected, and gaps noted."""
    lengths = list_lengths(lists)
    if lists.type.value_type != pa.float32() and width > 1:
        lengths = _without_gap_cells(lists, lengths)
    is_whole = lengths == width
    batch.reject(
        "bad-feature",
        (lengths != 0) & ~is_whole,
        lambda row: f"expected {width} values in the float feature {quoted(name)}, found {lengths[row]}",
    )
    rows = np.flatnonzero(is_whole).astype(np.int32)
    values = lists.flatten()
    if len(values) != len(rows) * width:
        values = lists.filter(to_arrow(is_whole)).flatten()
    matrix = (to_numpy(values) if values.type == pa.float32() else parse_reals(values)).reshape(len(rows), width)
    if np.isfinite(matrix).all():
        return FloatRows(rows, np.arange(len(rows), dtype=np.int32), matrix, 0)

    is_infinite = np.isinf(matrix)
    first_bad = np.full(len(lists), -1)
    first_bad[rows] = np.where(is_infinite.any(axis=1), np.arange(len(rows)) * width + is_infinite.argmax(axis=1), -1)
    expected = f"expected finite float32 numbers in the feature {quoted(name)}"
    batch.reject(
        "bad-feature", first_bad >= 0, lambda row: f"{expected}, found {quoted(str(values[first_bad[row]].as_py()))}"
    )
    n_gaps = np.zeros(len(lists), np.int64)
    n_gaps[rows] = np.isnan(matrix).sum(axis=1)
    batch.note("feature-gap", n_gaps > 0, lambda row: gap_message(name, n_gaps[row], width))
    places = np.flatnonzero(n_gaps[rows] < width).astype(np.int32)
    return FloatRows(rows[places], places, matrix, int(n_gaps[batch.good].sum()))


def gap_message(name: str, n_gaps: int, n_values: int) -> str:
    return f"{n_gaps:,} of {n_values:,} values in the float feature {quoted(name)} are missing, and count as average"


def _without_gap_cells(lists: pa.LargeListArray, lengths: np.ndarray) -> np.ndarray:
    """The lengths, with 0 for a cell that holds only a word such as NA in place of a whole vector."""
    single = np.flatnonzero(lengths == 1)
    is_gap = np.isnan(parse_reals(lists.take(to_arrow(single)).flatten()))
    lengths = lengths.copy()
    lengths[single[is_gap]] = 0
    return lengths
