import numpy as np
from numpy.typing import NDArray

def pass_messages(
    into: NDArray[np.float32],
    targets: NDArray[np.int32],
    rows: NDArray[np.float32],
    sources: NDArray[np.int32],
    scales: NDArray[np.float32],
    kernel: str,
) -> None: ...
def contrast(
    anchors: NDArray[np.float32],
    anchor_rows: NDArray[np.int32],
    anchor_grads: NDArray[np.float32],
    candidates: NDArray[np.float32],
    choices: NDArray[np.int32],
    candidate_grads: NDArray[np.float32],
    *,
    loss: str,
    temperature: float,
    margin: float,
    kernel: str,
    weight: float = ...,
    owners: NDArray[np.int32] | None = ...,
) -> float: ...
def noisy_views(
    rows: NDArray[np.float32],
    owners: NDArray[np.int32],
    signs: NDArray[np.int32],
    size: float,
    seed: int,
    kernel: str,
) -> NDArray[np.float32]: ...
