import numpy as np
from numpy.typing import NDArray

def split_clocks(
    offsets: NDArray[np.int64], text: NDArray[np.uint8]
) -> tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.int32], NDArray[np.float64]]: ...
