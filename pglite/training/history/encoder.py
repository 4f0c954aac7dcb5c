"""Turns the latest events of a history into the direction in which the next one is likely to lie."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._core.kernels.events import windows
from pglite._core.kernels.histories import HistoryKernels
from pglite._support.arrays import Floats, unit
from pglite.graph.entries import Entries
from pglite.graph.times.events import Spans
from pglite.training.simd import chosen_kernel

# An event's weight falls by a factor of e within so many places, at each of three rates.
_FOLDS = (0.5, 3, 15)
N_RATES = len(_FOLDS)
WINDOW = 32
LONGEST_WINDOW = 128  # A window grows up to this, to take in its oldest basket whole.
_NEGLIGIBLE = 0.02


def place_totals(folds: tuple[float, ...]) -> Floats:
    """For each number of places and each rate of decay, what that many of the latest events weigh together."""
    weights = np.exp(-np.arange(LONGEST_WINDOW)[:, None] / folds)
    weights[weights < _NEGLIGIBLE] = 0
    weights /= np.linalg.norm(weights, axis=0)
    return np.vstack([np.zeros(len(folds)), weights.cumsum(axis=0)]).astype(np.float32)


_TOTALS = place_totals(_FOLDS)


def window_of(spans: Spans) -> Entries:
    """The latest events of each history, with a weight for each rate."""
    return Entries(*windows(*spans, _TOTALS, WINDOW))


class Head(NamedTuple):
    """Joins a history's sums, one for each rate: by a gain for each of their numbers, and through one hidden layer.

    It has no biases. So its result scales with the sums, and is the total of what each event adds.
    """

    gains: Floats  # [n_rates, dim]
    inner: Floats  # [n_rates * dim, dim]
    outer: Floats  # [dim, dim]

    @classmethod
    def first(cls, dim: int, random: np.random.Generator) -> "Head":
        inner = random.standard_normal((N_RATES * dim, dim), np.float32) * np.float32((N_RATES * dim) ** -0.5)
        return cls(np.ones((N_RATES, dim), np.float32), inner, np.zeros((dim, dim), np.float32))

    @classmethod
    def of(cls, flat: Floats, dim: int) -> "Head":
        """Its arrays are views of `flat`."""
        rows = flat.reshape(-1, dim)
        return cls(rows[:N_RATES], rows[N_RATES:-dim], rows[-dim:])

    def flat(self) -> Floats:
        return np.concatenate([each.ravel() for each in self])

    def forward(self, sums: Floats) -> tuple[Floats, Floats]:
        """The result, and the hidden layer."""
        hidden = sums.reshape(len(sums), len(self.inner)) @ self.inner
        np.maximum(hidden, 0, out=hidden)
        result = hidden @ self.outer
        result += np.einsum("nrd,rd->nd", sums, self.gains)
        return result, hidden

    def backward(self, hidden: Floats, grads: Floats) -> tuple[Floats, Floats]:
        """From the gradients of the result, those of the sums and of the hidden layer."""
        hidden_grads = grads @ self.outer.T
        hidden_grads *= hidden > 0
        sum_grads = (hidden_grads @ self.inner.T).reshape(len(grads), *self.gains.shape)
        sum_grads += grads[:, None] * self.gains
        return sum_grads, hidden_grads


class Encoder:
    def __init__(self, head: Head, past_rows: NDArray[np.uintp], first: int) -> None:
        """`past_rows` are the addresses of the rows of the nodes from `first` on. The caller keeps those alive."""
        self.head = head
        self.kernels = HistoryKernels(chosen_kernel(), len(head.outer), first)
        self._past_rows = past_rows

    def sums(self, window: Entries) -> Floats:
        return self.kernels.pool(*window, self._past_rows)

    def directions(self, window: Entries) -> Floats:
        """A unit vector for each history, or zeros for an empty one."""
        return unit(self.head.forward(self.sums(window))[0])

    def credits(self, window: Entries, targets: Floats) -> Floats:
        """What each event of a single history adds to the dot product of its direction with each of the `targets`."""
        result, hidden = self.head.forward(self.sums(window))
        sum_grads, _ = self.head.backward(hidden, targets / (np.linalg.norm(result) or np.float32(1)))
        each_alone = window._replace(offsets=np.arange(len(window.nodes) + 1))
        return np.asarray(np.tensordot(self.sums(each_alone), sum_grads, ([1, 2], [1, 2])), np.float32)
