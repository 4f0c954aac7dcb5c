"""What the trainer and export need of a GNN's layers, whoever computes them.

With x as a node's input and h as the last layer's output, or x at first, a layer gives
alpha * x + (1 - alpha) * the sum over relations of F(h). The kinds of layer differ in F.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

from pglite._support.arrays import Floats
from pglite.training.gnn.blocks import MessageBlock

# It takes the gradient of the outputs, and adds that of the inputs to its second argument.
Backward: TypeAlias = Callable[[Floats, Floats], None]
Weights: TypeAlias = Mapping[str, Floats]  # Each array is flat.


class Layers(Protocol):
    def threads(self, n_threads: int) -> AbstractContextManager[int]:
        """Keep to `n_threads` threads. It gives the number of batches that may be worked on at once.

        The work belongs on the threads of `ordered_map`, since it may change the settings of its thread.
        """

    def forward(self, inputs: Floats, blocks: Sequence[MessageBlock]) -> tuple[Floats, Backward]:
        """The last layer's outputs, and the way back, which also takes a step on the layers' own weights."""

    def apply(self, layer: int, inputs: Floats, hidden: Floats, block: MessageBlock) -> Floats:
        """One layer's outputs, without training. `inputs` are those of the block's targets."""

    def weights(self) -> Weights:
        """The layers' weights, with the state of their optimizer."""
