import numpy as np
from numpy.typing import NDArray

def make_pairs(
    walks: NDArray[np.int32],
    lengths: NDArray[np.int32],
    window: int,
    stream: int,
    types: NDArray[np.int16],
    allowed: NDArray[np.uint8] | None,
) -> NDArray[np.int32]: ...
