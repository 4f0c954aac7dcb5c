"""The kernels that learn from histories. Rows are given by their addresses, one for each node from `first` on.

A window lists the latest events of some histories: history i has nodes[offsets[i]:offsets[i + 1]], and each of those
has a row of weights, one for each rate of decay.
"""

cimport cython
from libc.math cimport log, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t
from libc.string cimport memset

from pglite._core.bits cimport prefetch
from pglite._core.cpu cimport instruction_set
from pglite._core.row_loops cimport RowLoops, row_loops

import numpy as np

cdef enum:
    ROWS_AHEAD = 3
    TABLE_SIZE = 16384


cdef inline void prefetch_row(uintptr_t row, Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t column
    for column in range(0, dim, 16):
        prefetch(<const float *>row + column)


@cython.final
cdef class HistoryKernels:
    cdef const RowLoops *loops
    cdef Py_ssize_t dim
    cdef int32_t first

    def __init__(self, str kernel, Py_ssize_t dim, int32_t first):
        self.loops = row_loops(instruction_set(kernel))
        self.dim = dim
        self.first = first

    def pool(self, const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] weights,
             const uintptr_t[::1] rows):
        """For each history of a window and each rate, the weighted sum of its nodes' rows."""
        result = np.zeros((offsets.shape[0] - 1, weights.shape[1], self.dim), np.float32)
        cdef float[:, :, ::1] sums = result
        cdef const float *row
        cdef Py_ssize_t history, at, rate
        cdef bint has_rows = True
        with nogil:
            for at in range(nodes.shape[0]):
                has_rows &= <uint32_t>(nodes[at] - self.first) < rows.shape[0]
        if not has_rows:
            raise IndexError("a history holds a node that has no row")
        with nogil:
            for history in range(sums.shape[0]):
                for at in range(offsets[history], offsets[history + 1]):
                    if at + ROWS_AHEAD < nodes.shape[0]:
                        prefetch_row(rows[nodes[at + ROWS_AHEAD] - self.first], self.dim)
                    row = <const float *>rows[nodes[at] - self.first]
                    for rate in range(weights.shape[1]):
                        if weights[at, rate]:
                            self.loops.add_scaled(&sums[history, rate, 0], row, self.dim, weights[at, rate])
        return result

    def units(self, const int32_t[::1] nodes, const uintptr_t[::1] rows):
        """The nodes' rows at length 1."""
        result = np.zeros((nodes.shape[0], self.dim), np.float32)
        cdef float[:, ::1] out = result
        cdef const float *row
        cdef Py_ssize_t at
        cdef float square
        with nogil:
            for at in range(nodes.shape[0]):
                if at + ROWS_AHEAD < nodes.shape[0]:
                    prefetch_row(rows[nodes[at + ROWS_AHEAD] - self.first], self.dim)
                row = <const float *>rows[nodes[at] - self.first]
                square = self.loops.dot(row, row, self.dim)
                if square > 0:
                    self.loops.add_scaled(&out[at, 0], row, self.dim, 1 / sqrt(square))
        return result

    def softmax(self, float[:, ::1] cosines, const float[::1] weights, float sharpness):
        """Turn the cosines into the gradient of the logits, where column i is the right one for row i.

        A column's chance is in proportion to its weight * exp(sharpness * cosine). Returns the summed loss.
        """
        cdef Py_ssize_t i
        cdef double loss = 0
        with nogil:
            for i in range(cosines.shape[0]):
                self.loops.softmax(&cosines[i, 0], &weights[0], cosines.shape[1], sharpness, 1)
                loss -= log(cosines[i, i])
                cosines[i, i] -= 1
        return loss


def rule_out(float[:, ::1] cosines, const int32_t[::1] rivals, const int32_t[::1] targets, const int64_t[::1] starts,
             const int64_t[::1] ends):
    """Give the lowest cosine to each rival that the row's history holds. Row i keeps its own target, in column i."""
    # The rivals are few, so a table by their low bits tells at once that most events are none of them.
    cdef int32_t[::1] heads = np.full(TABLE_SIZE, -1, np.int32)
    cdef int32_t[::1] links = np.empty(rivals.shape[0], np.int32)
    cdef Py_ssize_t row, column, at
    with nogil:
        for column in range(rivals.shape[0]):
            links[column] = heads[<uint32_t>rivals[column] % TABLE_SIZE]
            heads[<uint32_t>rivals[column] % TABLE_SIZE] = column
        for row in range(starts.shape[0]):
            for at in range(starts[row], ends[row]):
                column = heads[<uint32_t>targets[at] % TABLE_SIZE]
                while column >= 0:
                    if rivals[column] == targets[at] and column != row:
                        cosines[row, column] = -1
                    column = links[column]


@cython.final
cdef class Stepper:
    """Collects one step's gradients for the nodes that it owns, and steps their rows.

    Each node has one owner, which adds its gradients in the order of the calls. So no byte depends on their number.
    """

    cdef const RowLoops *loops
    cdef Py_ssize_t dim, n_touched
    cdef int32_t first
    cdef int32_t[::1] places  # This is each owned node's place among the touched ones, or -1.
    cdef int32_t[::1] touched
    cdef float[:, :, ::1] grads  # For each touched node, it has the gradient as a past event and as a next one.

    def __init__(self, str kernel, int32_t first, Py_ssize_t n_owned, float[:, :, ::1] zeros):
        """`zeros` has room for as many of its nodes as a step can touch."""
        self.loops = row_loops(instruction_set(kernel))
        self.dim = zeros.shape[2]
        self.first = first
        self.places = np.full(n_owned, -1, np.int32)
        self.touched = np.empty(zeros.shape[0], np.int32)
        self.grads = zeros

    cdef inline float *grad_of(self, int32_t node, Py_ssize_t role) noexcept nogil:
        # It is NULL for a node of another owner.
        cdef int32_t own = node - self.first
        if not 0 <= own < self.places.shape[0]:
            return NULL
        if self.places[own] < 0:
            self.places[own] = self.n_touched
            self.touched[self.n_touched] = own
            self.n_touched += 1
        return &self.grads[self.places[own], role, 0]

    def add(self, const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] weights,
            const float[:, :, ::1] sum_grads, const int32_t[::1] rivals, const float[:, ::1] rival_grads):
        """Take the gradients of a window's sums, and those of the unit rows of some `rivals`."""
        cdef Py_ssize_t history, at, rate
        cdef float *grad
        with nogil:
            for history in range(sum_grads.shape[0]):
                for at in range(offsets[history], offsets[history + 1]):
                    grad = self.grad_of(nodes[at], 0)
                    for rate in range(weights.shape[1] if grad else 0):
                        if weights[at, rate]:
                            self.loops.add_scaled(grad, &sum_grads[history, rate, 0], self.dim, weights[at, rate])
            for at in range(rivals.shape[0]):
                grad = self.grad_of(rivals[at], 1)
                if grad:
                    self.loops.add_scaled(grad, &rival_grads[at, 0], self.dim, 1)

    cdef inline float size_for(self, const float *grad, float *squares, float memory) noexcept nogil:
        cdef float square = self.loops.dot(grad, grad, self.dim)
        if not square > 0:
            return 0
        squares[0] = memory * squares[0] + square
        return 1 / sqrt(squares[0])

    def step(self, const uintptr_t[::1] past_rows, const uintptr_t[::1] past_squares, const uintptr_t[::1] next_rows,
             const uintptr_t[::1] next_squares, float rate, float memory):
        """Step by Adagrad. Each row has one sum of squares, which keeps the share `memory` of itself.

        The addresses are those of the owned nodes. A past row stands for the node's next row plus a part of its own,
        so that rare nodes learn from both roles.
        """
        cdef Py_ssize_t at
        cdef int32_t own
        cdef float *past
        cdef float *upcoming
        cdef float *grad
        cdef float *unit_grad
        cdef float square, size
        with nogil:
            for at in range(self.n_touched):
                if at + 1 < self.n_touched:
                    prefetch_row(past_rows[self.touched[at + 1]], self.dim)
                    prefetch_row(next_rows[self.touched[at + 1]], self.dim)
                own = self.touched[at]
                past = <float *>past_rows[own]
                upcoming = <float *>next_rows[own]
                grad = &self.grads[at, 0, 0]
                unit_grad = &self.grads[at, 1, 0]
                size = self.size_for(grad, <float *>past_squares[own], memory)
                self.loops.add_scaled(past, grad, self.dim, -rate * size)
                square = self.loops.dot(upcoming, upcoming, self.dim)
                if square > 0:
                    # A move along the row itself does not change its unit form.
                    size = self.loops.dot(unit_grad, upcoming, self.dim) / square
                    self.loops.add_scaled(unit_grad, upcoming, self.dim, -size)
                    self.loops.add_scaled(grad, unit_grad, self.dim, 1 / sqrt(square))
                size = self.size_for(grad, <float *>next_squares[own], memory)
                self.loops.add_scaled(upcoming, grad, self.dim, -rate * size)
                self.loops.add_scaled(past, grad, self.dim, -rate * size)
                memset(grad, 0, 2 * self.dim * sizeof(float))
                self.places[own] = -1
            self.n_touched = 0
