"""Averages a matrix on disk over each node's neighbours.

Averaging treats columns apart. So the matrix lies in blocks of a few columns, one of which is in memory for all nodes,
while the edges and the result stream past it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import smoothing
from pglite._support.arrays import Floats, mapped_zeros
from pglite._support.machine import ceil_div, free_memory, run_parts, slices
from pglite._support.scratch import FiledArray, Scratch
from pglite.graph.adjacency import Adjacency
from pglite.training.simd import chosen_kernel

_PART_EDGES = 1 << 18
_PART_FLOATS = 1 << 19
_THREAD_BYTES = 12 << 20
_SPARE_BYTES = 64 << 20
_LEAST_BLOCK_BYTES = 16
_MOST_BLOCK_BYTES = 256


def block_bytes(n_nodes: int, n_threads: int) -> int:
    """What a block may take for each node. It is a power of two, so that rows share no cache lines."""
    room = (free_memory() - _SPARE_BYTES - n_threads * _THREAD_BYTES) // n_nodes
    return 1 << min(max(_LEAST_BLOCK_BYTES, room), _MOST_BLOCK_BYTES).bit_length() - 1


class Columns:
    """A matrix of floats, which are stored as they are, or in 16 bits if it `is_narrow`."""

    def __init__(self, edges: Adjacency, dim: int, scratch: Scratch, n_threads: int, *, is_narrow: bool) -> None:
        self.shape = (edges.n_nodes, dim)
        self._edges = edges
        self._scratch = scratch
        self._n_threads = n_threads
        self._is_narrow = is_narrow
        dtype = np.dtype(np.uint16 if is_narrow else np.float32)
        self._columns = list(slices(dim, block_bytes(edges.n_nodes, n_threads) // dtype.itemsize))
        self._blocks = [scratch.zeros((edges.n_nodes, each.stop - each.start), dtype) for each in self._columns]

    def __getitem__(self, nodes: slice | NDArray[np.integer]) -> Floats:
        rows = np.hstack([block[nodes] for block in self._blocks])
        return smoothing.widen(rows[:, None], 0) if self._is_narrow else rows

    def __setitem__(self, nodes: slice, rows: Floats) -> None:
        stored: NDArray[Any] = rows
        if self._is_narrow:
            stored = np.empty(rows.shape, np.uint16)
            smoothing.narrow(rows, stored[:, None], 0)
        for columns, block in zip(self._columns, self._blocks, strict=True):
            block[nodes] = stored[:, columns]

    def fill_from(self, matrix: Floats) -> None:
        parts = slices(len(matrix), ceil_div(_PART_FLOATS, self.shape[1]))
        run_parts(lambda part: self.__setitem__(part, matrix[part]), parts, self._scratch.n_threads)

    def average(self, n_steps: int, own_share: float, sharpness: float, after_step: Callable[[], None]) -> None:
        """Take steps as a RowAverager does. With a `sharpness` there must be just one."""
        edges = self._sharpened(sharpness) if sharpness else self._edges
        kernel = chosen_kernel()

        def step_part(block: FiledArray, before: NDArray[Any], part: slice) -> None:
            piece = edges.piece(part)
            lists = (piece.offsets, piece.neighbors, piece.weights, piece.strengths())
            if self._is_narrow:
                block[part] = smoothing.average_piece(kernel, *lists, before, own_share, part.start)
            else:
                block[part] = smoothing.average_piece_of_floats(*lists, before, own_share, part.start)

        n_done = 0
        for block in self._blocks:
            before = mapped_zeros(block.shape, block.dtype)
            for _ in range(n_steps):
                self._load(block, before)
                run_parts(partial(step_part, block, before), edges.small_parts(_PART_EDGES), self._n_threads)
                n_done += 1
                if n_done % len(self._blocks) == 0:
                    after_step()
            del before

    def _sharpened(self, sharpness: float) -> Adjacency:
        """The edges, each weighed by the dot product of its ends. That takes a pass for each block."""
        edges = self._edges
        weights = self._scratch.zeros((len(edges.neighbors),), np.float32)

        def add_products(rows: NDArray[np.uint16], is_last: bool, part: slice) -> None:
            piece = edges.piece(part)
            entries = slice(edges.offsets[part.start], edges.offsets[part.stop])
            products = weights.read(entries)
            smoothing.add_products(piece.offsets, piece.neighbors, rows, part.start, products)
            if is_last:
                products = np.exp(np.float32(sharpness) * products)
            if is_last and piece.weights is not None:
                products *= piece.weights / piece.strengths().repeat(piece.degrees())
            weights[entries] = products

        for block in self._blocks:
            rows = mapped_zeros(block.shape, block.dtype)
            self._load(block, rows)
            work = partial(add_products, rows, block is self._blocks[-1])
            run_parts(work, edges.small_parts(_PART_EDGES), self._n_threads)
            del rows, work
        return Adjacency(edges.offsets, edges.neighbors, weights.as_array())

    def _load(self, block: FiledArray, rows: NDArray[Any]) -> None:
        parts = slices(len(block), ceil_div(8 * _PART_FLOATS, block.shape[1]))
        run_parts(lambda part: block.read(part, rows[part]), parts, self._scratch.n_threads)
