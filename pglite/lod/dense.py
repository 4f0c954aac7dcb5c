"""unzip, which spreads spans over the rows of a dense matrix, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._core import spans
from pglite._support.arrays import Offsets
from pglite._support.checks import as_integers, as_shape, in_range
from pglite.cuda import spans as gpu_spans
from pglite.cuda.runtime import is_on_device, namespace, on_host
from pglite.lod.tensor import as_values, row_bytes


def unzip(x: ArrayLike, lod: ArrayLike, length: int | None = None) -> NDArray[Any]:
    """A matrix with a row for each span of `lod`, whose offsets count the elements of `x`. An empty span gives zeros.

    With `length`, each span is cut or padded with zeros to that width (Paddle's version 2). Without it, `x` is a
    matrix, and each span is empty or one row of it (version 1).
    """
    values = as_values("x", x)
    offsets = _as_offsets(lod)
    if length is None and values.ndim != 2:
        raise ValueError(f"without a length, x must be a matrix, found the shape {values.shape}")
    if length is None and offsets[0]:
        raise ValueError(f"without a length, lod must start at 0, found {offsets[0]}")
    width = values.shape[1] if length is None else in_range("length", length, 0)
    dense: NDArray[Any] = namespace(values).empty((len(offsets) - 1, width), values.dtype)
    if is_on_device(values):
        bad = gpu_spans.pad(values.ravel(), offsets, dense, length is None)
    else:
        bad = spans.pad(row_bytes(values.reshape(-1)), offsets, row_bytes(dense), length is None)
    _refuse(bad, offsets, values.size, width)
    return dense


def unzip_grad(grad: ArrayLike, lod: ArrayLike, shape: int | Sequence[int]) -> NDArray[Any]:
    """The gradient for an `x` of `shape`, given that of unzip's result. Elements that unzip cut off get zeros."""
    dense = as_values("grad", grad)
    offsets = _as_offsets(lod)
    sizes = as_shape(shape)
    if dense.ndim != 2 or len(dense) != len(offsets) - 1:
        raise ValueError(f"grad must be a matrix of {len(offsets) - 1} rows, found the shape {dense.shape}")
    flat: NDArray[Any] = namespace(dense).zeros(math.prod(sizes), dense.dtype)
    if is_on_device(dense):
        bad = gpu_spans.unpad(dense, offsets, flat)
    else:
        bad = spans.unpad(row_bytes(dense), offsets, row_bytes(flat))
    _refuse(bad, offsets, len(flat), dense.shape[1])
    return flat.reshape(sizes)


def _as_offsets(lod: ArrayLike) -> Offsets:
    offsets = as_integers("offsets", on_host(lod), np.int64)
    if not len(offsets):
        raise ValueError("lod must hold at least one offset, found none")
    return offsets


def _refuse(span: int, offsets: Offsets, n_elements: int, width: int) -> None:
    """Raise an error for the span that a kernel stopped at. A kernel that met no bad span returns -1."""
    if span < 0:
        return
    start, stop = offsets[span : span + 2]
    if start > stop:
        raise ValueError(f"lod must not fall, found {start} and then {stop} at place {span + 1}")
    if start < 0 or stop > n_elements:
        raise ValueError(f"lod must lie within the {n_elements} elements of x, and span {span} is {start} to {stop}")
    raise ValueError(f"without a length, a span must hold 0 or {width} elements, and span {span} holds {stop - start}")
