"""The counting-sort steps that turn edge lists into adjacency. Each call takes one slice, so Ctrl-C gets through."""

from libc.stdint cimport int32_t, int64_t

from pglite._core.bits cimport prefetch

cdef enum:
    AHEAD = 16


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


cdef struct Lists:
    int64_t *cursors  # the next free place in each node's list
    int32_t *entries
    float *weights  # or NULL


cdef inline void append(Lists *lists, int32_t node, int32_t entry, float weight) noexcept nogil:
    cdef int64_t at = lists.cursors[node]
    lists.cursors[node] = at + 1
    lists.entries[at] = entry
    if lists.weights != NULL:
        lists.weights[at] = weight


cdef inline void expect(Lists *lists, int32_t far_node, int32_t near_node) noexcept nogil:
    prefetch(lists.cursors + far_node)
    prefetch(lists.entries + lists.cursors[near_node])


def group_by_target(const int32_t[:, ::1] edges, const float[::1] weights, bint directed,
                    int64_t[::1] cursors, int32_t[::1] sources, float[::1] source_weights):
    """Append each edge's source to its target's list, and the reverse too if undirected."""
    cdef Lists lists = Lists(&cursors[0], &sources[0], NULL)
    cdef Py_ssize_t i, n = edges.shape[0]
    cdef float weight = 1
    if weights is not None:
        lists.weights = &source_weights[0]
    with nogil:
        for i in range(n):
            if i + 2 * AHEAD < n:
                expect(&lists, edges[i + 2 * AHEAD, 1], edges[i + AHEAD, 1])
                expect(&lists, edges[i + 2 * AHEAD, 0], edges[i + AHEAD, 0])
            if lists.weights != NULL:
                weight = weights[i]
            append(&lists, edges[i, 1], edges[i, 0], weight)
            if not directed and edges[i, 0] != edges[i, 1]:
                append(&lists, edges[i, 0], edges[i, 1], weight)


def transpose(const int64_t[::1] offsets, const int32_t[::1] entries, const float[::1] weights,
              Py_ssize_t start, Py_ssize_t stop,
              int64_t[::1] cursors, int32_t[::1] new_entries, float[::1] new_weights):
    """Append nodes start to stop - 1 to the lists of their entries. Done in node order, it leaves each list sorted."""
    cdef Lists lists = Lists(&cursors[0], &new_entries[0], NULL)
    cdef Py_ssize_t node, at
    if weights is not None:
        lists.weights = &new_weights[0]
    with nogil:
        for node in range(start, stop):
            for at in range(offsets[node], offsets[node + 1]):
                if at + 2 * AHEAD < entries.shape[0]:
                    expect(&lists, entries[at + 2 * AHEAD], entries[at + AHEAD])
                append(&lists, entries[at], node, weights[at] if lists.weights != NULL else 1)


def sum_lists(const int64_t[::1] offsets, const float[::1] weights, double[::1] sums):
    """Add up each list's weights, in double precision. `offsets` may be a slice."""
    cdef Py_ssize_t node, at
    with nogil:
        for node in range(sums.shape[0]):
            sums[node] = 0
            for at in range(offsets[node], offsets[node + 1]):
                sums[node] += weights[at]


def count_repeats(const int64_t[::1] offsets, const int32_t[::1] neighbors, bint directed,
                  Py_ssize_t start, Py_ssize_t stop):
    """(edges that repeat an earlier one, self-loops) among the sorted lists of nodes start to stop - 1."""
    cdef Py_ssize_t node, at, n_repeats = 0, n_loops = 0
    with nogil:
        for node in range(start, stop):
            for at in range(offsets[node], offsets[node + 1]):
                n_loops += neighbors[at] == node
                if at > offsets[node] and neighbors[at] == neighbors[at - 1]:
                    n_repeats += directed or neighbors[at] >= node
    return n_repeats, n_loops
