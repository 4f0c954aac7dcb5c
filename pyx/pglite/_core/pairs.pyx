"""Turns walks into shuffled (centre, context) pairs."""

from libc.stdint cimport int32_t, int64_t, uint64_t

from pglite._core.bits cimport next_below

import numpy as np


cdef Py_ssize_t list_pairs(const int32_t[:, ::1] walks, const int32_t[::1] lengths, Py_ssize_t window,
                           uint64_t stream, int32_t *pairs) noexcept nogil:
    """Returns their number. Without `pairs` it only counts."""
    cdef Py_ssize_t walk, center, context, radius, n = 0
    for walk in range(walks.shape[0]):
        for center in range(lengths[walk]):
            radius = 1 + next_below(&stream, window)
            for context in range(max(0, center - radius), min(<Py_ssize_t>lengths[walk], center + radius + 1)):
                if context != center:
                    if pairs != NULL:
                        pairs[2 * n], pairs[2 * n + 1] = walks[walk, center], walks[walk, context]
                    n += 1
    return n


def make_pairs(const int32_t[:, ::1] walks, const int32_t[::1] lengths, Py_ssize_t window, uint64_t stream):
    """[n_pairs, 2]. Each centre draws a radius from 1 to `window`, and pairs with every position within it."""
    cdef Py_ssize_t n, i, other
    with nogil:
        n = list_pairs(walks, lengths, window, stream, NULL)
    result = np.empty(n + 1, np.int64)
    cdef int64_t[::1] pairs = result
    with nogil:
        list_pairs(walks, lengths, window, stream, <int32_t *>&pairs[0])
        stream = ~stream
        for i in range(1, n):
            other = next_below(&stream, i + 1)
            pairs[i], pairs[other] = pairs[other], pairs[i]
    return result[:n].view(np.int32).reshape(n, 2)
