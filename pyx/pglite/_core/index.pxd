from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from pglite._core.bits cimport mix64


cdef struct Slots:
    # Open addressing. A slot is (low 32 bits of the hash) << 32 | (row + 1), and 0 when free, so every key is legal.
    uint64_t *slots
    uint64_t mask
    int64_t n_used


cdef object rehash(Slots *table)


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


cdef inline bint is_crowded(const Slots *table) noexcept nogil:
    # A doubling leaves 2/5 of the slots in use, which is 20 bytes a key.
    return <uint64_t>table.n_used * 5 > table.mask * 4


cdef extern from "words.h" nogil:
    uint64_t load_word(const uint8_t *text)


cdef inline uint64_t hash_bytes(const uint8_t *text, Py_ssize_t length) noexcept nogil:
    # Independent of byte order: a string id's first vector is seeded by it.
    cdef uint64_t state = <uint64_t>length << 56
    cdef Py_ssize_t at
    if length < 8:
        for at in range(length):
            state |= <uint64_t>text[at] << (8 * at)
        return mix64(state)
    for at in range(0, length - 8, 8):
        state = mix64(state ^ load_word(text + at))
    return mix64(state ^ load_word(text + length - 8))
