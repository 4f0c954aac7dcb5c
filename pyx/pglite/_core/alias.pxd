from libc.stdint cimport int32_t


cdef struct Alias:
    # A draw that lands here keeps this entry with probability `keep`, and otherwise gives the node `other`.
    float keep
    int32_t other
