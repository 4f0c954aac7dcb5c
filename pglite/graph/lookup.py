"""From the ids that a caller gives to the graph's nodes."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from pglite._core.index import KeyIndex
from pglite._core.parsing.text import read_ids
from pglite._core.string_index import StringIndex
from pglite._support.arrays import (
    Keys,
    Rows,
    decoded,
    places_in_sorted,
    string_buffers,
    string_spans,
    to_arrow,
    to_numpy,
    widened,
)
from pglite._support.checks import as_keys
from pglite._support.machine import free_memory, slices

GivenIds: TypeAlias = ArrayLike | Any  # Any stands for an Arrow array, since pyarrow has no type hints.

_PART_IDS = 1 << 18  # This many of the longest ids still fit the 32-bit spans that the string index takes.
_INDEX_BYTES = 24
_MOST_INDEX_SHARE = 0.1
_FEW_IDS = 100  # Python checks this many ids sooner than NumPy does.


class StringKeys(np.ndarray[Any, np.dtype[np.uint64]]):
    """Keys among which some stand for string ids. Only this class tells them from integer ids, which they are not."""

    __array_priority__ = 1  # With this, np.concatenate keeps the class, as indexing does.

    def __array_wrap__(self, array: NDArray[Any], context: Any = None, return_scalar: bool = False) -> Any:
        """The result of arithmetic, which comes with a context, is no key. That of np.unique is."""
        result = array.view(StringKeys if context is None else np.ndarray)
        return result[()] if return_scalar else result


class _SortedKeys(NamedTuple):
    """It finds keys as a KeyIndex does, more slowly but without any memory of its own."""

    keys: Keys

    def find(self, keys: Keys, places: Rows) -> None:
        places_in_sorted(self.keys, keys, places)


def _is_better_searched(keys: Keys) -> bool:
    is_large = len(keys) > _PART_IDS and len(keys) * _INDEX_BYTES > _MOST_INDEX_SHARE * free_memory()
    return is_large and bool((keys[1:] > keys[:-1]).all())


class IdIndex:
    """Finds ids in a list of distinct ones. The integer 7 and the string "7" are the same id, as in a file."""

    def __init__(self, ids: pa.Array) -> None:
        self._ids = ids
        self._index: KeyIndex | StringIndex | _SortedKeys
        if ids.type == pa.uint64() and _is_better_searched(to_numpy(ids)):
            self._index = _SortedKeys(to_numpy(ids))
            return
        if ids.type == pa.uint64():
            self._index = KeyIndex()
            self._index.add(to_numpy(ids), np.empty(len(ids), np.int32))
            return
        self._index = StringIndex()
        for part in slices(len(ids), _PART_IDS):
            offsets, text = string_buffers(ids[part])
            hashes = string_hashes(ids[part])
            part_text, spans = string_spans(offsets, text)
            self._index.add(part_text, spans, hashes, np.empty(len(hashes), np.int32))

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return IdIndex, (self._ids,)

    def find(self, ids: pa.Array) -> Rows:
        """Each id's place in the list, or -1. `ids` are uint64 or large_string."""
        places = np.empty(len(ids), np.int32)
        if isinstance(self._index, StringIndex):
            offsets, text = string_buffers(ids.cast(pa.large_string()))
            self._index.find(offsets, text, places)
        elif ids.type == pa.uint64():
            self._index.find(to_numpy(ids), places)
        else:
            offsets, text = string_buffers(ids)
            keys, faults = read_ids(offsets, text, as_string=False)
            self._index.find(keys, places)
            places[faults != 0] = -1
        return places


def string_hashes(strings: pa.Array) -> Keys:
    """A hash of each string of a large_string array, which depends on that string alone."""
    offsets, text = string_buffers(strings)
    hashes, _ = read_ids(offsets, text, as_string=True)
    return hashes


def is_one_id(ids: GivenIds) -> bool:
    return isinstance(ids, str | int | np.integer | pa.Scalar)


def as_ids(ids: GivenIds) -> pa.Array:
    """A caller's ids, or a single one, as uint64 or large_string."""
    if isinstance(ids, StringKeys):
        raise TypeError(
            "these keys are places in graph.ids(type), and not ids; give the graph the sample or the side of a batch "
            "itself, or take the ids with graph.ids(type).take(keys)"
        )
    if type(ids) is list and len(ids) <= _FEW_IDS and all(type(each) is int and 0 <= each < 2**64 for each in ids):
        return to_arrow(np.array(ids, np.uint64))
    if is_one_id(ids):
        return as_ids([ids.as_py() if isinstance(ids, pa.Scalar) else ids])
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return _from_arrow(ids)
    if isinstance(ids, bytes):
        raise TypeError(f"ids must be integers or strings, found {ids!r:.60}")
    if isinstance(ids, Iterator | Set):  # The keys of a dict and the nodes of a networkx graph are sets too.
        ids = list(ids)
    items = ids if isinstance(ids, list | tuple) else np.asanyarray(ids)
    if isinstance(items, np.ndarray) and items.ndim != 1:
        raise ValueError(f"ids must be one-dimensional, found the shape {items.shape}")
    if not len(items):
        return to_arrow(np.empty(0, np.uint64))
    if not isinstance(items[0], str):
        return to_arrow(as_keys(items, "ids"))
    if isinstance(items, np.ndarray):
        # Older releases of pyarrow cannot make large strings of NumPy's fixed-width ones.
        items = items.astype(object)
    try:
        strings = pa.array(items, pa.large_string())
    except (pa.ArrowException, UnicodeError) as error:
        raise TypeError(f"ids must be all integers or all strings: {error}") from None
    return _from_arrow(strings)


def _from_arrow(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(ids, pa.ChunkedArray):
        chunks = [widened(decoded(chunk)) for chunk in ids.chunks]
        ids = pa.concat_arrays(chunks) if chunks else ids.combine_chunks()
    ids = decoded(ids)
    if ids.null_count:
        raise ValueError(f"ids must hold no nulls, found {ids.null_count}")
    if pa.types.is_integer(ids.type):
        return to_arrow(as_keys(to_numpy(ids), "ids"))
    if ids.type not in (pa.string(), pa.large_string(), pa.string_view()):
        raise TypeError(f"ids must be integers or strings, found {ids.type}")
    ids = ids.cast(pa.large_string())
    ids.validate(full=True)  # A kernel will follow its offsets without checking them.
    return ids
