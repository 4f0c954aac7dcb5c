"""Row updates for SparseTable.push. Each takes distinct rows, so threads can share a batch."""

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from pglite._core.row_store cimport RowStore

import numpy as np

cdef double ADAGRAD_PRIOR = 3.0  # Paddle's initial_g2sum


def sum_groups(const int32_t[::1] groups, const float[:, ::1] grads, Py_ssize_t n_groups):
    """Add up the gradients of each group, in input order."""
    result = np.zeros((n_groups, grads.shape[1]), np.float32)
    cdef float[:, ::1] sums = result
    cdef Py_ssize_t i, column
    with nogil:
        for i in range(groups.shape[0]):
            for column in range(grads.shape[1]):
                sums[groups[i], column] += grads[i, column]
    return result


cdef inline void descend(float *row, const float *grad, Py_ssize_t dim, float rate) noexcept nogil:
    cdef Py_ssize_t column
    for column in range(dim):
        row[column] -= rate * grad[column]


def sgd(RowStore values, RowStore _state, const int32_t[::1] rows, const float[:, ::1] grads, double lr):
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            descend(values.row(rows[i]), &grads[i, 0], values.width, lr)


def adagrad(RowStore values, RowStore state, const int32_t[::1] rows, const float[:, ::1] grads, double lr):
    """One accumulator a row, which grows after the step, as in Paddle."""
    cdef Py_ssize_t i, column
    cdef float *accumulated
    cdef double squares, rate
    with nogil:
        for i in range(rows.shape[0]):
            accumulated = state.row(rows[i])
            rate = lr * sqrt(ADAGRAD_PRIOR / (ADAGRAD_PRIOR + accumulated[0]))
            descend(values.row(rows[i]), &grads[i, 0], values.width, rate)
            squares = 0
            for column in range(values.width):
                squares += <double>grads[i, column] * grads[i, column]
            accumulated[0] += squares / values.width
