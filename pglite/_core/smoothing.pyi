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
def average_known(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    vectors: NDArray[np.float32],
    known: NDArray[np.uint8],
    nodes: NDArray[np.int32],
) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...
