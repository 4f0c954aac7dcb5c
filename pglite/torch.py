"""The bridge to PyTorch, which needs the torch extra."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from pglite._support.checks import as_keys, one_of
from pglite.cuda.runtime import on_host
from pglite.lod.tensor import LoDTensor
from pglite.tables import arrays
from pglite.tables.sparse_table import SparseTable

try:
    import torch
except ImportError as error:
    raise ImportError('pglite.torch needs the torch extra; in a clone of pglite, run pip install ".[torch]"') from error

__all__ = ["Embedding"]

_AUTOCAST_DEVICES = [name for name in ("cpu", "cuda", "mps", "xpu") if torch.amp.is_autocast_available(name)]


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """A module over a SparseTable. Calling it pulls rows, and `backward` pushes their gradients.

    The table's own optimizer takes the step. If the loss is scaled, `scaler` must be the GradScaler that does it.
    It grows and learns only in training mode with gradients on. Otherwise an unknown key reads as zeros.
    `pool` is "sum", "mean" or "sqrt", and applies to keys that are given as a LoDTensor.
    """

    def __init__(self, table: SparseTable, pool: str = "sum", *, scaler: torch.amp.GradScaler | None = None) -> None:
        super().__init__()
        if not isinstance(table, SparseTable):
            raise TypeError(f"table must be a SparseTable, found {type(table).__name__}")
        if scaler is not None and not isinstance(scaler, torch.amp.GradScaler):
            raise TypeError(f"scaler must be a GradScaler, found {type(scaler).__name__}")
        self.table = table
        self.pool = one_of("pool", pool, ("sum", "mean", "sqrt"))
        self.scaler = scaler
        # PyTorch freezes a model through its parameters, so this one stands for the table. Its value is never used.
        self.switch = torch.nn.Parameter(torch.zeros(1))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, keys: Any) -> torch.Tensor:
        """A row for each key of a tensor or an array of any shape, or for each innermost span of a LoDTensor."""
        learns = self.training and torch.is_grad_enabled() and self.switch.requires_grad
        if learns and self.scaler is None and _autocasts_to_float16():
            raise RuntimeError(
                "under float16 autocast the table must know the loss's scale; pass Embedding(table, scaler=scaler)"
            )
        # The keys are copied, since the caller may use its buffer again before backward.
        if isinstance(keys, LoDTensor):
            keys = LoDTensor(keys.values.copy(), keys.lod)
            pooled = self.table.pull_pooled(keys, self.pool, grow=learns)
            return self._as_tensor(pooled, partial(self.table.push_pooled, keys, pool=self.pool) if learns else None)
        device = keys.device if isinstance(keys, torch.Tensor) else "cpu"
        shape = np.shape(keys)
        if isinstance(keys, torch.Tensor):
            keys = keys.cpu().numpy()
        flat = as_keys(keys if len(shape) == 1 else np.ravel(keys)).copy()
        rows = self._as_tensor(self.table.pull(flat, grow=learns), partial(self.table.push, flat) if learns else None)
        return rows.reshape(*shape, self.table.dim).to(device)

    def extra_repr(self) -> str:
        return repr(self.table)

    def _as_tensor(self, rows: Any, push: Callable[[Any], None] | None) -> torch.Tensor:
        tensor = torch.from_numpy(on_host(rows))
        if push is None:
            return tensor
        tensor.requires_grad_().register_hook(partial(self._step, push))
        # This gives the switch a gradient of zero, since GradScaler and DistributedDataParallel expect one.
        # The sum is also no leaf, so an activation may change it in place.
        return tensor + self.switch[:0].sum().cpu()

    def _step(self, push: Callable[[Any], None], grads: torch.Tensor) -> None:
        grads = grads.detach()
        if self.scaler is not None and self.scaler.is_enabled():
            grads = grads / self.scaler.get_scale()
            is_finite = bool(grads.isfinite().all())
            _tell_scaler(self.scaler, is_finite)
            if not is_finite:
                return
        push(grads.numpy())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Unlike a module's extra state, plain tensors suit the code that clones or moves each entry of a state dict.
        for name, array in self.table._to_arrays().items():
            destination[f"{prefix}table.{name}"] = torch.from_numpy(array)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = {name: f"{prefix}table.{name}" for name in arrays.NAMES}
        others = {key: value for key, value in state_dict.items() if key not in keys.values()}
        super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        missing = [key for key in keys.values() if key not in state_dict]
        if missing:
            missing_keys.extend(missing)
            return
        try:
            self.table._restore({name: state_dict[key].numpy(force=True) for name, key in keys.items()})
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{prefix}table: {error}")


def _autocasts_to_float16() -> bool:
    enabled = [device for device in _AUTOCAST_DEVICES if torch.is_autocast_enabled(device)]
    return any(torch.get_autocast_dtype(device) == torch.float16 for device in enabled)


def _tell_scaler(scaler: torch.amp.GradScaler, is_finite: bool) -> None:
    """Make the scaler's next update count a step of the table, so that the scale falls after an overflow."""
    parameter, optimizer = _witness(is_finite, scaler._device)
    parameter.grad = torch.full_like(parameter, 0 if is_finite else torch.inf)
    # A scaler takes each optimizer once between two updates, so it raises if it knows of this outcome already.
    with suppress(RuntimeError):
        scaler.unscale_(optimizer)


@cache
def _witness(is_finite: bool, device: str) -> tuple[torch.Tensor, torch.optim.Optimizer]:
    """A parameter and its optimizer for each outcome, since a scaler learns of gradients only through optimizers."""
    parameter = torch.zeros(1, dtype=torch.float32, device=device, requires_grad=True)
    return parameter, torch.optim.SGD([parameter], lr=0)
