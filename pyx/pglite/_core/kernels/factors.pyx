"""The sparse product at the heart of the SVD of slots."""

from libc.stdint cimport int32_t, int64_t

from pglite._core.bits cimport prefetch

import numpy as np


def add_gram_product(const int64_t[::1] offsets, const int32_t[::1] items, const int32_t[::1] nodes,
                     const float[:, ::1] before, float[:, ::1] after):
    """For each of `nodes`, add the mean of its items' rows in `before` to each of their rows in `after`."""
    cdef Py_ssize_t i, column, width = before.shape[1]
    cdef int64_t at, start, stop
    cdef float[::1] scratch = np.empty(width, np.float32)
    cdef float *mean = &scratch[0]
    cdef const float *source
    cdef float *target
    cdef float share
    with nogil:
        for i in range(nodes.shape[0]):
            start, stop = offsets[nodes[i]], offsets[nodes[i] + 1]
            share = 1 / <float>(stop - start)
            for column in range(width):
                mean[column] = 0
            for at in range(start, stop):
                source = &before[items[at], 0]
                prefetch(&after[items[at], 0])
                for column in range(width):
                    mean[column] += share * source[column]
            for at in range(start, stop):
                target = &after[items[at], 0]
                for column in range(width):
                    target[column] += mean[column]
