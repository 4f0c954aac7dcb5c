"""Hash indexes that give uint64 keys, or strings, dense rows in order of arrival."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pglite._core.bits cimport mix64, prefetch

import numpy as np

MAX_ROWS = INT32_MAX

cdef enum:
    # Lookups go a block at a time, one step for the whole block before the next, so that cache misses overlap.
    BLOCK = 128


cdef inline uint64_t make_slot(uint64_t hashed, int64_t row) noexcept nogil:
    return hashed << 32 | <uint64_t>(row + 1)


cdef inline int32_t slot_row(uint64_t slot) noexcept nogil:
    return <int32_t><uint32_t>slot - 1


cdef inline bint slot_may_hold(uint64_t slot, uint64_t hashed) noexcept nogil:
    return slot >> 32 == <uint32_t>hashed


cdef inline int32_t likely_row(const Slots *table, uint64_t hashed) noexcept nogil:
    """The first row stored under this hash, or -1. The caller compares the key."""
    cdef uint64_t at = hashed & table.mask
    while table.slots[at] and not slot_may_hold(table.slots[at], hashed):
        at = (at + 1) & table.mask
    return slot_row(table.slots[at])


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


cdef inline Py_ssize_t shard_of(uint64_t hashed, uint64_t n_shards) noexcept nogil:
    return (hashed >> 32) * n_shards >> 32


cdef inline bint is_crowded(const Slots *table) noexcept nogil:
    return <uint64_t>table.n_used * 8 > table.mask * 5


cdef object enlarge(Slots *table):
    """Double the slots, and return the array that owns them. Slots carry their hash, so no key is read."""
    cdef uint64_t n_old = table.mask + 1 if table.slots != NULL else 0, i, at
    owner = np.zeros(2 * n_old if n_old else 16, np.uint64)
    cdef uint64_t[::1] slots = owner
    cdef uint64_t mask = slots.shape[0] - 1
    with nogil:
        for i in range(n_old):
            if table.slots[i]:
                at = table.slots[i] >> 32 & mask
                while slots[at]:
                    at = (at + 1) & mask
                slots[at] = table.slots[i]
    table.slots = &slots[0]
    table.mask = mask
    return owner


cdef object with_room(array, Py_ssize_t n_used, Py_ssize_t n_needed):
    if n_needed <= len(array):
        return array
    larger = np.empty(max(n_needed, len(array) * 3 // 2), array.dtype)
    larger[:n_used] = array[:n_used]
    return larger


@cython.final
cdef class KeyIndex:
    """uint64 keys. Each shard has its own slots, so a growth rehashes one shard only."""

    cdef Slots *shards
    cdef list owners
    cdef object key_array
    cdef uint64_t *row_keys
    cdef Py_ssize_t n_rows
    cdef readonly Py_ssize_t n_shards

    def __cinit__(self, Py_ssize_t n_shards=1):
        self.shards = <Slots *>PyMem_Calloc(n_shards, sizeof(Slots))
        if self.shards == NULL:
            raise MemoryError
        self.n_shards = n_shards
        self.owners = [enlarge(&self.shards[shard]) for shard in range(n_shards)]
        self.key_array = np.empty(0, np.uint64)

    def __dealloc__(self):
        PyMem_Free(self.shards)

    def __len__(self):
        return self.n_rows

    def keys(self):
        """The key of each row, as a view."""
        return self.key_array[:self.n_rows]

    cdef inline uint64_t *probe(self, uint64_t key) noexcept nogil:
        """The key's slot, or the free one where it belongs."""
        cdef uint64_t hashed = mix64(key)
        cdef Slots *table = &self.shards[shard_of(hashed, self.n_shards)]
        cdef uint64_t at = hashed & table.mask
        while table.slots[at]:
            if slot_may_hold(table.slots[at], hashed) and self.row_keys[slot_row(table.slots[at])] == key:
                break
            at = (at + 1) & table.mask
        return &table.slots[at]

    cdef inline void find_block(self, const uint64_t *keys, Py_ssize_t n, int32_t *rows) noexcept nogil:
        cdef uint64_t[BLOCK] hashes
        cdef const Slots *table
        cdef Py_ssize_t i
        for i in range(n):
            hashes[i] = mix64(keys[i])
            table = &self.shards[shard_of(hashes[i], self.n_shards)]
            prefetch(&table.slots[hashes[i] & table.mask])
        for i in range(n):
            rows[i] = likely_row(&self.shards[shard_of(hashes[i], self.n_shards)], hashes[i])
            prefetch(self.row_keys + max(rows[i], 0))
        for i in range(n):
            if rows[i] >= 0 and self.row_keys[rows[i]] != keys[i]:
                rows[i] = slot_row(self.probe(keys[i])[0])

    def find(self, const uint64_t[::1] keys, int32_t[::1] rows):
        """Write each key's row, or -1. Any number of threads may find while none adds."""
        cdef Py_ssize_t start = 0, n = keys.shape[0]
        with nogil:
            while start < n:
                self.find_block(&keys[start], min(<Py_ssize_t>BLOCK, n - start), &rows[start])
                start += BLOCK

    def add(self, const uint64_t[::1] keys, int32_t[::1] rows):
        """Write each key's row; a new key takes the next one."""
        cdef Py_ssize_t i, shard, n = keys.shape[0]
        cdef uint64_t *slot
        if n == 0:
            return
        self.key_array = with_room(self.key_array, self.n_rows, self.n_rows + n)
        cdef uint64_t[::1] row_keys = self.key_array
        self.row_keys = &row_keys[0]
        with nogil:
            for i in range(n):
                if i % BLOCK == 0:
                    self.find_block(&keys[i], min(<Py_ssize_t>BLOCK, n - i), &rows[i])
                if rows[i] >= 0:
                    continue
                slot = self.probe(keys[i])  # an earlier key of this block may have added it
                if slot[0]:
                    rows[i] = slot_row(slot[0])
                    continue
                if self.n_rows == INT32_MAX:
                    raise OverflowError("the index is full")
                rows[i] = self.n_rows
                row_keys[self.n_rows] = keys[i]
                slot[0] = make_slot(mix64(keys[i]), self.n_rows)
                self.n_rows += 1
                shard = shard_of(mix64(keys[i]), self.n_shards)
                self.shards[shard].n_used += 1
                if is_crowded(&self.shards[shard]):
                    with gil:
                        self.owners[shard] = enlarge(&self.shards[shard])


@cython.final
cdef class StringIndex:
    """Byte strings, kept in Arrow's layout. Equal hashes are never taken for equal strings."""

    cdef Slots table
    cdef object owner, offset_array, byte_array
    cdef Py_ssize_t n_rows

    def __cinit__(self):
        self.owner = enlarge(&self.table)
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

    def add(self, const uint8_t[::1] text, const int32_t[:, ::1] spans, const uint64_t[::1] hashes, int32_t[::1] rows):
        """Write the row of each (start, length) span of `text`. Spans must not overlap."""
        cdef Py_ssize_t i, n = spans.shape[0], length, row, n_bytes = self.offset_array[self.n_rows]
        cdef uint64_t at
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
                at = hashes[i] & table.mask
                while table.slots[at]:
                    row = slot_row(table.slots[at])
                    if (
                        slot_may_hold(table.slots[at], hashes[i])
                        and offsets[row + 1] - offsets[row] == length
                        and same_bytes(&stored[offsets[row]], &text[spans[i, 0]], length)
                    ):
                        break
                    at = (at + 1) & table.mask
                else:
                    if self.n_rows == INT32_MAX:
                        raise OverflowError("the index is full")
                    row = self.n_rows
                    memcpy(&stored[offsets[row]], &text[spans[i, 0]], length)
                    offsets[row + 1] = offsets[row] + length
                    table.slots[at] = make_slot(hashes[i], row)
                    table.n_used += 1
                    self.n_rows += 1
                    if is_crowded(table):
                        with gil:
                            self.owner = enlarge(table)
                rows[i] = row


def shards_of(const uint64_t[::1] keys, uint32_t n_shards):
    """The shard of each key."""
    result = np.empty(keys.shape[0], np.uint32)
    cdef uint32_t[::1] shards = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(keys.shape[0]):
            shards[i] = shard_of(mix64(keys[i]), n_shards)
    return result


@cython.final
cdef class Renumberer:
    """Gives the few rows that one batch touches the numbers 0, 1, 2... in order of arrival."""

    cdef uint64_t[::1] slots
    cdef int32_t[::1] seen
    cdef Py_ssize_t n_seen
    cdef int shift

    def __cinit__(self, Py_ssize_t max_distinct):
        cdef int n_bits = int(3 * max_distinct // 2 + 1).bit_length()
        self.shift = 64 - n_bits
        self.slots = np.zeros(<Py_ssize_t>1 << n_bits, np.uint64)
        self.seen = np.empty(max_distinct, np.int32)

    def __len__(self):
        return self.n_seen

    def originals(self):
        """The row behind each new number."""
        return np.asarray(self.seen)[:self.n_seen]

    def renumber(self, int32_t[::1] rows):
        """Replace each row by its number. Negative entries stay."""
        cdef uint64_t *slots = &self.slots[0]
        cdef uint64_t at, row, mask = self.slots.shape[0] - 1
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                if rows[i] < 0:
                    continue
                row = rows[i]
                at = row * 0x9E3779B97F4A7C15ULL >> self.shift
                while slots[at] and not slot_may_hold(slots[at], row):
                    at = (at + 1) & mask
                if not slots[at]:
                    if self.n_seen == self.seen.shape[0]:
                        raise OverflowError("more distinct rows than declared")
                    slots[at] = make_slot(row, self.n_seen)
                    self.seen[self.n_seen] = rows[i]
                    self.n_seen += 1
                rows[i] = slot_row(slots[at])
