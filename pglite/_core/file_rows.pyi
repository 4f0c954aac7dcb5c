import numpy as np
from numpy.typing import NDArray

def read_apart(
    descriptor: int, start: int, rows: NDArray[np.int64], places: NDArray[np.int64], out: NDArray[np.uint8]
) -> None: ...
