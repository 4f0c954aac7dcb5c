from typing import Any

import numpy as np
from numpy.typing import NDArray

def draw_pairs(
    steps: NDArray[np.int32],
    start: int,
    stop: int,
    window: int,
    n_draws: int,
    stream: int,
    coverage: Any,
    types: NDArray[np.int16] | None,
    allowed: NDArray[np.uint8] | None,
) -> NDArray[np.int32]: ...
def into_buckets(
    pairs: NDArray[np.int32], centers: Any, contexts: Any
) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...
