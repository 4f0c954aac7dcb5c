"""The linear map that takes a node's slot part into the smoothed space, for nodes that have no edges."""

import numpy as np

from pglite._arrays import Floats

# The ridge penalty is this share of the mean variance.
_RIDGE = 0.01


def fit_slot_map(parts: Floats, vectors: Floats) -> Floats:
    """The ridge regression of `vectors` on `parts`, as a matrix whose last row is the intercept."""
    mean_part = parts.mean(axis=0, dtype=np.float64)
    mean_vector = vectors.mean(axis=0, dtype=np.float64)
    centered = parts - mean_part
    scatter = centered.T @ centered
    scatter += (_RIDGE * scatter.diagonal().mean() + 1e-12) * np.eye(len(scatter))
    slopes = np.linalg.solve(scatter, centered.T @ (vectors - mean_vector))
    return np.vstack([slopes, mean_vector - mean_part @ slopes]).astype(np.float32)
