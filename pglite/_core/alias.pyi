from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIAS_DTYPE: np.dtype[np.void]

def fill_tables(
    offsets: NDArray[np.int64], nodes: NDArray[np.int32], weights: NDArray[np.float32], table: NDArray[Any]
) -> None: ...
def draw(
    table: NDArray[Any],
    stream: int,
    n: int,
    offsets: NDArray[np.int64] | None = None,
    lists: NDArray[np.int16] | None = None,
) -> NDArray[np.int32]: ...
