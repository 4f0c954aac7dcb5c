"""Makes a recipe's layers, and runs them over whole graphs for export and infer."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.neighbor_draws import NeighborLists
from pglite._support.arrays import Floats, Rows, zero_matrix
from pglite._support.extras import require
from pglite._support.machine import ordered_map
from pglite.training.gnn.blocks import BlockSampler
from pglite.training.gnn.layers import Layers, Weights
from pglite.training.gnn.native_layers import NativeLayers
from pglite.training.gnn.options import NATIVE_LAYERS
from pglite.training.gnn.recipe import GnnRecipe

_PART_EDGES = 1 << 15


class LayerInputs(NamedTuple):
    """What each layer read of each node. With these, a new node is encoded from its own edges alone."""

    degrees: NDArray[np.int64]
    hidden: list[Floats]  # The first are the nodes' inputs.

    def columns(self) -> list[NDArray[Any]]:
        return [self.degrees, *self.hidden]


def require_layers(layer: str) -> None:
    """Refuse a kind of layer whose extra is not installed."""
    if layer not in NATIVE_LAYERS:
        require("torch", "torch", f"--gnn {layer}")


def layers_for(recipe: GnnRecipe, dim: int, stored: Weights, seed: int = 0, lr: float = 0) -> Layers:
    """`seed` and `lr` matter only to training."""
    if recipe.layer in NATIVE_LAYERS:
        return NativeLayers(recipe)
    require_layers(recipe.layer)
    from pglite.training.gnn.torch_layers import TorchLayers

    return TorchLayers(recipe, dim, stored, seed, lr)


class Network:
    """Trained layers on one graph. It goes layer by layer, so its work is only linear in the depth."""

    def __init__(
        self, recipe: GnnRecipe, layers: Layers, lists: Sequence[NeighborLists], degrees: NDArray[np.int64]
    ) -> None:
        self._recipe = recipe
        self._layers = layers
        self._degrees = degrees
        self._sampler = BlockSampler(recipe, lists, degrees)

    def encode_all(self, vectors: Floats, has_input: NDArray[np.bool_], n_threads: int) -> LayerInputs:
        """Replace the nodes' inputs by their outputs. A node without an input stays zero."""
        hidden = [vectors.copy(), *(zero_matrix(*vectors.shape) for _ in range(1, self._recipe.depth))]
        self.encode(np.flatnonzero(has_input).astype(np.int32), hidden, vectors, n_threads)
        return LayerInputs(self._degrees, hidden)

    def encode(self, nodes: Rows, hidden: Sequence[Floats], outputs: Floats, n_threads: int) -> None:
        """Fill in the rows of `nodes` in all but the first of `hidden`, and in `outputs`."""
        levels = [*hidden, outputs]

        def encode_part(layer: int, part: Rows) -> None:
            reached, block = self._sampler.for_export(part, layer)
            inputs = levels[0][part]
            rows = self._layers.apply(layer, inputs, levels[layer][reached], block)
            if layer == self._recipe.depth - 1:
                # With an alpha of 0, a node without neighbours would be exported as zeros, which say nothing.
                rows = np.where(rows.any(axis=1, keepdims=True), rows, inputs)
            levels[layer + 1][part] = rows

        parts = self._parts(nodes)
        with self._layers.threads(n_threads) as n_at_once:
            for layer in range(self._recipe.depth):
                list(ordered_map(partial(encode_part, layer), parts, n_at_once))

    def _parts(self, nodes: Rows) -> list[Rows]:
        """Runs of nodes that draw about equally many edges."""
        most_edges = max(self._recipe.export_fanouts) * len(self._recipe.relations)
        part_numbers = (np.minimum(self._degrees[nodes], most_edges) + 2).cumsum() // _PART_EDGES
        starts = np.flatnonzero(np.diff(part_numbers, prepend=-1)).tolist()
        return [nodes[start:stop] for start, stop in pairwise([*starts, len(nodes)])]
