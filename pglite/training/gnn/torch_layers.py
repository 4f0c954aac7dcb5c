"""The layers that have dense weights. PyTorch computes them and their gradients, so only that extra imports this."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from pglite._support.arrays import Floats
from pglite.training.gnn import torch_messages
from pglite.training.gnn.blocks import MessageBlock
from pglite.training.gnn.layers import Backward, Weights
from pglite.training.gnn.recipe import GnnRecipe

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class TorchLayers:
    def __init__(self, recipe: GnnRecipe, dim: int, stored: Weights, seed: int, lr: float) -> None:
        """A weight that is not `stored` starts from values that depend on `seed` and its name alone."""
        self._recipe = recipe
        self._n_threads = 1
        self._layers: list[dict[str, torch.Tensor]] = []
        self._parameters: dict[str, torch.Tensor] = {}
        for layer in range(recipe.depth):
            self._layers.append({})
            for name, (shape, limit) in torch_messages.weight_shapes(recipe, dim).items():
                full_name = f"layer-{layer}/{name}"
                generator = np.random.default_rng([seed, zlib.crc32(full_name.encode())])
                values = stored[full_name] if full_name in stored else generator.uniform(-limit, limit, shape)
                weight = torch.from_numpy(values.astype(np.float32).reshape(shape)).requires_grad_()
                self._parameters[full_name] = self._layers[layer][name] = weight
        self._adam = torch.optim.Adam(self._parameters.values(), lr)
        for name, weight in self._parameters.items():
            if f"{name}/step" in stored:
                state = {part: torch.from_numpy(stored[f"{name}/{part}"].copy()) for part in _ADAM_STATE}
                self._adam.state[weight] = {
                    part: values.reshape(() if part == "step" else weight.shape) for part, values in state.items()
                }

    @contextmanager
    def threads(self, n_threads: int) -> Iterator[int]:
        """Batches share the weights, so they take turns, and PyTorch spreads each over the threads."""
        self._n_threads = n_threads
        # The caller's thread may hold a limit on BLAS, which is PyTorch's setting too if the two share OpenMP.
        # On another thread, the limit is neither taken for the user's setting nor lifted.
        with ThreadPoolExecutor(1) as aside:
            before = aside.submit(torch.get_num_threads).result()
            try:
                yield 1
            finally:
                aside.submit(torch.set_num_threads, before).result()

    def forward(self, inputs: Floats, blocks: Sequence[MessageBlock]) -> tuple[Floats, Backward]:
        leaves = torch.from_numpy(inputs).requires_grad_()
        hidden = leaves
        for layer, block in enumerate(blocks):
            hidden = self._layer(layer, leaves[: block.n_targets], hidden, block)

        def backward(grads: Floats, input_grads: Floats) -> None:
            self._adam.zero_grad()
            hidden.backward(torch.from_numpy(grads))
            self._adam.step()
            input_grads += leaves.grad.numpy()

        return hidden.detach().numpy(), backward

    def apply(self, layer: int, inputs: Floats, hidden: Floats, block: MessageBlock) -> Floats:
        with torch.no_grad():
            return np.asarray(self._layer(layer, torch.from_numpy(inputs), torch.from_numpy(hidden), block).numpy())

    def weights(self) -> Weights:
        tensors = dict(self._parameters)
        for name, weight in self._parameters.items():
            tensors |= {f"{name}/{part}": values for part, values in self._adam.state.get(weight, {}).items()}
        return {name: values.detach().numpy().flatten() for name, values in tensors.items()}

    def _layer(self, layer: int, inputs: torch.Tensor, hidden: torch.Tensor, block: MessageBlock) -> torch.Tensor:
        # A new thread would multiply on every core, whatever another thread has set.
        torch.set_num_threads(self._n_threads)
        messages = torch_messages.summed(self._recipe, self._layers[layer], hidden, block)
        return self._recipe.alpha * inputs + (1 - self._recipe.alpha) * messages
