from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Walker:
    def __init__(
        self,
        hops: Iterable[tuple[NDArray[np.int64], NDArray[np.int32], NDArray[Any] | None, int]],
        running_weights: NDArray[np.float64] | None,
        p: float,
        q: float,
        stop: NDArray[np.uint8],
    ) -> None: ...
    def walk(
        self,
        starts: NDArray[np.int32],
        seed: int,
        first: int,
        n_walks: int,
        length: int,
        first_hops: NDArray[np.int16] | None = None,
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]: ...
