"""Turns walks into shuffled (centre, context) pairs."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t

from pglite._core.bits cimport next_below

import numpy as np


def make_pairs(const int32_t[:, ::1] walks, const int32_t[::1] lengths, Py_ssize_t window, uint64_t stream,
               const int16_t[::1] types, const uint8_t[:, ::1] allowed):
    """[n_pairs, 2]. Each centre draws a radius from 1 to `window`, and pairs with every position within it.

    `allowed`, if given, says by their `types` which pairs are kept.
    """
    most = int(np.sum(lengths * np.minimum(2 * window, lengths, dtype=np.int64)))
    result = np.empty((most + 1, 2), np.int32)  # the part that is not needed stays untouched
    cdef int32_t[:, ::1] pairs = result
    cdef int64_t *both = <int64_t *>&pairs[0, 0]
    cdef Py_ssize_t walk, center, context, radius, i, other, n = 0
    cdef bint keep_all = allowed is None
    with nogil:
        for walk in range(walks.shape[0]):
            for center in range(lengths[walk]):
                radius = 1 + next_below(&stream, window)
                for context in range(max(0, center - radius), min(<Py_ssize_t>lengths[walk], center + radius + 1)):
                    pairs[n, 0], pairs[n, 1] = walks[walk, center], walks[walk, context]
                    if context != center and (keep_all or allowed[types[pairs[n, 0]], types[pairs[n, 1]]]):
                        n += 1
    with nogil:
        for i in range(1, n):
            other = next_below(&stream, i + 1)
            both[i], both[other] = both[other], both[i]
    return result[:n]
