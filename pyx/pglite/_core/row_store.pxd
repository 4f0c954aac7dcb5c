cimport cython
from libc.stdint cimport int32_t, uintptr_t


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(unsigned long long)


@cython.final
cdef class RowStore:
    cdef readonly Py_ssize_t width
    cdef readonly int precision
    cdef readonly object dtype
    cdef Py_ssize_t stride, row_bytes
    cdef int small_bits, full_bits
    cdef list blocks
    cdef uintptr_t[::1] origins  # for each block, where row 0 would lie if the block reached back that far
    cdef float[::1] zeros

    cdef close_gaps(self, const int32_t[::1] rows, Py_ssize_t n_rows)

    cdef Py_ssize_t first_row(self, Py_ssize_t block)

    cdef void store(self, Py_ssize_t row, const float *values) noexcept nogil

    cdef inline Py_ssize_t block_of(self, Py_ssize_t row) noexcept nogil:
        if row >> self.full_bits:
            return (row >> self.full_bits) + self.full_bits - self.small_bits
        return 63 - leading_zeros(2 * (row >> self.small_bits) + 1)

    cdef inline void *row(self, Py_ssize_t row) noexcept nogil:
        return <void *>(self.origins[self.block_of(row)] + row * self.row_bytes)
