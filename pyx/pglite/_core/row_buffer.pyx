"""A contiguous block of rows that either grows by itself or lives in its caller's memory."""

cimport cython

import operator

import numpy as np

cdef enum:
    ALIGNMENT = 64  # a cache line


cdef object aligned_zeros(n_rows, width, dtype):
    n_bytes = n_rows * width * dtype.itemsize
    raw = np.zeros(n_bytes + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start:start + n_bytes].view(dtype).reshape(n_rows, width)


@cython.final
cdef class RowBuffer:
    """RowBuffer(width, dtype="float32", buffer=None)

    Rows of `width` float32 or float64 values, contiguous in memory.

    Without `buffer` it starts empty and grows on request: storage is 64-byte aligned and doubles, and new rows are
    zero. With `buffer` (any writable, contiguous buffer) it holds the whole rows that fit, and never reallocates.
    """

    cdef readonly Py_ssize_t width
    cdef readonly object dtype
    cdef bint owns_storage
    cdef object storage
    cdef Py_ssize_t n_rows

    def __cinit__(self, width, dtype="float32", buffer=None):
        self.width = operator.index(width)
        self.dtype = np.dtype(dtype)
        if self.width < 1:
            raise ValueError(f"width must be at least 1, found {width}")
        if self.dtype not in (np.float32, np.float64):
            raise TypeError(f"dtype must be float32 or float64, found {self.dtype}")
        self.owns_storage = buffer is None
        if self.owns_storage:
            self.storage = aligned_zeros(0, self.width, self.dtype)
            return
        memory = memoryview(buffer)
        if memory.readonly or not memory.c_contiguous:
            raise ValueError("buffer must be writable and C-contiguous")
        if memory.itemsize != 1 and np.asarray(memory).dtype != self.dtype:
            raise TypeError(f"buffer must hold {self.dtype} or plain bytes, found {np.asarray(memory).dtype}")
        self.n_rows = memory.nbytes // self.dtype.itemsize // self.width
        self.storage = np.frombuffer(memory, self.dtype, self.n_rows * self.width).reshape(self.n_rows, self.width)

    def __len__(self):
        return self.n_rows

    @property
    def values(self):
        """All rows, as a writable view. After a growth an earlier view stays valid, but may be detached."""
        return self.storage[:self.n_rows]

    def resize(self, n_rows):
        """Hold exactly `n_rows` rows. Over a caller's buffer, only check that they fit."""
        n_rows = operator.index(n_rows)
        capacity = len(self.storage)
        if n_rows < 0:
            raise ValueError(f"n_rows must not be negative, found {n_rows}")
        if not self.owns_storage:
            if n_rows > capacity:
                raise ValueError(f"the buffer holds {capacity} rows, so {n_rows} do not fit")
            return
        if n_rows > capacity:
            larger = aligned_zeros(max(n_rows, 2 * capacity), self.width, self.dtype)
            larger[:self.n_rows] = self.values
            self.storage = larger
        else:
            self.storage[self.n_rows:n_rows] = 0
        self.n_rows = n_rows

    def get(self, row, *, grow=False):
        """One row, as a writable view. With `grow`, a row past the end is made first."""
        row = operator.index(row)
        if grow and self.owns_storage and row >= self.n_rows:
            self.resize(row + 1)
        if not 0 <= row < self.n_rows:
            raise IndexError(f"row {row} is outside a buffer of {self.n_rows} rows")
        return self.storage[row]
