import numpy as np
from numpy.typing import NDArray

TILE_SIZE: int
ROW_ALIGNMENT: int
KERNELS: tuple[str, ...]

def train(
    walks: NDArray[np.int32],
    lengths: NDArray[np.int32],
    radii: NDArray[np.int32],
    pool: NDArray[np.int32],
    center_rows: NDArray[np.uintp],
    context_rows: NDArray[np.uintp],
    *,
    dim: int,
    negatives: int,
    n_uses: int,
    lag: int,
    lr: float,
    max_shift: float,
    loss_every: int,
    kernel: str,
    stop: NDArray[np.uint8],
) -> tuple[float, float]: ...
