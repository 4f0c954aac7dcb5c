import numpy as np
from numpy.typing import NDArray

from pglite._core.row_store import RowStore

def sum_groups(groups: NDArray[np.int32], grads: NDArray[np.float32], n_groups: int) -> NDArray[np.float32]: ...
def sgd(
    values: RowStore, state: RowStore | None, rows: NDArray[np.int32], grads: NDArray[np.float32], lr: float, /
) -> None: ...
def adagrad(
    values: RowStore, state: RowStore | None, rows: NDArray[np.int32], grads: NDArray[np.float32], lr: float, /
) -> None: ...
