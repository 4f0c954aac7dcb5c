"""Hashes of edges that depend on the ids at their ends, and not on how nodes are numbered."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from pglite._core.bits cimport mix64, substream

import numpy as np


def mixed(const uint64_t[::1] identities, uint64_t seed):
    result = np.empty(identities.shape[0], np.uint64)
    cdef uint64_t[::1] hashes = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(identities.shape[0]):
            hashes[i] = substream(seed, identities[i])
    return result


def pairs_below(const int64_t[::1] offsets, const int32_t[::1] neighbors, const uint64_t[::1] hashes, uint64_t bound,
                Py_ssize_t first=0):
    """Whether each entry's pair of nodes hashes below `bound`, in either order. A self-loop never does.

    The lists are those of the nodes from `first` on.
    """
    result = np.empty(neighbors.shape[0], np.uint8)
    cdef uint8_t[::1] below = result
    cdef Py_ssize_t node, source
    cdef int64_t at
    with nogil:
        for node in range(offsets.shape[0] - 1):
            source = first + node
            for at in range(offsets[node], offsets[node + 1]):
                below[at] = neighbors[at] != source and mix64(hashes[source] + hashes[neighbors[at]]) < bound
    return result.view(np.bool_)


def digest(const int64_t[::1] offsets, const int32_t[::1] neighbors, const uint32_t[::1] weight_bits,
           const uint64_t[::1] hashes, Py_ssize_t first):
    """The sum of the hashes of the entries of the nodes from `first` on, each with its direction and weight."""
    cdef bint weighted = weight_bits is not None
    cdef uint64_t total = 0, source
    cdef Py_ssize_t node
    cdef int64_t at
    with nogil:
        for node in range(offsets.shape[0] - 1):
            source = mix64(hashes[first + node])
            for at in range(offsets[node], offsets[node + 1]):
                total += mix64(source + hashes[neighbors[at]] + (weight_bits[at] if weighted else 0))
    return total
