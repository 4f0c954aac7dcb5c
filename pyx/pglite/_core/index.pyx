"""A hash index that gives uint64 keys dense rows in order of arrival, and a small one for the rows of a batch."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from pglite._core.bits cimport mix64, prefetch
from pglite._core.row_store cimport RowStore

import numpy as np

from pglite._support.arrays import mapped_words

MAX_ROWS = INT32_MAX

cdef enum:
    LAG = 16
    ADD_BLOCK = 512  # keys looked up together, whose slots are then still in the cache


cdef extern from * nogil:
    """
    static inline void count_up(uint32_t *count) {
        uint32_t seen = __atomic_load_n(count, __ATOMIC_RELAXED);
        while (seen != UINT32_MAX
               && !__atomic_compare_exchange_n(count, &seen, seen + 1, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    }
    """
    void count_up(uint32_t *count)  # atomic, since threads that share a batch may meet the same key


cdef struct Record:
    uint64_t key
    uint32_t count, last_seen  # in a counted index only


cdef inline Py_ssize_t shard_of(uint64_t hashed, uint64_t n_shards) noexcept nogil:
    return (hashed >> 32) * n_shards >> 32


cdef object rehash(Slots *table):
    """Move to the fewest slots that are not crowded, and return their array. Slots carry their hash: no key is read."""
    cdef Slots new = Slots(NULL, 15, table.n_used)
    cdef uint64_t n_old = table.mask + 1 if table.slots != NULL else 0, i, at
    while is_crowded(&new):
        new.mask = 2 * new.mask + 1
    owner = mapped_words(new.mask + 1)
    cdef uint64_t[::1] slots = owner
    new.slots = &slots[0]
    with nogil:
        for i in range(n_old):
            if table.slots[i]:
                at = table.slots[i] >> 32 & new.mask
                while new.slots[at]:
                    at = (at + 1) & new.mask
                new.slots[at] = table.slots[i]
    table[0] = new
    return owner


cdef inline void vacate(Slots *table, uint64_t gap) noexcept nogil:
    """Free a slot. Later ones of its run move back, so no tombstone slows the probes."""
    cdef uint64_t at = (gap + 1) & table.mask
    while table.slots[at]:
        if (at - (table.slots[at] >> 32)) & table.mask >= (at - gap) & table.mask:
            table.slots[gap] = table.slots[at]
            gap = at
        at = (at + 1) & table.mask
    table.slots[gap] = 0
    table.n_used -= 1


@cython.final
cdef class KeyIndex:
    """uint64 keys. Each shard has its own slots, so a growth rehashes one shard only.

    A `counted` index keeps a count and a last-seen stamp beside each key, where a lookup has fetched them anyway.
    """

    cdef Slots *shards
    cdef list owners
    cdef object record_array
    cdef uint64_t *words
    cdef Py_ssize_t n_rows, record_words
    cdef readonly Py_ssize_t n_shards

    def __cinit__(self, Py_ssize_t n_shards=1, *, bint counted=False):
        self.shards = <Slots *>PyMem_Calloc(n_shards, sizeof(Slots))
        if self.shards == NULL:
            raise MemoryError
        self.n_shards = n_shards
        self.owners = [rehash(&self.shards[shard]) for shard in range(n_shards)]
        self.record_words = 1 + counted
        self.move_records(1)

    def __dealloc__(self):
        PyMem_Free(self.shards)

    def __len__(self):
        return self.n_rows

    def keys(self):
        """The key of each row, as a view."""
        return self.record_array[:self.n_rows, 0]

    def counters(self):
        """The count and the last-seen stamp of each row, as a writable [n_rows, 2] view."""
        return self.record_array.view(np.uint32)[:self.n_rows, 2:]

    cdef move_records(self, Py_ssize_t capacity):
        record_array = mapped_words(capacity, self.record_words)  # pages that no record has reached cost nothing
        if self.n_rows:
            record_array[:self.n_rows] = self.record_array[:self.n_rows]
        cdef uint64_t[:, ::1] records = record_array
        self.record_array, self.words = record_array, &records[0, 0]

    cdef inline Record *record(self, Py_ssize_t row) noexcept nogil:
        return <Record *>(self.words + row * self.record_words)

    cdef inline Slots *shard(self, uint64_t hashed) noexcept nogil:
        return &self.shards[shard_of(hashed, self.n_shards)]

    cdef inline uint64_t *probe(self, uint64_t key) noexcept nogil:
        """The key's slot, or the free one where it belongs."""
        cdef uint64_t hashed = mix64(key)
        cdef Slots *table = self.shard(hashed)
        cdef uint64_t at = hashed & table.mask
        while table.slots[at]:
            if slot_may_hold(table.slots[at], hashed) and self.record(slot_row(table.slots[at])).key == key:
                break
            at = (at + 1) & table.mask
        return &table.slots[at]

    cdef inline void find_all(self, const uint64_t *keys, size_t n, int32_t *rows, int64_t seen_at) noexcept nogil:
        # Three steps run LAG keys apart, each fetching for the next, so that probes hide behind cache misses.
        cdef uint64_t[2 * LAG] hashes
        cdef uint64_t hashed
        cdef const Slots *table
        cdef size_t i, at
        for i in range(n + 2 * LAG):
            if i < n:
                hashed = hashes[i % (2 * LAG)] = mix64(keys[i])
                table = self.shard(hashed)
                prefetch(&table.slots[hashed & table.mask])
                prefetch(&table.slots[(hashed + 3) & table.mask])  # a run of slots may reach the next line
            at = i - LAG
            if at < n:
                hashed = hashes[at % (2 * LAG)]
                rows[at] = likely_row(self.shard(hashed), hashed)
                prefetch(self.record(max(rows[at], 0)))
            at = i - 2 * LAG
            if at < n and rows[at] >= 0:
                if self.record(rows[at]).key != keys[at]:
                    rows[at] = slot_row(self.probe(keys[at])[0])
                if seen_at >= 0 and rows[at] >= 0:
                    count_up(&self.record(rows[at]).count)
                    self.record(rows[at]).last_seen = seen_at

    def find(self, const uint64_t[::1] keys, int32_t[::1] rows, int64_t seen_at=-1):
        """Write each key's row, or -1. With `seen_at`, count and stamp those found. Threads may find at once."""
        if keys.shape[0]:
            with nogil:
                self.find_all(&keys[0], keys.shape[0], &rows[0], seen_at)

    def stamp(self, const int32_t[::1] rows, uint32_t seen_at):
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                self.record(rows[i]).last_seen = seen_at

    def add(self, const uint64_t[::1] keys, int32_t[::1] rows, const uint32_t[:, ::1] counters=None):
        """Write each key's row. A new key takes the next one, and starts with its `counters` or zeros."""
        cdef Py_ssize_t i, shard, n = keys.shape[0]
        cdef uint64_t *slot
        cdef Record *record
        cdef bint has_counters = counters is not None
        if self.n_rows + n > len(self.record_array):
            self.move_records(max(self.n_rows + n, 2 * self.n_rows))
        with nogil:
            for i in range(n):
                if i % ADD_BLOCK == 0:
                    self.find_all(&keys[i], min(<Py_ssize_t>ADD_BLOCK, n - i), &rows[i], -1)
                if rows[i] >= 0:
                    continue
                slot = self.probe(keys[i])  # an earlier key of this block may have added it
                if slot[0]:
                    rows[i] = slot_row(slot[0])
                    continue
                if self.n_rows == INT32_MAX:
                    raise OverflowError("the index is full")
                shard = shard_of(mix64(keys[i]), self.n_shards)
                if is_crowded(&self.shards[shard]):  # first, so that failed allocations can never fill the slots
                    with gil:
                        self.owners[shard] = rehash(&self.shards[shard])
                    slot = self.probe(keys[i])
                rows[i] = self.n_rows
                record = self.record(self.n_rows)
                record.key = keys[i]
                if self.record_words > 1:
                    record.count = counters[i, 0] if has_counters else 0
                    record.last_seen = counters[i, 1] if has_counters else 0
                slot[0] = make_slot(mix64(keys[i]), self.n_rows)
                self.n_rows += 1
                self.shards[shard].n_used += 1

    def remove(self, const int32_t[::1] rows, stores):
        """Drop distinct, ascending `rows`. The last row fills each gap, here and in `stores`.

        One call does both, so that Ctrl-C cannot part a key from its values.
        """
        cdef Py_ssize_t i, shard, n_before = self.n_rows
        cdef uint64_t key
        cdef Slots *table
        cdef RowStore store
        with nogil:
            for i in range(rows.shape[0] - 1, -1, -1):
                key = self.record(rows[i]).key
                table = self.shard(mix64(key))
                vacate(table, self.probe(key) - table.slots)
                self.n_rows -= 1
                if rows[i] < self.n_rows:
                    key = self.record(self.n_rows).key
                    self.probe(key)[0] = make_slot(mix64(key), rows[i])
                    memcpy(self.record(rows[i]), self.record(self.n_rows), self.record_words * sizeof(uint64_t))
        for store in stores:
            store.close_gaps(rows, n_before)
        for shard in range(self.n_shards):
            if self.shards[shard].mask > 15 and <uint64_t>self.shards[shard].n_used * 4 < self.shards[shard].mask:
                self.owners[shard] = rehash(&self.shards[shard])
        if 4 * self.n_rows < len(self.record_array):
            self.move_records(2 * self.n_rows + 1)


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
