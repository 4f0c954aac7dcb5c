import numpy as np
from numpy.typing import NDArray

def add_gram_product(
    offsets: NDArray[np.int64],
    items: NDArray[np.int32],
    nodes: NDArray[np.int32],
    before: NDArray[np.float32],
    after: NDArray[np.float32],
) -> None: ...
