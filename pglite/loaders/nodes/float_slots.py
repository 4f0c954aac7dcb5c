"""Checks a float feature batch by batch, and keeps each batch's numbers where they lie."""

from shlex import quote
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pglite._support.arrays import Floats, Rows, to_arrow, to_numpy
from pglite.errors import quoted
from pglite.loaders.files.batches import RowBatch
from pglite.loaders.files.cells import list_lengths
from pglite.loaders.nodes.node_files import SlotValues
from pglite.loaders.reading.node_schema import SlotForm
from pglite.loaders.reading.reals import parse_reals
from pglite.loaders.report import Advice, TrainingAdvice

_CONVERT = "the model was trained on such values, so convert these"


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


def checked_floats(batch: RowBatch, slot: SlotValues, form: SlotForm, *, is_kept: bool) -> FloatRows:
    """The numbers of `slot`, which has a list for each row of the batch. Bad rows are rejected, and gaps noted.

    With `is_kept`, the form is that of a model.
    """
    name = slot.name
    lists = slot.lists
    width = form.width
    remedy = TrainingAdvice(f"if the column holds words or codes, pass --float-features {quote(f'{name}:0')}")
    if is_kept:
        remedy = TrainingAdvice(f"{_CONVERT}, or train a new model without --warm-start", _CONVERT)
    lengths = list_lengths(lists)
    if lists.type.value_type != pa.float32() and width > 1:
        lengths = _without_gap_cells(lists, lengths)
    is_whole = lengths == width
    batch.reject(
        "bad-feature",
        (lengths != 0) & ~is_whole,
        lambda row: f"expected {width} values in the float feature {quoted(name)}, found {lengths[row]}",
        lambda _: remedy if is_kept else "",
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

    def found(row: int) -> str:
        return str((values[first_bad[row]] if width > 1 or slot.cells is None else slot.cells[row]).as_py())

    def advice(row: int) -> Advice:
        return "NumPy has cut short this array, so save the table as Parquet" if found(row) == "..." else remedy

    expected = f"expected {_values_of(form)} in the feature {quoted(name)}"
    batch.reject("bad-feature", first_bad >= 0, lambda row: f"{expected}, found {quoted(found(row))}", advice)
    n_gaps = np.zeros(len(lists), np.int64)
    n_gaps[rows] = np.isnan(matrix).sum(axis=1)
    batch.note("feature-gap", n_gaps > 0, lambda row: _gap_message(name, n_gaps[row], width))
    places = np.flatnonzero(n_gaps[rows] < width).astype(np.int32)
    return FloatRows(rows[places], places, matrix, int(n_gaps[batch.good].sum()))


def _values_of(form: SlotForm) -> str:
    if form.kind == "dates":
        return f"dates of the form {form.date_form}"
    return f"numbers in {quoted(form.unit)}" if form.unit else "finite float32 numbers"


def _gap_message(name: str, n_gaps: int, n_values: int) -> str:
    return f"{n_gaps:,} of {n_values:,} values in the float feature {quoted(name)} are missing, and count as average"


def _without_gap_cells(lists: pa.LargeListArray, lengths: np.ndarray) -> np.ndarray:
    """The lengths, with 0 for a cell that holds only a word such as NA in place of a whole vector."""
    single = np.flatnonzero(lengths == 1)
    is_gap = np.isnan(parse_reals(lists.take(to_arrow(single)).flatten()))
    lengths = lengths.copy()
    lengths[single[is_gap]] = 0
    return lengths
