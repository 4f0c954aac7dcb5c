"""The kernels that learn relations. relations.h describes an operator.

A way is a relation in one direction, and has one row of weights: its operator, and then the two weights of a target's
count as its answer. Those weigh whether the count is above 0, and its logarithm.
"""

cimport cython
from libc.math cimport expm1f, logf
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcpy, memset

from pglite._core.bits cimport prefetch
from pglite._core.cpu cimport instruction_set
from pglite._core.row_loops cimport RowLoops, row_loops

import numpy as np

cdef extern from "relations.h" nogil:
    ctypedef struct RelationLoops:
        void (*operate)(float *, const float *, const float *, Py_ssize_t) noexcept nogil
        void (*operate_back)(float *, float *, const float *, const float *, const float *, Py_ssize_t) noexcept nogil
        float (*cross_entropy)(
            float *, const float *, const float *, float *, Py_ssize_t, Py_ssize_t, float) noexcept nogil
        void (*adagrad)(float *, float *, const float *, Py_ssize_t, float) noexcept nogil

    const RelationLoops *relation_loops(int instruction_set)

cdef enum:
    ROWS_AHEAD = 4


cdef inline void prefetch_row(const float *row, Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t column
    for column in range(0, dim, 16):
        prefetch(row + column)


cdef inline Py_ssize_t place_of(int32_t node, const int32_t *nodes, Py_ssize_t n) noexcept nogil:
    # It is the first place of ascending nodes that holds no lower one. The search has no branch to mispredict.
    cdef Py_ssize_t low = 0, half
    while n > 1:
        half = n // 2
        low += half * (nodes[low + half - 1] < node)
        n -= half
    return low + (n == 1 and nodes[low] < node)


cdef inline float log_of(float count) noexcept nogil:
    return logf(count) if count > 1 else 0


def operate(str kernel, const float[:, ::1] rows, const int32_t[::1] ways, const float[:, ::1] weights):
    """The query of each row, for its way."""
    cdef const RelationLoops *loops = relation_loops(instruction_set(kernel))
    result = np.empty((rows.shape[0], rows.shape[1]), np.float32)
    cdef float[:, ::1] queries = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            loops.operate(&queries[i, 0], &rows[i, 0], &weights[ways[i], 0], rows.shape[1])
    return result


@cython.final
cdef class TripleBlock:
    """Some triples that share their rivals, on the way from their rows to their gradients. It serves step after step.

    Its nodes are the triples' heads, and then the rivals: their answers and some drawn nodes, each once, in order.
    A run is a stretch of triples that have the same way.
    """

    cdef const RelationLoops *loops
    cdef const RowLoops *rows_loops
    cdef readonly Py_ssize_t n_triples, n_rivals
    cdef Py_ssize_t dim, n_runs
    cdef readonly object nodes, vectors, grads, queries, query_grads, logits
    cdef int32_t[::1] node_view, answers, run_ways, run_starts
    cdef float[:, ::1] vector_view, grad_view, query_view, query_grad_view, way_grads, counts
    cdef float[::1] logit_view, masses, rival_weights, biases, sums

    def __init__(self, str kernel, Py_ssize_t dim, Py_ssize_t most_triples, Py_ssize_t most_drawn):
        cdef Py_ssize_t most_rivals = most_triples + most_drawn
        self.loops = relation_loops(instruction_set(kernel))
        self.rows_loops = row_loops(instruction_set(kernel))
        self.dim = dim
        self.node_view = self.nodes = np.empty(most_triples + most_rivals, np.int32)
        self.vector_view = self.vectors = np.empty((len(self.nodes), dim), np.float32)
        self.grad_view = self.grads = np.empty_like(self.vectors)
        self.query_view = self.queries = np.empty((most_triples, dim), np.float32)
        self.query_grad_view = self.query_grads = np.empty_like(self.queries)
        self.logit_view = self.logits = np.empty(most_triples * most_rivals, np.float32)
        self.answers, self.run_ways, self.run_starts = np.empty((3, most_triples + 1), np.int32)
        self.masses, self.rival_weights, self.biases, self.sums = np.empty((4, most_rivals), np.float32)
        self.way_grads = np.empty((most_triples, 2 * dim + 2), np.float32)
        self.counts = np.empty((most_triples, most_rivals), np.float32)

    def take(self, const int64_t[::1] keys, const float[::1] masses, const int64_t[::1] entries, int64_t n_ways,
             const int32_t[::1] drawn, const uintptr_t[::1] rows):
        """Take these entries of a Triples, and read the rows of their nodes and of the `drawn` ones."""
        cdef Py_ssize_t i, n = entries.shape[0], n_nodes = rows.shape[0]
        cdef int32_t *rivals = &self.node_view[n]
        cdef int64_t question
        cdef bint has_masses = masses is not None
        with nogil:
            self.n_triples = n
            self.n_runs = 0
            for i in range(n):
                prefetch(&keys[entries[i]])
            for i in range(n):
                question = keys[entries[i]] // n_nodes
                self.node_view[i] = question // n_ways
                self.answers[i] = rivals[i] = keys[entries[i]] % n_nodes
                self.masses[i] = masses[entries[i]] if has_masses else 1
                if i == 0 or question % n_ways != self.run_ways[self.n_runs - 1]:
                    self.run_ways[self.n_runs] = question % n_ways
                    self.run_starts[self.n_runs] = i
                    self.n_runs += 1
            self.run_starts[self.n_runs] = n
            memcpy(rivals + n, &drawn[0], drawn.shape[0] * sizeof(int32_t))
        self.nodes[n : 2 * n + drawn.shape[0]].sort()
        with nogil:
            self.n_rivals = 1
            for i in range(1, n + drawn.shape[0]):
                rivals[self.n_rivals] = rivals[i]
                self.n_rivals += rivals[i] != rivals[self.n_rivals - 1]
            for i in range(n):
                self.answers[i] = place_of(self.answers[i], rivals, self.n_rivals)
            n += self.n_rivals
            for i in range(n):
                prefetch(&rows[self.node_view[i]])
            for i in range(n):
                if i + ROWS_AHEAD < n:
                    prefetch_row(<const float *>rows[self.node_view[i + ROWS_AHEAD]], self.dim)
                memcpy(&self.vector_view[i, 0], <const float *>rows[self.node_view[i]], self.dim * sizeof(float))

    def ask(self, const float[:, ::1] weights):
        """Make the queries from the heads' vectors."""
        cdef Py_ssize_t run, i
        with nogil:
            for run in range(self.n_runs):
                for i in range(self.run_starts[run], self.run_starts[run + 1]):
                    self.loops.operate(
                        &self.query_view[i, 0], &self.vector_view[i, 0], &weights[self.run_ways[run], 0], self.dim)

    cdef void look_up(self, float *counts, const int32_t *nodes, const float *values, Py_ssize_t n) noexcept nogil:
        # It sets each rival's count, going through the shorter of the two lists.
        cdef const int32_t *rivals = &self.node_view[self.n_triples]
        cdef Py_ssize_t i, place
        memset(counts, 0, self.n_rivals * sizeof(float))
        if n < self.n_rivals:
            for i in range(n):
                place = place_of(nodes[i], rivals, self.n_rivals)
                if place < self.n_rivals and rivals[place] == nodes[i]:
                    counts[place] = values[i]
        else:
            for i in range(self.n_rivals):
                place = place_of(rivals[i], nodes, n)
                if place < n and nodes[place] == rivals[i]:
                    counts[i] = values[place]

    def softmax(self, const float[:, ::1] weights, const int64_t[::1] offsets, const int32_t[::1] counted,
                const float[:, ::1] counts, const float[::1] totals, float drawn_share):
        """Turn the logits, which hold the queries' products with the rivals, into their gradient. Returns the loss.

        Way w has the `counted` answers from offsets[w] on, and totals[w] triples. Each node of the answers' type is
        expected `drawn_share` times among the drawn ones.
        """
        cdef Py_ssize_t run, i, own, n = self.n_rivals
        cdef int32_t way
        cdef float share, any_weight, log_weight, any_change, log_change
        cdef float *own_counts
        cdef float *logits
        cdef float *grad
        cdef double loss = 0
        with nogil:
            # Dividing by its chance to be among the rivals makes their sum an estimate of that over all nodes.
            for i in range(n):
                self.rival_weights[i] = drawn_share
            for run in range(self.n_runs):
                way = self.run_ways[run]
                own_counts = &self.counts[run, 0]
                self.look_up(own_counts, &counted[offsets[way]], &counts[offsets[way], 0],
                             offsets[way + 1] - offsets[way])
                share = (self.run_starts[run + 1] - self.run_starts[run]) / totals[way]
                self.rows_loops.add_scaled(&self.rival_weights[0], own_counts, n, share)
            for i in range(n):
                self.rival_weights[i] = -1 / expm1f(-self.rival_weights[i])

            for run in range(self.n_runs):
                any_weight = weights[self.run_ways[run], 2 * self.dim]
                log_weight = weights[self.run_ways[run], 2 * self.dim + 1]
                own_counts = &self.counts[run, 0]
                grad = &self.way_grads[run, 2 * self.dim]
                grad[0] = grad[1] = 0
                for i in range(n):
                    self.biases[i] = any_weight * (own_counts[i] > 0) + log_weight * log_of(own_counts[i])
                    self.sums[i] = 0
                for i in range(self.run_starts[run], self.run_starts[run + 1]):
                    own = self.answers[i]
                    logits = &self.logit_view[i * n]
                    # A triple that is to be predicted is not yet in its answer's count.
                    any_change = -(own_counts[own] == 1)
                    log_change = log_of(own_counts[own] - 1) - log_of(own_counts[own])
                    logits[own] += any_weight * any_change + log_weight * log_change
                    loss += self.loops.cross_entropy(
                        logits, &self.biases[0], &self.rival_weights[0], &self.sums[0], n, own, self.masses[i])
                    grad[0] += logits[own] * any_change
                    grad[1] += logits[own] * log_change
                for i in range(n):
                    grad[0] += self.sums[i] * (own_counts[i] > 0)
                    grad[1] += self.sums[i] * log_of(own_counts[i])
        return loss

    def finish(self, const float[:, ::1] weights, const float[::1] scales, float penalty):
        """From the gradients of the queries and of the rivals, complete all of them.

        A triple's penalty is the squared length of its head, its query and its answer, each times its node's scale.
        """
        cdef Py_ssize_t run, i, answer
        cdef float pull
        with nogil:
            for run in range(self.n_runs):
                memset(&self.way_grads[run, 0], 0, 2 * self.dim * sizeof(float))
                for i in range(self.run_starts[run], self.run_starts[run + 1]):
                    pull = 2 * penalty * self.masses[i] * scales[self.node_view[i]]
                    self.rows_loops.add_scaled(&self.query_grad_view[i, 0], &self.query_view[i, 0], self.dim, pull)
                    self.loops.operate_back(&self.grad_view[i, 0], &self.way_grads[run, 0], &self.query_grad_view[i, 0],
                                            &self.vector_view[i, 0], &weights[self.run_ways[run], 0], self.dim)
                    self.rows_loops.add_scaled(&self.grad_view[i, 0], &self.vector_view[i, 0], self.dim, pull)
                    answer = self.n_triples + self.answers[i]
                    pull = 2 * penalty * self.masses[i] * scales[self.node_view[answer]]
                    self.rows_loops.add_scaled(&self.grad_view[answer, 0], &self.vector_view[answer, 0], self.dim, pull)


def step(list blocks, Py_ssize_t owner, Py_ssize_t n_owners, const uintptr_t[::1] rows, const uintptr_t[::1] squares,
         float rate, float[:, :, ::1] weights, const float[::1] paces, Py_ssize_t n_learned):
    """Step the nodes and the ways that this owner has, by Adagrad. `weights` holds the ways' and their squares.

    A way takes its own pace, and only in its first `n_learned` weights. Each row meets its gradients in the order of
    the blocks, so no byte depends on the number of owners.
    """
    cdef TripleBlock block
    cdef Py_ssize_t i, n
    cdef int32_t node, way
    for block in blocks:
        with nogil:
            n = block.n_triples + block.n_rivals
            for i in range(n):
                if i + 2 * ROWS_AHEAD < n and (node := block.node_view[i + 2 * ROWS_AHEAD]) % n_owners == owner:
                    prefetch_row(<const float *>rows[node], block.dim)
                    prefetch_row(<const float *>squares[node], block.dim)
                node = block.node_view[i]
                if node % n_owners == owner:
                    block.loops.adagrad(
                        <float *>rows[node], <float *>squares[node], &block.grad_view[i, 0], block.dim, rate)
            for i in range(block.n_runs):
                way = block.run_ways[i]
                if way % n_owners == owner:
                    block.loops.adagrad(
                        &weights[0, way, 0], &weights[1, way, 0], &block.way_grads[i, 0], n_learned, rate * paces[way])
