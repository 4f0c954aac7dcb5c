"""Writes vectors as lines of decimal text."""

from libc.math cimport fabs, rint
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cdef enum:
    MOST_BYTES = 21  # of a value below 1e9: a separator, a sign, nine digits, a point and nine decimals


cdef inline uint8_t *put_value(uint8_t *out, double value) noexcept nogil:
    cdef uint64_t scaled = <uint64_t>rint(fabs(value) * 1e9), rest = scaled // 10000000000ULL
    cdef Py_ssize_t n_bytes = 11, i
    if value < 0:
        out[0] = b"-"
        out += 1
    while rest:
        n_bytes, rest = n_bytes + 1, rest // 10
    for i in range(n_bytes - 1, -1, -1):
        if i == n_bytes - 10:
            out[i] = b"."
        else:
            out[i], scaled = 48 + scaled % 10, scaled // 10
    return out + n_bytes


def pglbox_lines(const int64_t[::1] offsets, const uint8_t[::1] ids, const float[:, ::1] vectors):
    """A line for each id: a tab, then values with nine decimals, or 0 below 1e-8. All must be below 1e9."""
    cdef Py_ssize_t i, column, n = vectors.shape[0], dim = vectors.shape[1]
    result = np.empty(offsets[n] - offsets[0] + n * (dim * MOST_BYTES + 1) + 1, np.uint8)
    cdef uint8_t[::1] text = result
    cdef uint8_t *out = &text[0]
    with nogil:
        for i in range(n):
            memcpy(out, &ids[offsets[i]], offsets[i + 1] - offsets[i])
            out += offsets[i + 1] - offsets[i]
            for column in range(dim):
                out[0] = 32 if column else 9
                if fabs(vectors[i, column]) < 1e-8:
                    out[1] = b"0"
                    out += 2
                elif fabs(vectors[i, column]) < 1e9:
                    out = put_value(out + 1, vectors[i, column])
                else:
                    raise ValueError("a value is NaN or huge")
            out[0] = b"\n"
            out += 1
    return result[:out - &text[0]]
