from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

class JsonLimit(IntEnum):
    MAX_DEPTH = ...
    MAX_KEYS = ...

class Outline:
    end: int
    depth: int
    n_keys: int
    n_records: int
    has_wide_path: bool
    def __init__(self, text: bytes | bytearray) -> None: ...
    def wide_numbers(self) -> NDArray[np.int64]: ...
