"""What the edges of one file add up to."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from pglite._support.arrays import Floats, Rows

_SAMPLED_WEIGHTS = 1024


@dataclass
class Tally:
    earliest: float | None = None  # This and the next are seconds since 1970 if `has_dates`, and else as written.
    latest: float | None = None
    has_dates: bool = False
    has_open_dates: bool = False  # The dates do not show whether day or month comes first.
    n_time_gaps: int = 0  # This many rows have no time in the column of times.
    relations: Counter[str] = field(default_factory=Counter)
    n_disliked: int = 0
    edge_types: set[str] = field(default_factory=set)
    n_edges: int = 0
    checksum: int = 0  # Two files of one input and one load have the same if they hold the same edges, in any order.
    _weights: list[Floats] = field(default_factory=list)
    _sampled_share: float = 1

    def add_edges(self, ends: Rows, weights: Floats | None) -> None:
        """`ends` has a row for each good edge of a batch, with the rows of its two ids in their types' spaces."""
        self.n_edges += len(ends)
        # The square of a pair holds the product of its ends, so the sum tells which ends go together.
        pairs = np.ascontiguousarray(ends).view(np.uint64).ravel()
        total = self.checksum + int(pairs.sum()) + int(pairs @ pairs)
        if weights is not None and len(weights):
            total += int(weights.view(np.uint32).sum(dtype=np.uint32)) << 32
            self._sample(weights)
        self.checksum = total % 2**64

    def sampled_weights(self) -> Floats:
        return np.concatenate([np.empty(0, np.float32), *self._weights])

    def _sample(self, weights: Floats) -> None:
        """Keep the same share of every batch, and a smaller one as the file goes on."""
        if self.n_edges * self._sampled_share > 2 * _SAMPLED_WEIGHTS:
            share = _SAMPLED_WEIGHTS / self.n_edges
            self._weights = [_drawn(self.sampled_weights(), share / self._sampled_share)]
            self._sampled_share = share
        self._weights.append(_drawn(weights, self._sampled_share))


def _drawn(weights: Floats, share: float) -> Floats:
    if share == 1:
        return weights.copy()
    return np.random.default_rng(0).choice(weights, round(share * len(weights)), replace=False)
