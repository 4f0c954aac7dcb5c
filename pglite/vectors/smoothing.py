"""Whitens composed vectors and averages them over neighbours, in place in one matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import BLOCK_WIDTH, set_units
from pglite._support.arrays import Floats
from pglite._support.machine import slices
from pglite.backends.backend import Averager
from pglite.scratch.arrays import map_rows, run_rows

_PART_FLOATS = 1 << 20
# This share of the mean variance is added to each, so that whitening does not blow up directions that hold only noise.
_VARIANCE_FLOOR = 0.01
_MEDIAN_SAMPLE = 4096
_MEDIAN_STEPS = 6
# This much of the unsmoothed vector is added back, since smoothing can cancel a vector, as it does on a single edge.
_UNSMOOTHED_SHARE = 1e-5


def whiten_and_smooth(
    vectors: Floats,
    linked: NDArray[np.bool_],
    averager: Averager,
    n_steps: int,
    n_threads: int,
    advance: Callable[[float], None],
) -> None:
    """Leave a unit vector for each `linked` node. The others must be zeros. `advance` is told each share done."""
    part_rows = _PART_FLOATS // vectors.shape[1]

    def transform(function: Callable[[Floats], Floats], part: slice) -> None:
        rows = vectors[part].copy()
        set_units(rows, function(rows), linked[part].view(np.uint8))
        vectors[part] = rows

    def put_back(columns: slice, smoothed: Floats, part: slice) -> None:
        vectors[part, columns] = smoothed[part] + _UNSMOOTHED_SHARE * vectors[part, columns]

    mean, whitening = _fit_whitening(vectors, linked, part_rows, n_threads)
    run_rows(vectors, partial(transform, lambda rows: (rows - mean) @ whitening), part_rows, n_threads)
    blocks = list(slices(vectors.shape[1], averager.width))
    after_step = partial(advance, 1 / len(blocks) / n_steps)
    for columns in blocks:
        smoothed = averager.run(vectors[:, columns], n_steps, after_step)
        run_rows(vectors, partial(put_back, columns, smoothed), part_rows, n_threads)
    common_part = geometric_median(vectors, np.flatnonzero(linked))
    run_rows(vectors, partial(transform, lambda rows: rows - common_part), part_rows, n_threads)


def smoothing_bytes(n_nodes: int) -> int:
    return n_nodes * (2 * 4 * BLOCK_WIDTH + 16)


def _fit_whitening(vectors: Floats, linked: NDArray[np.bool_], part_rows: int, n_threads: int) -> tuple[Floats, Floats]:
    total = sum(map_rows(vectors, lambda part: vectors[part].sum(axis=0, dtype=np.float64), part_rows, n_threads))
    mean = np.asarray(total / linked.sum(), np.float32)

    def scatter(part: slice) -> NDArray[np.float64]:
        rows = vectors[part][linked[part]]
        rows -= mean
        return np.asarray(rows.T @ rows, np.float64)

    return mean, whitening_for(np.asarray(sum(map_rows(vectors, scatter, part_rows, n_threads))))


def whitening_for(scatter: NDArray[np.float64]) -> Floats:
    """The matrix that whitens centred rows X, from X.T @ X."""
    variances, axes = np.linalg.eigh(scatter)
    relative = np.maximum(variances, 0) / (variances.mean() or 1)
    # This symmetric form of whitening stretches the space without turning it.
    return np.asarray((axes / np.sqrt(relative + _VARIANCE_FLOOR)) @ axes.T, np.float32)


def geometric_median(vectors: Floats, nodes: NDArray[np.intp]) -> Floats:
    """The point that smoothing has pulled the nodes towards. Left in, it would make all vectors point one way.

    A mean would not do, since a few nodes that have not mixed in (a heavy edge, an island) outweigh the rest in it.
    """
    sample = vectors[nodes[:: 1 + len(nodes) // _MEDIAN_SAMPLE]].astype(np.float64)
    point = sample.mean(axis=0)
    for _ in range(_MEDIAN_STEPS):
        gaps = sample - point
        pull = 1 / np.sqrt(np.einsum("ij,ij->i", gaps, gaps) + 1e-18)
        point += np.einsum("i,ij->j", pull, gaps) / pull.sum()
    return np.asarray(point, np.float32)
