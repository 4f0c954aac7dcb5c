"""Rows travel between shards and workers as bfloat16. Only changes come back, so no table is ever rounded."""

from libc.stdint cimport uint16_t, uintptr_t


cdef extern from "transit.h" nogil:
    void c_pack "BEST(pack)"(uint16_t *out, float **rows, Py_ssize_t n, Py_ssize_t width)
    void c_unpack "BEST(unpack)"(float *out, const uint16_t *packed, Py_ssize_t n, Py_ssize_t width)
    void c_changes "BEST(changes)"(
        uint16_t *out, const float *after, const uint16_t *before, const float *scales, Py_ssize_t n, Py_ssize_t width
    )
    void c_add "BEST(add)"(float **rows, const uint16_t *changes, Py_ssize_t n, Py_ssize_t width, float clip)


def pack(const uintptr_t[::1] addresses, uint16_t[:, ::1] out):
    if out.shape[0]:
        with nogil:
            c_pack(&out[0, 0], <float **>&addresses[0], out.shape[0], out.shape[1])


def unpack(const uint16_t[:, ::1] packed, float[:, ::1] out):
    if out.shape[0]:
        with nogil:
            c_unpack(&out[0, 0], &packed[0, 0], out.shape[0], out.shape[1])


def pack_changes(
    const float[:, ::1] after, const uint16_t[:, ::1] before, uint16_t[:, ::1] out, const float[::1] scales=None
):
    """(after - before) * scales, row by row."""
    if not out.shape[0]:
        return
    cdef const float *factors = NULL if scales is None else &scales[0]
    with nogil:
        c_changes(&out[0, 0], &after[0, 0], &before[0, 0], factors, out.shape[0], out.shape[1])


def add_changes(const uintptr_t[::1] addresses, const uint16_t[:, ::1] changes, float clip):
    """A `clip` above 0 bounds the sums."""
    if changes.shape[0]:
        with nogil:
            c_add(<float **>&addresses[0], &changes[0, 0], changes.shape[0], changes.shape[1], clip)
