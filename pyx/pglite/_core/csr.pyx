"""The counting-sort steps that turn edge lists into adjacency. Each call takes one slice, so Ctrl-C gets through."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t

from pglite._core.bits cimport prefetch

cdef enum:
    QUEUE = 256


cdef struct Pending:
    int32_t node
    int32_t entry
    float weight


def relabel_and_count(int32_t[:, ::1] edges, const int32_t[::1] source_labels, const int32_t[::1] target_labels,
                      int64_t[::1] n_out, int64_t[::1] n_in, bint directed):
    """Replace each end by its label, and count edges by source and by target.

    An undirected edge adds to n_out and n_in alike, so the caller passes one array for both. A self-loop counts once.
    """
    cdef Py_ssize_t i
    with nogil:
        for i in range(edges.shape[0]):
            edges[i, 0] = source_labels[edges[i, 0]]
            edges[i, 1] = target_labels[edges[i, 1]]
        for i in range(edges.shape[0]):
            n_out[edges[i, 0]] += 1
            n_in[edges[i, 1]] += directed or edges[i, 0] != edges[i, 1]


@cython.final
cdef class Appender:
    """Appends to the lists of nodes first to last - 1 and passes over the rest, so threads can share one input.

    `cursors` holds the next free place in each list. Appends wait in a queue, which hides their cache misses.
    """

    cdef int64_t[::1] cursors
    cdef int32_t[::1] entries
    cdef float[::1] weights
    cdef bint weighted
    cdef uint32_t first, n_nodes
    cdef Pending[QUEUE] queue

    def __cinit__(self, cursors, entries, weights, uint32_t first, uint32_t last):
        self.cursors, self.entries, self.weights = cursors, entries, weights
        self.weighted = weights is not None
        self.first, self.n_nodes = first, last - first

    def add_reversed(self, const int32_t[:, ::1] edges, const float[::1] weights, bint directed):
        """Append each edge's source to its target's list, and the reverse too if undirected."""
        cdef Py_ssize_t i, n = 0
        cdef int32_t source, target
        cdef float weight
        with nogil:
            for i in range(edges.shape[0]):
                source, target, weight = edges[i, 0], edges[i, 1], weights[i] if self.weighted else 1
                n = self.offer(n, target, source, weight)
                if not directed and source != target:
                    n = self.offer(n, source, target, weight)
            self.flush(n)

    def add_transposed(self, const int64_t[::1] offsets, const int32_t[::1] entries, const float[::1] weights,
                       Py_ssize_t start, Py_ssize_t stop):
        """Append nodes start to stop - 1 to their entries' lists. Done in node order, it leaves each list sorted."""
        cdef Py_ssize_t node, at, n = 0
        with nogil:
            for node in range(start, stop):
                for at in range(offsets[node], offsets[node + 1]):
                    n = self.offer(n, entries[at], node, weights[at] if self.weighted else 1)
            self.flush(n)

    cdef inline Py_ssize_t offer(self, Py_ssize_t n, int32_t node, int32_t entry, float weight) noexcept nogil:
        self.queue[n] = Pending(node, entry, weight)
        n += <uint32_t>node - self.first < self.n_nodes
        if n < QUEUE:
            return n
        self.flush(n)
        return 0

    cdef void flush(self, Py_ssize_t n) noexcept nogil:
        cdef int64_t[QUEUE] places
        cdef int64_t *cursors = &self.cursors[0]
        cdef int32_t *entries = &self.entries[0]
        cdef Py_ssize_t i
        for i in range(n):
            prefetch(cursors + self.queue[i].node)
        for i in range(n):
            places[i] = cursors[self.queue[i].node]
            cursors[self.queue[i].node] += 1
            prefetch(entries + places[i])
        for i in range(n):
            entries[places[i]] = self.queue[i].entry
        for i in range(n if self.weighted else 0):
            self.weights[places[i]] = self.queue[i].weight


def sum_lists(const int64_t[::1] offsets, const float[::1] weights, double[::1] sums):
    """Add up each list's weights, in double precision. `offsets` may be a slice."""
    cdef Py_ssize_t node, at
    with nogil:
        for node in range(sums.shape[0]):
            sums[node] = 0
            for at in range(offsets[node], offsets[node + 1]):
                sums[node] += weights[at]


def accumulate_lists(const int64_t[::1] offsets, const float[::1] weights, double[::1] sums):
    """For each entry, the sum of its list's weights up to and including it. `offsets` may be a slice."""
    cdef Py_ssize_t node, at
    cdef double total
    with nogil:
        for node in range(offsets.shape[0] - 1):
            total = 0
            for at in range(offsets[node], offsets[node + 1]):
                total += weights[at]
                sums[at] = total


def sum_neighbors(const int64_t[::1] offsets, const int32_t[::1] neighbors, const float[::1] weights,
                  const double[::1] values, double[::1] sums):
    """For each list, the weighted sum of its neighbours' values. `offsets` may be a slice."""
    cdef Py_ssize_t node, at
    cdef bint weighted = weights is not None
    cdef double total
    with nogil:
        for node in range(sums.shape[0]):
            total = 0
            for at in range(offsets[node], offsets[node + 1]):
                total += values[neighbors[at]] * (weights[at] if weighted else 1)
            sums[node] = total


def count_repeats(const int64_t[::1] offsets, const int32_t[::1] neighbors, bint directed, Py_ssize_t first):
    """(edges that repeat an earlier one, self-loops) among the sorted lists of the nodes from `first` on."""
    cdef Py_ssize_t node, at, n_repeats = 0, n_loops = 0
    with nogil:
        for node in range(offsets.shape[0] - 1):
            for at in range(offsets[node], offsets[node + 1]):
                n_loops += neighbors[at] == first + node
                if at > offsets[node] and neighbors[at] == neighbors[at - 1]:
                    n_repeats += directed or neighbors[at] >= first + node
    return n_repeats, n_loops
