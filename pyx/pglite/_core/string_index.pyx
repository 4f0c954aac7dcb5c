"""A hash index that gives strings dense rows in order of arrival."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from pglite._core.bits cimport prefetch
from pglite._core.index cimport (
    Slots, hash_bytes, is_crowded, likely_row, load_word, make_slot, rehash, slot_may_hold, slot_row,
)

import numpy as np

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


@cython.final
cdef class StringIndex:
    """Byte strings, kept in Arrow's layout. Equal hashes are never taken for equal strings."""

    cdef Slots table
    cdef object owner, offset_array, byte_array
    cdef Py_ssize_t n_rows

    def __cinit__(self):
        self.owner = rehash(&self.table)
        self.offset_array = np.zeros(1, np.int64)
        self.byte_array = np.empty(1, np.uint8)

    def __len__(self):
        return self.n_rows

    def buffers(self):
        """(offsets, bytes) of the strings by row, as views."""
        return self.offset_array[:self.n_rows + 1], self.byte_array[:self.offset_array[self.n_rows]]

    cdef inline void warm(self, const uint64_t *hashes, Py_ssize_t n, const int64_t *offsets,
                          const uint8_t *stored) noexcept nogil:
        cdef int32_t[BLOCK] rows
        cdef Py_ssize_t i
        for i in range(n):
            prefetch(&self.table.slots[hashes[i] & self.table.mask])
        for i in range(n):
            rows[i] = max(0, likely_row(&self.table, hashes[i]))
            prefetch(offsets + rows[i])
        for i in range(n):
            prefetch(stored + offsets[rows[i]])

    cdef inline uint64_t *probe(self, const uint8_t *text, Py_ssize_t length, uint64_t hashed, const int64_t *offsets,
                                const uint8_t *stored) noexcept nogil:
        """The string's slot, or the free one where it belongs."""
        cdef uint64_t at = hashed & self.table.mask
        cdef Py_ssize_t row
        while self.table.slots[at]:
            row = slot_row(self.table.slots[at])
            if (
                slot_may_hold(self.table.slots[at], hashed)
                and offsets[row + 1] - offsets[row] == length
                and same_bytes(stored + offsets[row], text, length)
            ):
                break
            at = (at + 1) & self.table.mask
        return &self.table.slots[at]

    def find(self, const int64_t[::1] starts, const uint8_t[::1] text, int32_t[::1] rows):
        """Write the row of each string, given in Arrow's layout, or -1."""
        cdef const int64_t[::1] offsets = self.offset_array
        cdef const uint8_t[::1] stored = self.byte_array
        cdef uint64_t[BLOCK] hashes
        cdef Py_ssize_t first = 0, i, n
        with nogil:
            while first < rows.shape[0]:
                n = min(<Py_ssize_t>BLOCK, rows.shape[0] - first)
                for i in range(first, first + n):
                    hashes[i - first] = hash_bytes(&text[0] + starts[i], starts[i + 1] - starts[i])
                self.warm(hashes, n, &offsets[0], &stored[0])
                for i in range(first, first + n):
                    rows[i] = slot_row(self.probe(
                        &text[0] + starts[i], starts[i + 1] - starts[i], hashes[i - first], &offsets[0], &stored[0]
                    )[0])
                first += n

    def add(self, const uint8_t[::1] text, const int32_t[:, ::1] spans, const uint64_t[::1] hashes, int32_t[::1] rows):
        """Write the row of each (start, length) span of `text`. Spans must not overlap."""
        cdef Py_ssize_t i, n = spans.shape[0], length, row, n_bytes = self.offset_array[self.n_rows]
        cdef uint64_t *slot
        self.offset_array = with_room(self.offset_array, self.n_rows + 1, self.n_rows + 1 + n)
        self.byte_array = with_room(self.byte_array, n_bytes, n_bytes + text.shape[0])
        cdef int64_t[::1] offsets = self.offset_array
        cdef uint8_t[::1] stored = self.byte_array
        cdef Slots *table = &self.table
        with nogil:
            for i in range(n):
                if i % BLOCK == 0:
                    self.warm(&hashes[i], min(<Py_ssize_t>BLOCK, n - i), &offsets[0], &stored[0])
                length = spans[i, 1]
                slot = self.probe(&text[spans[i, 0]], length, hashes[i], &offsets[0], &stored[0])
                row = slot_row(slot[0])
                if row < 0:
                    if self.n_rows == INT32_MAX:
                        raise OverflowError("the index is full")
                    row = self.n_rows
                    memcpy(&stored[offsets[row]], &text[spans[i, 0]], length)
                    offsets[row + 1] = offsets[row] + length
                    slot[0] = make_slot(hashes[i], row)
                    table.n_used += 1
                    self.n_rows += 1
                    if is_crowded(table):
                        with gil:
                            self.owner = rehash(table)
                rows[i] = row
