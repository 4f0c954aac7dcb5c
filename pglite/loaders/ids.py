"""Gives ids dense rows as they arrive, so that no more than a chunk of them is ever held as read."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._arrays import Keys, Rows, string_buffers, string_spans, strings, to_arrow, to_numpy
from pglite._core.index import MAX_ROWS, KeyIndex
from pglite._core.string_index import StringIndex
from pglite._core.text import Limit, read_ids, read_integer_spans
from pglite._machine import slices
from pglite.errors import DataError
from pglite.loaders.report import Refusal


class Ids(NamedTuple):
    """Integer ids, or the hashes of the strings at `spans` (start, length) in `text`."""

    values: Keys
    text: bytearray | NDArray[np.uint8] | None = None
    spans: NDArray[np.int32] | None = None

    def take(self, which: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        spans = None if self.spans is None else np.ascontiguousarray(self.spans[which])
        return type(self)(np.ascontiguousarray(self.values[which]), self.text, spans)

    def integers(self) -> Keys | None:
        """Their values, unless some string is no integer."""
        return self.values if self.text is None or self.spans is None else read_integer_spans(self.text, self.spans)

    def spelled(self, i: int) -> bytes:
        if self.text is None or self.spans is None:
            return str(self.values[i]).encode()
        start, length = self.spans[i]
        return bytes(self.text[start : start + length])


def ids_from_text(texts: pa.Array, as_string: bool) -> tuple[Ids, NDArray[np.uint8]]:
    """The ids that a large_string array without nulls spells, and each one's Fault."""
    offsets, text = string_buffers(texts)
    values, faults = read_ids(offsets, text, as_string)
    if not as_string:
        return Ids(values), faults
    if offsets[-1] - offsets[0] > 2**31 - 1:
        raise Refusal("id-too-long", f"expected ids of at most {Limit.MAX_ID_BYTES:,} bytes, found longer ones")
    return Ids(values, *string_spans(offsets, text)), faults


class IdSpace:
    """The ids of one node type. Rows below n_declared came from a node file."""

    def __init__(self, id_type: str) -> None:
        self.is_string = {"auto": None, "int": False, "string": True}[id_type]
        self.n_declared = 0
        self._integers, self._strings = KeyIndex(), StringIndex()

    def __len__(self) -> int:
        return len(self._integers) + len(self._strings)

    def settle(self, is_string: bool) -> bool:
        """The first caller decides the id type."""
        if self.is_string is None:
            self.is_string = is_string
        return self.is_string

    def add(self, ids: Ids) -> Rows:
        rows = np.empty(len(ids.values), np.int32)
        try:
            if ids.text is None or ids.spans is None:
                self._integers.add(ids.values, rows)
            else:
                self._strings.add(ids.text, ids.spans, ids.values, rows)
        except OverflowError:
            raise too_many_nodes() from None
        return rows

    def add_array(self, ids: pa.Array) -> Rows:
        """Add ids that another space has checked."""
        if not self.settle(ids.type != pa.uint64()):
            return self.add(Ids(to_numpy(ids)))
        texts = ids.cast(pa.large_string())
        return np.concatenate([self.add(ids_from_text(texts[part], True)[0]) for part in slices(len(ids), 1 << 18)])

    def find(self, name: bytes) -> int:
        """The row of a string id, or -1. It scans them all."""
        wanted = strings(np.array([0, len(name)], np.int64), name)[0]
        return int(pc.index(self.ids(), wanted).as_py())

    def ids(self) -> pa.Array:
        """By row."""
        return strings(*self._strings.buffers()) if self.is_string else to_arrow(self._integers.keys())

    def sorted(self, n_kept: int) -> tuple[pa.Array, Rows]:
        """The first `n_kept` ids in ascending order, and each row's place in that order."""
        ids = self.ids()[:n_kept]
        order = to_numpy(pc.sort_indices(ids)) if self.is_string else np.argsort(to_numpy(ids))
        places = np.zeros(len(self), np.int32)
        places[order] = np.arange(n_kept, dtype=np.int32)
        return ids.take(to_arrow(order)), places

    def release(self) -> None:
        """Free the index, before the adjacency needs the memory."""
        self._integers, self._strings = KeyIndex(), StringIndex()


def too_many_nodes() -> DataError:
    return DataError(f"expected at most {MAX_ROWS:,} nodes, found more")
