"""Walker's alias tables: a weighted draw in constant time, from 8 bytes an entry."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint64_t

from pglite._core.bits cimport next_below, next_unit, prefetch

import numpy as np

ALIAS_DTYPE = np.dtype([("keep", np.float32), ("other", np.int32)])


cdef void fill(const float *weights, const int32_t *nodes, int64_t n, Alias *table) noexcept nogil:
    # Two cursors sweep the light and the heavy entries, so no work list is needed.
    cdef double total = 0, scale, left
    cdef int64_t i, light = 0, heavy = 0, following
    for i in range(n):
        total += weights[i]
        table[i] = Alias(1, nodes[i])
    scale = n / total
    while heavy < n and weights[heavy] * scale < 1:
        heavy += 1
    if heavy == n:
        return
    left = weights[heavy] * scale
    while True:
        if left >= 1:
            while light < n and weights[light] * scale >= 1:
                light += 1
            if light == n:
                return
            table[light] = Alias(weights[light] * scale, nodes[heavy])
            left -= 1 - weights[light] * scale
            light += 1
        else:  # the heavy entry has given so much that it needs the next one's help
            following = heavy + 1
            while following < n and weights[following] * scale < 1:
                following += 1
            if following == n:
                return
            table[heavy] = Alias(left, nodes[following])
            left = weights[following] * scale - (1 - left)
            heavy = following


def fill_tables(const int64_t[::1] offsets, const int32_t[::1] nodes, const float[::1] weights, Alias[::1] table):
    """Make a table for each list. `offsets` may be a slice. A list's weights must not all be zero."""
    cdef Py_ssize_t i
    cdef int64_t start
    with nogil:
        for i in range(offsets.shape[0] - 1):
            start = offsets[i]
            if offsets[i + 1] > start:
                fill(&weights[start], &nodes[start], offsets[i + 1] - start, &table[start])


def draw(const Alias[::1] table, uint64_t stream, Py_ssize_t n, const int64_t[::1] offsets=None,
         const int16_t[::1] lists=None):
    """Draw n times from a table whose entry i stands for node i. With `offsets`, draw i is from the list lists[i]."""
    result = np.empty(n, np.int32)
    cdef int32_t[::1] nodes = result
    cdef Py_ssize_t i
    cdef Alias entry
    cdef bint whole = offsets is None
    with nogil:
        for i in range(n):
            if whole:
                nodes[i] = next_below(&stream, table.shape[0])
            else:
                nodes[i] = offsets[lists[i]] + next_below(&stream, offsets[lists[i] + 1] - offsets[lists[i]])
        for i in range(n):
            if i + 16 < n:
                prefetch(&table[nodes[i + 16]])
            entry = table[nodes[i]]
            nodes[i] += (entry.other - nodes[i]) * (next_unit(&stream) >= entry.keep)  # no branch to mispredict
    return result
