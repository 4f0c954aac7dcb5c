"""Trains one pass, on rows given by address."""

import math
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._arrays import Rows
from pglite._core import skipgram
from pglite._machine import StopFlag
from pglite.config import TrainOptions
from pglite.errors import ConfigError, quoted
from pglite.training.skipgram.passes import N_USES, Pass
from pglite.training.slot_pooling import Bags, Pooled, SlotIndex
from pglite.training.tables import Side

_SHIFT_PER_RATE = 40  # the default rate may shift a centre's scores by 1 in a step; a higher rate loosens the bound


class Outcome(NamedTuple):
    n_tokens: int
    loss: float  # summed over n_measured pairs
    n_measured: float
    n_pairs: float
    n_passes: int = 1
    worker: int = 0
    n_bytes: int = 0  # moved between that worker and the shards


class Method(NamedTuple):
    """For the kernel: what is the same in every pass."""

    kernel: str
    dim: int
    negatives: int
    loss: str
    margin: float
    temperature: float
    softsign: bool
    optimizer: str
    clip: float  # 0 for none
    weight_decay: float
    max_shift: float
    n_types: int
    allowed: NDArray[np.uint8] | None
    n_uses: int = N_USES
    loss_every: int = 61  # tiles. A prime, so that the sample does not keep to one place in the walks.


Kernel: TypeAlias = Callable[[Pass, Side, Side, Method, NDArray[np.uint8]], tuple[float, ...]]


def chosen_kernel() -> str:
    """The fastest kernel that this CPU runs, unless PGLITE_KERNEL names another."""
    name = os.environ.get("PGLITE_KERNEL") or skipgram.KERNELS[0]
    if name not in skipgram.KERNELS:
        raise ConfigError(f"PGLITE_KERNEL: expected {' or '.join(skipgram.KERNELS)} on this CPU, found {quoted(name)}")
    return name


def untrained_loss(options: TrainOptions) -> float:
    """The loss of a pair and its negatives while all scores are zero."""
    k = options.negatives
    losses = {"sigmoid": (1 + k) * math.log(2), "nce": math.log(1 + k), "hinge": k * options.margin}
    return losses[options.loss] + options.simgcl * math.log(2 + 2 * k)


def method_of(options: TrainOptions, n_types: int, allowed: NDArray[np.uint8] | None) -> Method:
    sharpened = options.loss == "nce" or options.simgcl
    return Method(
        *(chosen_kernel(), options.dim, options.negatives, options.loss, options.margin, options.temperature),
        softsign=options.softsign,
        optimizer=options.optimizer,
        clip=options.clip or 0,
        weight_decay=options.weight_decay,
        max_shift=_SHIFT_PER_RATE * options.lr * (min(1, options.temperature) if sharpened else 1),
        n_types=n_types,
        allowed=allowed,
    )


def items_of(work: Pass, slots: SlotIndex | None, options: TrainOptions) -> tuple[dict[str, Rows], Bags | None]:
    """The rows that a pass touches, by role."""
    items = (
        {"center": work.nodes}
        if options.shared_table
        else {"center": work.nodes[: work.n_walked], "context": work.nodes}
    )
    if slots is None:
        return items, None
    bags = slots.bags(items["center"])
    return items | {"slot": bags.items}, bags


def train_pass(
    kernel: Kernel,
    work: Pass,
    sides: Mapping[str, Side],
    bags: Bags | None,
    method: Method,
    options: TrainOptions,
    stop: StopFlag,
) -> Outcome:
    """`sides` say where the rows of items_of lie."""
    centers = sides["center"]
    if bags is not None:
        pooled = Pooled(bags, sides["slot"], options)
        centers = centers._replace(slot_parts=pooled.parts, slot_grads=pooled.grads, has_slots=pooled.has_slots)
    sums = kernel(work, centers, sides.get("context", centers), method, stop.array)
    if bags is not None:
        pooled.step(options.slot_lr * work.lr / options.lr)
    return Outcome(int(work.lengths.sum()), sums[0], sums[1], sums[2])
