import numpy as np
from numpy.typing import NDArray

BLOCK_WIDTH: int

def average(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    strengths: NDArray[np.float64],
    before: NDArray[np.float32],
    after: NDArray[np.float32],
    start: int,
    stop: int,
) -> None: ...
def average_halves(
    kernel: str,
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    strengths: NDArray[np.float64],
    halves: NDArray[np.uint16],
    source: int,
    own_share: float,
    sharpness: float,
    start: int,
    stop: int,
) -> None: ...
def narrow(rows: NDArray[np.float32], halves: NDArray[np.uint16], half: int) -> None: ...
def widen(halves: NDArray[np.uint16], half: int) -> NDArray[np.float32]: ...
def set_units(rows: NDArray[np.float32], new: NDArray[np.float32], linked: NDArray[np.uint8]) -> None: ...
def average_known(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    vectors: NDArray[np.float32],
    known: NDArray[np.uint8] | None,
    nodes: NDArray[np.int32],
) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...
def average_piece(
    kernel: str,
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    strengths: NDArray[np.float64],
    before: NDArray[np.uint16],
    own_share: float,
    first: int,
) -> NDArray[np.uint16]: ...
def average_piece_of_floats(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    weights: NDArray[np.float32] | None,
    strengths: NDArray[np.float64],
    before: NDArray[np.float32],
    own_share: float,
    first: int,
) -> NDArray[np.float32]: ...
def add_products(
    offsets: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    rows: NDArray[np.uint16],
    first: int,
    products: NDArray[np.float32],
) -> None: ...
