"""Fits the weights of a few terms to lists whose right answers are known."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats

Reals: TypeAlias = NDArray[np.floating]

_NEWTON_STEPS = 12
_STEP_SIZES = 0.5 ** np.arange(8)
_LEAST_GAIN = 0.01


class Prior(NamedTuple):
    """A weight starts at its `usual` value, and the `ridge` keeps it near that if there is little to go by."""

    usual: float
    ridge: float
    floor: float


def likeliest_weights(terms: Floats, base: Reals, shares: Floats, priors: Sequence[Prior]) -> Reals:
    """The weights under which a softmax over each list finds the right answers likeliest, by Newton's method.

    An entry's logit is its `base` plus its weighted `terms`, and it counts as a right answer by its share.
    """
    usual, ridges, floors = np.array(priors, np.float64).T
    has_answer = shares.any(axis=1)
    terms = terms[has_answer]
    base = base[has_answer].astype(np.float32)
    shares = shares[has_answer]
    masses = shares.sum(axis=1, keepdims=True)
    flat_terms = terms.reshape(-1, len(usual))
    answers = np.nonzero(shares)

    def loss_and_chances(weights: Reals) -> tuple[float, Floats]:
        logits = base + (flat_terms @ weights.astype(np.float32)).reshape(base.shape)
        logits -= logits.max(axis=1, keepdims=True)
        chances = np.exp(logits)
        totals = chances.sum(axis=1, keepdims=True)
        loss = np.sum(masses * np.log(totals), dtype=np.float64) - np.sum(
            shares[answers] * logits[answers], dtype=np.float64
        )
        return float(loss + ridges @ (weights - usual) ** 2 / 2), chances / totals

    weights: Reals = usual
    loss, chances = loss_and_chances(weights)
    for _ in range(_NEWTON_STEPS):
        centred = (terms - chances[:, None] @ terms).reshape(flat_terms.shape)
        grads = ridges * (weights - usual) - shares.ravel() @ centred
        curvature = np.diag(ridges) + (centred * (masses * chances).reshape(-1, 1)).T @ centred
        is_free = (weights > floors) | (grads < 0)
        move = np.zeros(len(usual))
        move[is_free] = np.linalg.solve(curvature[np.ix_(is_free, is_free)], -grads[is_free])
        for size in _STEP_SIZES:
            moved = np.maximum(weights + size * move, floors)
            new_loss, chances = loss_and_chances(moved)
            if new_loss < loss:
                break
        if not new_loss < loss - _LEAST_GAIN:
            break
        weights = moved
        loss = new_loss
    return weights
