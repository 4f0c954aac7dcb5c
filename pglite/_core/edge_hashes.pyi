import numpy as np
from numpy.typing import NDArray

def mixed(identities: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]: ...
def pairs_below(
    offsets: NDArray[np.int64], neighbors: NDArray[np.int32], hashes: NDArray[np.uint64], bound: int, first: int = 0
) -> NDArray[np.bool_]: ...
def digest(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weight_bits: NDArray[np.uint32] | None,
    hashes: NDArray[np.uint64],
    first: int,
) -> int: ...
