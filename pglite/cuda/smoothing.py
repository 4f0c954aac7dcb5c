"""Smoothing on the card, a block of columns at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pglite._arrays import Floats
from pglite._core.smoothing import BLOCK_WIDTH
from pglite.cuda.runtime import Kernel, cupy, out_of_memory, spare_bytes, upload

_AVERAGE = Kernel("smoothing.cu", "average")


def require_room(adjacency: Any) -> None:
    """Refuse a graph too large to smooth. Training may fit where this does not, so call it before training."""
    bytes_per_node = 8 + 2 * 4  # A node has a float64 strength, and at least one float32 before and after a step.
    n_bytes = adjacency.nbytes + bytes_per_node * adjacency.n_nodes
    if n_bytes > spare_bytes():
        raise out_of_memory(n_bytes)


class GpuAverager:
    """The GPU's version of pglite.model.smoothing.Averager. Blocks are as wide as the GPU has room for."""

    def __init__(self, adjacency: Any, n_threads: int) -> None:
        self._lists = {
            "offsets": upload(adjacency.offsets),
            "neighbors": upload(adjacency.neighbors),
            "weights": upload(adjacency.weights),
            "strengths": upload(adjacency.strengths()),
        }
        bytes_per_column = 2 * 4 * adjacency.n_nodes
        self.width = int(np.clip(spare_bytes() // bytes_per_column, 1, BLOCK_WIDTH))

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        before = upload(columns)
        after = cupy().empty(columns.shape, np.float32)
        for _ in range(n_steps):
            _AVERAGE(after.size, **self._lists, n_nodes=len(after), width=after.shape[1], before=before, after=after)
            before, after = after, before
            after_step()
        return np.asarray(before.get())
