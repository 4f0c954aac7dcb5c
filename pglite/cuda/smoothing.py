"""Smoothing on the card, a block of columns at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pglite._arrays import Floats
from pglite._core.smoothing import BLOCK_WIDTH
from pglite.cuda.runtime import Kernel, cupy, out_of_memory, spare_bytes, upload

_AVERAGE = Kernel("smoothing.cu", "average")


def require_room(adjacency: Any) -> None:
    """Before training, which may need less: it has only the edges that it walks."""
    lists = (adjacency.offsets, adjacency.neighbors, adjacency.weights)
    n_bytes = sum(each.nbytes for each in lists if each is not None) + (8 + 2 * 4) * adjacency.n_nodes
    if n_bytes > spare_bytes():
        raise out_of_memory(n_bytes)


class GpuAverager:
    """The twin of pglite.model.smoothing.Averager. Blocks are as wide as the card has room for."""

    def __init__(self, adjacency: Any, n_threads: int) -> None:
        lists = {name: getattr(adjacency, name) for name in ("offsets", "neighbors", "weights")}
        self._lists = {name: upload(each) for name, each in (lists | {"strengths": adjacency.strengths()}).items()}
        self.width = int(np.clip(spare_bytes() // (2 * 4 * adjacency.n_nodes), 1, BLOCK_WIDTH))

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        before, after = upload(columns), cupy().empty(columns.shape, np.float32)
        for _ in range(n_steps):
            _AVERAGE(after.size, **self._lists, n_nodes=len(after), width=after.shape[1], before=before, after=after)
            before, after = after, before
            after_step()
        return np.asarray(before.get())
