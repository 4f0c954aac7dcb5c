"""From the ids that a caller gives to the graph's nodes."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from pglite._arrays import Rows, decoded, string_buffers, string_spans, to_arrow, to_numpy, widened
from pglite._checks import as_keys
from pglite._core.index import KeyIndex
from pglite._core.string_index import StringIndex
from pglite._core.text import read_ids
from pglite._machine import slices

GivenIds: TypeAlias = ArrayLike | Any  # or an Arrow array


class IdIndex:
    """Finds ids in a list of distinct ones. The integer 7 and the string "7" are the same id, as in a file."""

    def __init__(self, ids: pa.Array) -> None:
        self._ids = ids
        self._index: KeyIndex | StringIndex
        if ids.type == pa.uint64():
            self._index = KeyIndex()
            self._index.add(to_numpy(ids), np.empty(len(ids), np.int32))
            return
        self._index = StringIndex()
        for part in slices(len(ids), 1 << 18):  # few enough for 32-bit spans
            offsets, text = string_buffers(ids[part])
            hashes = read_ids(offsets, text, True)[0]
            self._index.add(*string_spans(offsets, text), hashes, np.empty(len(hashes), np.int32))

    def __reduce__(self) -> tuple[type, tuple[pa.Array]]:
        return IdIndex, (self._ids,)

    def find(self, ids: pa.Array) -> Rows:
        """Each id's place in the list, or -1. `ids` are uint64 or large_string."""
        places = np.empty(len(ids), np.int32)
        if isinstance(self._index, StringIndex):
            self._index.find(*string_buffers(ids.cast(pa.large_string())), places)
        elif ids.type == pa.uint64():
            self._index.find(to_numpy(ids), places)
        else:
            keys, faults = read_ids(*string_buffers(ids), False)
            self._index.find(keys, places)
            places[faults != 0] = -1
        return places


def as_ids(ids: GivenIds) -> pa.Array:
    """A caller's ids as uint64 or large_string."""
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        if isinstance(ids, str | bytes):
            raise TypeError(f"ids must be a list or an array, found {ids!r:.60}")
        plain = ids if isinstance(ids, list | tuple) else np.asanyarray(ids)
        if isinstance(plain, np.ndarray) and plain.ndim != 1:
            raise ValueError(f"ids must be one-dimensional, found the shape {plain.shape}")
        if not len(plain) or not isinstance(plain[0], str):
            return to_arrow(as_keys(plain if len(plain) else [], "ids"))
        try:
            # Older releases of pyarrow cannot make large strings of NumPy's fixed-width ones.
            ids = pa.array(plain.astype(object) if isinstance(plain, np.ndarray) else plain, pa.large_string())
        except (pa.ArrowException, UnicodeError) as error:
            raise TypeError(f"ids must be all integers or all strings: {error}") from None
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
    ids.validate(full=True)  # its offsets go to a kernel
    return ids
