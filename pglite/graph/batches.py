"""Walks as batches of (centre, context) pairs with their features, for a model outside pglite."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pglite._core.kernels.pairs import make_pairs
from pglite._support.arrays import Floats, Rows
from pglite.graph.drawn_nodes import DrawnNodes, NodeKeys
from pglite.graph.slots import FloatSlot, Slot
from pglite.graph.walking.routes import no_pairs
from pglite.graph.walking.walk_options import DEEPWALK_WALKS, WalkOptions
from pglite.graph.walking.walks import WalkPlan
from pglite.lod import LoDTensor, unzip
from pglite.options.declaration import check_options, declared, only
from pglite.options.run import RunOptions


@dataclass(frozen=True)
class BatchSide(DrawnNodes):
    """The centres of a batch's pairs, or their contexts."""

    slots: dict[str, LoDTensor]
    features: dict[str, Floats]  # Each is [n_pairs, width], with zeros for a node that lacks the feature.


@dataclass(frozen=True)
class Batch:
    """Pair i is (center.keys[i], context.keys[i])."""

    center: BatchSide
    context: BatchSide
    epoch: int
    ends_epoch: bool

    def __len__(self) -> int:
        return len(self.center.keys)


def batch_options(given: Mapping[str, object]) -> WalkOptions:
    """The options of walks, but for the one that names a file."""
    names = declared(WalkOptions).keys() - declared(RunOptions).keys() - {"start_nodes"} | {"seed"}
    checked = check_options(only(declared(WalkOptions), names), given)
    settings: dict[str, Any] = DEEPWALK_WALKS | {name: value for name, value in checked.items() if value is not None}
    return WalkOptions(**settings)


def make_batches(
    plan: WalkPlan, keys: NodeKeys, slots: Mapping[str, Slot], options: WalkOptions, size: int
) -> Iterator[Batch]:
    """Only the batch that ends an epoch can hold fewer than `size` pairs."""
    codes = keys.codes
    feature_widths = {name: slot.width for name, slot in slots.items() if isinstance(slot, FloatSlot)}

    def side_of(nodes: Rows) -> BatchSide:
        pulled = {name: slot.pull(nodes) for name, slot in slots.items()}
        features = {}
        for name, width in feature_widths.items():
            tensor = pulled.pop(name)
            features[name] = unzip(tensor.values, tensor.lod[0], width)
        return BatchSide(*keys.describe(nodes), pulled, features)

    def batch_of(pairs: Rows, epoch: int, *, ends_epoch: bool) -> Batch:
        center = side_of(pairs[:, 0].copy())
        context = side_of(pairs[:, 1].copy())
        return Batch(center, context, epoch, ends_epoch)

    for epoch in range(options.epochs):
        pending = []
        n_pending = 0
        for number in range(plan.n_passes):
            walks = plan.make(epoch, number)
            seed = np.random.default_rng([options.seed, epoch, number]).bit_generator.random_raw()
            pending.append(make_pairs(walks.nodes, walks.lengths, options.window, seed, codes, plan.routes.allowed))
            n_pending += len(pending[-1])
            if n_pending > size:
                # At least one pair stays behind, so that there is always a batch left to mark as the epoch's last.
                n_ready = (n_pending - 1) // size * size
                pairs = np.concatenate(pending)
                pending = [pairs[n_ready:]]
                n_pending -= n_ready
                for start in range(0, n_ready, size):
                    yield batch_of(pairs[start : start + size], epoch, ends_epoch=False)
        if not n_pending:
            raise no_pairs()
        yield batch_of(np.concatenate(pending), epoch, ends_epoch=True)
