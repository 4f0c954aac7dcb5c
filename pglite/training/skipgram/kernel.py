"""Trains one pass, on rows given by address."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Rows
from pglite._support.machine import StopFlag
from pglite.training.pairs.options import PairOptions
from pglite.training.simd import chosen_kernel
from pglite.training.skipgram.options import SkipGramOptions
from pglite.training.skipgram.passes import N_USES, Pass
from pglite.training.slot_index import Bags, SlotIndex
from pglite.training.slot_pooling import TrainableSlots
from pglite.training.tables import Side

# At the default rate, one step may shift a centre's scores by 1. A higher rate loosens that bound.
_SHIFT_PER_RATE = 40


class Outcome(NamedTuple):
    """What came of training one or more passes."""

    n_tokens: int
    loss: float  # It is summed over a sample of n_measured pairs.
    n_measured: float
    n_pairs: float
    n_passes: int = 1
    worker: int = 0
    n_bytes: int = 0  # This counts what was moved between workers.
    progress: float | None = None  # Where passes are trained together in pieces, this is how many the work is worth.


class KernelSettings(NamedTuple):
    """The kernel's settings, which are the same in every pass."""

    kernel: str
    dim: int
    negatives: int
    loss: str
    margin: float
    temperature: float
    softsign: bool
    optimizer: str
    clip: float  # Zero means no clipping.
    weight_decay: float
    max_shift: float
    n_types: int
    allowed: NDArray[np.uint8] | None
    n_uses: int = N_USES
    # The loss is measured on one tile in so many. A prime keeps the sample from staying at one place in the walks.
    loss_every: int = 61
    precision: int = 32  # A row's values have this many bits.
    pair_weight: float = 1  # A pair stands for this many.


Kernel: TypeAlias = Callable[[Pass, Side, Side, KernelSettings, NDArray[np.uint8]], tuple[float, ...]]


def untrained_loss(options: PairOptions) -> float:
    """The loss of a pair and its negatives while all scores are zero."""
    k = options.negatives
    losses = {"sigmoid": (1 + k) * math.log(2), "nce": math.log(1 + k), "hinge": k * options.margin}
    view_loss = math.log(2 + 2 * k) if options.simgcl else 0
    return losses[options.loss] + view_loss


def kernel_settings(options: SkipGramOptions, n_types: int, allowed: NDArray[np.uint8] | None) -> KernelSettings:
    max_shift = _SHIFT_PER_RATE * options.lr
    if options.loss == "nce" or options.simgcl:
        max_shift *= min(1, options.temperature)  # These divide scores by the temperature.
    return KernelSettings(
        kernel=chosen_kernel(),
        dim=options.dim,
        negatives=options.negatives,
        loss=options.loss,
        margin=options.margin,
        temperature=options.temperature,
        softsign=options.softsign,
        optimizer=options.optimizer,
        clip=options.clip or 0,
        weight_decay=options.weight_decay,
        max_shift=max_shift,
        n_types=n_types,
        allowed=allowed,
        precision=options.precision,
    )


def rows_of(work: Pass, slots: SlotIndex | None, options: SkipGramOptions) -> tuple[dict[str, Rows], Bags | None]:
    """The numbers of the rows that a pass touches, by role, and its centres' slot values."""
    if options.shared_table:
        numbers = {"center": work.nodes}
    else:
        numbers = {"center": work.nodes[: work.n_walked], "context": work.nodes}
    if slots is None:
        return numbers, None
    bags = slots.bags(numbers["center"])
    numbers["slot"] = bags.items
    return numbers, bags


def train_pass(
    kernel: Kernel,
    work: Pass,
    sides: Mapping[str, Side],
    bags: Bags | None,
    settings: KernelSettings,
    options: SkipGramOptions,
    stop: StopFlag,
) -> Outcome:
    """`sides` say where the rows that rows_of named lie. Slots are pooled once, and stepped when the pass ends."""
    centers = sides["center"]
    slots = None
    if bags is not None:
        slots = TrainableSlots(bags, sides["slot"], options)
        centers = centers._replace(slot_parts=slots.parts, slot_grads=slots.grads, has_slots=slots.has_slots)
    contexts = sides.get("context", centers)
    loss, n_measured, n_pairs = kernel(work, centers, contexts, settings, stop.array)
    if slots is not None:
        slots.step(options.slot_lr * work.lr / options.lr)
    return Outcome(int(work.lengths.sum()), loss, n_measured, n_pairs)
