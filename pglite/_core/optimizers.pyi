import numpy as np
from numpy.typing import NDArray

OPTIMIZERS: tuple[str, ...]

def first_state(optimizer: str, dim: int) -> NDArray[np.float32]: ...
def largest(values: NDArray[np.float32]) -> float: ...
def pool(
    rows: NDArray[np.uintp], offsets: NDArray[np.int64], scales: NDArray[np.float32], sums: NDArray[np.float32]
) -> None: ...

class Groups:
    longest: int
    def __init__(
        self,
        numbers: NDArray[np.int32],
        n_groups: int,
        grads: NDArray[np.float32],
        spans: NDArray[np.int64] | None = None,
    ) -> None: ...
    def update(
        self,
        first: int,
        rows: NDArray[np.uintp],
        states: NDArray[np.uintp] | None,
        *,
        dim: int,
        mean: bool,
        optimizer: str,
        lr: float,
        clip: float,
    ) -> None: ...
