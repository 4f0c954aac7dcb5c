import numpy as np
from numpy.typing import NDArray

def keep_best(scores: NDArray[np.float32], first: int, best: NDArray[np.float32], nodes: NDArray[np.int32]) -> None: ...
def count_above(
    scores: NDArray[np.float32], offsets: NDArray[np.int64], bars: NDArray[np.float32], counts: NDArray[np.int64]
) -> None: ...
def keep_best_of_rows(
    offsets: NDArray[np.int64],
    candidates: NDArray[np.int32],
    scores: NDArray[np.float32],
    best: NDArray[np.float32],
    nodes: NDArray[np.int32],
) -> None: ...
def products_with(kernel: str, query: NDArray[np.float32], candidates: NDArray[np.float32]) -> NDArray[np.float32]: ...
def bar(
    scores: NDArray[np.float32],
    first: int,
    usable: NDArray[np.uint8],
    rows: NDArray[np.int64],
    nodes: NDArray[np.int32],
) -> None: ...
def sort_heaps(best: NDArray[np.float32], nodes: NDArray[np.int32]) -> None: ...
def products_of_rows(
    kernel: str,
    offsets: NDArray[np.int64],
    nodes: NDArray[np.int32],
    queries: NDArray[np.float32],
    targets: NDArray[np.float32],
) -> NDArray[np.float32]: ...

class Codes:
    def __init__(
        self, kernel: str, vectors: NDArray[np.float32], scales: NDArray[np.float32], biases: NDArray[np.float32]
    ) -> None: ...
    def keep_best(
        self,
        queries: NDArray[np.float32],
        rows: NDArray[np.int32],
        columns: NDArray[np.int32],
        values: NDArray[np.float32],
        first: int,
        best: NDArray[np.float32],
        nodes: NDArray[np.int32],
    ) -> None: ...
