import numpy as np
from numpy.typing import NDArray

from pglite._core.parsing.text import Chunk

class CellChunk(Chunk):
    row_offsets: NDArray[np.int64]
    cell_offsets: NDArray[np.int64]
    cell_bytes: NDArray[np.uint8]
    def __init__(self, text: bytearray, delimiter: int, min_fields: int, max_fields: int) -> None: ...
