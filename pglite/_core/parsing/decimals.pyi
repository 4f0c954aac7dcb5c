import numpy as np
from numpy.typing import NDArray

def pglbox_lines(
    offsets: NDArray[np.int64], ids: NDArray[np.uint8], vectors: NDArray[np.float32]
) -> NDArray[np.uint8]: ...
