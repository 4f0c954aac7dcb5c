"""Sorts more integers than memory holds: in runs on a shelf, from which any range of them is then merged."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pglite.scratch.arrays import FiledArray, Shelf

_MARK_EVERY = 1024


class Run(NamedTuple):
    """Keys in order, with a value for each or for none."""

    keys: FiledArray
    values: FiledArray | None
    marks: NDArray[np.int64]  # These few of the keys stay in memory, and tell where a range of them lies.


def filed_run(shelf: Shelf, keys: NDArray[np.int64], values: NDArray[Any] | None) -> Run:
    """The keys must be in order."""
    filed_values = None if values is None else cast(FiledArray, shelf.put(values))
    return Run(cast(FiledArray, shelf.put(keys)), filed_values, keys[::_MARK_EVERY].copy())


def merged(runs: Sequence[Run], low: int, high: int) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
    """The keys from `low` up to `high` in order, and their values. Equal keys come in the order of the runs."""
    key_spans = []
    value_spans = []
    for run in runs:
        first_mark, last_mark = run.marks.searchsorted([low, high]).tolist()
        rows = slice(max(0, first_mark - 1) * _MARK_EVERY, min(last_mark * _MARK_EVERY, len(run.keys)))
        key_spans.append(run.keys.span(rows))
        if run.values is not None:
            value_spans.append(run.values.span(rows))
    runs[0].keys.scratch.read(key_spans + value_spans)
    wanted = [slice(*span.content.searchsorted([low, high]).tolist()) for span in key_spans]
    keys = np.concatenate([span.content[own] for span, own in zip(key_spans, wanted, strict=True)])
    del key_spans
    if not value_spans:
        return in_order(keys, None)
    return in_order(keys, np.concatenate([span.content[own] for span, own in zip(value_spans, wanted, strict=True)]))


def in_order(keys: NDArray[np.int64], values: NDArray[Any] | None) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
    """It may reorder the keys in place."""
    if values is None:
        keys.sort()
        return keys, None
    order = keys.argsort(kind="stable")
    return keys[order], values[order]
