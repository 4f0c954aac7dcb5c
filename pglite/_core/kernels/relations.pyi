from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Longs: TypeAlias = NDArray[np.int64]
_Nodes: TypeAlias = NDArray[np.int32]
_Floats: TypeAlias = NDArray[np.float32]
_Addresses: TypeAlias = NDArray[np.uintp]

def operate(kernel: str, rows: _Floats, ways: _Nodes, weights: _Floats) -> _Floats: ...

class TripleBlock:
    n_triples: int
    n_rivals: int
    nodes: _Nodes
    vectors: _Floats
    grads: _Floats
    queries: _Floats
    query_grads: _Floats
    logits: _Floats
    def __init__(self, kernel: str, dim: int, most_triples: int, most_drawn: int) -> None: ...
    def take(
        self, keys: _Longs, masses: _Floats | None, entries: _Longs, n_ways: int, drawn: _Nodes, rows: _Addresses
    ) -> None: ...
    def ask(self, weights: _Floats) -> None: ...
    def softmax(
        self, weights: _Floats, offsets: _Longs, counted: _Nodes, counts: _Floats, totals: _Floats, drawn_share: float
    ) -> float: ...
    def finish(self, weights: _Floats, scales: _Floats, penalty: float) -> None: ...

def step(
    blocks: list[TripleBlock],
    owner: int,
    n_owners: int,
    rows: _Addresses,
    squares: NDArray[np.uintp],
    rate: float,
    weights: _Floats,
    paces: _Floats,
    n_learned: int,
) -> None: ...
