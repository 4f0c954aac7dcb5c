"""Walks as batches of (centre, context) pairs with their features, for a model outside pglite."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Floats, Keys, Rows
from pglite._core.pairs import make_pairs
from pglite.config import TrainOptions
from pglite.graph.node_type import NodeType, type_codes
from pglite.graph.routes import no_pairs
from pglite.graph.slots import Slot
from pglite.graph.walks import WalkPlan
from pglite.lod import LoDTensor, unzip

OPTIONS = ("walks", "walk_length", "window", "p", "q", "metapaths", "exclude_pairs", "epochs", "max_walks", "seed")


@dataclass(frozen=True)
class BatchSide:
    """One side of a batch's pairs."""

    keys: Keys  # an integer id itself, or a string id's place in graph.ids(its type)
    types: NDArray[np.int16]  # places in graph.node_types
    slots: dict[str, LoDTensor]
    features: dict[str, Floats]  # [n_pairs, width], zeros for a node that lacks the feature


@dataclass(frozen=True)
class Batch:
    """Pair i is (center.keys[i], context.keys[i])."""

    center: BatchSide
    context: BatchSide
    epoch: int
    ends_epoch: bool

    def __len__(self) -> int:
        return len(self.center.keys)


def make_batches(
    plan: WalkPlan, node_types: Sequence[NodeType], slots: Mapping[str, Slot], options: TrainOptions, size: int
) -> Iterator[Batch]:
    """Only the batch that ends an epoch can hold fewer than `size` pairs."""
    keys, codes = np.concatenate([each.keys() for each in node_types]), type_codes(node_types)
    widths = {name: int(np.diff(slot.offsets).max()) for name, slot in slots.items() if slot.kind == "float"}

    def describe(nodes: Rows) -> BatchSide:
        pulled = {name: slot.pull(nodes) for name, slot in slots.items()}
        dense = {name: unzip(pulled[name].values, pulled.pop(name).lod[0], width) for name, width in widths.items()}
        return BatchSide(keys.take(nodes), codes.take(nodes), pulled, dense)

    def batch_of(pairs: Rows, epoch: int, is_last: bool) -> Batch:
        return Batch(describe(pairs[:, 0].copy()), describe(pairs[:, 1].copy()), epoch, is_last)

    for epoch in range(options.epochs):
        pieces, n_pairs = [], 0
        for number in range(plan.n_passes):
            walks = plan.make(epoch, number)
            stream = np.random.default_rng([options.seed, epoch, number]).bit_generator.random_raw()
            pieces.append(make_pairs(walks.nodes, walks.lengths, options.window, stream, codes, plan.routes.allowed))
            n_pairs += len(pieces[-1])
            if n_pairs > size:  # some always stay behind, so that the epoch's last batch is known to be that
                pairs, n_ready = np.concatenate(pieces), (n_pairs - 1) // size * size
                pieces, n_pairs = [pairs[n_ready:]], n_pairs - n_ready
                for start in range(0, n_ready, size):
                    yield batch_of(pairs[start : start + size], epoch, False)
        if not n_pairs:
            raise no_pairs()
        yield batch_of(np.concatenate(pieces), epoch, True)
