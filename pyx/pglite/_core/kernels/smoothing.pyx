"""Averages over neighbours: a step of smoothing, and the vector of a node that has none yet."""

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from pglite._core.bits cimport prefetch
from pglite._core.cpu cimport instruction_set

import numpy as np


cdef extern from "smoothing.h" nogil:
    ctypedef struct Step:
        const int64_t *offsets
        const int32_t *neighbors
        const float *weights
        const double *strengths
        int64_t n_entries
        const uint16_t *before
        uint16_t *after
        Py_ssize_t width, stride, first
        float own_share, sharpness
        float *sum

    void smooth_nodes(int instruction_set, const Step *step, Py_ssize_t start, Py_ssize_t stop)
    float narrow_dot(const uint16_t *a, const uint16_t *b, Py_ssize_t width)
    float squared_length(const float *row, Py_ssize_t width)
    void narrow_row(uint16_t *out, const float *row, Py_ssize_t width)
    void widen_row(float *out, const uint16_t *row, Py_ssize_t width)


cdef enum:
    WIDTH = 32  # two cache lines a node, and sums that fit the registers
    AHEAD = 40

BLOCK_WIDTH = WIDTH

cdef float LEAST_SQUARE = 1e-34  # Smaller sums of squares have lost digits to underflow.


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


cdef Step step_over(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                    const double[::1] strengths, float own_share, float[::1] scratch):
    cdef Step step
    step.offsets = &offsets[0]
    step.neighbors = &neighbors[0] if neighbors.shape[0] else NULL
    step.weights = &weights[0] if weights is not None and neighbors.shape[0] else NULL
    step.strengths = &strengths[0]
    step.n_entries = neighbors.shape[0]
    step.own_share = own_share
    step.sharpness = 0
    step.first = 0
    step.sum = &scratch[0]
    return step


def average_halves(str kernel, const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                   const double[::1] strengths, uint16_t[:, :, ::1] halves, int source, float own_share,
                   float sharpness, Py_ssize_t start, Py_ssize_t stop):
    """For nodes start to stop - 1, smooth the bfloat16 row halves[node, source] into the node's other half."""
    cdef int chosen = instruction_set(kernel)
    cdef float[::1] scratch = np.empty(halves.shape[2], np.float32)
    cdef Step step = step_over(offsets, neighbors, weights, strengths, own_share, scratch)
    step.before = &halves[0, source, 0]
    step.after = &halves[0, 1 - source, 0]
    step.width = halves.shape[2]
    step.stride = 2 * halves.shape[2]
    step.sharpness = sharpness
    with nogil:
        smooth_nodes(chosen, &step, start, stop)


def average_piece(str kernel, const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                  const double[::1] strengths, const uint16_t[:, ::1] before, float own_share, Py_ssize_t first):
    """The bfloat16 rows after one step, for the nodes from `first` on, whose lists these are."""
    cdef int chosen = instruction_set(kernel)
    cdef float[::1] scratch = np.empty(before.shape[1], np.float32)
    result = np.empty((strengths.shape[0], before.shape[1]), np.uint16)
    cdef uint16_t[:, ::1] after = result
    cdef Step step = step_over(offsets, neighbors, weights, strengths, own_share, scratch)
    step.before = &before[0, 0]
    step.after = &after[0, 0]
    step.width = step.stride = before.shape[1]
    step.first = first
    with nogil:
        smooth_nodes(chosen, &step, 0, after.shape[0])
    return result


def average_piece_of_floats(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                            const double[::1] strengths, const float[:, ::1] before, float own_share, Py_ssize_t first):
    result = np.empty((strengths.shape[0], before.shape[1]), np.float32)
    cdef float[:, ::1] after = result
    cdef Py_ssize_t node, column, width = before.shape[1]
    cdef int64_t at
    cdef bint weighted = weights is not None
    cdef const float *row
    cdef float *sums
    cdef float share
    with nogil:
        for node in range(after.shape[0]):
            sums = &after[node, 0]
            for column in range(width):
                sums[column] = own_share * before[first + node, column]
            for at in range(offsets[node], offsets[node + 1]):
                if at + AHEAD < neighbors.shape[0]:
                    for column in range(0, width, 16):
                        prefetch(&before[neighbors[at + AHEAD], column])
                share = (1 - own_share) * ((weights[at] if weighted else 1) / strengths[node])
                row = &before[neighbors[at], 0]
                for column in range(width):
                    sums[column] += share * row[column]
    return result


def add_products(const int64_t[::1] offsets, const int32_t[::1] neighbors, const uint16_t[:, ::1] rows,
                 Py_ssize_t first, float[::1] products):
    """Add the dot product of each entry's two bfloat16 rows. The lists are those of the nodes from `first` on."""
    cdef Py_ssize_t node, column
    cdef int64_t at
    with nogil:
        for node in range(offsets.shape[0] - 1):
            for at in range(offsets[node], offsets[node + 1]):
                if at + AHEAD < neighbors.shape[0]:
                    for column in range(0, rows.shape[1], 32):
                        prefetch(&rows[neighbors[at + AHEAD], column])
                products[at] += narrow_dot(&rows[first + node, 0], &rows[neighbors[at], 0], rows.shape[1])


def narrow(const float[:, ::1] rows, uint16_t[:, :, ::1] halves, int half):
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            narrow_row(&halves[i, half, 0], &rows[i, 0], rows.shape[1])


def widen(const uint16_t[:, :, ::1] halves, int half):
    result = np.empty((halves.shape[0], halves.shape[2]), np.float32)
    cdef float[:, ::1] rows = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            widen_row(&rows[i, 0], &halves[i, half, 0], rows.shape[1])
    return result


def set_units(float[:, ::1] rows, const float[:, ::1] new, const uint8_t[::1] linked):
    """Set linked rows to `new` at length 1, and the others to zeros. Where `new` is zero, a row keeps its direction."""
    cdef Py_ssize_t i, column, width = rows.shape[1]
    cdef const float *source
    cdef float *row
    cdef float square, scale
    with nogil:
        for i in range(rows.shape[0]):
            row = &rows[i, 0]
            source = &new[i, 0]
            square = squared_length(source, width)
            if square < LEAST_SQUARE:
                source = row
                square = squared_length(source, width)
            scale = 1 / sqrt(square) if linked[i] and square else 0
            for column in range(width):
                row[column] = source[column] * scale


def average_known(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                  const float[:, ::1] vectors, const uint8_t[::1] known, const int32_t[::1] nodes):
    """For each of `nodes`, the weighted mean of its known neighbours' vectors, and the number of edges to those."""
    mean_array = np.zeros((nodes.shape[0], vectors.shape[1]), np.float32)
    count_array = np.zeros(nodes.shape[0], np.int64)
    cdef float[:, ::1] means = mean_array
    cdef int64_t[::1] counts = count_array
    cdef bint weighted = weights is not None, are_all_known = known is None
    cdef Py_ssize_t i, column
    cdef int64_t at
    cdef double total, weight
    cdef float share
    with nogil:
        for i in range(nodes.shape[0]):
            total = 0
            for at in range(offsets[nodes[i]], offsets[nodes[i] + 1]):
                if are_all_known or known[neighbors[at]]:
                    weight = weights[at] if weighted else 1
                    total += weight
                    share = weight / total
                    counts[i] += 1
                    for column in range(vectors.shape[1]):
                        means[i, column] += share * (vectors[neighbors[at], column] - means[i, column])
    return mean_array, count_array
