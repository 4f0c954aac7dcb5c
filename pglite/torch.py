"""The bridge to PyTorch, which needs the torch extra."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from pglite._checks import as_keys, one_of
from pglite.cuda.runtime import on_host
from pglite.lod.tensor import LoDTensor
from pglite.tables.sparse_table import SparseTable

try:
    import torch
except ImportError as error:
    raise ImportError('pglite.torch needs the torch extra; in a clone of pglite, run pip install ".[torch]"') from error

__all__ = ["Embedding"]


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """A module over a SparseTable. Calling it pulls rows, and `backward` pushes their gradients.

    The table's own optimizer takes the step, so the module has no parameters, and `table.save` stores it.
    It grows and learns only in training mode with gradients on. Otherwise an unknown key reads as zeros.
    `pool` is "sum", "mean" or "sqrt", and applies to keys that are given as a LoDTensor.
    """

    def __init__(self, table: SparseTable, pool: str = "sum") -> None:
        super().__init__()
        if not isinstance(table, SparseTable):
            raise TypeError(f"table must be a SparseTable, found {type(table).__name__}")
        self.table = table
        self.pool = one_of("pool", pool, ("sum", "mean", "sqrt"))
        self._is_frozen = False

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze the table or let it learn again. A parent module's call does not reach this one."""
        self._is_frozen = not requires_grad
        return self

    def forward(self, keys: Any) -> torch.Tensor:
        """A row for each key of a tensor or an array of any shape, or for each innermost span of a LoDTensor."""
        learns = self.training and torch.is_grad_enabled() and not self._is_frozen
        # The keys are copied, since the caller may use its buffer again before backward.
        if isinstance(keys, LoDTensor):
            keys = LoDTensor(keys.values.copy(), keys.lod)
            pooled = self.table.pull_pooled(keys, self.pool, grow=learns)
            return _as_tensor(pooled, partial(self.table.push_pooled, keys, pool=self.pool) if learns else None)
        device = keys.device if isinstance(keys, torch.Tensor) else "cpu"
        shape = np.shape(keys)
        if isinstance(keys, torch.Tensor):
            keys = keys.cpu().numpy()
        flat = as_keys(keys if len(shape) == 1 else np.ravel(keys)).copy()
        rows = _as_tensor(self.table.pull(flat, grow=learns), partial(self.table.push, flat) if learns else None)
        return rows.reshape(*shape, self.table.dim).to(device)

    def extra_repr(self) -> str:
        return repr(self.table)


def _as_tensor(rows: Any, push: Callable[[Any], None] | None) -> torch.Tensor:
    tensor = torch.from_numpy(on_host(rows))
    if push is None:
        return tensor
    # A leaf could not be changed in place, as an activation may want to, so the caller gets a copy.
    tensor.requires_grad_().register_hook(lambda grads: push(grads.detach().numpy()))
    return tensor.clone()
