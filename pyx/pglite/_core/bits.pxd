"""Mixing, random streams, prefetching and the stop flag, inlined into every kernel."""

from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from * nogil:
    """
    #define flag_is_set(flag) (*(const volatile uint8_t *)(flag))
    """
    bint flag_is_set(const uint8_t *flag)
    void prefetch "__builtin_prefetch"(const void *address)


cdef inline void prefetch_all(const void **addresses, Py_ssize_t n) noexcept nogil:
    # A prefetch waits for its page walk, and walks overlap only if hardly any instructions lie between them.
    cdef Py_ssize_t i
    for i in range(n):
        prefetch(addresses[i])


cdef inline uint64_t mix64(uint64_t x) noexcept nogil:
    # SplitMix64's finaliser. Saved tables are sharded by it, so it can never change.
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint64_t next_bits(uint64_t *stream) noexcept nogil:
    stream[0] += 0x9E3779B97F4A7C15ULL
    return mix64(stream[0])


cdef inline uint64_t substream(uint64_t seed, uint64_t number) noexcept nogil:
    return mix64(next_bits(&seed) ^ number)


cdef inline double next_unit(uint64_t *stream) noexcept nogil:
    # Uniform in [0, 1).
    return <int64_t>(next_bits(stream) >> 11) * (1.0 / 9007199254740992.0)


cdef inline int64_t next_below(uint64_t *stream, int64_t bound) noexcept nogil:
    return <int64_t>(next_unit(stream) * bound)
