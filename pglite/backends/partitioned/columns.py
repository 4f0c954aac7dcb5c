"""Averages a matrix in a scratch over each node's neighbours.

Averaging treats columns apart. So the matrix lies in blocks of a few columns. A worker holds one of those for all
nodes, while the edges stream past it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import smoothing
from pglite._support.arrays import Floats, mapped_zeros
from pglite._support.machine import ceil_div, free_memory, run_parts, slices
from pglite.graph.adjacency import Adjacency
from pglite.scratch.arrays import FiledArray, Scratch, Span, run_rows
from pglite.training.simd import chosen_kernel

_PART_FLOATS = 1 << 19
_THREAD_BYTES = 12 << 20
_SPARE_BYTES = 64 << 20
LEAST_BLOCK_BYTES = 16
_MOST_BLOCK_BYTES = 256


def block_bytes(n_nodes: int, row_bytes: int, scratch: Scratch, n_threads: int) -> int:
    """What a block may take for each node. It is a power of two, so that rows share no cache lines."""
    room = row_bytes // scratch.n_workers
    if scratch.is_optional:
        room = (free_memory() - _SPARE_BYTES - n_threads * _THREAD_BYTES) // n_nodes
    return 1 << min(max(LEAST_BLOCK_BYTES, room), _MOST_BLOCK_BYTES).bit_length() - 1


class Columns:
    """A matrix of floats, which are stored as they are, or in 16 bits if it `is_narrow`."""

    def __init__(self, edges: Adjacency, dim: int, scratch: Scratch, n_threads: int, *, is_narrow: bool) -> None:
        self._edges = edges
        self._scratch = scratch
        self._n_threads = n_threads
        self._is_narrow = is_narrow
        dtype = np.dtype(np.uint16 if is_narrow else np.float32)
        n_bytes = block_bytes(edges.n_nodes, dim * dtype.itemsize, scratch, n_threads)
        self._columns = list(slices(dim, n_bytes // dtype.itemsize))
        self._blocks = [
            scratch.zeros((edges.n_nodes, each.stop - each.start), dtype, worker=number % scratch.n_workers)
            for number, each in enumerate(self._columns)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Workers only read and write its rows."""
        return vars(self) | {"_edges": None}

    def __getitem__(self, nodes: slice | NDArray[np.integer]) -> Floats:
        if isinstance(nodes, slice):
            spans = [block.span(nodes) for block in self._blocks]
            self._scratch.read(spans)
            rows = np.hstack([span.content for span in spans])
        else:
            rows = np.hstack([block[nodes] for block in self._blocks])
        return smoothing.widen(rows[:, None], 0) if self._is_narrow else rows

    def __setitem__(self, nodes: slice, rows: Floats) -> None:
        stored: NDArray[Any] = rows
        if self._is_narrow:
            stored = np.empty(rows.shape, np.uint16)
            smoothing.narrow(rows, stored[:, None], 0)
        both = zip(self._columns, self._blocks, strict=True)
        self._scratch.write([Span(block, nodes.start, np.ascontiguousarray(stored[:, own])) for own, block in both])

    def fill_from(self, matrix: Floats) -> None:
        def fill_part(part: slice) -> None:
            self[part] = matrix[part]

        run_rows(matrix, fill_part, ceil_div(_PART_FLOATS, matrix.shape[1]), self._scratch.n_threads)

    def average(self, n_steps: int, own_share: float, sharpness: float, after_step: Callable[[], None]) -> None:
        """Take steps as a RowAverager does. With a `sharpness` there must be just one."""
        edges = self._sharpened(sharpness) if sharpness else self._edges
        work = partial(_average, edges, self._parts(), n_steps, own_share, self._n_threads)
        n_told = 0
        for n_done, _ in enumerate(self._scratch.each(work, self._blocks), 1):
            while n_told < n_done * n_steps // len(self._blocks):
                after_step()
                n_told += 1

    def _sharpened(self, sharpness: float) -> Adjacency:
        """The edges, each weighed by the dot product of its ends. That takes a pass for each block."""
        edges = self._edges
        parts = self._parts()
        weights = self._scratch.zeros((len(edges.neighbors),), np.float32)
        add_products = partial(_add_products, edges, weights, self._n_threads)
        for wave in slices(len(self._blocks), self._scratch.n_workers):
            blocks = self._blocks[wave]
            # Workers add to different edges at any one time.
            shares = [parts[first :: len(blocks)] for first in range(len(blocks))]
            for shift in range(len(blocks)):
                list(self._scratch.each(add_products, zip(blocks, shares[shift:] + shares[:shift], strict=True)))

        def weigh(nodes: slice) -> None:
            entries = slice(edges.offsets[nodes.start], edges.offsets[nodes.stop])
            products = np.exp(np.float32(sharpness) * weights[entries])
            if edges.weights is not None:
                piece = edges.piece(nodes)
                assert piece.weights is not None
                products *= piece.weights / piece.strengths().repeat(piece.degrees())
            weights[entries] = products

        self._scratch.run(weigh, parts, self._scratch.n_threads)
        return Adjacency(edges.offsets, edges.neighbors, weights.as_array())

    def _parts(self) -> list[slice]:
        return self._edges.small_parts(self._scratch.piece_bytes // 4)


def _average(
    edges: Adjacency, parts: list[slice], n_steps: int, own_share: float, n_threads: int, block: FiledArray
) -> None:
    kernel = chosen_kernel()
    before = mapped_zeros(block.shape, block.dtype)

    def step_part(part: slice) -> None:
        piece = edges.piece(part)
        lists = (piece.offsets, piece.neighbors, piece.weights, piece.strengths())
        if block.dtype == np.uint16:
            block[part] = smoothing.average_piece(kernel, *lists, before, own_share, part.start)
        else:
            block[part] = smoothing.average_piece_of_floats(*lists, before, own_share, part.start)

    for _ in range(n_steps):
        _load(block, before)
        run_parts(step_part, parts, n_threads)


def _add_products(edges: Adjacency, sums: FiledArray, n_threads: int, share: tuple[FiledArray, list[slice]]) -> None:
    block, parts = share
    rows = mapped_zeros(block.shape, block.dtype)
    _load(block, rows)

    def add_part(part: slice) -> None:
        piece = edges.piece(part)
        entries = slice(edges.offsets[part.start], edges.offsets[part.stop])
        products = sums.read(entries)
        smoothing.add_products(piece.offsets, piece.neighbors, rows, part.start, products)
        sums[entries] = products

    run_parts(add_part, parts, n_threads)


def _load(block: FiledArray, rows: NDArray[Any]) -> None:
    parts = slices(len(block), ceil_div(8 * _PART_FLOATS, block.shape[1]))
    run_parts(lambda part: block.read(part, rows[part]), parts, block.scratch.n_threads)
