"""Random walks: uniform or weighted, along metapaths or with node2vec's p and q."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, int16_t, int32_t, int64_t, uint8_t, uint64_t

from pglite._core.alias cimport Alias
from pglite._core.bits cimport flag_is_set, mix64, next_below, next_unit, prefetch, substream

import numpy as np

cdef enum:
    LANES = 32  # walks advanced in step, so that their cache misses overlap
    MIN_TRIALS = 16


cdef struct Hop:
    # The edges that one step of a path may take.
    const int64_t *offsets
    const int32_t *neighbors
    const Alias *aliases  # NULL without weights
    const Hop *following


cdef struct Lane:
    const Hop *hop
    uint64_t stream
    int32_t *nodes
    Py_ssize_t length
    int64_t edge  # the proposal being fetched
    int64_t n_rejected
    double return_share  # the chance that a trial goes straight back; negative until worked out


cdef uint64_t shuffled(uint64_t i, uint64_t n, uint64_t key) noexcept nogil:
    """Where a keyed permutation of range(n) sends i. A Feistel network, repeated until it lands inside the range."""
    cdef int half = 1, turn
    while 1ULL << (2 * half) < n:
        half += 1
    cdef uint64_t mask = (1ULL << half) - 1
    while True:
        for turn in range(4):
            i = (i & mask) << half | ((i >> half) ^ (mix64(key + (<uint64_t>turn << 32 | (i & mask))) & mask))
        if i < n:
            return i


@cython.final
cdef class Walker:
    """Walks over sorted adjacency lists. Each of `hops` is (offsets, neighbors, aliases or None, the next hop).

    With p or q there must be one hop, and if it has aliases, the `running_weights` of each of its lists too.

    A second-order step proposes a first-order one and accepts it in proportion to its bias, so it needs no table for
    each pair of edges. A return bias above the other two gets its own share of each trial instead of raising the
    ceiling. When rejections have cost as much as an exact draw, the step makes that draw instead.
    Walks end early once stop[0] is set.
    """

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] neighbors
    cdef const double[::1] running_weights
    cdef list arrays
    cdef Hop *hops
    cdef const uint8_t[::1] stop
    cdef bint weighted, second_order
    cdef double return_bias, outward_bias, floor, ceiling

    def __cinit__(self, hops, running_weights, double p, double q, stop):
        cdef const Alias[::1] aliases
        cdef Py_ssize_t i, following
        self.arrays = list(hops)
        self.hops = <Hop *>PyMem_Calloc(len(self.arrays), sizeof(Hop))
        if self.hops == NULL:
            raise MemoryError
        for i in range(len(self.arrays)):
            self.offsets, self.neighbors, aliases, following = self.arrays[i]
            self.hops[i] = Hop(&self.offsets[0], &self.neighbors[0], NULL, &self.hops[following])
            if aliases is not None:
                self.hops[i].aliases = &aliases[0]
        self.stop = stop
        self.running_weights = running_weights
        self.weighted = running_weights is not None
        self.second_order = p != 1 or q != 1
        self.return_bias = 1 / p
        self.outward_bias = 1 / q
        self.floor = min(1.0, self.outward_bias)
        self.ceiling = max(1.0, self.outward_bias)

    def __dealloc__(self):
        PyMem_Free(self.hops)

    def walk(self, const int32_t[::1] starts, uint64_t seed, uint64_t first, Py_ssize_t n_walks, Py_ssize_t length,
             const int16_t[::1] first_hops=None):
        """Walks number first to first + n_walks - 1, as (nodes, lengths). Places past a dead end hold -1.

        Each round of len(starts) walks takes every start once, in its own order. A walk depends only on the seed and
        its number. It begins with its start's entry of `first_hops`, or else with hop 0.
        """
        node_array = np.full((n_walks, length), -1, np.int32)
        length_array = np.empty(n_walks, np.int32)
        cdef int32_t[:, ::1] nodes = node_array
        cdef int32_t[::1] lengths = length_array
        cdef Lane[LANES] lanes
        cdef Py_ssize_t base = 0, i, n_lanes
        cdef uint64_t number, order, n_starts = starts.shape[0]
        cdef bint on_paths = first_hops is not None
        cdef const Hop *hop
        with nogil:
            while base < n_walks:
                n_lanes = min(<Py_ssize_t>LANES, n_walks - base)
                for i in range(n_lanes):
                    number = first + base + i
                    order = substream(~seed, number // n_starts)
                    order = shuffled(number % n_starts, n_starts, order)
                    nodes[base + i, 0] = starts[order]
                    hop = self.hops + (first_hops[order] if on_paths else 0)
                    lanes[i] = Lane(hop, substream(seed, number), &nodes[base + i, 0], 1, 0, 0, -1)
                self.advance(lanes, n_lanes, length)
                for i in range(n_lanes):
                    lengths[base + i] = lanes[i].length
                base += n_lanes
        return node_array, length_array

    cdef void advance(self, Lane *lanes, Py_ssize_t n_lanes, Py_ssize_t length) noexcept nogil:
        cdef Lane *active[LANES]
        cdef Lane *lane
        cdef const Hop *hop
        cdef Py_ssize_t i, n_active = n_lanes
        cdef int32_t node
        for i in range(n_lanes):
            active[i] = &lanes[i]
        while n_active and not flag_is_set(&self.stop[0]):
            n_lanes, n_active = n_active, 0
            for i in range(n_lanes):
                lane = active[i]
                node = lane.nodes[lane.length - 1]
                hop = lane.hop
                if lane.length < length and hop.offsets[node + 1] > hop.offsets[node]:
                    lane.edge = hop.offsets[node] + next_below(&lane.stream, hop.offsets[node + 1] - hop.offsets[node])
                    prefetch(&hop.neighbors[lane.edge])
                    if hop.aliases != NULL:
                        prefetch(&hop.aliases[lane.edge])
                    active[n_active] = lane
                    n_active += 1
            for i in range(n_active):
                lane = active[i]
                hop = lane.hop
                node = hop.neighbors[lane.edge]
                if hop.aliases != NULL and next_unit(&lane.stream) >= hop.aliases[lane.edge].keep:
                    node = hop.aliases[lane.edge].other
                if self.second_order and lane.length > 1:
                    node = self.trial(lane, node)
                    if node < 0:
                        continue
                    lane.n_rejected, lane.return_share = 0, -1
                lane.hop = hop.following
                prefetch(&lane.hop.offsets[node])
                lane.nodes[lane.length] = node
                lane.length += 1

    cdef inline int64_t degree(self, int32_t node) noexcept nogil:
        return self.offsets[node + 1] - self.offsets[node]

    cdef inline int64_t search(self, int32_t source, int32_t target) noexcept nogil:
        """The first edge of `source` that leads to `target` or a later node. `source` must have an edge."""
        cdef int64_t at = self.offsets[source], n = self.degree(source), half
        while n > 1:
            half = n >> 1
            at += half * (self.neighbors[at + half - 1] < target)
            n -= half
        return at + (self.neighbors[at] < target)

    cdef inline double onward_bias(self, int32_t previous, int32_t node) noexcept nogil:
        cdef int64_t at = self.search(previous, node)
        return 1 if at < self.offsets[previous + 1] and self.neighbors[at] == node else self.outward_bias

    cdef inline double weight_before(self, int32_t node, int64_t at) noexcept nogil:
        """The total weight of the edges of `node` that come before the edge `at`."""
        if not self.weighted:
            return at - self.offsets[node]
        return self.running_weights[at - 1] if at > self.offsets[node] else 0

    cdef double return_share(self, int32_t previous, int32_t current) noexcept nogil:
        cdef double below = self.weight_before(current, self.search(current, previous))
        cdef double through = self.weight_before(current, self.search(current, previous + 1))
        cdef double excess = (through - below) * (self.return_bias - self.ceiling)
        return excess / (excess + self.ceiling * self.weight_before(current, self.offsets[current + 1]))

    cdef inline int32_t trial(self, Lane *lane, int32_t proposal) noexcept nogil:
        """The next node, or -1 to try again."""
        cdef int32_t previous = lane.nodes[lane.length - 2], current = lane.nodes[lane.length - 1]
        if self.return_bias > self.ceiling:
            if lane.return_share < 0:
                lane.return_share = self.return_share(previous, current)
            if next_unit(&lane.stream) < lane.return_share:
                return previous
        cdef double height = next_unit(&lane.stream) * self.ceiling
        if proposal == previous:
            if height < self.return_bias:
                return proposal
        elif height < self.floor or height < self.onward_bias(previous, proposal):
            return proposal
        lane.n_rejected += 1
        if lane.n_rejected < MIN_TRIALS + min(self.degree(previous), self.degree(current)):
            return -1
        return self.exact_step(previous, current, &lane.stream)

    cdef int32_t exact_step(self, int32_t previous, int32_t current, uint64_t *stream) noexcept nogil:
        """Draw one of the runs of edges that share a bias, and then an edge in it.

        Each neighbour of `previous` ends a run, so the shorter of the two lists bounds the work, even at a hub.
        """
        cdef int64_t start = self.offsets[current], stop, ahead, chosen_start = start, chosen_stop = start + 1
        cdef int32_t node, limit
        cdef double total = 0, weight, bias
        while start < self.offsets[current + 1]:
            node = self.neighbors[start]
            ahead = self.search(previous, node)
            limit = self.neighbors[ahead] if ahead < self.offsets[previous + 1] else INT32_MAX
            if node == previous or node == limit:
                bias = self.return_bias if node == previous else 1
                limit = node + 1
            else:
                bias = self.outward_bias
                if node < previous < limit:
                    limit = previous
            stop = self.search(current, limit)
            weight = bias * (self.weight_before(current, stop) - self.weight_before(current, start))
            total += weight
            if next_unit(stream) * total < weight:
                chosen_start, chosen_stop = start, stop
            start = stop
        return self.draw_among(current, chosen_start, chosen_stop, stream)

    cdef int32_t draw_among(self, int32_t node, int64_t start, int64_t stop, uint64_t *stream) noexcept nogil:
        """The end of one of the edges start to stop - 1 of `node`, by weight."""
        cdef double below = self.weight_before(node, start)
        cdef double height = next_unit(stream) * (self.weight_before(node, stop) - below)
        cdef int64_t middle
        while stop - start > 1:
            middle = (start + stop) // 2
            if self.weight_before(node, middle) - below <= height:
                start = middle
            else:
                stop = middle
        return self.neighbors[start]
