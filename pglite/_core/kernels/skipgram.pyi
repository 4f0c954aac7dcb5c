import numpy as np
from numpy.typing import NDArray

TILE_SIZE: int
ROW_ALIGNMENT: int
KERNELS: tuple[str, ...]
NOISE_STARTS: int
LOSSES: tuple[str, ...]

def negative_types(
    walks: NDArray[np.int32],
    lengths: NDArray[np.int32],
    radii: NDArray[np.int32],
    types: NDArray[np.int16],
    n_types: int,
    n_fresh: int,
    n_before: int,
) -> NDArray[np.int16]: ...
def train(
    given: object, centers: object, targets: object, method: object, stop: NDArray[np.uint8]
) -> tuple[float, float, float]: ...
