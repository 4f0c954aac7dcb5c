from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Offsets: TypeAlias = NDArray[np.int64]
_Nodes: TypeAlias = NDArray[np.int32]
_Floats: TypeAlias = NDArray[np.float32]

def add_up(offsets: _Offsets, nodes: _Nodes, values: _Floats) -> tuple[_Offsets, _Nodes, _Floats]: ...
def values_at(
    offsets: _Offsets, nodes: _Nodes, values: _Floats, wanted_offsets: _Offsets, wanted: _Nodes
) -> _Floats: ...
def add_to_block(offsets: _Offsets, nodes: _Nodes, values: _Floats, scores: _Floats, first: int) -> None: ...
def multiply(
    offsets: _Offsets,
    nodes: _Nodes,
    values: _Floats,
    table_offsets: _Offsets,
    table_nodes: _Nodes,
    table_values: _Floats,
) -> tuple[_Offsets, _Nodes, _Floats]: ...
