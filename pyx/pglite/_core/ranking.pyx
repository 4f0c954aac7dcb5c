"""Reads blocks of scores, [query, candidate], for the best candidates and for the ranks of given scores."""

from libc.stdint cimport int32_t, int64_t


cdef inline bint is_worse(float score, int32_t node, float other_score, int32_t other_node) noexcept nogil:
    return score < other_score or (score == other_score and node > other_node)


def keep_best(const float[:, ::1] scores, int32_t first, float[:, ::1] best, int32_t[:, ::1] nodes):
    """Offer the candidates first, first + 1... to each query's heap, whose root is its worst. Earlier ones win ties."""
    cdef Py_ssize_t query, column, at, child, k = best.shape[1]
    cdef float score
    cdef float *heap
    cdef int32_t *held
    with nogil:
        for query in range(scores.shape[0]):
            heap, held = &best[query, 0], &nodes[query, 0]
            for column in range(scores.shape[1]):
                score = scores[query, column]
                if not score > heap[0]:
                    continue
                at = 0
                while 2 * at + 1 < k:
                    child = 2 * at + 1
                    child += child + 1 < k and is_worse(heap[child + 1], held[child + 1], heap[child], held[child])
                    if heap[child] >= score:
                        break
                    heap[at], held[at] = heap[child], held[child]
                    at = child
                heap[at], held[at] = score, first + column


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
