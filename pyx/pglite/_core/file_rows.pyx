"""Reads rows that lie far apart in a file, with one call each."""

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset
from posix.unistd cimport pread

import os


def read_apart(int descriptor, int64_t start, const int64_t[::1] rows, const int64_t[::1] places, uint8_t[:, ::1] out):
    """Read each of `rows` into its place in `out`. Row 0 lies at `start`, and past the file's end lie zeros."""
    cdef Py_ssize_t i, n_done, n_read = 0, row_bytes = out.shape[1]
    cdef int error = 0
    with nogil:
        for i in range(rows.shape[0]):
            n_done = 0
            while n_done < row_bytes and not error:
                n_read = pread(
                    descriptor, &out[places[i], n_done], row_bytes - n_done, start + rows[i] * row_bytes + n_done
                )
                if n_read > 0:
                    n_done += n_read
                elif n_read == 0:
                    memset(&out[places[i], n_done], 0, row_bytes - n_done)
                    break
                elif errno != EINTR:
                    error = errno
    if error:
        raise OSError(error, os.strerror(error))
