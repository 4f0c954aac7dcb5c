import numpy as np
from numpy.typing import NDArray

def keep_best(scores: NDArray[np.float32], first: int, best: NDArray[np.float32], nodes: NDArray[np.int32]) -> None: ...
def count_above(
    scores: NDArray[np.float32], offsets: NDArray[np.int64], bars: NDArray[np.float32], counts: NDArray[np.int64]
) -> None: ...
