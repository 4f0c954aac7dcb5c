from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Offsets: TypeAlias = NDArray[np.int64]
_Nodes: TypeAlias = NDArray[np.int32]
_Floats: TypeAlias = NDArray[np.float32]
_Addresses: TypeAlias = NDArray[np.uintp]

class HistoryKernels:
    def __init__(self, kernel: str, dim: int, first: int) -> None: ...
    def pool(self, offsets: _Offsets, nodes: _Nodes, weights: _Floats, rows: _Addresses) -> _Floats: ...
    def units(self, nodes: _Nodes, rows: _Addresses) -> _Floats: ...
    def softmax(self, cosines: _Floats, weights: _Floats, sharpness: float) -> float: ...

def rule_out(cosines: _Floats, rivals: _Nodes, targets: _Nodes, starts: _Offsets, ends: _Offsets) -> None: ...

class Stepper:
    def __init__(self, kernel: str, first: int, n_owned: int, zeros: _Floats) -> None: ...
    def add(
        self,
        offsets: _Offsets,
        nodes: _Nodes,
        weights: _Floats,
        sum_grads: _Floats,
        rivals: _Nodes,
        rival_grads: _Floats,
    ) -> None: ...
    def step(
        self,
        past_rows: _Addresses,
        past_squares: _Addresses,
        next_rows: _Addresses,
        next_squares: _Addresses,
        rate: float,
        memory: float,
    ) -> None: ...
