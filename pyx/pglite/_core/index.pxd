from libc.stdint cimport int64_t, uint8_t, uint64_t

from pglite._core.bits cimport mix64


cdef struct Slots:
    # Open addressing. A slot is (low 32 bits of the hash) << 32 | (row + 1), and 0 when free, so every key is legal.
    uint64_t *slots
    uint64_t mask
    int64_t n_used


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
