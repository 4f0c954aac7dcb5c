"""The kernels of pooled pulls and of pushes, on rows given by address, so that a batch can span several tables."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uintptr_t

from pglite._core.bits cimport prefetch, prefetch_all

import numpy as np


cdef extern from "rows.h" nogil:
    void sum_rows "BEST(sum)"(
        float *out, float **rows, Py_ssize_t n, Py_ssize_t n_listed, Py_ssize_t width, float scale,
    )
    void find_largest "BEST(largest)"(const float *values, Py_ssize_t n, float *result)
    void step_row "BEST(step_row)"(const Rule *rule, float *row, float *state, const float *grad)


cdef enum:
    AHEAD = 4
    BURST = 32

OPTIMIZERS = ("sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam")  # in the order of optimizers.h


cdef inline void prefetch_row(const float *row, Py_ssize_t width) noexcept nogil:
    # The start of a row only: on a long one, the hardware takes over.
    cdef Py_ssize_t column
    for column in range(0, min(width, 128), 16):
        prefetch(row + column)


def first_state(str optimizer, Py_ssize_t dim):
    """The optimizer state of a new row, laid out as in Paddle."""
    n_zeros = {"sgd": 0, "std_adagrad": dim, "adam": 2 * dim, "shared_adam": 2}.get(optimizer, 1)
    return np.array([0] * n_zeros + ([BETA1, BETA2] if optimizer.endswith("adam") else []), np.float32)


def largest(const float[:, ::1] values):
    """The greatest magnitude, or NaN if there is one."""
    cdef float result = 0
    if values.shape[0]:
        with nogil:
            find_largest(&values[0, 0], values.shape[0] * values.shape[1], &result)
    return result


def pool(const uintptr_t[::1] rows, const int64_t[::1] offsets, const float[::1] scales, float[:, ::1] sums):
    """sums[i] = scales[i] times the sum of rows[offsets[i]:offsets[i + 1]]."""
    cdef float **listed = <float **>&rows[0] if rows.shape[0] else NULL
    cdef Py_ssize_t i, at
    with nogil:
        for i in range(sums.shape[0]):
            at = offsets[i]
            sum_rows(&sums[i, 0], listed + at, offsets[i + 1] - at, rows.shape[0] - at, sums.shape[1], scales[i])


@cython.final
cdef class Groups:
    """The gradients of each distinct row of a batch, in input order."""

    cdef const float[:, ::1] grads
    cdef uintptr_t[::1] listed
    cdef int64_t[::1] offsets
    cdef readonly Py_ssize_t longest

    def __cinit__(self, const int32_t[::1] numbers, Py_ssize_t n_groups, grads, const int64_t[::1] spans=None):
        """Place i belongs to the group numbers[i], unless that is -1. Its gradient is grads[i], or that of its span."""
        self.grads = grads
        self.listed = np.empty(numbers.shape[0] + 1, np.uintp)
        self.offsets = np.zeros(n_groups + 2, np.int64)
        cdef int64_t *cursors = &self.offsets[1]
        cdef uintptr_t *listed = &self.listed[0]
        cdef Py_ssize_t i, source, count, total = 0
        cdef bint pooled = spans is not None
        with nogil:
            for i in range(numbers.shape[0]):
                cursors[numbers[i]] += 1
            self.offsets[0] = 0  # it has counted the -1s
            for i in range(n_groups):
                count = cursors[i]
                cursors[i] = total
                total += count
                self.longest = max(self.longest, count)
            for source in range(self.grads.shape[0]):
                for i in range(spans[source] if pooled else source, spans[source + 1] if pooled else source + 1):
                    if numbers[i] >= 0:
                        listed[cursors[numbers[i]]] = <uintptr_t>&self.grads[source, 0]
                        cursors[numbers[i]] += 1
            self.offsets[n_groups + 1] = total

    def update(self, Py_ssize_t first, const uintptr_t[::1] rows, const uintptr_t[::1] states, *,
               Py_ssize_t dim, bint mean, str optimizer, float lr, float clip):
        """Step the rows of the groups from `first` on, each on the sum or the mean of its gradients."""
        cdef Rule rule = Rule(OPTIMIZERS.index(optimizer), dim, lr, clip)
        cdef float[::1] merged = np.empty(self.grads.shape[1], np.float32)
        cdef Py_ssize_t i, at, count, n_listed = self.offsets[self.offsets.shape[0] - 1]
        cdef Py_ssize_t n_state = 0 if states is None else len(first_state(optimizer, dim))
        cdef float **listed = <float **>&self.listed[0]
        cdef const float *grad
        with nogil:
            for i in range(rows.shape[0]):
                if i % BURST == 0:
                    count = min(<Py_ssize_t>BURST, rows.shape[0] - i - AHEAD)
                    prefetch_all(<const void **>&rows[i] + AHEAD, count)
                    if n_state:
                        prefetch_all(<const void **>&states[i] + AHEAD, count)
                if i + AHEAD < rows.shape[0]:
                    prefetch_row(<float *>rows[i + AHEAD], dim)
                    if n_state > 1:
                        prefetch_row(<float *>states[i + AHEAD], n_state)
                at = self.offsets[first + i]
                count, grad = self.offsets[first + i + 1] - at, listed[at]
                if count > 1:
                    sum_rows(&merged[0], listed + at, count, n_listed - at, merged.shape[0], 1.0 / count if mean else 1)
                    grad = &merged[0]
                step_row(&rule, <float *>rows[i], <float *>states[i] if n_state else NULL, grad)
