"""A hash index that gives strings dense rows in order of arrival."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from pglite._core.bits cimport prefetch
from pglite._core.index cimport (
    Slots, hash_bytes, is_crowded, likely_row, load_word, make_slot, rehash, slot_may_hold, slot_row,
)

import numpy as np


cdef extern from * nogil:
    const int RELAXED "__ATOMIC_RELAXED"
    uint64_t load_relaxed "__atomic_load_n"(const uint64_t *word, int order)
    void store_relaxed "__atomic_store_n"(uint64_t *word, uint64_t value, int order)


cdef enum:
    # Lookups go a block at a time, one step for the whole block before the next, so that cache misses overlap.
    BLOCK = 128


cdef inline bint same_bytes(const uint8_t *one, const uint8_t *other, Py_ssize_t length) noexcept nogil:
    # memcmp would read on into a cache line that nothing has fetched.
    cdef uint64_t difference = 0
    cdef Py_ssize_t at
    if length < 8:
        for at in range(length):
            difference |= one[at] ^ other[at]
        return difference == 0
    for at in range(0, length - 8, 8):
        difference |= load_word(one + at) ^ load_word(other + at)
    return difference == 0 and load_word(one + length - 8) == load_word(other + length - 8)


cdef object with_room(array, Py_ssize_t n_used, Py_ssize_t n_needed):
    if n_needed <= len(array):
        return array
    larger = np.empty(max(n_needed, len(array) * 3 // 2), array.dtype)
    larger[:n_used] = array[:n_used]
    return larger


cdef struct View:
    Slots table
    const int64_t *offsets
    const uint8_t *stored
    Py_ssize_t n_rows  # Any later row is taken for absent, since another thread may still be writing it.


cdef inline void warm(const View *view, const uint64_t *hashes, Py_ssize_t n) noexcept nogil:
    cdef int32_t[BLOCK] rows
    cdef Py_ssize_t i
    for i in range(n):
        prefetch(&view.table.slots[hashes[i] & view.table.mask])
    for i in range(n):
        rows[i] = likely_row(&view.table, hashes[i])
        if not 0 <= rows[i] < view.n_rows:
            rows[i] = 0
        prefetch(view.offsets + rows[i])
    for i in range(n):
        prefetch(view.stored + view.offsets[rows[i]])


cdef inline int32_t probe(const View *view, const uint8_t *text, Py_ssize_t length, uint64_t hashed,
                          uint64_t *place) noexcept nogil:
    """The string's row, or else -1 and in `place` the free slot where it belongs."""
    cdef uint64_t slot, at = hashed & view.table.mask
    cdef int32_t row
    while True:
        slot = load_relaxed(&view.table.slots[at], RELAXED)
        if not slot:
            place[0] = at
            return -1
        row = slot_row(slot)
        if (
            slot_may_hold(slot, hashed)
            and row < view.n_rows
            and view.offsets[row + 1] - view.offsets[row] == length
            and same_bytes(view.stored + view.offsets[row], text, length)
        ):
            return row
        at = (at + 1) & view.table.mask


@cython.final
cdef class StringIndex:
    """Byte strings, kept in Arrow's layout. Equal hashes are never taken for equal strings.

    Any threads may find strings while one adds others. A row never changes, and growth leaves the old arrays to those
    who still read them.
    """

    cdef Slots table
    cdef object owner, offset_array, byte_array
    cdef Py_ssize_t n_rows  # It changes only under the GIL, once those rows are whole.

    def __cinit__(self):
        self.owner = rehash(&self.table)
        self.offset_array = np.zeros(1, np.int64)
        self.byte_array = np.empty(1, np.uint8)

    def __len__(self):
        return self.n_rows

    def buffers(self):
        """(offsets, bytes) of the strings by row, as views."""
        return self.offset_array[:self.n_rows + 1], self.byte_array[:self.offset_array[self.n_rows]]

    cdef tuple look(self, View *view):
        """Fill in `view`, and return the arrays that must outlive it."""
        cdef tuple arrays = (self.owner, self.offset_array, self.byte_array)
        view.table = self.table
        view.n_rows = self.n_rows
        cdef const int64_t[::1] offsets = arrays[1]
        cdef const uint8_t[::1] stored = arrays[2]
        view.offsets = &offsets[0]
        view.stored = &stored[0]
        return arrays

    def find(self, const int64_t[::1] starts, const uint8_t[::1] text, int32_t[::1] rows):
        """Write the row of each string, given in Arrow's layout, or -1."""
        cdef View view
        cdef uint64_t[BLOCK] hashes
        cdef uint64_t place
        cdef Py_ssize_t first = 0, i, n
        # If every string is empty, the text has no first byte.
        cdef const uint8_t *chars = &text[0] if text.shape[0] else <const uint8_t *>b""
        _arrays = self.look(&view)
        with nogil:
            while first < rows.shape[0]:
                n = min(<Py_ssize_t>BLOCK, rows.shape[0] - first)
                for i in range(first, first + n):
                    hashes[i - first] = hash_bytes(chars + starts[i], starts[i + 1] - starts[i])
                warm(&view, hashes, n)
                for i in range(first, first + n):
                    rows[i] = probe(&view, chars + starts[i], starts[i + 1] - starts[i], hashes[i - first], &place)
                first += n

    def find_spans(self, const uint8_t[::1] text, const int32_t[:, ::1] spans, const uint64_t[::1] hashes,
                   int32_t[::1] rows):
        """Write the row of each (start, length) span of `text`, or -1."""
        cdef View view
        cdef uint64_t place
        cdef Py_ssize_t i, n = spans.shape[0]
        _arrays = self.look(&view)
        with nogil:
            for i in range(n):
                if i % BLOCK == 0:
                    warm(&view, &hashes[i], min(<Py_ssize_t>BLOCK, n - i))
                rows[i] = probe(&view, &text[spans[i, 0]], spans[i, 1], hashes[i], &place)

    def add(self, const uint8_t[::1] text, const int32_t[:, ::1] spans, const uint64_t[::1] hashes, int32_t[::1] rows):
        """Write the row of each (start, length) span of `text`. Spans must not overlap."""
        cdef Py_ssize_t i, n = spans.shape[0], length, row, n_bytes = self.offset_array[self.n_rows]
        cdef uint64_t place = 0
        cdef View view
        self.offset_array = with_room(self.offset_array, self.n_rows + 1, self.n_rows + 1 + n)
        self.byte_array = with_room(self.byte_array, n_bytes, n_bytes + text.shape[0])
        self.look(&view)
        cdef int64_t[::1] offsets = self.offset_array
        cdef uint8_t[::1] stored = self.byte_array
        try:
            with nogil:
                for i in range(n):
                    if i % BLOCK == 0:
                        warm(&view, &hashes[i], min(<Py_ssize_t>BLOCK, n - i))
                    length = spans[i, 1]
                    row = probe(&view, &text[spans[i, 0]], length, hashes[i], &place)
                    if row < 0:
                        if view.n_rows == INT32_MAX:
                            raise OverflowError("the index is full")
                        row = view.n_rows
                        memcpy(&stored[offsets[row]], &text[spans[i, 0]], length)
                        offsets[row + 1] = offsets[row] + length
                        store_relaxed(&view.table.slots[place], make_slot(hashes[i], row), RELAXED)
                        view.table.n_used += 1
                        view.n_rows += 1
                        if is_crowded(&view.table):
                            with gil:
                                # Freeing the old table lets other threads run, so they must find the new one whole.
                                old_owner = self.owner
                                self.owner = rehash(&view.table)
                                self.table = view.table
                                del old_owner
                    rows[i] = row
        finally:
            self.table = view.table
            self.n_rows = view.n_rows


def sort_keys(const int64_t[::1] offsets, const uint8_t[::1] text, Py_ssize_t n_skipped):
    """Eight bytes of each string after the first `n_skipped`, as numbers that sort as those bytes do."""
    result = np.empty(offsets.shape[0] - 1, np.uint64)
    cdef uint64_t[::1] keys = result
    cdef uint64_t key
    cdef Py_ssize_t i, at
    with nogil:
        for i in range(keys.shape[0]):
            key = 0
            for at in range(offsets[i] + n_skipped, offsets[i] + n_skipped + 8):
                key = key << 8 | (text[at] if at < offsets[i + 1] else 0)
            keys[i] = key
    return result
