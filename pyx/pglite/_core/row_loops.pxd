"""The loops over rows that the trainers of --task recommend share."""

from libc.stdint cimport int32_t, uint32_t


cdef extern from "propagation.h" nogil:
    enum: BLOCK_COLUMNS

    ctypedef struct EdgeSpan:
        const int32_t *neighbors
        const float *weights
        const float *scales
        Py_ssize_t n_edges
        Py_ssize_t n_listed
        float constant
        float factor

    ctypedef struct RowLoops:
        void (*pack)(uint32_t *, const float *, Py_ssize_t, float) noexcept nogil
        void (*unpack)(float *, const uint32_t *, Py_ssize_t, float) noexcept nogil
        void (*add_neighbors)(float *, const uint32_t *, Py_ssize_t, const EdgeSpan *) noexcept nogil
        void (*add_scaled)(float *, const float *, Py_ssize_t, float) noexcept nogil
        float (*dot)(const float *, const float *, Py_ssize_t) noexcept nogil
        void (*dots)(float *, const float *, const float *, Py_ssize_t, Py_ssize_t) noexcept nogil
        float (*softmax)(float *, const float *, Py_ssize_t, float, float) noexcept nogil

    const RowLoops *row_loops(int instruction_set)
