from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Offsets: TypeAlias = NDArray[np.int64]
_Nodes: TypeAlias = NDArray[np.int32]
_Times: TypeAlias = NDArray[np.float64]

def histories(sources: _Nodes, targets: _Nodes, times: _Times, n_nodes: int) -> tuple[_Offsets, _Nodes, _Times]: ...
def are_among(
    sources: _Nodes, targets: _Nodes, times: _Times, offsets: _Offsets, known_targets: _Nodes, known_times: _Times
) -> NDArray[np.bool_]: ...
def basket_starts(offsets: _Offsets, times: _Times) -> NDArray[np.int32]: ...
def windows(
    targets: _Nodes, times: _Times, starts: _Offsets, ends: _Offsets, totals: NDArray[np.float32], length: int
) -> tuple[_Offsets, _Nodes, NDArray[np.float32]]: ...
