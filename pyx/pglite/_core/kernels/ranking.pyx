"""Finds the best candidates, from blocks of scores [query, candidate] or from codes, and the ranks of given scores."""

cimport cython
from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy

from pglite._core.bits cimport prefetch
from pglite._core.cpu cimport instruction_set
from pglite._core.row_loops cimport RowLoops, row_loops

import numpy as np

cdef enum:
    RUN = 32  # Once a heap is full, most runs of this many scores hold nothing for it.
    ROWS_AHEAD = 4


cdef extern from * nogil:
    """
    static inline int any_above(const float *scores, int n, float bar) {
        int found = 0;
    #pragma omp simd reduction(| : found)
        for (int i = 0; i < n; i++) found |= -(scores[i] > bar);
        return found;
    }

    static inline int count_reaching(const float *scores, int n, float bar) {
        int count = 0;
    #pragma omp simd reduction(+ : count)
        for (int i = 0; i < n; i++) count += scores[i] >= bar;
        return count;
    }
    """
    int count_reaching(const float *scores, int n, float bar)
    bint any_above(const float *scores, int n, float bar)


cdef extern from "screen.h" nogil:
    enum:
        PANEL
        TILE_QUERIES
        QUERY_ZERO
    ctypedef struct PanelTerms:
        float step[PANEL]
        float length[PANEL]
        float error[PANEL]
        float bias[PANEL]
        int32_t start[PANEL]
    ctypedef struct QueryTerms:
        float step, length, error, floor
    ctypedef void (*Screen)(uint64_t *, const int8_t *, const PanelTerms *, const uint8_t *, const QueryTerms *,
                            const float *, Py_ssize_t, Py_ssize_t) noexcept nogil
    Screen screen_for(int instruction_set)
    float encode(uint8_t *codes, const float *row, Py_ssize_t n, int reach, int zero, float *squares)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)

# A bound has this share of the product of the lengths to spare, for the rounding of floats.
cdef float ROUNDING = 1e-4


cdef inline bint is_worse(float score, int32_t node, float other_score, int32_t other_node) noexcept nogil:
    # Which of two children is worse is a coin toss, so this must compile to no branch.
    return (score < other_score) | ((score == other_score) & (node > other_node))


cdef inline void replace_root(float *heap, int32_t *nodes, Py_ssize_t k, float score, int32_t node) noexcept nogil:
    cdef Py_ssize_t at = 0, child
    while 2 * at + 1 < k:
        child = 2 * at + 1
        if child + 1 < k:
            child += is_worse(heap[child + 1], nodes[child + 1], heap[child], nodes[child])
        if not is_worse(heap[child], nodes[child], score, node):
            break
        heap[at] = heap[child]
        nodes[at] = nodes[child]
        at = child
    heap[at] = score
    nodes[at] = node


cdef float floor_of(const float *scores, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """A value that k of the scores reach, and few more. Counting is far quicker than passing them through a heap."""
    cdef int32_t bits, floor_bits = 0
    cdef float floor
    cdef int place
    # Positive floats are ordered as their bits are, so these are the exponent and the first bits of the fraction.
    for place in range(30, 18, -1):
        bits = floor_bits | 1 << place
        memcpy(&floor, &bits, sizeof(float))
        if count_reaching(scores, n, floor) >= k:
            floor_bits = bits
    memcpy(&floor, &floor_bits, sizeof(float))
    return floor if floor_bits else -INFINITY


def products_with(str kernel, const float[::1] query, const float[:, ::1] candidates):
    """The block of one query's dot products."""
    cdef const RowLoops *loops = row_loops(instruction_set(kernel))
    result = np.empty((1, candidates.shape[0]), np.float32)
    cdef float[:, ::1] scores = result
    with nogil:
        loops.dots(&scores[0, 0], &query[0], &candidates[0, 0], candidates.shape[0], query.shape[0])
    return result


def products_of_rows(str kernel, const int64_t[::1] offsets, const int32_t[::1] nodes, const float[:, ::1] queries,
                     const float[:, ::1] targets):
    """The dot product of query i with the target of each of nodes[offsets[i]:offsets[i + 1]], as one column."""
    cdef const RowLoops *loops = row_loops(instruction_set(kernel))
    result = np.empty((nodes.shape[0], 1), np.float32)
    cdef float[:, ::1] products = result
    cdef Py_ssize_t query, at, column
    with nogil:
        for query in range(queries.shape[0]):
            for at in range(offsets[query], offsets[query + 1]):
                if at + ROWS_AHEAD < nodes.shape[0]:
                    for column in range(0, targets.shape[1], 16):
                        prefetch(&targets[nodes[at + ROWS_AHEAD], column])
                products[at, 0] = loops.dot(&queries[query, 0], &targets[nodes[at], 0], targets.shape[1])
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


@cython.final
cdef class Codes:
    """Candidates in a byte a number. A search bounds all scores by these, and computes only those that may count."""

    cdef Screen screen
    cdef const RowLoops *loops
    cdef const float[:, ::1] vectors
    cdef const float[::1] scales
    cdef int8_t[:, ::1] panels
    cdef uint8_t[:, ::1] terms
    cdef uint8_t[::1] is_used
    cdef Py_ssize_t width

    def __init__(self, str kernel, const float[:, ::1] vectors, const float[::1] scales, const float[::1] biases):
        """A score is the product with a vector times its scale, plus its bias. Minus infinity there keeps it out."""
        self.screen = screen_for(instruction_set(kernel))
        if self.screen == NULL:
            raise ValueError(f"the kernel {kernel!r} has no products of bytes")
        self.loops = row_loops(instruction_set(kernel))
        self.vectors = vectors
        self.scales = scales
        self.width = (vectors.shape[1] + 3) // 4 * 4
        cdef Py_ssize_t node, column, place, n_panels = (vectors.shape[0] + PANEL - 1) // PANEL
        self.panels = np.zeros((n_panels, self.width * PANEL), np.int8)
        self.terms = np.zeros((n_panels, sizeof(PanelTerms)), np.uint8)
        self.is_used = np.zeros(n_panels, np.uint8)
        cdef uint8_t[::1] codes = np.zeros(self.width, np.uint8)
        cdef PanelTerms *terms
        cdef float squares[2]
        cdef int32_t total
        with nogil:
            for node in range(n_panels * PANEL):
                terms = <PanelTerms *>&self.terms[node // PANEL, 0]
                place = node % PANEL
                terms.bias[place] = biases[node] if node < vectors.shape[0] else -INFINITY
                if terms.bias[place] == -INFINITY:
                    continue
                self.is_used[node // PANEL] = True
                terms.step[place] = encode(&codes[0], &vectors[node, 0], vectors.shape[1], 127, 0, squares)
                terms.step[place] *= scales[node]
                terms.error[place] = scales[node] * (sqrtf(squares[1]) + ROUNDING * sqrtf(squares[0]))
                terms.length[place] = scales[node] * sqrtf(squares[0]) + terms.error[place]
                total = 0
                for column in range(self.width):
                    total += <int8_t>codes[column]
                terms.start[place] = -QUERY_ZERO * total
                for column in range(self.width // 4):
                    memcpy(&self.panels[node // PANEL, 4 * (column * PANEL + place)], &codes[4 * column], 4)

    def keep_best(self, const float[:, ::1] queries, const int32_t[::1] rows, const int32_t[::1] columns,
                  const float[::1] values, int32_t first, float[:, ::1] best, int32_t[:, ::1] nodes):
        """As the function of that name. Each value is added to the score of its row, and of the node in `columns`."""
        cdef Py_ssize_t n_queries = queries.shape[0], dim = queries.shape[1], n_panels = self.panels.shape[0]
        cdef Py_ssize_t n_padded = (n_queries + TILE_QUERIES - 1) // TILE_QUERIES * TILE_QUERIES
        cdef uint8_t[:, ::1] codes = np.zeros((n_padded, self.width), np.uint8)
        cdef float[:, ::1] query_table = np.zeros((n_padded, 4), np.float32)
        cdef QueryTerms *query_terms = <QueryTerms *>&query_table[0, 0]
        cdef float[::1] addends = np.zeros(n_padded * PANEL, np.float32)
        cdef uint64_t[::1] marks = np.empty(n_padded, np.uint64)
        cdef int64_t[::1] ends = np.zeros(n_panels + 2, np.int64)
        cdef int32_t[::1] spots = np.empty(values.shape[0], np.int32)
        cdef float[::1] sorted_values = np.empty(values.shape[0], np.float32)
        cdef Py_ssize_t query, panel, at, node, place
        cdef const PanelTerms *terms
        cdef float squares[2]
        cdef float score
        with nogil:
            for query in range(n_queries):
                query_terms[query].step = encode(&codes[query, 0], &queries[query, 0], dim, 63, QUERY_ZERO, squares)
                query_terms[query].length = sqrtf(squares[0])
                query_terms[query].error = sqrtf(squares[1])
                query_terms[query].floor = best[query, 0]

            # A counting sort puts the values in order of their panels.
            for at in range(values.shape[0]):
                if 0 <= columns[at] - first < self.vectors.shape[0]:
                    ends[2 + (columns[at] - first) // PANEL] += 1
            for panel in range(n_panels):
                ends[panel + 2] += ends[panel + 1]
            for at in range(values.shape[0]):
                node = columns[at] - first
                if 0 <= node < self.vectors.shape[0]:
                    place = ends[1 + node // PANEL]
                    ends[1 + node // PANEL] += 1
                    spots[place] = rows[at] * PANEL + node % PANEL
                    sorted_values[place] = values[at]

            for panel in range(n_panels):
                if not self.is_used[panel]:
                    continue
                terms = <const PanelTerms *>&self.terms[panel, 0]
                for at in range(ends[panel], ends[panel + 1]):
                    addends[spots[at]] += sorted_values[at]
                self.screen(&marks[0], &self.panels[panel, 0], terms, &codes[0, 0], query_terms, &addends[0], n_padded,
                            self.width)
                for query in range(n_queries):
                    while marks[query]:
                        place = lowest_bit(marks[query])
                        marks[query] &= marks[query] - 1
                        node = panel * PANEL + place
                        score = self.scales[node] * self.loops.dot(&queries[query, 0], &self.vectors[node, 0], dim)
                        score = score + terms.bias[place] + addends[query * PANEL + place]
                        if score > best[query, 0]:
                            replace_root(&best[query, 0], &nodes[query, 0], best.shape[1], score, first + node)
                            query_terms[query].floor = best[query, 0]
                for at in range(ends[panel], ends[panel + 1]):
                    addends[spots[at]] = 0


def keep_best_of_rows(const int64_t[::1] offsets, const int32_t[::1] candidates, const float[::1] scores,
                      float[:, ::1] best, int32_t[:, ::1] nodes):
    """The same, where query i has the candidates from offsets[i] up to offsets[i + 1]."""
    cdef Py_ssize_t query, at, n_candidates, k = best.shape[1]
    cdef float floor
    with nogil:
        for query in range(best.shape[0]):
            n_candidates = offsets[query + 1] - offsets[query]
            floor = floor_of(&scores[offsets[query]], n_candidates, k) if n_candidates > 2 * k else -INFINITY
            for at in range(offsets[query], offsets[query + 1]):
                if scores[at] >= floor and scores[at] > best[query, 0]:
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
