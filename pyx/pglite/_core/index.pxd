from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from pglite._core.bits cimport mix64


cdef struct Slots:
    # Open addressing. A slot is (low 32 bits of the hash) << 32 | (row + 1), and 0 when free, so every key is legal.
    uint64_t *slots
    uint64_t mask
    int64_t n_used


cdef inline uint64_t hash_bytes(const uint8_t *text, Py_ssize_t length) noexcept nogil:
    # Independent of byte order: a string id's first vector is seeded by it.
    cdef uint64_t state = mix64(length + 1), word
    cdef Py_ssize_t start = 0, i
    while start < length:
        word = 0
        for i in range(min(8, length - start)):
            word |= <uint64_t>text[start + i] << (8 * i)
        state = mix64(state ^ word)
        start += 8
    return state
