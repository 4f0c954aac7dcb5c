"""Makes many walks at once. They come as steps: a row for each step and a column for each walk."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core import alias
from pglite._support.arrays import Offsets, Rows
from pglite.graph.adjacency import Adjacency
from pglite.graph.walking.walks import WalkPlan
from pglite.scratch.arrays import FiledArray, Scratch

_GOLDEN_SHARE = 0.6180339887


class SweepingWalker:
    """It walks on edges in a scratch. All walks take a step together, which reads the edges once and in order."""

    def __init__(self, edges: Adjacency, starts: Rows, length: int, scratch: Scratch) -> None:
        self._edges = edges
        self._starts = starts
        self._length = length
        # Under this stride, any range of walks starts from nodes all over the graph, and a full round from each once.
        self._stride = round(_GOLDEN_SHARE * len(starts))
        while math.gcd(self._stride, len(starts)) != 1:
            self._stride += 1
        self._aliases = None if edges.weights is None else _alias_tables(edges, scratch)

    def walk(self, numbers: range, random: np.random.Generator) -> Rows:
        """The steps, with -1 past a dead end."""
        n_starts = len(self._starts)
        steps = np.full((self._length, len(numbers)), -1, np.int32)
        steps[0] = self._starts[np.arange(numbers.start, numbers.stop) % n_starts * self._stride % n_starts]
        walks: slice | NDArray[np.intp] = slice(None)
        for step in range(1, self._length):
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


class PlannedWalker(NamedTuple):
    """It walks on edges in memory, and so can be steered."""

    plan: WalkPlan

    def walk(self, numbers: range, random: np.random.Generator) -> Rows:
        return np.ascontiguousarray(self.plan.make_from(numbers).nodes.T)


def _alias_tables(edges: Adjacency, scratch: Scratch) -> FiledArray:
    tables = scratch.zeros((len(edges.neighbors),), alias.ALIAS_DTYPE)

    def fill(nodes: slice) -> None:
        piece = edges.piece(nodes)
        assert piece.weights is not None
        own = np.empty(len(piece.neighbors), alias.ALIAS_DTYPE)
        alias.fill_tables(piece.offsets, piece.neighbors, piece.weights, own)
        tables[edges.offsets[nodes.start] : edges.offsets[nodes.stop]] = own

    scratch.run(fill, edges.small_parts(), 1)
    return tables
