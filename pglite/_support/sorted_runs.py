"""Sorts more integers than memory holds: in runs on disk, from which any range of them is then merged."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.scratch import Scratch, Shelf

_MARK_EVERY = 1024


class _Run(NamedTuple):
    keys: NDArray[np.int64]
    values: NDArray[Any] | None
    marks: NDArray[np.int64]  # These few of the keys stay in memory, and tell where a range of them lies.


class SortedRuns:
    """Keys, with a value for each or for none. Equal keys come in the order of their runs' numbers."""

    def __init__(self, scratch: Scratch) -> None:
        self._shelf = Shelf(scratch)
        self._runs: dict[int, _Run] = {}

    def add(self, number: int, keys: NDArray[np.int64], values: NDArray[Any] | None) -> NDArray[np.int64]:
        """Any thread may call it. It returns the keys in order, and may reorder them in place."""
        keys, values = _sorted(keys, values)
        filed_values = None if values is None else self._shelf.put(values)
        self._runs[number] = _Run(self._shelf.put(keys), filed_values, keys[::_MARK_EVERY].copy())
        return keys

    def between(self, low: int, high: int) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
        """The keys from `low` up to `high` in order, and their values. There must be a run."""
        all_keys = []
        all_values = []
        for _, run in sorted(self._runs.items()):
            first_mark, last_mark = run.marks.searchsorted([low, high]).tolist()
            first = max(0, first_mark - 1) * _MARK_EVERY
            keys = run.keys[first : last_mark * _MARK_EVERY]
            start, stop = keys.searchsorted([low, high]).tolist()
            all_keys.append(keys[start:stop])
            if run.values is not None:
                all_values.append(run.values[first + start : first + stop])
        return _sorted(np.concatenate(all_keys), np.concatenate(all_values) if all_values else None)


def _sorted(keys: NDArray[np.int64], values: NDArray[Any] | None) -> tuple[NDArray[np.int64], NDArray[Any] | None]:
    if values is None:
        keys.sort()
        return keys, None
    order = keys.argsort(kind="stable")
    return keys[order], values[order]
