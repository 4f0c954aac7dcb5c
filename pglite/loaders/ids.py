"""Gives ids dense rows as they arrive, so that only a chunk of the raw ids is in memory at a time."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pglite._core.index import MAX_ROWS, KeyIndex
from pglite._core.parsing.text import Limit, as_integer, read_ids, read_integer_spans
from pglite._core.string_index import StringIndex, sort_keys
from pglite._support.arrays import Keys, Rows, packed_strings, string_buffers, string_spans, strings, to_arrow, to_numpy
from pglite._support.machine import slices
from pglite.errors import DataError
from pglite.loaders.id_types import NULL_IDS
from pglite.loaders.report import Refusal

_NULLS = packed_strings([word.encode() for word in NULL_IDS])
_NULL_HASHES, _ = read_ids(*string_buffers(_NULLS), True)
_MAY_BE_NULL = np.zeros(1 << 16, np.bool_)
_MAY_BE_NULL[_NULL_HASHES.astype(np.uint16)] = True


class Ids(NamedTuple):
    """A batch of ids. Integer ids are their own `values`.

    For string ids, `values` holds their hashes, and `spans` the start and length of each one in `text`.
    """

    values: Keys
    text: bytearray | NDArray[np.uint8] | None = None
    spans: NDArray[np.int32] | None = None
    known_rows: Rows | None = None  # These are the rows that `IdSpace.look_up` found, with -1 for the other ids.

    def take(self, which: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        spans = None if self.spans is None else np.ascontiguousarray(self.spans[which])
        known_rows = None if self.known_rows is None else self.known_rows[which]
        return type(self)(np.ascontiguousarray(self.values[which]), self.text, spans, known_rows)

    def integers(self) -> Keys | None:
        """The ids as integers, or None if one of them is a string that spells no integer."""
        if self.text is None or self.spans is None:
            return self.values
        return read_integer_spans(self.text, self.spans)

    def to_array(self) -> pa.Array:
        """The ids as uint64 or large_string."""
        if self.text is None or self.spans is None:
            return to_arrow(self.values)
        starts, lengths = self.spans.T
        offsets = np.r_[0, lengths.cumsum(dtype=np.int64)]
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return strings(offsets, np.frombuffer(self.text, np.uint8)[places])

    def are_nulls(self) -> NDArray[np.bool_]:
        """Whether each id is a string such as NULL. Hashes rule out nearly all, and the text decides."""
        are_nulls = np.zeros(len(self.values), np.bool_)
        if self.text is not None:
            suspects = np.flatnonzero(_MAY_BE_NULL[self.values.astype(np.uint16)])
            suspects = suspects[np.isin(self.values[suspects], _NULL_HASHES)]
            if len(suspects):
                are_nulls[suspects] = to_numpy(pc.is_in(self.take(suspects).to_array(), _NULLS))
        return are_nulls

    def spelled(self, row: int) -> bytes:
        """One id as text."""
        if self.text is None or self.spans is None:
            return str(self.values[row]).encode()
        start, length = self.spans[row]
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
        self._integers = KeyIndex()
        self._strings = StringIndex()

    def __len__(self) -> int:
        return len(self._integers) + len(self._strings)

    def settle(self, is_string: bool) -> bool:
        """Whether the ids are strings. If that is still open, `is_string` decides it."""
        if self.is_string is None:
            self.is_string = is_string
        return self.is_string

    def look_up(self, ids: Ids) -> Ids:
        """The same ids, with the rows of the strings that are known by now. Any thread may call it during an `add`."""
        if ids.text is None or ids.spans is None or not len(self._strings):
            return ids
        rows = np.empty(len(ids.values), np.int32)
        self._strings.find_spans(ids.text, ids.spans, ids.values, rows)
        return ids._replace(known_rows=rows)

    def add(self, ids: Ids) -> Rows:
        """The row of each id. A new id gets the next free row."""
        if ids.known_rows is not None:
            rows = ids.known_rows.copy()
            new = np.flatnonzero(rows < 0)
            rows[new] = self.add(ids._replace(known_rows=None).take(new))
            return rows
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
        """The rows of ids that another space has already checked. New ones are added."""
        is_string = self.settle(ids.type != pa.uint64())
        if not is_string:
            return self.add(Ids(to_numpy(ids)))
        texts = ids.cast(pa.large_string())
        rows = []
        for part in slices(len(ids), 1 << 18):
            hashed, _ = ids_from_text(texts[part], as_string=True)
            rows.append(self.add(hashed))
        return np.concatenate(rows)

    def find(self, name: bytes) -> int:
        """The row of an id, or -1 if there is none."""
        row = np.full(1, -1, np.int32)
        number = as_integer(name)
        if self.is_string:
            self._strings.find(np.array([0, len(name)], np.int64), np.frombuffer(name, np.uint8), row)
        elif number is not None:
            self._integers.find(np.array([number], np.uint64), row)
        return int(row[0])

    def ids(self) -> pa.Array:
        """All ids, in the order of their rows."""
        return strings(*self._strings.buffers()) if self.is_string else to_arrow(self._integers.keys())

    def sorted(self, n_kept: int) -> tuple[pa.Array, Rows]:
        """The first `n_kept` ids in ascending order, and each row's place in that order."""
        ids = self.ids()[:n_kept]
        order = _string_order(ids) if self.is_string else np.argsort(to_numpy(ids))
        places = np.zeros(len(self), np.int32)
        places[order] = np.arange(n_kept, dtype=np.int32)
        return ids.take(to_arrow(order)), places

    def release(self) -> None:
        """Free the index, before the adjacency needs the memory."""
        self._integers = KeyIndex()
        self._strings = StringIndex()


def _string_order(ids: pa.Array) -> NDArray[np.intp]:
    """The order that sorts the strings. Sorting numbers is several times as fast, so only ties are compared as text."""
    if not len(ids):
        return np.empty(0, np.intp)
    least, greatest = pc.min_max(ids.view(pa.large_binary())).as_py().values()
    n_shared = next((at for at, byte in enumerate(least) if byte != greatest[at]), len(least))
    keys = sort_keys(*string_buffers(ids), n_shared)
    order = keys.argsort()
    repeats = np.diff(keys[order]) == 0
    is_tied = np.r_[repeats, False] | np.r_[False, repeats]
    tied = order[is_tied]
    order[is_tied] = tied[to_numpy(pc.sort_indices(ids.take(to_arrow(tied))))]
    return order


def too_many_nodes() -> DataError:
    return DataError(f"expected at most {MAX_ROWS:,} nodes, found more")
