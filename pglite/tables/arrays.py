"""A table as a few named arrays in memory, for pickles and PyTorch's state dicts."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Keys
from pglite._support.checks import packed
from pglite.tables.storage import MAX_COUNTER, Settings, Storage

NamedArrays: TypeAlias = Mapping[str, NDArray[Any]]

NAMES = ("settings", "keys", "counters", "values", "state", "waiting_keys", "waiting_counters")


class _Saved(msgspec.Struct, frozen=True):
    settings: Settings
    clock: int


def write(storage: Storage) -> NamedArrays:
    """A copy of all that the table holds. Integers are int64, since PyTorch can do little with unsigned ones."""
    rows = np.arange(len(storage.index), dtype=np.int32)
    no_state = np.empty((len(rows), 0), np.float32)
    settings = msgspec.json.encode(_Saved(storage.settings, storage.clock))
    return {
        "settings": np.frombuffer(settings, np.uint8).copy(),
        "keys": storage.index.keys().astype(np.int64),
        "counters": storage.index.counters().astype(np.int64),
        "values": storage.gather(storage.values, rows),
        "state": no_state if storage.state is None else storage.gather(storage.state, rows),
        "waiting_keys": storage.waiting.keys().astype(np.int64),
        "waiting_counters": storage.waiting.counters().astype(np.int64),
    }


def read_settings(arrays: NamedArrays) -> tuple[Settings, int]:
    """The settings and the clock, whose ranges the caller checks."""
    try:
        saved = msgspec.json.decode(arrays["settings"].tobytes(), type=_Saved)
    except msgspec.DecodeError as error:
        raise ValueError(f"the table's settings are damaged: {error}") from None
    return saved.settings, saved.clock


def read(arrays: NamedArrays, storage: Storage) -> None:
    """Fill an empty `storage`. Anyone may have changed the arrays, and the kernels trust them, so each is checked."""
    keys = _keys(arrays, "keys")
    waiting = _keys(arrays, "waiting_keys")
    storage.append(keys, _counters(arrays, "counters", len(keys)))
    counters = _counters(arrays, "waiting_counters", len(waiting))
    storage.waiting.add(waiting, np.empty(len(waiting), np.int32), counters)
    has_repeats = len(storage.index) < len(keys) or len(storage.waiting) < len(waiting)
    if has_repeats or (storage.find(waiting) >= 0).any():
        raise ValueError("the table's keys must be distinct")
    matrices = []
    for name, store in zip(("values", "state"), storage.stores, strict=False):
        matrix: Floats = _checked(arrays, name, np.float32, (len(keys), store.width))
        if not storage.is_finite(matrix):
            raise ValueError(f"the table's {name} must be finite")
        matrices.append(matrix)
    storage.scatter(np.arange(len(keys), dtype=np.int32), matrices)


def _keys(arrays: NamedArrays, name: str) -> Keys:
    return _checked(arrays, name, np.int64, (arrays[name].size,)).view(np.uint64)


def _counters(arrays: NamedArrays, name: str, n_keys: int) -> NDArray[np.uint32]:
    counters = _checked(arrays, name, np.int64, (n_keys, 2))
    if counters.min(initial=0) < 0 or counters.max(initial=0) > MAX_COUNTER:
        raise ValueError(f"the table's {name} must be from 0 to {MAX_COUNTER}")
    return counters.astype(np.uint32)


def _checked(arrays: NamedArrays, name: str, dtype: type[np.generic], shape: tuple[int, ...]) -> NDArray[Any]:
    array = arrays[name]
    if array.dtype != dtype or array.shape != shape:
        expected = f"{np.dtype(dtype)} of the shape {shape}"
        raise ValueError(f"the table's {name} must be {expected}, found {array.dtype} of the shape {array.shape}")
    return packed(array)
