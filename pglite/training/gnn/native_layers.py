"""The layers that have no weights of their own: LightGCN and GraphSAGEBow."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from pglite._core.kernels.gnn import pass_messages
from pglite._support.arrays import Floats
from pglite.training.gnn.blocks import MessageBlock
from pglite.training.gnn.layers import Backward, Weights
from pglite.training.gnn.recipe import GnnRecipe
from pglite.training.simd import chosen_kernel

_SHORTEST = 1e-12  # A vector is divided by at least this length, as in PyTorch and Paddle.


class NativeLayers:
    def __init__(self, recipe: GnnRecipe) -> None:
        self._alpha = np.float32(recipe.alpha)
        self._add_messages = _add_lightgcn if recipe.layer == "lightgcn" else _add_sage_bow
        self._kernel = chosen_kernel()

    def threads(self, n_threads: int) -> AbstractContextManager[int]:
        return nullcontext(n_threads)

    def forward(self, inputs: Floats, blocks: Sequence[MessageBlock]) -> tuple[Floats, Backward]:
        hidden = inputs
        ways_back = []
        for block in blocks:
            outputs = self._alpha * inputs[: block.n_targets]
            ways_back.append(self._add_messages(outputs, hidden, block, 1 - self._alpha, self._kernel))
            hidden = outputs

        def backward(grads: Floats, input_grads: Floats) -> None:
            for layer in reversed(range(len(blocks))):
                input_grads[: len(grads)] += self._alpha * grads
                below = np.zeros_like(inputs[: blocks[layer - 1].n_targets]) if layer else input_grads
                ways_back[layer](grads, below)
                grads = below

        return hidden, backward

    def apply(self, layer: int, inputs: Floats, hidden: Floats, block: MessageBlock) -> Floats:
        outputs = self._alpha * inputs
        self._add_messages(outputs, hidden, block, 1 - self._alpha, self._kernel)
        return outputs

    def weights(self) -> Weights:
        return {}


def _add_lightgcn(outputs: Floats, hidden: Floats, block: MessageBlock, share: np.float32, kernel: str) -> Backward:
    """F is the sum of the neighbours. That is linear, so all relations are added in one go."""
    scales = share * block.sum_scales
    pass_messages(outputs, block.targets, hidden, block.sources, scales, kernel)
    return lambda grads, hidden_grads: pass_messages(hidden_grads, block.sources, grads, block.targets, scales, kernel)


def _add_sage_bow(outputs: Floats, hidden: Floats, block: MessageBlock, share: np.float32, kernel: str) -> Backward:
    """F is the node plus the mean of its neighbours, at length 1."""
    saved = []
    for edges in block.relations:
        units = hidden[: block.n_targets].copy()
        pass_messages(units, block.targets[edges], hidden, block.sources[edges], block.mean_scales[edges], kernel)
        inverse_lengths = 1 / np.maximum(np.sqrt(_row_dots(units, units)), _SHORTEST)
        units *= inverse_lengths
        outputs += share * units
        saved.append((edges, units, inverse_lengths))

    def backward(grads: Floats, hidden_grads: Floats) -> None:
        for edges, units, inverse_lengths in saved:
            sum_grads = grads - units * _row_dots(units, grads)
            sum_grads *= share * inverse_lengths
            hidden_grads[: block.n_targets] += sum_grads
            scales = block.mean_scales[edges]
            pass_messages(hidden_grads, block.sources[edges], sum_grads, block.targets[edges], scales, kernel)

    return backward


def _row_dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right)[:, None])
