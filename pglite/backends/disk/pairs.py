"""Walks a graph whose edges lie on disk, and files the walks' pairs in buckets."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._core.kernels.buckets import draw_pairs, into_buckets
from pglite._support.arrays import Offsets, Rows
from pglite._support.machine import free_memory, ordered_map, slices
from pglite._support.scratch import Scratch, Shelf
from pglite.backends.disk.partitions import Partitions
from pglite.graph.adjacency import Adjacency

_GOLDEN_SHARE = 0.6180339887
_PAIR_BYTES = 16  # A pair is held twice while it is sorted.
_FEWEST_RUN_PAIRS = 1 << 18
_MOST_RUN_PAIRS = 1 << 24


class SweepingWalker:
    """All walks take each step together, so a step reads the edges once and in order."""

    def __init__(self, edges: Adjacency, starts: Rows, scratch: Scratch) -> None:
        self._edges = edges
        self._starts = starts
        # Under this stride, any range of walks starts from nodes all over the graph, and a full round from each once.
        self._stride = round(_GOLDEN_SHARE * len(starts))
        while math.gcd(self._stride, len(starts)) != 1:
            self._stride += 1
        self._aliases = None if edges.weights is None else scratch.zeros((0,), alias.ALIAS_DTYPE)
        for _, piece in () if self._aliases is None else edges.pieces():
            assert self._aliases is not None
            assert piece.weights is not None
            table = np.empty(len(piece.neighbors), alias.ALIAS_DTYPE)
            alias.fill_tables(piece.offsets, piece.neighbors, piece.weights, table)
            self._aliases.append(table)

    def walk(self, numbers: range, length: int, random: np.random.Generator) -> Rows:
        """A row for each step and a column for each walk, with -1 past a dead end."""
        n_starts = len(self._starts)
        steps = np.full((length, len(numbers)), -1, np.int32)
        steps[0] = self._starts[np.arange(numbers.start, numbers.stop) % n_starts * self._stride % n_starts]
        walks: slice | NDArray[np.intp] = slice(None)
        for step in range(1, length):
            entries = self._edges.offsets.take(steps[step - 1, walks])
            degrees = self._edges.offsets[1:].take(steps[step - 1, walks]) - entries
            if not degrees.all():
                goes_on = np.flatnonzero(degrees)
                walks = np.arange(len(numbers))[walks][goes_on]
                entries, degrees = entries[goes_on], degrees[goes_on]
            entries += (random.random(len(entries)) * degrees).astype(np.int64)
            del degrees
            steps[step, walks] = self._ends_of(entries, random)
        return steps

    def _ends_of(self, entries: Offsets, random: np.random.Generator) -> Rows:
        ends = self._edges.neighbors[entries]
        if self._aliases is None:
            return ends
        drawn = self._aliases[entries]
        return np.where(random.random(len(ends), np.float32) < drawn["keep"], ends, drawn["other"])


class Buckets:
    """Pairs on disk. A bucket has those whose centre is in one partition and whose context is in another."""

    def __init__(self, centers: Partitions, contexts: Partitions, scratch: Scratch) -> None:
        self.centers = centers
        self.contexts = contexts
        self.n_pairs = 0
        self._scratch = scratch
        self._runs: list[tuple[Rows, Offsets]] = []

    def fill(self, steps: Rows, window: int, n_draws: int, seed: int, paired: NDArray[np.bool_]) -> None:
        """Draw pairs from the walks, as `draw_pairs` does."""
        shelf = Shelf(self._scratch)
        n_threads = self._scratch.n_threads
        run_pairs = min(max(_FEWEST_RUN_PAIRS, free_memory() // (3 * n_threads * _PAIR_BYTES)), _MOST_RUN_PAIRS)

        def file_run(walks: slice) -> tuple[Rows, Offsets]:
            stream = int(np.random.default_rng([seed, walks.start]).bit_generator.random_raw())
            pairs = draw_pairs(steps, walks.start, walks.stop, window, n_draws, stream, paired.view(np.uint8))
            pairs, offsets = into_buckets(pairs, self.centers, self.contexts)
            return shelf.put(pairs), offsets

        walks_in_a_run = max(1, run_pairs // (len(steps) * n_draws))
        self._runs = list(ordered_map(file_run, slices(steps.shape[1], walks_in_a_run), n_threads))
        self.n_pairs = sum(len(pairs) for pairs, _ in self._runs)

    def batches(self, center: int, context: int, size: int) -> Iterator[Rows]:
        """The pairs of one bucket, as rows of their partitions, in batches of about that size."""
        bucket = center * self.contexts.count + context
        held: list[Rows] = []
        for pairs, offsets in self._runs:
            for start in range(offsets[bucket], offsets[bucket + 1], size):
                held.append(pairs[start : min(start + size, offsets[bucket + 1])])
                if 2 * sum(map(len, held)) >= size:
                    yield np.concatenate(held)
                    held = []
        if held:
            yield np.concatenate(held)
