"""The linear algebra that features need, on NumPy alone."""

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats

_MAX_EXACT_WIDTH = 1024
_POWER_STEPS = 4
# A direction with less than this share of the largest variance holds only rounding errors.
_NEGLIGIBLE = 1e-6


def spectrum(rows: Floats) -> tuple[NDArray[np.float64], Floats]:
    """The mean squares of the rows along their principal axes, largest first, and those axes as columns."""
    variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / len(rows))
    kept = np.flatnonzero(variances > _NEGLIGIBLE * variances[-1])[::-1]
    axes = axes[:, kept]
    # An axis may point either way. Fixing that keeps the result the same from one LAPACK to the next.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
    return variances[kept], axes.astype(np.float32)


def principal_axes(rows: Floats, n_axes: int) -> Floats:
    """The first principal axes of centred rows, as columns. There are fewer if the rows span fewer."""
    if rows.shape[1] <= max(_MAX_EXACT_WIDTH, 2 * n_axes):
        return np.ascontiguousarray(spectrum(rows)[1][:, :n_axes])
    span = np.random.default_rng(0).standard_normal((rows.shape[1], 2 * n_axes), np.float32)
    for _ in range(_POWER_STEPS):
        span, _ = np.linalg.qr(rows.T @ (rows @ span))
    return np.asarray(span @ spectrum(rows @ span)[1][:, :n_axes], np.float32)


def orthonormal(columns: Floats) -> Floats:
    """The orthonormal columns that lie closest to these."""
    variances, axes = spectrum(columns)
    scaled = (axes / np.sqrt(variances * len(columns))).astype(np.float32)
    return np.asarray(columns @ (scaled @ axes.T), np.float32)


def best_rotation(products: NDArray[np.floating]) -> Floats:
    """The orthogonal matrix R that brings new @ R closest to old, given the `products` new.T @ old."""
    # The trace of the identity settles the directions that the rows do not span, which then stay as they are.
    nudge = _NEGLIGIBLE * (np.abs(products).max() or 1) * np.eye(len(products))
    left, _, right = np.linalg.svd(products + nudge)
    return np.asarray(left @ right, np.float32)


def squared_lengths(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows), np.float32)


def scale_to_unit(rows: Floats) -> Floats:
    """Scale the rows to length 1 in place, and return them. A row of zeros stays as it is."""
    lengths = np.sqrt(squared_lengths(rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows
