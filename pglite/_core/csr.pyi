import numpy as np
from numpy.typing import NDArray

def relabel_and_count(
    edges: NDArray[np.int32],
    source_labels: NDArray[np.int32],
    target_labels: NDArray[np.int32],
    n_out: NDArray[np.int64],
    n_in: NDArray[np.int64],
    directed: bool,
) -> None: ...

class Appender:
    def __init__(
        self,
        cursors: NDArray[np.int64],
        entries: NDArray[np.int32],
        weights: NDArray[np.float32] | None,
        first: int,
        last: int,
    ) -> None: ...
    def add_reversed(self, edges: NDArray[np.int32], weights: NDArray[np.float32] | None, directed: bool) -> None: ...
    def add_transposed(
        self,
        offsets: NDArray[np.int64],
        entries: NDArray[np.int32],
        weights: NDArray[np.float32] | None,
        start: int,
        stop: int,
    ) -> None: ...

def sum_lists(offsets: NDArray[np.int64], weights: NDArray[np.float32], sums: NDArray[np.float64]) -> None: ...
def accumulate_lists(offsets: NDArray[np.int64], weights: NDArray[np.float32], sums: NDArray[np.float64]) -> None: ...
def sum_neighbors(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    values: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None: ...
def count_repeats(
    offsets: NDArray[np.int64], neighbors: NDArray[np.int32], directed: bool, first: int
) -> tuple[int, int]: ...
