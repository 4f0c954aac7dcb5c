"""Trains a row for each node and an operator for each way, so that each question ranks its answers first."""

import numpy as np

from pglite._core.kernels import relations
from pglite._core.row_store import read_rows, write_rows
from pglite._support.arrays import Floats, Offsets, Rows
from pglite._support.machine import run_parts
from pglite.options.run import RunOptions
from pglite.training.relations.lesson import BLOCK_TRIPLES, MOST_BLOCKS, N_DRAWN, TripleLesson
from pglite.training.relations.rows import NodeRows
from pglite.training.simd import chosen_kernel
from pglite.training.slot_pooling import SlotRows, TrainableSlots

# Rows that start this small learn the strongest patterns first, and generalise far better than larger ones.
_FIRST_REACH = 0.002
_ROW_RATE = 0.12
_WAY_PACE = 3
# Adagrad's squares are not stored. A trained row starts with this much for each of its triples, which keeps it calm.
_SQUARES_PER_TRIPLE = 0.5


def first_weights(n_ways: int, dim: int, plain_way: int | None, seed: list[int]) -> Floats:
    """Each way's weights, and then their squares."""
    weights = np.zeros((2, n_ways, 2 * dim + 2), np.float32)
    weights[0, :, : 2 * dim] = np.random.default_rng(seed).uniform(-_FIRST_REACH, _FIRST_REACH, (n_ways, 2 * dim))
    if plain_way is not None:
        weights[0, plain_way] = np.arange(2 * dim + 2) < dim
    return weights


class OperatorLearner:
    """The loss of a triple is a softmax of its answer among all that it could be, plus a penalty on lengths."""

    def __init__(
        self,
        rows: NodeRows,
        slots: SlotRows | None,
        weights: Floats,
        plain_way: int | None,
        options: RunOptions,
        n_threads: int,
    ) -> None:
        """It trains the `rows`, the slots and the `weights` in place."""
        self._rows = rows
        self._slots = slots
        self._weights = weights
        self._plain_way = plain_way
        self._options = options
        self._n_threads = n_threads
        self._paces = np.where(np.arange(weights.shape[1]) == plain_way, 0, _WAY_PACE).astype(np.float32)
        self._blocks = [
            relations.TripleBlock(chosen_kernel(), options.dim, BLOCK_TRIPLES, N_DRAWN) for _ in range(MOST_BLOCKS)
        ]

    @property
    def weights(self) -> Floats:
        return np.asarray(self._weights[0])

    def reset(self, seed: list[int]) -> None:
        """Start again from random rows, which are the same each time."""
        dim = self._options.dim

        def reset_part(part: slice) -> None:
            points = np.random.default_rng([*seed, 0, part.start]).random((part.stop - part.start, dim), np.float32)
            write_rows(self._rows.rows[part], (points - 0.5) * np.float32(2 * _FIRST_REACH))
            write_rows(self._rows.square_addresses[part], np.zeros_like(points))

        self._rows.visit(reset_part, self._n_threads)
        self._weights[:] = first_weights(len(self._paces), dim, self._plain_way, seed)
        if self._slots is not None:
            self._slots.restart(0)

    def calm(self, n_learned: Offsets) -> None:
        """Go on from rows that have each been trained on so many entries."""
        self._rows.squares[:] = (_SQUARES_PER_TRIPLE * n_learned).astype(np.float32)[:, None]
        self._weights[1] /= 2  # Otherwise each night would learn less than the last.

    def vectors(self) -> Floats:
        """Each node's row and slot part."""
        vectors = self._rows.new_matrix()

        def copy_part(part: slice) -> None:
            own = np.empty((part.stop - part.start, self._options.dim), np.float32)
            read_rows(self._rows.rows[part], own)
            self._add_slots(np.arange(part.start, part.stop, dtype=np.int32), own)
            vectors[part] = own

        self._rows.visit(copy_part, self._n_threads)
        return vectors

    def step(self, lesson: TripleLesson, number: int) -> float:
        """Take the step of that number, counted from 0. Returns the mean loss before it."""
        partitions, work = lesson.blocks(number)
        self._rows.hold(partitions)
        addresses = (self._rows.rows, self._rows.square_addresses)
        blocks = self._blocks[: len(work)]
        log = lesson.log
        dim = self._options.dim
        weights = self.weights
        masses, counts, way_sizes, scales = log.masses, log.counts, log.way_sizes, log.penalty_scales
        losses = [0.0] * len(work)
        slots: list[TrainableSlots | None] = [None] * len(work)

        def learn(place: int) -> None:
            block = blocks[place]
            entries, drawn, n_candidates = work[place]
            block.take(log.triples.keys, masses, entries, log.triples.n_ways, drawn, addresses[0])
            n_triples = block.n_triples
            rivals = slice(n_triples, n_triples + block.n_rivals)
            own_slots = slots[place] = self._add_slots(block.nodes[: rivals.stop], block.vectors[: rivals.stop])
            block.ask(weights)
            queries = block.queries[:n_triples]
            logits = block.logits[: n_triples * block.n_rivals].reshape(n_triples, -1)
            np.matmul(queries, block.vectors[rivals].T, out=logits)
            losses[place] = block.softmax(weights, *counts, way_sizes, len(drawn) / n_candidates)
            np.matmul(logits, block.vectors[rivals], out=block.query_grads[:n_triples])
            np.matmul(logits.T, queries, out=block.grads[rivals])
            block.finish(weights, scales, lesson.settings.penalty)
            if own_slots is not None:
                own_slots.grads[:, :dim] = block.grads[: rivals.stop]

        run_parts(learn, range(len(work)), self._n_threads)
        pace = lesson.pace(number)
        n_owners = min(self._n_threads, len(blocks))
        n_learned = 2 * dim + 2 * lesson.settings.learns_counts

        def update(owner: int) -> None:
            rate = pace * _ROW_RATE
            relations.step(blocks, owner, n_owners, *addresses, rate, self._weights, self._paces, n_learned)

        run_parts(update, range(n_owners), self._n_threads)
        for each in filter(None, slots):
            each.step(pace * self._options.slot_lr)
        return sum(losses) / sum(block.n_triples for block in blocks)

    def _add_slots(self, nodes: Rows, vectors: Floats) -> TrainableSlots | None:
        if self._slots is None:
            return None
        slots = self._slots.of(nodes)
        vectors += slots.parts[:, : vectors.shape[1]]
        return slots
