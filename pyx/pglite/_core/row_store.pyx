"""Rows in blocks that never move, so growth copies nothing and addresses stay good."""

cimport cython
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pglite._core.bits cimport next_bits, substream

import numpy as np

from pglite._support.arrays import mapped_zeros


cdef extern from "rows.h" nogil:
    void copy_rows "BEST(copy)"(float *out, float **rows, Py_ssize_t n, Py_ssize_t width)


cdef extern from "bfloat16.h" nogil:
    void narrow_row(uint16_t *out, const float *row, Py_ssize_t width)
    void widen_row(float *out, const uint16_t *row, Py_ssize_t width)


cdef enum:
    SMALL_BLOCK_BYTES = 1 << 12
    FULL_BLOCK_BYTES = 1 << 25  # This is enough for huge pages.


@cython.final
cdef class RowStore:
    """Rows start `stride` values apart. The values between `width` and `stride` are zero, for the SIMD kernels.

    With a `precision` of 16 the values are stored as bfloat16, and rounded to the nearest on their way in.
    Blocks double from the small size to the full one, so a small table reserves little.
    Callers pass only rows that they have reserved.
    """

    def __cinit__(self, Py_ssize_t width, Py_ssize_t stride, int precision=32):
        self.width = width
        self.stride = stride
        self.precision = precision
        self.dtype = np.dtype(np.uint16 if precision == 16 else np.float32)
        self.row_bytes = stride * self.dtype.itemsize
        self.small_bits = int(max(1, SMALL_BLOCK_BYTES // self.row_bytes)).bit_length() - 1
        self.full_bits = int(max(1, FULL_BLOCK_BYTES // self.row_bytes)).bit_length() - 1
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
            first = self.first_row(start)
            buffer = mapped_zeros((self.first_row(stop) - first, self.stride), self.dtype)
            origin = (buffer.ctypes.data - first * self.row_bytes) % 2**64
            blocks = self.blocks + [(buffer, first, origin)] * (stop - start)
            self.origins = np.array([each for _, _, each in blocks], np.uintp)
            self.blocks = blocks

    cdef Py_ssize_t first_row(self, Py_ssize_t block):
        cdef Py_ssize_t n_doublings = self.full_bits - self.small_bits
        if block > n_doublings:
            return (block - n_doublings) << self.full_bits
        return (<Py_ssize_t>1 << block >> 1) << self.small_bits

    cdef void store(self, Py_ssize_t row, const float *values) noexcept nogil:
        if self.precision == 16:
            narrow_row(<uint16_t *>self.row(row), values, self.width)
        else:
            memcpy(self.row(row), values, self.width * sizeof(float))

    def randomize(self, Py_ssize_t first_row, const uint64_t[::1] identities, uint64_t seed, float scale):
        """Fill consecutive rows uniformly in [-scale, scale), each from (seed, identity) alone."""
        cdef float[::1] values = np.zeros(self.width, np.float32)
        cdef Py_ssize_t i, column
        cdef uint64_t stream
        cdef float unit = scale / 2147483648.0
        with nogil:
            for i in range(identities.shape[0]):
                stream = substream(seed, identities[i])
                for column in range(self.width if scale else 0):
                    values[column] = <int32_t>(next_bits(&stream) >> 32) * unit
                self.store(first_row + i, &values[0])

    def fill(self, Py_ssize_t start, Py_ssize_t stop, const float[::1] values):
        """Set rows start to stop - 1 to the same values."""
        cdef Py_ssize_t row
        with nogil:
            for row in range(start, stop):
                self.store(row, &values[0])

    cdef close_gaps(self, const int32_t[::1] rows, Py_ssize_t n_rows):
        """Move the last of `n_rows` rows into each of the ascending `rows`, and free the blocks that empties."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0] - 1, -1, -1):
                n_rows -= 1
                if rows[i] < n_rows:
                    memcpy(self.row(rows[i]), self.row(n_rows), self.row_bytes)
        del self.blocks[self.block_of(n_rows) + 1:]

    def bring_to_front(self, const int32_t[::1] rows):
        """Swap rows until row i holds what rows[i] did. The `rows` must be distinct."""
        cdef int32_t[::1] moved_to = np.empty(rows.shape[0], np.int32)  # Where the row that made way for row i went.
        cdef uint8_t[::1] spare = np.empty(self.row_bytes, np.uint8)
        cdef Py_ssize_t i, place
        with nogil:
            for i in range(rows.shape[0]):
                place = rows[i]
                while place < i:
                    place = moved_to[place]
                moved_to[i] = place
                if place != i:
                    memcpy(&spare[0], self.row(i), self.row_bytes)
                    memcpy(self.row(i), self.row(place), self.row_bytes)
                    memcpy(self.row(place), &spare[0], self.row_bytes)

    def free_before(self, Py_ssize_t row):
        """Free the blocks that end before `row`. From then on, the store is good only for reading later rows."""
        cdef Py_ssize_t block
        for block in range(min(self.block_of(row), len(self.blocks)) - 1, -1, -1):
            if self.blocks[block] is None:
                break
            self.blocks[block] = None

    def gather(self, const int32_t[::1] rows, float[:, ::1] values):
        """Copy rows out. Row -1 gives zeros."""
        cdef const uintptr_t[::1] addresses = self.addresses(rows)
        cdef Py_ssize_t i
        if self.precision == 32:
            return read_rows(addresses, values)
        with nogil:
            for i in range(rows.shape[0]):
                widen_row(&values[i, 0], <const uint16_t *>addresses[i], self.width)

    def scatter(self, const int32_t[::1] rows, const float[:, ::1] values):
        """Copy rows in, in order, so the last of a repeated row wins."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                self.store(rows[i], &values[i, 0])

    def as_stored(self, const int32_t[::1] rows):
        """Ascending, distinct rows in the store's dtype. It is a view if they lie side by side."""
        cdef Py_ssize_t i, n_rows = rows.shape[0]
        if n_rows and rows[n_rows - 1] - rows[0] == n_rows - 1:
            buffer, first, _ = self.blocks[self.block_of(rows[0])]
            if rows[n_rows - 1] - first < len(buffer):
                return buffer[rows[0] - first:][:n_rows, :self.width]
        result = np.empty((n_rows, self.width), self.dtype)
        cdef uint8_t[:, ::1] copies = result.view(np.uint8)
        with nogil:
            for i in range(n_rows):
                memcpy(&copies[i, 0], self.row(rows[i]), copies.shape[1])
        return result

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
