"""Averages over neighbours: a step of smoothing, and the vector of a node that has none yet."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from pglite._core.bits cimport prefetch

import numpy as np

cdef enum:
    WIDTH = 32  # two cache lines a node, and sums that fit the registers
    AHEAD = 24

BLOCK_WIDTH = WIDTH


def average(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
            const double[::1] strengths, const float[:, ::1] before, float[:, ::1] after,
            Py_ssize_t start, Py_ssize_t stop):
    """For nodes start to stop - 1: after = (before + the weighted mean of the neighbours' before) / 2."""
    cdef Py_ssize_t node, column
    cdef int64_t at, n_edges = neighbors.shape[0]
    cdef bint weighted = weights is not None
    cdef float[WIDTH] sums
    cdef const float *rows = &before[0, 0]
    cdef const float *row
    cdef double scale
    cdef float share
    with nogil:
        for node in range(start, stop):
            for column in range(WIDTH):
                sums[column] = 0.5 * rows[node * WIDTH + column]
            scale = 0.5 / strengths[node] if strengths[node] else 0
            share = scale
            for at in range(offsets[node], offsets[node + 1]):
                if at + AHEAD < n_edges:
                    row = rows + <int64_t>neighbors[at + AHEAD] * WIDTH
                    prefetch(row)
                    prefetch(row + 16)
                if weighted:
                    share = weights[at] * scale
                row = rows + <int64_t>neighbors[at] * WIDTH
                for column in range(WIDTH):
                    sums[column] += share * row[column]
            for column in range(WIDTH):
                after[node, column] = sums[column]


def average_known(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                  const float[:, ::1] vectors, const uint8_t[::1] known, const int32_t[::1] nodes):
    """For each of `nodes`, the weighted mean of its known neighbours' vectors, and the number of edges to those."""
    mean_array = np.zeros((nodes.shape[0], vectors.shape[1]), np.float32)
    count_array = np.zeros(nodes.shape[0], np.int64)
    cdef float[:, ::1] means = mean_array
    cdef int64_t[::1] counts = count_array
    cdef bint weighted = weights is not None
    cdef Py_ssize_t i, column
    cdef int64_t at
    cdef double total, weight
    cdef float share
    with nogil:
        for i in range(nodes.shape[0]):
            total = 0
            for at in range(offsets[nodes[i]], offsets[nodes[i] + 1]):
                if known[neighbors[at]]:
                    weight = weights[at] if weighted else 1
                    total += weight
                    share = weight / total
                    counts[i] += 1
                    for column in range(vectors.shape[1]):
                        means[i, column] += share * (vectors[neighbors[at], column] - means[i, column])
    return mean_array, count_array
