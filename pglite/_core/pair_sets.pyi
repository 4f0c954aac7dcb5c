import numpy as np
from numpy.typing import NDArray

def mark_shared(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    other_offsets: NDArray[np.int64],
    others: NDArray[np.int32],
    is_shared: NDArray[np.uint8],
) -> None: ...
def unite(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    other_offsets: NDArray[np.int64],
    others: NDArray[np.int32],
    united_offsets: NDArray[np.int64],
    united: NDArray[np.int32],
) -> None: ...
