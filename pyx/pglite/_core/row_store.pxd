cimport cython
from libc.stdint cimport int32_t, uintptr_t


@cython.final
cdef class RowStore:
    cdef readonly Py_ssize_t width
    cdef Py_ssize_t stride
    cdef int block_bits
    cdef list blocks
    cdef uintptr_t[::1] starts
    cdef float[::1] zeros

    cdef close_gaps(self, const int32_t[::1] rows, Py_ssize_t n_rows)

    cdef inline float *row(self, Py_ssize_t row) noexcept nogil:
        return <float *>self.starts[row >> self.block_bits] + (row & ((1 << self.block_bits) - 1)) * self.stride
