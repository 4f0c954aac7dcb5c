import numpy as np
from numpy.typing import NDArray

def make_pairs(walks: NDArray[np.int32], lengths: NDArray[np.int32], window: int, stream: int) -> NDArray[np.int32]: ...
