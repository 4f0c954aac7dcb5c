"""The kernels of pooled pulls and of pushes, on rows given by address, so that a batch can span several tables."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcpy

from pglite._core.bits cimport prefetch_row

import numpy as np


cdef extern from "sums.h" nogil:
    void sum_rows(float *out, float **rows, Py_ssize_t n, Py_ssize_t n_listed, Py_ssize_t width, float scale)


cdef enum:
    AHEAD = 8

OPTIMIZERS = ("sgd", "adagrad", "adagrad_v2", "std_adagrad", "adam", "shared_adam")  # in the order of optimizers.h


def first_state(str optimizer, Py_ssize_t dim):
    """The optimizer state of a new row, laid out as in Paddle."""
    n_zeros = {"sgd": 0, "std_adagrad": dim, "adam": 2 * dim, "shared_adam": 2}.get(optimizer, 1)
    return np.array([0] * n_zeros + ([BETA1, BETA2] if optimizer.endswith("adam") else []), np.float32)


def largest(const float[:, ::1] values):
    """The greatest magnitude, or NaN if there is one. By their bits, NaNs lie above infinity."""
    cdef const int32_t *bits = <const int32_t *>&values[0, 0] if values.shape[0] else NULL
    cdef int32_t top = 0
    cdef Py_ssize_t i
    cdef float result
    with nogil:
        for i in range(values.shape[0] * values.shape[1]):
            top = max(top, <int32_t>(bits[i] & 0x7FFFFFFF))
    memcpy(&result, &top, sizeof(float))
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
                if i + AHEAD < rows.shape[0]:
                    prefetch_row(<float *>rows[i + AHEAD], dim)
                    if n_state:
                        prefetch_row(<float *>states[i + AHEAD], n_state)
                at = self.offsets[first + i]
                count, grad = self.offsets[first + i + 1] - at, listed[at]
                if count > 1:
                    sum_rows(&merged[0], listed + at, count, n_listed - at, merged.shape[0], 1.0 / count if mean else 1)
                    grad = &merged[0]
                apply_rule(&rule, <float *>rows[i], <float *>states[i] if n_state else NULL, grad)
