"""Copies of ragged data, as bytes, so that one loop serves every dtype.

Offsets can lie in memory that their owner still writes to. So each is read once, and checked where it is used.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from pglite._core.bits cimport prefetch

import numpy as np

cdef enum:
    AHEAD = 16
    SHORT = 64  # bytes. Up to here a copy of fixed size, which compiles to four moves, beats a call.
    ZEROED = 8192  # bytes of output that are cleared at a time, and filled while still in the cache


cdef inline void copy_short(uint8_t *target, const uint8_t *source, Py_ssize_t n_bytes) noexcept nogil:
    """memcpy, without the call when there are at most SHORT bytes."""
    if n_bytes > SHORT or n_bytes < 4:
        memcpy(target, source, n_bytes)
    elif n_bytes >= 32:
        memcpy(target, source, 32)
        memcpy(target + n_bytes - 32, source + n_bytes - 32, 32)
    elif n_bytes >= 16:
        memcpy(target, source, 16)
        memcpy(target + n_bytes - 16, source + n_bytes - 16, 16)
    elif n_bytes >= 8:
        memcpy(target, source, 8)
        memcpy(target + n_bytes - 8, source + n_bytes - 8, 8)
    else:
        memcpy(target, source, 4)
        memcpy(target + n_bytes - 4, source + n_bytes - 4, 4)


def pad(const uint8_t[:, ::1] items, const int64_t[::1] offsets, uint8_t[:, ::1] dense, bint exact):
    """Copy each span of `items` into a row of `dense`, cut or padded with zeros. With `exact` it must fit or be empty.

    Returns the first span that is out of order, out of range or not exact, or -1.
    """
    cdef Py_ssize_t i, n = dense.shape[0], row_bytes = dense.shape[1], size = items.shape[1], n_bytes, n_zeroed = 0
    cdef Py_ssize_t step = max(1, ZEROED // max(row_bytes, 1)), bad = -1
    cdef int64_t start, stop = offsets[0]
    cdef const uint8_t *source = &items[0, 0] if items.shape[0] else NULL
    cdef uint8_t *target = &dense[0, 0] if n and row_bytes else NULL
    with nogil:
        for i in range(n):
            start, stop = stop, offsets[i + 1]
            if not 0 <= start <= stop <= items.shape[0]:
                bad = i
                break
            n_bytes = (stop - start) * size
            if exact and n_bytes and n_bytes != row_bytes:
                bad = i
                break
            if not row_bytes:  # The target is then NULL, which memset and memcpy must not get even for no bytes.
                continue
            if i == n_zeroed:
                n_zeroed = min(i + step, n)
                memset(target + i * row_bytes, 0, (n_zeroed - i) * row_bytes)
            if n_bytes:
                copy_short(target + i * row_bytes, source + start * size, min(n_bytes, row_bytes))
    return bad


def unpad(const uint8_t[:, ::1] dense, const int64_t[::1] offsets, uint8_t[:, ::1] items):
    """Copy the start of each row back into its span. Returns the first span out of order or range, or -1."""
    cdef Py_ssize_t i, size = items.shape[1], n_bytes, bad = -1
    cdef int64_t start, stop = offsets[0]
    with nogil:
        for i in range(dense.shape[0]):
            start, stop = stop, offsets[i + 1]
            if not 0 <= start <= stop <= items.shape[0]:
                bad = i
                break
            n_bytes = min((stop - start) * size, dense.shape[1])
            if n_bytes:
                copy_short(&items[start, 0], &dense[i, 0], n_bytes)
    return bad


ctypedef fused Pick:
    int32_t
    int64_t


def take(const uint8_t[:, ::1] items, const int64_t[::1] offsets, const Pick[::1] picks, int64_t first=0):
    """The spans numbered picks - first, in that order, as (items, offsets). One out of range gives an empty span."""
    cdef Py_ssize_t i, quarter, n = picks.shape[0], size = items.shape[1], n_spans = offsets.shape[0] - 1, n_bytes
    offset_array = np.empty(n + 1, np.int64)
    cdef int64_t[::1] ends = offset_array, starts = np.empty(n, np.int64)
    cdef int64_t span, start, stop, total = 0
    cdef bint valid = True
    with nogil:
        ends[0] = 0
        for i in range(n):
            if i + AHEAD < n:
                prefetch(&offsets[0] + (picks[i + AHEAD] - first))
            span, start, stop = picks[i] - first, 0, 0
            if 0 <= span < n_spans:
                start, stop = offsets[span], offsets[span + 1]
            valid &= 0 <= start <= stop <= items.shape[0]
            total += stop - start
            starts[i], ends[i + 1] = start, total
    if not valid:
        raise ValueError("the offsets fall, or overrun their values")

    item_array = np.empty((total, size), np.uint8)
    if not total * size:
        return item_array, offset_array
    cdef uint8_t[:, ::1] taken = item_array
    cdef const uint8_t *source = &items[0, 0]
    cdef uint8_t *target = &taken[0, 0]
    with nogil:
        for i in range(n):
            if i + AHEAD < n:
                prefetch(source + starts[i + AHEAD] * size)
                n_bytes = min(<Py_ssize_t>(ends[i + AHEAD + 1] - ends[i + AHEAD]) * size, 256)
                for quarter in range(1, 5):
                    prefetch(source + starts[i + AHEAD] * size + n_bytes * quarter // 4)
            n_bytes = (ends[i + 1] - ends[i]) * size
            if n_bytes <= SHORT and (items.shape[0] - starts[i]) * size >= SHORT <= (total - ends[i]) * size:
                memcpy(target + ends[i] * size, source + starts[i] * size, SHORT)  # the next span overwrites the excess
            else:
                memcpy(target + ends[i] * size, source + starts[i] * size, n_bytes)
    return item_array, offset_array
