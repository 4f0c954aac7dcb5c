import numpy as np
from numpy.typing import NDArray

BLOCK_WIDTH: int

def average(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    strengths: NDArray[np.float64],
    before: NDArray[np.float32],
    after: NDArray[np.float32],
    start: int,
    stop: int,
) -> None: ...
