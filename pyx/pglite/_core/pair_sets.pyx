"""Treats two graphs over the same nodes as sets of pairs. Every list of neighbours ascends, and may have repeats."""

from libc.stdint cimport int32_t, int64_t, uint8_t


def mark_shared(const int64_t[::1] offsets, const int32_t[::1] neighbors, const int64_t[::1] other_offsets,
                const int32_t[::1] others, uint8_t[::1] is_shared):
    """For each entry of the lists that `offsets` bound, set whether the node's other list has it too."""
    cdef Py_ssize_t node
    cdef int64_t at, other, other_end
    with nogil:
        for node in range(offsets.shape[0] - 1):
            other = other_offsets[node]
            other_end = other_offsets[node + 1]
            for at in range(offsets[node], offsets[node + 1]):
                while other < other_end and others[other] < neighbors[at]:
                    other += 1
                is_shared[at] = other < other_end and others[other] == neighbors[at]


def unite(const int64_t[::1] offsets, const int32_t[::1] neighbors, const int64_t[::1] other_offsets,
          const int32_t[::1] others, int64_t[::1] united_offsets, int32_t[::1] united):
    """Merge each node's two lists into one without repeats. The first of `united_offsets` says where to start."""
    cdef Py_ssize_t node
    cdef int64_t at, end, other, other_end, n_united = united_offsets[0]
    cdef int32_t lowest, last
    with nogil:
        for node in range(offsets.shape[0] - 1):
            at = offsets[node]
            end = offsets[node + 1]
            other = other_offsets[node]
            other_end = other_offsets[node + 1]
            last = -1
            while at < end or other < other_end:
                if other == other_end or (at < end and neighbors[at] <= others[other]):
                    lowest = neighbors[at]
                    at += 1
                else:
                    lowest = others[other]
                    other += 1
                if lowest != last:
                    united[n_united] = lowest
                    n_united += 1
                    last = lowest
            united_offsets[node + 1] = n_united
