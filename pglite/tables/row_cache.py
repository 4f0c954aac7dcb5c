"""Rows of which those in frequent use lie in slots in memory, and the others in a file.

Ctrl-C or a full disk may end a call between any two statements. So a row is copied before it is recorded in its new
place, and a place is given up only after its record is gone. At worst, a place stays unused.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._core import optimizers
from pglite._core.index import Renumberer, shards_of
from pglite._core.row_store import RowStore
from pglite._support.arrays import Floats, Rows
from pglite._support.disk import NO_ROOM
from pglite._support.machine import ceil_div, slices
from pglite.scratch.arrays import Scratch
from pglite.tables.storage import Storage

SLOT_BYTES = 24  # Beside its row, a slot has a key, a heat, a turn and a place in the list of free slots.
SLOTS_PER_BUFFERED_ROW = 16  # Rows on their way to and from the file take memory too.

_SEGMENT_BYTES = 4 << 20
_SAMPLED = 4  # One slot is freed for every so many that are looked at.
_COOLING = 0.9

# A row that is not in the file has one of these for its position.
_NEW = -1  # It has never changed, so it follows from the seed and its key, and is never written.
_CHANGED = -2  # Its slot holds the only copy.


class RowCache:
    """It takes the stores of a storage for its slots, with the rows that they hold."""

    def __init__(self, storage: Storage, n_slots: int, scratch: Scratch) -> None:
        self.process = os.getpid()
        self._index = storage.index
        self._stores = storage.stores
        self._settings = storage.settings
        self._first_state = optimizers.first_state(storage.settings.optimizer, storage.settings.dim)
        width = sum(store.width for store in self._stores)
        self._buffered_rows = n_slots // SLOTS_PER_BUFFERED_ROW
        self.segment_rows = max(1, min(self._buffered_rows // 4, _SEGMENT_BYTES // (4 * width)))
        self._file = _RowFile(scratch, width, self.segment_rows)
        for store in self._stores:
            store.reserve(n_slots)
        n_rows = len(self._index)
        self._file.positions.fill(0, n_rows, _CHANGED)
        self._slots = _RowNumbers(np.int32)
        self._slots.fill(0, n_rows, -1)
        rows = np.arange(n_rows, dtype=np.int32)
        self._slots[rows] = rows
        # A slot names its row by the key, since a removal gives rows new numbers.
        self._keys = np.zeros(n_slots, np.uint64)
        self._keys[:n_rows] = self._index.keys()
        self._heat = np.zeros(n_slots, np.float32)
        self._held_in = np.zeros(n_slots, np.int64)
        self._turn = 0
        self._hand = 0
        self._free = np.arange(n_slots, dtype=np.int32)[::-1].copy()
        self._n_free = n_slots - n_rows

    def add(self, n_new: int) -> None:
        """Prepare for keys that are about to be added to the index."""
        first = len(self._index)
        self._slots.fill(first, first + n_new, -1)
        self._file.positions.fill(first, first + n_new, _NEW)

    def hold(self, rows: Rows) -> Rows:
        """Bring rows into memory until the next call, and return their slots. They must be fewer than the slots."""
        self._turn += 1
        slots = self._slots[rows]
        hits = slots[slots >= 0].astype(np.intp)
        self._held_in[hits] = self._turn
        self._heat[hits] += 1
        is_missed = (slots < 0) & (rows >= 0)
        missed = rows[is_missed]
        wanted = _distinct(missed)
        wanted = wanted[self.file_order(wanted)]
        while len(wanted):
            free = self._take_free(min(len(wanted), self.segment_rows))
            self._load(wanted[: len(free)], free)
            wanted = wanted[len(free) :]
        slots[is_missed] = self._slots[missed]
        return slots

    def hold_to_change(self, rows: Rows) -> Rows:
        slots = self.hold(rows)
        outdated = _distinct(rows[self._file.positions[rows] != _CHANGED])
        positions = self._file.positions[outdated]
        self._file.positions[outdated] = np.full(len(outdated), _CHANGED)
        self._file.release(positions)
        return slots

    def file_order(self, rows: Rows) -> NDArray[np.intp]:
        return self._file.positions[rows].argsort()

    def read(self, rows: Rows) -> list[Floats]:
        """The rows' values and any states, with zeros for row -1. It changes nothing, so threads may read at once."""
        slots = self._slots[rows]
        matrices = self._in_slots(slots)
        is_missed = (slots < 0) & (rows >= 0)
        for matrix, missed in zip(matrices, self._fetch(rows[is_missed]), strict=True):
            matrix[is_missed] = missed
        return matrices

    def remove(self, rows: Rows) -> None:
        slots = self._slots[rows]
        positions = self._file.positions[rows]
        self._index.remove(rows, [self._slots.store, self._file.positions.store])
        self._give_back(slots[slots >= 0])
        self._file.release(positions)
        if len(self._file.rows) > 3 * len(self._index) + self.segment_rows:
            self.rewrite()

    def rewrite(self) -> None:
        """Move to a file without gaps, if the disk has room for it.

        It consists of a few long runs, each in the order of a snapshot. So a save reads a range from each at a time.
        """
        old = self._file
        run_rows = self._buffered_rows // self.segment_rows * self.segment_rows
        with unless_disk_is_full():
            new = _RowFile(old.rows.scratch, old.rows.shape[1], self.segment_rows)
            new.positions.fill(0, len(self._index), _NEW)
            owners = np.full(len(old.rows), -1, np.int32)
            for part in slices(len(self._index), run_rows):
                rows = np.arange(part.start, part.stop, dtype=np.int32)
                positions = old.positions[rows]
                new.positions[rows] = positions
                owners[positions[positions >= 0]] = rows[positions >= 0]
            owners = owners[owners >= 0]
            for part in slices(len(owners), run_rows):
                rows = np.sort(owners[part])
                rows = rows[shards_of(self._index.keys()[rows], self._index.n_shards).argsort(kind="stable")]
                new.write(rows, old.rows[old.positions[rows]])
            self._file = new

    def _load(self, rows: Rows, slots: Rows) -> None:
        for store, matrix in zip(self._stores, self._fetch(rows), strict=True):
            store.scatter(slots, np.ascontiguousarray(matrix))
        self._keys[slots] = self._index.keys()[rows]
        self._heat[slots] = 1
        self._held_in[slots] = self._turn
        self._slots[rows] = slots

    def _fetch(self, rows: Rows) -> list[Floats]:
        """The values and any states of rows that have no slot."""
        dim = self._settings.dim
        positions = self._file.positions[rows]
        is_new = positions == _NEW
        if is_new.any():
            whole = np.empty((len(rows), self._file.rows.shape[1]), np.float32)
            whole[~is_new] = self._file.rows[positions[~is_new]]
            whole[is_new, :dim] = self._first_values(rows[is_new])
            whole[is_new, dim:] = self._first_state
        else:
            whole = self._file.rows[positions]
        return [whole[:, :dim], whole[:, dim:]][: len(self._stores)]

    def _first_values(self, rows: Rows) -> Floats:
        store = RowStore(self._settings.dim, self._settings.dim)
        store.reserve(len(rows))
        store.randomize(0, self._index.keys()[rows], self._settings.seed, self._settings.init_range)
        return store.as_stored(np.arange(len(rows), dtype=np.int32))

    def _in_slots(self, slots: Rows) -> list[Floats]:
        matrices = [np.empty((len(slots), store.width), np.float32) for store in self._stores]
        for store, matrix in zip(self._stores, matrices, strict=True):
            store.gather(slots, matrix)
        return matrices

    def _take_free(self, n_most: int) -> Rows:
        while not self._n_free:
            self._free_coldest()
        stop = self._n_free
        self._n_free = max(0, stop - n_most)
        return self._free[self._n_free : stop].copy()

    def _give_back(self, slots: Rows) -> None:
        self._free[self._n_free : self._n_free + len(slots)] = slots
        self._n_free += len(slots)

    def _free_coldest(self) -> None:
        """Free the least used of the next few slots. The others cool, so that use long ago counts for less."""
        block = slice(self._hand, min(self._hand + _SAMPLED * self.segment_rows, len(self._keys)))
        self._hand = block.stop % len(self._keys)
        candidates = block.start + np.flatnonzero(self._held_in[block] != self._turn)
        coldest = self._heat[candidates].argsort()[: ceil_div(len(candidates), _SAMPLED)]
        slots = np.sort(candidates[coldest]).astype(np.int32)
        self._heat[block] *= _COOLING
        rows = np.empty(len(slots), np.int32)
        self._index.find(self._keys[slots], rows)
        is_used = self._slots[rows] == slots  # An interrupted call may have left a slot without a row.
        is_changed = is_used & (self._file.positions[rows] == _CHANGED)
        self._file.write(rows[is_changed], np.hstack(self._in_slots(slots[is_changed])))
        self._slots[rows[is_used]] = np.full(is_used.sum(), -1)
        self._give_back(slots)


class _RowFile:
    """It is written a segment at a time. It grows only when every segment is over half full."""

    def __init__(self, scratch: Scratch, width: int, segment_rows: int) -> None:
        self.rows = scratch.zeros((0, width), np.float32)
        self.positions = _RowNumbers(np.int64)
        self._segment_rows = segment_rows
        self._is_used = np.zeros(0, np.bool_)
        self._n_used = np.zeros(0, np.int64)  # These counts only guide the choice of a segment.

    def write(self, rows: Rows, content: Floats) -> None:
        while len(rows):
            segment = self._roomiest_segment()
            span = slice(segment * self._segment_rows, (segment + 1) * self._segment_rows)
            gaps = np.flatnonzero(~self._is_used[span])[: len(rows)]
            # The rows that stay are written over with their own bytes, so a write that fails halfway harms none.
            if self._is_used[span].any():
                whole = self.rows.read(span)
            else:
                whole = np.zeros((self._segment_rows, content.shape[1]), np.float32)
            whole[gaps] = content[: len(gaps)]
            if span.start < len(self.rows):
                self.rows[span] = whole
            else:
                self.rows.append(whole)
            self._is_used[span.start + gaps] = True
            self._n_used[segment] = np.count_nonzero(self._is_used[span])
            self.positions[rows[: len(gaps)]] = span.start + gaps
            rows = rows[len(gaps) :]
            content = content[len(gaps) :]

    def release(self, positions: NDArray[np.int64]) -> None:
        positions = positions[positions >= 0]
        np.subtract.at(self._n_used, positions // self._segment_rows, 1)
        self._is_used[positions] = False

    def _roomiest_segment(self) -> int:
        n_segments = len(self.rows) // self._segment_rows
        if n_segments and 2 * self._n_used[:n_segments].min() <= self._segment_rows:
            return int(self._n_used[:n_segments].argmin())
        if n_segments == len(self._n_used):
            n_more = n_segments // 4 + 1
            self._is_used = np.pad(self._is_used, (0, n_more * self._segment_rows))
            self._n_used = np.pad(self._n_used, (0, n_more))
        return n_segments


class _RowNumbers:
    """An integer for each row, and -1 for row -1. They lie in a RowStore, so the index moves them with their keys."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        width = self._dtype.itemsize // 4
        self.store = RowStore(width, width)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        bits = np.empty((len(rows), self.store.width), np.float32)
        self.store.gather(rows, bits)
        return np.invert(bits.view(self._dtype)[:, 0])

    def __setitem__(self, rows: Rows, numbers: NDArray[Any]) -> None:
        self.store.scatter(rows, self._bits(numbers))

    def fill(self, start: int, stop: int, number: int) -> None:
        self.store.reserve(stop)
        self.store.fill(start, stop, self._bits(np.array([number]))[0])

    def _bits(self, numbers: NDArray[Any]) -> Floats:
        # They are inverted, since a store gives zeros for row -1.
        bits: Floats = np.invert(numbers.astype(self._dtype)).view(np.float32)
        return bits.reshape(len(numbers), self.store.width)


@contextmanager
def unless_disk_is_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise


def _distinct(rows: Rows) -> Rows:
    renumberer = Renumberer(len(rows))
    renumberer.renumber(rows.copy())
    return renumberer.originals()
