"""Draws some of each node's edges without replacement, uniformly or by weight."""

cimport cython
from libc.math cimport log1p
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from pglite._core.bits cimport next_below, next_unit, prefetch, substream

import numpy as np


cdef enum:
    AHEAD = 16  # Memory is asked for this many nodes before it is read.
    ATTEMPTS_PER_PICK = 4


cdef struct Draw:
    # One node's draw. A pick is a place in its list. `is_taken` has a byte for each place, all zero between draws.
    uint64_t stream
    int64_t degree
    int64_t n_wanted
    int32_t *picks
    uint8_t *is_taken


cdef inline void pick_uniformly(Draw *draw) noexcept nogil:
    """Floyd's algorithm, which needs one random number for each pick."""
    cdef int64_t i, place, last
    for i in range(draw.n_wanted):
        last = draw.degree - draw.n_wanted + i
        place = next_below(&draw.stream, last + 1)
        if draw.is_taken[place]:
            place = last
        draw.is_taken[place] = True
        draw.picks[i] = place


cdef inline int64_t place_of(const double *running_weights, int64_t degree, double weight) noexcept nogil:
    """The first place whose running weight is above `weight`, or else the last."""
    cdef int64_t half, place = 0
    while degree > 1:
        half = degree // 2
        place += half if running_weights[place + half - 1] <= weight else 0
        degree -= half
    return place


cdef inline int64_t pick_by_rejection(Draw *draw, const double *running_weights) noexcept nogil:
    """Draw by weight and skip repeats. Returns the number of picks, which falls short if a few edges outweigh all."""
    cdef double total = running_weights[draw.degree - 1]
    cdef int64_t place, n_picked = 0
    for _ in range(ATTEMPTS_PER_PICK * draw.n_wanted):
        place = place_of(running_weights, draw.degree, total * next_unit(&draw.stream))
        if not draw.is_taken[place]:
            draw.is_taken[place] = True
            draw.picks[n_picked] = place
            n_picked += 1
            if n_picked == draw.n_wanted:
                break
    return n_picked


cdef inline void pick_by_race(Draw *draw, const float *weights, int64_t n_picked, double *times) noexcept nogil:
    """Each edge that is left waits an exponential time at the rate of its weight, and the earliest ones are picked.

    That gives the same chances as further draws by weight would. The leaders are kept in a heap, the latest on top.
    """
    cdef int32_t *leaders = draw.picks + n_picked
    cdef int64_t place, parent, child, n_leaders = draw.n_wanted - n_picked
    cdef double time
    for parent in range(n_leaders):
        times[parent] = 1e300
    for place in range(draw.degree):
        if draw.is_taken[place]:
            continue
        time = min(-log1p(-next_unit(&draw.stream)) / weights[place], 1e299)
        if time >= times[0]:
            continue
        parent = 0
        while 2 * parent + 1 < n_leaders:
            child = 2 * parent + 1
            if child + 1 < n_leaders and times[child + 1] > times[child]:
                child += 1
            if times[child] <= time:
                break
            times[parent] = times[child]
            leaders[parent] = leaders[child]
            parent = child
        times[parent] = time
        leaders[parent] = place


@cython.final
cdef class NeighborLists:
    """The lists of consecutive nodes: node first + i leads to neighbors[offsets[i]:offsets[i + 1]].

    Any other node has no edges. `running_weights` are those of Adjacency.running_weights. Threads may share it.
    """

    cdef int64_t first, n_lists
    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] neighbors
    cdef const float[::1] weights
    cdef const double[::1] running_weights

    def __cinit__(self, int64_t first, offsets, neighbors, weights, running_weights):
        self.first = first
        self.offsets = offsets
        self.n_lists = self.offsets.shape[0] - 1
        self.neighbors = neighbors
        self.weights = weights
        self.running_weights = running_weights

    cdef inline int64_t degree_of(self, int32_t node) noexcept nogil:
        cdef int64_t number = node - self.first
        if number < 0 or number >= self.n_lists:
            return 0
        return self.offsets[number + 1] - self.offsets[number]

    def count(self, const int32_t[::1] nodes, int64_t fanout, int64_t[::1] counts):
        """Set counts[i] to the number of edges that nodes[i] will draw."""
        cdef Py_ssize_t i, n_nodes = nodes.shape[0]
        with nogil:
            for i in range(n_nodes):
                if i + AHEAD < n_nodes:
                    prefetch(&self.offsets[0] + nodes[i + AHEAD] - self.first)
                counts[i] = min(fanout, self.degree_of(nodes[i]))

    def draw(self, const int32_t[::1] nodes, const int64_t[::1] spans, uint64_t seed, int32_t[::1] drawn):
        """Fill drawn[spans[i]:spans[i + 1]] with neighbours of nodes[i]. They depend on that node and the seed alone.

        The spans have the lengths that `count` gave.
        """
        cdef Py_ssize_t i, n_nodes = nodes.shape[0]
        cdef int64_t longest_list = 1, longest_span = 1
        with nogil:
            for i in range(n_nodes):
                longest_list = max(longest_list, self.degree_of(nodes[i]))
                longest_span = max(longest_span, spans[i + 1] - spans[i])
        cdef uint8_t[::1] is_taken = np.zeros(longest_list, np.uint8)
        cdef double[::1] times = np.empty(longest_span)
        cdef bint is_weighted = self.weights is not None
        cdef const int32_t *neighbors
        cdef int64_t j, start, n_picked
        cdef Draw draw
        draw.is_taken = &is_taken[0]
        with nogil:
            for i in range(n_nodes + AHEAD):
                # A span first holds places in its list. They become nodes later, once those have reached the cache.
                if i >= AHEAD and spans[i - AHEAD + 1] > spans[i - AHEAD]:
                    neighbors = &self.neighbors[self.offsets[nodes[i - AHEAD] - self.first]]
                    for j in range(spans[i - AHEAD], spans[i - AHEAD + 1]):
                        drawn[j] = neighbors[drawn[j]]
                if i >= n_nodes or spans[i + 1] == spans[i]:
                    continue
                start = self.offsets[nodes[i] - self.first]
                draw.degree = self.degree_of(nodes[i])
                draw.n_wanted = spans[i + 1] - spans[i]
                draw.picks = &drawn[spans[i]]
                if draw.n_wanted == draw.degree:
                    prefetch(&self.neighbors[start])
                    prefetch(&self.neighbors[start + draw.degree - 1])
                    for j in range(draw.degree):
                        draw.picks[j] = j
                    continue
                draw.stream = substream(seed, nodes[i])
                if is_weighted:
                    n_picked = pick_by_rejection(&draw, &self.running_weights[start])
                    if n_picked < draw.n_wanted:
                        pick_by_race(&draw, &self.weights[start], n_picked, &times[0])
                else:
                    pick_uniformly(&draw)
                for j in range(draw.n_wanted):
                    prefetch(&self.neighbors[start + draw.picks[j]])
                    draw.is_taken[draw.picks[j]] = False
