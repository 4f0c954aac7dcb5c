"""Reads blocks of scores, [query, candidate], for the best candidates and for the ranks of given scores."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr

from pglite._core.cpu cimport instruction_set
from pglite._core.row_loops cimport RowLoops, row_loops

import numpy as np

cdef enum:
    RUN = 32  # Once a heap is full, most runs of this many scores hold nothing for it.


cdef extern from * nogil:
    """
    static inline int any_above(const float *scores, int n, float bar) {
        int found = 0;
    #pragma omp simd reduction(| : found)
        for (int i = 0; i < n; i++) found |= -(scores[i] > bar);
        return found;
    }
    """
    bint any_above(const float *scores, int n, float bar)


cdef inline bint is_worse(float score, int32_t node, float other_score, int32_t other_node) noexcept nogil:
    return score < other_score or (score == other_score and node > other_node)


cdef inline void replace_root(float *heap, int32_t *nodes, Py_ssize_t k, float score, int32_t node) noexcept nogil:
    cdef Py_ssize_t at = 0, child
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += child + 1 < k and is_worse(heap[child + 1], nodes[child + 1], heap[child], nodes[child])
        if not is_worse(heap[child], nodes[child], score, node):
            break
        heap[at] = heap[child]
        nodes[at] = nodes[child]
        at = child
    heap[at] = score
    nodes[at] = node


def products_with(str kernel, const float[::1] query, const float[:, ::1] candidates):
    """The block of one query's dot products."""
    cdef const RowLoops *loops = row_loops(instruction_set(kernel))
    result = np.empty((1, candidates.shape[0]), np.float32)
    cdef float[:, ::1] scores = result
    with nogil:
        loops.dots(&scores[0, 0], &query[0], &candidates[0, 0], candidates.shape[0], query.shape[0])
    return result


def bar(float[:, ::1] scores, int32_t first, const uint8_t[::1] usable, const int64_t[::1] rows,
        const int32_t[::1] nodes):
    """Give minus infinity to the candidates that are not usable, and to the pairs of these `rows` and `nodes`."""
    cdef Py_ssize_t query, at, n_columns = scores.shape[1]
    cdef const uint8_t *own = &usable[first]
    cdef const uint8_t *found = own
    with nogil:
        while True:
            found = <const uint8_t *>memchr(found, 0, own + n_columns - found)
            if found == NULL:
                break
            for query in range(scores.shape[0]):
                scores[query, found - own] = -INFINITY
            found += 1
        for at in range(nodes.shape[0]):
            if 0 <= nodes[at] - first < n_columns:
                scores[rows[at], nodes[at] - first] = -INFINITY


def sort_heaps(float[:, ::1] best, int32_t[:, ::1] nodes):
    """Put each query's heap in order, with the best first."""
    cdef Py_ssize_t query, last
    cdef float score
    cdef int32_t node
    with nogil:
        for query in range(best.shape[0]):
            for last in range(best.shape[1] - 1, 0, -1):
                score = best[query, last]
                node = nodes[query, last]
                best[query, last] = best[query, 0]
                nodes[query, last] = nodes[query, 0]
                replace_root(&best[query, 0], &nodes[query, 0], last, score, node)


def keep_best(const float[:, ::1] scores, int32_t first, float[:, ::1] best, int32_t[:, ::1] nodes):
    """Offer the candidates first, first + 1... to each query's heap, whose root is its worst. Earlier ones win ties."""
    cdef Py_ssize_t query, run, start, column, n_columns = scores.shape[1]
    cdef const float *row
    cdef float *heap
    with nogil:
        for query in range(scores.shape[0]):
            row = &scores[query, 0]
            heap = &best[query, 0]
            for run in range((n_columns + RUN - 1) // RUN):
                start = run * RUN
                if start + RUN <= n_columns and not any_above(row + start, RUN, heap[0]):
                    continue
                for column in range(start, min(start + RUN, n_columns)):
                    if row[column] > heap[0]:
                        replace_root(heap, &nodes[query, 0], best.shape[1], row[column], first + column)


def keep_best_of_rows(const int64_t[::1] offsets, const int32_t[::1] candidates, const float[::1] scores,
                      float[:, ::1] best, int32_t[:, ::1] nodes):
    """The same, where query i has the candidates from offsets[i] up to offsets[i + 1]."""
    cdef Py_ssize_t query, at
    with nogil:
        for query in range(best.shape[0]):
            for at in range(offsets[query], offsets[query + 1]):
                if scores[at] > best[query, 0]:
                    replace_root(&best[query, 0], &nodes[query, 0], best.shape[1], scores[at], candidates[at])


def count_above(const float[:, ::1] scores, const int64_t[::1] offsets, const float[:, ::1] bars,
                int64_t[:, ::1] counts):
    """For each (low, high) in a query's span of `bars`, add how many of its scores reach low, and exceed high."""
    cdef Py_ssize_t query, column
    cdef int64_t at
    cdef int32_t n_low, n_high
    cdef float low, high
    cdef const float *row
    with nogil:
        for query in range(scores.shape[0]):
            row = &scores[query, 0]
            for at in range(offsets[query], offsets[query + 1]):
                low, high, n_low, n_high = bars[at, 0], bars[at, 1], 0, 0
                for column in range(scores.shape[1]):
                    n_low += row[column] >= low
                    n_high += row[column] > high
                counts[at, 0] += n_low
                counts[at, 1] += n_high
