"""The averaging of smoothing, on the card. These are the Averager and the RowAverager of pglite.backends.backend."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.smoothing import BLOCK_WIDTH
from pglite._support.arrays import Floats
from pglite.cuda.runtime import Array, Kernel, cupy, spare_bytes, upload

_AVERAGE = Kernel("smoothing.cu", "average")
_AVERAGE_HALVES = Kernel("smoothing.cu", "average_halves")


def bytes_needed(adjacency: Any, row_bytes: int) -> int:
    """The room for the graph, and for each node's float64 strength and `row_bytes` of values."""
    return int(adjacency.nbytes + (8 + row_bytes) * adjacency.n_nodes)


def _upload_lists(adjacency: Any) -> dict[str, Array]:
    return {
        "offsets": upload(adjacency.offsets),
        "neighbors": upload(adjacency.neighbors),
        "weights": upload(adjacency.weights),
        "strengths": upload(adjacency.strengths()),
    }


class GpuAverager:
    """Blocks of columns are as wide as the card has room for, so one column is enough."""

    BYTES_PER_VALUE = 2 * 4  # It is a float32 before and after a step.

    def __init__(self, adjacency: Any) -> None:
        self._lists = _upload_lists(adjacency)
        bytes_per_column = self.BYTES_PER_VALUE * adjacency.n_nodes
        self.width = int(np.clip(spare_bytes() // bytes_per_column, 1, BLOCK_WIDTH))

    def run(self, columns: Floats, n_steps: int, after_step: Callable[[], None]) -> Floats:
        before = upload(columns)
        after = cupy().empty(columns.shape, np.float32)
        for _ in range(n_steps):
            _AVERAGE(after.size, **self._lists, n_nodes=len(after), width=after.shape[1], before=before, after=after)
            before, after = after, before
            after_step()
        return np.asarray(before.get())


class GpuRowAverager:
    """A neighbour's weight may depend on its whole row, so the card must hold every column."""

    BYTES_PER_VALUE = 2 * 2  # It is a bfloat16 before and after a step.

    def __init__(self, adjacency: Any) -> None:
        self._lists = _upload_lists(adjacency)

    def run(
        self,
        halves: NDArray[np.uint16],
        n_steps: int,
        own_share: float,
        sharpness: float,
        after_step: Callable[[], None],
    ) -> int:
        n_nodes, _, width = halves.shape
        # Both halves travel, because the host would need room for a copy to send only one.
        on_card = upload(halves)
        arguments = self._lists | {"n_nodes": n_nodes, "width": width, "own_share": own_share, "sharpness": sharpness}
        for step in range(n_steps):
            _AVERAGE_HALVES(n_nodes, 4 * width, **arguments, halves=on_card, source=step % 2)
            after_step()
        on_card.get(out=halves)
        return n_steps % 2
