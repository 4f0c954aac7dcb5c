import numpy as np
from numpy.typing import NDArray

class NeighborLists:
    def __init__(
        self,
        first: int,
        offsets: NDArray[np.int64],
        neighbors: NDArray[np.int32],
        weights: NDArray[np.float32] | None,
        running_weights: NDArray[np.float64] | None,
    ) -> None: ...
    def count(self, nodes: NDArray[np.int32], fanout: int, counts: NDArray[np.int64]) -> None: ...
    def draw(self, nodes: NDArray[np.int32], spans: NDArray[np.int64], seed: int, drawn: NDArray[np.int32]) -> None: ...
