from typing import Any

import numpy as np
from numpy.typing import NDArray

class Walker:
    def __init__(
        self,
        offsets: NDArray[np.int64],
        neighbors: NDArray[np.int32],
        weights: NDArray[np.float32] | None,
        aliases: NDArray[Any] | None,
        strengths: NDArray[np.float64] | None,
        p: float,
        q: float,
        stop: NDArray[np.uint8],
    ) -> None: ...
    def walk(
        self, starts: NDArray[np.int32], seed: int, first: int, n_walks: int, length: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
