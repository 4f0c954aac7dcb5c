from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pglite._core.parsing.text import Chunk

class EdgeChunk(Chunk):
    ends: NDArray[np.uint64]
    spans: NDArray[np.int32]
    weights: NDArray[np.float32]
    def __init__(
        self,
        text: bytearray,
        delimiter: int,
        columns: tuple[int, int, int],
        min_fields: int,
        max_fields: int,
        as_string: tuple[bool, bool],
        others: Sequence[int] = (),
    ) -> None: ...
    def cells(self, other: int) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
