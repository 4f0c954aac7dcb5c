import numpy as np
from numpy.typing import NDArray

class StringIndex:
    def __len__(self) -> int: ...
    def buffers(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
    def add(
        self,
        text: bytearray | NDArray[np.uint8],
        spans: NDArray[np.int32],
        hashes: NDArray[np.uint64],
        rows: NDArray[np.int32],
    ) -> None: ...
    def find(self, starts: NDArray[np.int64], text: NDArray[np.uint8], rows: NDArray[np.int32]) -> None: ...
    def find_spans(
        self,
        text: bytearray | NDArray[np.uint8],
        spans: NDArray[np.int32],
        hashes: NDArray[np.uint64],
        rows: NDArray[np.int32],
    ) -> None: ...

def sort_keys(offsets: NDArray[np.int64], text: NDArray[np.uint8], n_skipped: int) -> NDArray[np.uint64]: ...
