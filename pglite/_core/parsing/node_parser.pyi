import numpy as np
from numpy.typing import NDArray

from pglite._core.parsing.text import Chunk

class Strings:
    def buffers(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...

class NodeChunk(Chunk):
    cells: Strings
    slot_names: Strings
    slot_rows: NDArray[np.int32]
    slot_offsets: NDArray[np.int64]
    slot_values: NDArray[np.uint64]
    def __init__(self, text: bytearray, delimiter: int, n_columns: int, features: list[bytes]) -> None: ...
