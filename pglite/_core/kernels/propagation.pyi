import numpy as np
from numpy.typing import NDArray

class Edges:
    def __init__(
        self,
        offsets: NDArray[np.int64],
        neighbors: NDArray[np.int32],
        weights: NDArray[np.float32] | None,
        scales: NDArray[np.float32],
    ) -> None: ...

class Kernels:
    dim: int
    width: int
    def __init__(self, kernel: str, dim: int) -> None: ...
    def pack_rows(
        self, rows: NDArray[np.uintp], addends: NDArray[np.float32] | None, out: NDArray[np.uint32]
    ) -> None: ...
    def gather(self, matrix: NDArray[np.uint32], nodes: NDArray[np.int32], out: NDArray[np.float32]) -> None: ...
    def add_rows(self, rows: NDArray[np.float32], nodes: NDArray[np.int32], matrix: NDArray[np.float32]) -> None: ...
    def hop(
        self,
        edges: Edges,
        node_scales: NDArray[np.float32],
        before: NDArray[np.uint32],
        start_rows: NDArray[np.uint32],
        after: NDArray[np.uint32],
        lengths: NDArray[np.float32] | None,
        start: int,
        stop: int,
    ) -> None: ...
    def softmax(
        self,
        cosines: NDArray[np.float32],
        sources: NDArray[np.int32],
        negatives: NDArray[np.int32],
        weights: NDArray[np.float32],
        sharpness: float,
        masses: NDArray[np.float32],
    ) -> float: ...
    def attract(
        self,
        edges: Edges,
        units: NDArray[np.uint32],
        lengths: NDArray[np.float32],
        pushes: NDArray[np.float32],
        grads: NDArray[np.uint32],
        start: int,
        stop: int,
    ) -> float: ...
    def multiply(self, a: NDArray[np.float32], b: NDArray[np.float32], out: NDArray[np.float32]) -> None: ...
    def descend(self, grads: NDArray[np.uint32], rows: NDArray[np.uintp], distances: NDArray[np.float32]) -> None: ...

def padded_width(dim: int) -> int: ...
