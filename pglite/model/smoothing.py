"""Whitens composed vectors and averages them over neighbours, in place in one matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pglite._arrays import Floats
from pglite._core import smoothing
from pglite._core.row_buffer import RowBuffer
from pglite._machine import ordered_map, run_parts, slices
from pglite.cuda.smoothing import GpuAverager
from pglite.graph.adjacency import Adjacency

_PART_FLOATS = 1 << 20
_VARIANCE_FLOOR = 0.01  # of the mean variance, so that whitening does not blow up directions that hold only noise
_DRIFT_SAMPLE, _DRIFT_ROUNDS = 4096, 6
_UNSMOOTHED_SHARE = 1e-5  # added back after smoothing, which can cancel a vector (it does on a single edge)

MakeAverager: TypeAlias = Callable[[Adjacency, int], "Averager | GpuAverager"]


@dataclass(frozen=True)
class Transform:
    """A composed v enters smoothing as unit((v - mean) @ whitening), and a smoothed s leaves as unit(s - drift)."""

    mean: Floats
    whitening: Floats
    drift: Floats


def transform_and_smooth(
    vectors: Floats,
    linked: NDArray[np.bool_],
    adjacency: Adjacency,
    n_steps: int,
    n_threads: int,
    advance: Callable[[float], None],
    make_averager: MakeAverager,
) -> Transform:
    """Leaves a unit vector for each `linked` node; the others must be zeros. `advance` is told the share done."""
    averager = make_averager(adjacency, n_threads)
    parts = _parts(*vectors.shape)

    def whiten(part: slice) -> None:
        _replace(vectors[part], (vectors[part] - mean) @ whitening, linked[part])

    def put_back(columns: slice, smoothed: Floats, part: slice) -> None:
        vectors[part, columns] = smoothed[part] + _UNSMOOTHED_SHARE * vectors[part, columns]

    with threadpool_limits(1, "blas"):  # our own threads take the parts, so `threads` holds and sums have one order
        mean, whitening = _fit_whitening(vectors, linked, parts, n_threads)
        run_parts(whiten, parts, n_threads)
    blocks = list(slices(vectors.shape[1], averager.width))
    for columns in blocks:
        smoothed = averager.run(vectors[:, columns], n_steps, partial(advance, 1 / len(blocks) / n_steps))
        run_parts(partial(put_back, columns, smoothed), parts, n_threads)
    drift = _fit_drift(vectors, linked)
    run_parts(lambda part: _replace(vectors[part], vectors[part] - drift, linked[part]), parts, n_threads)
    return Transform(mean, whitening, drift)


def smoothing_bytes(n_nodes: int) -> int:
    return n_nodes * (2 * 4 * smoothing.BLOCK_WIDTH + 16)


class Averager:
    """Smoothing treats columns separately, so it needs room for two blocks of them and no second matrix."""

    def __init__(self, adjacency: Adjacency, n_threads: int) -> None:
        self.width = smoothing.BLOCK_WIDTH
        self._lists = (adjacency.offsets, adjacency.neighbors, adjacency.weights, adjacency.strengths())
        self._parts = list(adjacency.parts(1 << 17))
        self._n_threads = n_threads
        buffer = RowBuffer(smoothing.BLOCK_WIDTH)  # aligned, so that a row takes whole cache lines
        buffer.resize(2 * adjacency.n_nodes)
        self._blocks = np.split(buffer.values, 2)

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        """`columns` after `n_steps` steps. The next call overwrites the result."""
        before, after = self._blocks
        width = columns.shape[1]
        run_parts(lambda part: np.copyto(before[part, :width], columns[part]), self._parts, self._n_threads)
        before[:, width:] = 0
        for _ in range(n_steps):
            run_parts(partial(self._step, before, after), self._parts, self._n_threads)
            before, after = after, before
            after_step()
        return before[:, :width]

    def _step(self, before: Floats, after: Floats, part: slice) -> None:
        smoothing.average(*self._lists, before, after, part.start, part.stop)


def _fit_whitening(
    vectors: Floats, linked: NDArray[np.bool_], parts: list[slice], n_threads: int
) -> tuple[Floats, Floats]:
    total = sum(ordered_map(lambda part: vectors[part].sum(axis=0, dtype=np.float64), parts, n_threads))
    mean = np.asarray(total / linked.sum(), np.float32)

    def scatter(part: slice) -> NDArray[np.float64]:
        rows = vectors[part][linked[part]]
        rows -= mean
        return np.asarray(rows.T @ rows, np.float64)

    variances, axes = np.linalg.eigh(sum(ordered_map(scatter, parts, n_threads)))
    relative = np.maximum(variances, 0) / (variances.mean() or 1)
    # The symmetric form: it stretches the space without turning it.
    return mean, ((axes / np.sqrt(relative + _VARIANCE_FLOOR)) @ axes.T).astype(np.float32)


def _fit_drift(vectors: Floats, linked: NDArray[np.bool_]) -> Floats:
    """The point that smoothing has pulled the nodes towards. Left in, it would make all vectors point one way.

    It is the geometric median, since a few nodes that have not mixed in (a heavy edge, an island) outweigh the rest
    in a mean.
    """
    nodes = np.flatnonzero(linked)
    sample = vectors[nodes[:: 1 + len(nodes) // _DRIFT_SAMPLE]].astype(np.float64)
    point = sample.mean(axis=0)
    for _ in range(_DRIFT_ROUNDS):
        gaps = sample - point
        pull = 1 / np.sqrt(np.einsum("ij,ij->i", gaps, gaps) + 1e-18)
        point += np.einsum("i,ij->j", pull, gaps) / pull.sum()
    return np.asarray(point, np.float32)


def _replace(rows: Floats, new: Floats, linked: NDArray[np.bool_]) -> None:
    """Set linked rows to `new` at length 1. Where that is zero, as for a lone node, a row keeps its direction."""
    np.copyto(rows, new, where=(linked & new.any(axis=1))[:, None])
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]


def _parts(n_rows: int, dim: int) -> list[slice]:
    return list(slices(n_rows, _PART_FLOATS // dim))
