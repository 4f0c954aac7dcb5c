"""The losses of one batch. Each method returns its loss, summed over the batch, and adds to the gradients."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels import gnn
from pglite._support.arrays import Floats, Rows
from pglite.training.gnn.blocks import MessageBlock
from pglite.training.gnn.options import GnnOptions
from pglite.training.simd import chosen_kernel

_NOISE = 0.5  # This is the size of simgcl's noise in PGLBox.


class Losses:
    """Negatives are drawn from the batch, since its nodes are encoded anyway."""

    def __init__(self, options: GnnOptions, generator: np.random.Generator) -> None:
        self._options = options
        self._generator = generator
        self._kernel = chosen_kernel()
        self._contrast = partial(
            gnn.contrast, temperature=options.temperature, margin=options.margin, kernel=self._kernel
        )

    def pairs(self, vectors: Floats, grads: Floats, centers: Rows, contexts: Rows, types: NDArray[np.int16]) -> float:
        """A centre should prefer its context to other contexts of that type. `types` are the contexts', and ascend."""
        choices = np.empty((len(centers), 1 + self._options.negatives), np.int32)
        choices[:, 0] = contexts
        starts = np.flatnonzero(np.diff(types, prepend=-1))[1:]
        for of_type in np.split(choices, starts):
            of_type[:, 1:] = of_type[:, 0].take(self._places(len(of_type), len(of_type), self._options.negatives))
        return self._contrast(vectors, centers, grads, vectors, choices, grads, loss=self._options.loss)

    def simgcl(self, vectors: Floats, grads: Floats, centers: Rows, contexts: Rows) -> float:
        """A centre should prefer its view with noise in its own direction, to one in its context's and to others'."""
        n_pairs = len(centers)
        owners = np.concatenate([centers, centers])
        seed = int(self._generator.integers(1 << 63))
        views = gnn.noisy_views(vectors, owners, np.concatenate([centers, contexts]), _NOISE, seed, self._kernel)
        choices = self._places(2 * n_pairs, n_pairs, 2 + 2 * self._options.negatives)
        choices[:, 0] = np.arange(n_pairs)
        choices[:, 1] = choices[:, 0] + n_pairs
        return self._contrast(vectors, centers, grads, views, choices, grads, loss="nce", owners=owners)

    def hcl(self, inputs: Floats, grads: Floats, blocks: Sequence[MessageBlock]) -> float:
        """A neighbour's input should prefer the input of the node that drew it, to those of other such nodes."""
        loss = 0.0
        weight = 1 / len(blocks)
        for block in blocks:
            n_edges = len(block.targets)
            if n_edges:
                choices = block.targets.take(self._places(n_edges, n_edges, 1 + self._options.negatives))
                choices[:, 0] = block.targets
                loss += self._contrast(inputs, block.sources, grads, inputs, choices, grads, loss="nce", weight=weight)
        return loss

    def _places(self, bound: int, n_rows: int, n_columns: int) -> Rows:
        return self._generator.integers(bound, size=(n_rows, n_columns), dtype=np.int32)
