"""Sequences in order of length, so that a recurrent step can drop those that have ended."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pglite._support.checks import in_range
from pglite.cuda.runtime import namespace
from pglite.lod.tensor import LoDTensor, as_levels, as_tensor, take_spans, unchecked


class RankTable:
    """Holds (index, length) for each sequence, the longest first. Get one from rank_table."""

    def __init__(self, lengths: NDArray[np.int64]) -> None:
        self._indices = np.argsort(-lengths, kind="stable")
        self._lengths = lengths[self._indices]

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._indices.tolist(), self._lengths.tolist(), strict=True)

    def __repr__(self) -> str:
        return f"<RankTable of {len(self):,} sequences>"


def rank_table(lod: LoDTensor | Iterable[ArrayLike], level: int = 0) -> RankTable:
    """The sequences of one level, by falling length and then by index. On an outer level, length counts sequences."""
    levels = as_levels(lod.lod if isinstance(lod, LoDTensor) else lod)
    if not levels:
        raise ValueError("lod must have a level to rank, found none")
    level = in_range("level", level, 0, len(levels) - 1)
    return RankTable(np.diff(levels[level]))


def reorder_by_rank(x: LoDTensor | ArrayLike, rank_table: RankTable, *, inverse: bool = False) -> LoDTensor:
    """The outermost sequences of `x`, or its rows if it has no LoD, in the table's order.

    `inverse` puts them back, and so gives the gradient too.
    """
    tensor = _with_rows(x)
    order = _as_table(rank_table)._indices
    if len(tensor) != len(order):
        raise ValueError(f"x must hold the table's {len(order)} sequences, found {len(tensor)}")
    if inverse:
        order = np.argsort(order)
    lod = []
    bounds = np.arange(len(order) + 1)  # This says where each outermost sequence starts in the level at hand.
    for level in tensor.lod:
        lengths, _ = take_spans(np.diff(level), bounds, order)
        lod.append(np.r_[0, lengths.cumsum()])
        bounds = level[bounds]
    values, _ = take_spans(tensor.values, bounds, order)
    return unchecked(values, lod)


def shrink_memory(x: LoDTensor | ArrayLike, rank_table: RankTable, step: int) -> LoDTensor:
    """A copy of the first k outermost sequences of `x`, or rows if it has no LoD, where k are longer than `step`.

    `x` must be in rank order already.
    """
    tensor = _with_rows(x)
    lengths = _as_table(rank_table)._lengths
    step = in_range("step", step, 0)
    n_kept = int(np.count_nonzero(lengths > step))
    levels = tensor.lod
    if levels and len(tensor) < n_kept <= len(tensor.values):
        message = "shrink_memory: x has %d sequences where %d go on, so, as in Paddle, its rows are taken without a LoD"
        logging.getLogger("pglite").warning(message, len(tensor), n_kept)
        levels = []
    elif len(tensor) < n_kept:
        raise ValueError(f"x must hold the {n_kept} sequences that go on after step {step}, found {len(tensor)}")
    lod = []
    for level in levels:
        lod.append(level[: n_kept + 1].copy())
        n_kept = int(level[n_kept])
    return unchecked(tensor.values[:n_kept].copy(), lod)


def shrink_memory_grad(grad: LoDTensor | ArrayLike | None, x: LoDTensor | ArrayLike) -> LoDTensor:
    """The gradient for `x`, given that of shrink_memory's result or None: its rows, and then zeros."""
    tensor = _with_rows(x)
    rows = tensor.values[:0] if grad is None else _with_rows(grad, "grad").values
    shape = tensor.values.shape
    if rows.shape[1:] != shape[1:] or len(rows) > shape[0]:
        raise ValueError(f"grad must be leading rows of the shape {shape}, found the shape {rows.shape}")
    if namespace(rows) is not namespace(tensor.values):
        raise ValueError("grad and x must lie on the same device")
    dtype = tensor.values.dtype if tensor.values.dtype.kind == rows.dtype.kind else rows.dtype
    result = namespace(rows).zeros(shape, dtype)
    result[: len(rows)] = rows
    return unchecked(result, tensor.lod)


def _with_rows(x: LoDTensor | ArrayLike, name: str = "x") -> LoDTensor:
    tensor = as_tensor(x, name)
    if not tensor.values.ndim:
        raise ValueError(f"{name} must have rows, found a scalar")
    return tensor


def _as_table(table: object) -> RankTable:
    if not isinstance(table, RankTable):
        raise TypeError(f"rank_table must come from pglite.lod.rank_table, found {type(table).__name__}")
    return table
