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
def n_plain_negatives(n_pairs: int) -> int: ...
def train_plain(
    kernel: str,
    pairs: NDArray[np.int32],
    negatives: NDArray[np.int32],
    centers: NDArray[np.uintp],
    contexts: NDArray[np.uintp],
    width: int,
    rate: float,
    negatives_for_a_pair: float,
    max_shift: float,
) -> tuple[float, float]: ...
