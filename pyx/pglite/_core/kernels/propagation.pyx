"""The kernels of the propagation trainer. Each call works on a run of nodes, and writes only those nodes' rows.

So threads need no locks, and no result depends on their number. propagation.h describes the packed matrices.
"""

cimport cython
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy, memset

from pglite._core.bits cimport prefetch
from pglite._core.cpu cimport instruction_set
from pglite._core.row_loops cimport BLOCK_COLUMNS, EdgeSpan, RowLoops, row_loops

import numpy as np

cdef extern from "products.h" nogil:
    enum:
        TURNED_COLUMNS
    ctypedef void (*Product)(float *, const float *, bint, const float *, bint, Py_ssize_t, Py_ssize_t, Py_ssize_t,
                             uint32_t *) noexcept nogil
    Product product_for(int instruction_set)

cdef enum:
    ROWS_AHEAD = 4


def padded_width(Py_ssize_t dim):
    return (dim + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS * BLOCK_COLUMNS


@cython.final
cdef class Edges:
    """Adjacency lists with a scale for each node. Each kernel says how the scales apply."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] neighbors
    cdef const float[::1] weights
    cdef const float[::1] scales
    cdef bint is_weighted

    def __init__(self, const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                 const float[::1] scales):
        self.offsets = offsets
        self.neighbors = neighbors
        self.weights = weights
        self.scales = scales
        self.is_weighted = weights is not None

    cdef inline EdgeSpan span(self, Py_ssize_t node, float constant, float factor) noexcept nogil:
        cdef int64_t first = self.offsets[node]
        cdef EdgeSpan span
        span.n_edges = self.offsets[node + 1] - first
        span.n_listed = self.neighbors.shape[0] - first
        span.neighbors = &self.neighbors[first] if span.n_edges else NULL
        span.weights = &self.weights[first] if span.n_edges and self.is_weighted else NULL
        span.scales = &self.scales[0]
        span.constant = constant
        span.factor = factor
        return span


@cython.final
cdef class Kernels:
    """The kernels for rows of `dim` numbers. Work rows have `width` floats, or half as many words when packed."""

    cdef const RowLoops *loops
    cdef Product product
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t width

    def __init__(self, str kernel, Py_ssize_t dim):
        self.loops = row_loops(instruction_set(kernel))
        self.product = product_for(instruction_set(kernel))
        self.dim = dim
        self.width = padded_width(dim)

    def pack_rows(self, const uintptr_t[::1] rows, const float[:, ::1] addends, uint32_t[:, ::1] out):
        """out = the rows at those addresses, plus any `addends`."""
        cdef float[::1] row = np.zeros(self.width, np.float32)
        cdef bint has_addends = addends is not None
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                memcpy(&row[0], <const float *>rows[i], self.dim * sizeof(float))
                if has_addends:
                    self.loops.add_scaled(&row[0], &addends[i, 0], self.dim, 1)
                self.loops.pack(&out[i, 0], &row[0], self.width, 1)

    def gather(self, const uint32_t[:, ::1] matrix, const int32_t[::1] nodes, float[:, ::1] out):
        """out = the unpacked rows of `nodes`."""
        cdef Py_ssize_t i, word
        with nogil:
            for i in range(nodes.shape[0]):
                if i + ROWS_AHEAD < nodes.shape[0]:
                    for word in range(0, self.width // 2, 16):
                        prefetch(&matrix[nodes[i + ROWS_AHEAD], word])
                self.loops.unpack(&out[i, 0], &matrix[nodes[i], 0], self.width, 1)

    def add_rows(self, const float[:, ::1] rows, const int32_t[::1] nodes, float[:, ::1] matrix):
        """Add each of `rows` to its node's row of `matrix`. A node may come more than once."""
        cdef Py_ssize_t i, column
        with nogil:
            for i in range(nodes.shape[0]):
                if i + ROWS_AHEAD < nodes.shape[0]:
                    for column in range(0, self.width, 16):
                        prefetch(&matrix[nodes[i + ROWS_AHEAD], column])
                self.loops.add_scaled(&matrix[nodes[i], 0], &rows[i, 0], self.width, 1)

    def multiply(self, a, b, float[:, ::1] out):
        """out = a @ b, for which their numbers may be rounded to 16 bits. Each is a whole matrix or its transpose."""
        if self.product == NULL:
            np.matmul(a, b, out=np.asarray(out))
            return
        cdef bint is_a_turned = not a.flags.c_contiguous, is_b_turned = not b.flags.c_contiguous
        cdef const float[:, ::1] left = a.T if is_a_turned else a
        cdef const float[:, ::1] right = b.T if is_b_turned else b
        cdef Py_ssize_t m = out.shape[0], n = out.shape[1], k = a.shape[1]
        cdef uint32_t[::1] words = np.empty((m + n + TURNED_COLUMNS) * ((k + 1) // 2), np.uint32)
        with nogil:
            self.product(&out[0, 0], &left[0, 0], is_a_turned, &right[0, 0], is_b_turned, m, n, k, &words[0])

    def hop(self, Edges edges, const float[::1] node_scales, const uint32_t[:, ::1] before,
            const uint32_t[:, ::1] start_rows, uint32_t[:, ::1] after, float[::1] lengths,
            Py_ssize_t start, Py_ssize_t stop):
        """after = start_rows + node_scales * the sum of the neighbours' rows of `before`, each scaled.

        With `lengths`, the rows' lengths go there, and the rows are stored at length 1.
        """
        cdef float[::1] row = np.empty(self.width, np.float32)
        cdef bint to_unit = lengths is not None
        cdef Py_ssize_t node
        cdef EdgeSpan span
        cdef float scale = 1
        with nogil:
            for node in range(start, stop):
                self.loops.unpack(&row[0], &start_rows[node, 0], self.width, 1)
                span = edges.span(node, 0, node_scales[node])
                self.loops.add_neighbors(&row[0], &before[0, 0], self.width, &span)
                if to_unit:
                    lengths[node] = sqrt(self.loops.dot(&row[0], &row[0], self.width))
                    scale = 1 / lengths[node] if lengths[node] > 0 else 0
                self.loops.pack(&after[node, 0], &row[0], self.width, scale)

    def softmax(self, float[:, ::1] cosines, const int32_t[::1] sources, const int32_t[::1] negatives,
                const float[::1] weights, float sharpness, const float[::1] masses):
        """Turn each source's row into shares of its mass, in proportion to weights * exp(sharpness * cosine).

        The negatives ascend. Returns the sum over the rows of mass * the log of the row's total of those terms.
        """
        cdef Py_ssize_t i, column = 0, n_negatives = negatives.shape[0]
        cdef double loss = 0
        cdef float total
        with nogil:
            for i in range(cosines.shape[0]):
                # A source is no rival of its own targets. The sources ascend too, so one sweep finds them all.
                while column < n_negatives and negatives[column] <= sources[i]:
                    if negatives[column] == sources[i]:
                        cosines[i, column] = -1
                    column += 1
                total = self.loops.softmax(&cosines[i, 0], &weights[0], n_negatives, sharpness, masses[i])
                loss += masses[i] * (log(total) + sharpness)
        return loss

    def attract(self, Edges edges, const uint32_t[:, ::1] units, const float[::1] lengths, float[:, ::1] pushes,
                uint32_t[:, ::1] grads, Py_ssize_t start, Py_ssize_t stop):
        """Complete the gradient of each node's vector, and clear its row of `pushes` for the next step.

        An edge pulls its ends together with its weight times the sum of their scales, and `pushes` hold the gradient
        of the negatives. Both act on unit vectors. Returns the sum of the edges' cosines, each weighted so.
        """
        cdef float[::1] pull = np.empty(self.width, np.float32)
        cdef float[::1] unit = np.empty(self.width, np.float32)
        cdef Py_ssize_t node
        cdef EdgeSpan span
        cdef double cosines = 0
        cdef float *grad
        with nogil:
            for node in range(start, stop):
                memset(&pull[0], 0, self.width * sizeof(float))
                span = edges.span(node, edges.scales[node], 1)
                self.loops.add_neighbors(&pull[0], &units[0, 0], self.width, &span)
                self.loops.unpack(&unit[0], &units[node, 0], self.width, 1)
                cosines += self.loops.dot(&pull[0], &unit[0], self.width)
                grad = &pushes[node, 0]
                self.loops.add_scaled(grad, &pull[0], self.width, -1)
                # A move along the vector itself does not change its unit form.
                self.loops.add_scaled(grad, &unit[0], self.width, -self.loops.dot(grad, &unit[0], self.width))
                self.loops.pack(&grads[node, 0], grad, self.width, 1 / lengths[node] if lengths[node] > 0 else 0)
                memset(grad, 0, self.width * sizeof(float))
        return cosines / 2  # Each edge is listed at both of its ends.

    def descend(self, const uint32_t[:, ::1] grads, const uintptr_t[::1] rows, const float[::1] distances):
        """Move each of the rows at those addresses by its distance, against its gradient."""
        cdef float[::1] grad = np.empty(self.width, np.float32)
        cdef Py_ssize_t i
        cdef float length
        with nogil:
            for i in range(rows.shape[0]):
                self.loops.unpack(&grad[0], &grads[i, 0], self.width, 1)
                length = sqrt(self.loops.dot(&grad[0], &grad[0], self.width))
                if length > 0:  # A node without edges gets no gradient, and keeps its row.
                    self.loops.add_scaled(<float *>rows[i], &grad[0], self.dim, -distances[i] / length)
