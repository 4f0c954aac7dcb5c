"""Float32 rows in blocks that never move, so growth copies nothing and addresses stay good."""

cimport cython
from libc.stdint cimport int32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pglite._core.bits cimport next_bits, substream

import numpy as np

from pglite._core.row_buffer import RowBuffer


cdef extern from "rows.h" nogil:
    void copy_rows "BEST(copy)"(float *out, float **rows, Py_ssize_t n, Py_ssize_t width)


cdef enum:
    SMALL_BLOCK_FLOATS = 1 << 10
    FULL_BLOCK_FLOATS = 1 << 23  # 32 MiB, which is enough for huge pages


@cython.final
cdef class RowStore:
    """Rows start `stride` floats apart. The floats between `width` and `stride` are zero, for the SIMD kernels.

    Blocks double from the small size to the full one, so a small table reserves little.
    Callers pass only rows that they have reserved.
    """

    def __cinit__(self, Py_ssize_t width, Py_ssize_t stride):
        self.width = width
        self.stride = stride
        self.small_bits = int(max(1, SMALL_BLOCK_FLOATS // stride)).bit_length() - 1
        self.full_bits = int(max(1, FULL_BLOCK_FLOATS // stride)).bit_length() - 1
        self.blocks = []
        self.zeros = np.zeros(stride, np.float32)

    def reserve(self, Py_ssize_t n_rows):
        """Make rows 0 to n_rows - 1 exist. The caller sets their values."""
        cdef Py_ssize_t n_blocks = self.block_of(n_rows - 1) + 1 if n_rows else 0
        cdef Py_ssize_t n_small = self.block_of(<Py_ssize_t>1 << self.full_bits)
        cdef Py_ssize_t start, stop
        while len(self.blocks) < n_blocks:
            start = len(self.blocks)
            # Small blocks that are wanted at once share a buffer, which may then be large enough for huge pages.
            stop = max(start + 1, min(n_blocks, n_small))
            buffer = RowBuffer(self.stride)
            buffer.resize(self.first_row(stop) - self.first_row(start))
            origin = (buffer.values.ctypes.data - self.first_row(start) * self.stride * 4) % 2**64
            blocks = self.blocks + [(buffer, origin)] * (stop - start)
            self.origins = np.array([each for _, each in blocks], np.uintp)
            self.blocks = blocks

    cdef Py_ssize_t first_row(self, Py_ssize_t block):
        cdef Py_ssize_t n_doublings = self.full_bits - self.small_bits
        if block > n_doublings:
            return (block - n_doublings) << self.full_bits
        return (<Py_ssize_t>1 << block >> 1) << self.small_bits

    def randomize(self, Py_ssize_t first_row, const uint64_t[::1] identities, uint64_t seed, float scale):
        """Fill consecutive rows uniformly in [-scale, scale), each from (seed, identity) alone."""
        cdef Py_ssize_t i, column
        cdef uint64_t stream
        cdef float *row
        cdef float unit = scale / 2147483648.0
        with nogil:
            for i in range(identities.shape[0]):
                stream = substream(seed, identities[i])
                row = self.row(first_row + i)
                for column in range(self.width):
                    row[column] = <int32_t>(next_bits(&stream) >> 32) * unit

    def fill(self, Py_ssize_t start, Py_ssize_t stop, const float[::1] values):
        """Set rows start to stop - 1 to the same values."""
        cdef Py_ssize_t row
        with nogil:
            for row in range(start, stop):
                memcpy(self.row(row), &values[0], self.width * sizeof(float))

    cdef close_gaps(self, const int32_t[::1] rows, Py_ssize_t n_rows):
        """Move the last of `n_rows` rows into each of the ascending `rows`, and free the blocks that empties."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0] - 1, -1, -1):
                n_rows -= 1
                if rows[i] < n_rows:
                    memcpy(self.row(rows[i]), self.row(n_rows), self.width * sizeof(float))
        del self.blocks[self.block_of(n_rows) + 1:]

    def gather(self, const int32_t[::1] rows, float[:, ::1] values):
        """Copy rows out. Row -1 gives zeros."""
        read_rows(self.addresses(rows), values)

    def scatter(self, const int32_t[::1] rows, const float[:, ::1] values):
        """Copy rows in, in order, so the last of a repeated row wins."""
        write_rows(self.addresses(rows), values)

    def addresses(self, const int32_t[::1] rows):
        """Where each row starts, good until a row is removed. Row -1 is a row of zeros, for reading only."""
        result = np.empty(rows.shape[0], np.uintp)
        cdef uintptr_t[::1] addresses = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                addresses[i] = <uintptr_t>(self.row(rows[i]) if rows[i] >= 0 else &self.zeros[0])
        return result


def read_rows(const uintptr_t[::1] addresses, float[:, ::1] values):
    if addresses.shape[0]:
        with nogil:
            copy_rows(&values[0, 0], <float **>&addresses[0], addresses.shape[0], values.shape[1])


def write_rows(const uintptr_t[::1] addresses, const float[:, ::1] values):
    cdef Py_ssize_t i
    with nogil:
        for i in range(addresses.shape[0]):
            memcpy(<float *>addresses[i], &values[i, 0], values.shape[1] * sizeof(float))
