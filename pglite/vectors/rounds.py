"""Smoothing in rounds, each of which whitens the vectors and then takes a few steps.

Plain smoothing cannot go on for long, because all vectors sink into the few directions that fade the slowest. Whitening
before each round spreads them out again, as in subspace iteration, so further steps go on removing noise.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import smoothing
from pglite._core.kernels.propagation import Kernels
from pglite._support.arrays import Floats
from pglite._support.machine import slices
from pglite.backends.backend import NarrowRows
from pglite.scratch.arrays import run_rows
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.effort import MOST_STEPS_IN_ONE_ROUND, STEPS_PER_ROUND
from pglite.vectors.smoothing import geometric_median, whitening_for

# A step keeps this much of a node's vector. With less, the two sides of a bipartite graph would swap places.
_OWN_SHARE = 0.25
# In the last step a neighbour weighs exp(_SHARPNESS * its cosine with the node), so that stray edges count for less.
_SHARPNESS = 3
# A graph gets more steps than this only if it is dense. Its stray edges cancel out, and those that are left tell a
# node from the others of its circle, so there all neighbours weigh alike.
_MOST_SHARPENED_STEPS = 12
_LAST_OWN_SHARE = 0.5
_SAMPLE_NODES = 1 << 16
_PART_FLOATS = 1 << 17


def smooth_in_rounds(
    vectors: Floats,
    linked: NDArray[np.bool_],
    narrow: NarrowRows,
    n_steps: int,
    n_threads: int,
    advance: Callable[[float], None],
) -> None:
    """Leave a unit vector for each `linked` node, and zeros for the others. `advance` is told each share done."""
    rows = _Vectors(vectors, linked, narrow, n_threads)
    steps_per_round = n_steps if n_steps <= MOST_STEPS_IN_ONE_ROUND else STEPS_PER_ROUND
    after_step = partial(advance, 1 / (n_steps + 1))
    for steps in slices(n_steps, steps_per_round):
        rows.transform(_whitener(rows.sample()))
        narrow.average(steps.stop - steps.start, _OWN_SHARE, 0, after_step)
    rows.transform(_recenterer(rows.sample()))
    narrow.average(1, _LAST_OWN_SHARE, _SHARPNESS if n_steps <= _MOST_SHARPENED_STEPS else 0, after_step)
    rows.transform(_recenterer(rows.sample()), to_floats=True)


def _whitener(sample: Floats) -> Callable[[Floats], Floats]:
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    sample -= mean
    whitening = whitening_for(np.asarray(sample.T @ sample, np.float64))

    def whiten(rows: Floats) -> Floats:
        whitened = np.empty_like(rows)
        Kernels(chosen_kernel(), len(mean)).multiply(rows - mean, whitening, whitened)
        return whitened

    return whiten


def _recenterer(sample: Floats) -> Callable[[Floats], Floats]:
    median = geometric_median(sample, np.arange(len(sample)))
    return lambda rows: rows - median


class _Vectors:
    """They are floats at first and at last, and narrow rows in between."""

    def __init__(self, vectors: Floats, linked: NDArray[np.bool_], narrow: NarrowRows, n_threads: int) -> None:
        self._vectors = vectors
        self._narrow = narrow
        self._current: Floats | NarrowRows = vectors
        self._linked = linked.view(np.uint8)
        nodes = np.flatnonzero(linked)
        self._sampled = nodes[:: 1 + len(nodes) // _SAMPLE_NODES].copy()
        self._n_threads = n_threads

    def sample(self) -> Floats:
        return self._current[self._sampled]

    def transform(self, function: Callable[[Floats], Floats], *, to_floats: bool = False) -> None:
        """Replace the vectors by `function` of them, at length 1."""
        target = self._vectors if to_floats else self._narrow

        part_rows = _PART_FLOATS // self._vectors.shape[1]

        def transform_part(part: slice) -> None:
            rows = self._vectors[part].copy() if self._current is self._vectors else self._current[part]
            for own in slices(len(rows), part_rows):  # A worker's part would not fit in the cache.
                smoothing.set_units(rows[own], function(rows[own]), self._linked[part][own])
            target[part] = rows

        is_near = self._current is self._vectors or to_floats
        run_rows(self._vectors, transform_part, part_rows, self._n_threads, is_near=is_near)
        self._current = target
