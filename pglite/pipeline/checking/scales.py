"""The quantiles of weights and features, and whether two sets of numbers have different units."""

import math
from itertools import pairwise

import numpy as np

from pglite._support.arrays import Floats
from pglite.model.input_profile import Quantiles

_SAMPLED_NUMBERS = 8192
_LEVELS = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)
_UNIT_FACTOR = 4
# A quantile is judged only if this many numbers lie beyond it. These shares do, for all of `_sizes` but the last.
_FEWEST_BEYOND = 10
_SHARES_BEYOND = (0.25, 0.1, 0.01)


def sample_of(numbers: Floats, share_of_all: float = 1) -> Floats:
    """Some of the numbers. They may be one of several blocks, which then holds `share_of_all` numbers."""
    n_wanted = math.ceil(share_of_all * _SAMPLED_NUMBERS)
    if numbers.size <= n_wanted:
        return numbers[:].ravel()
    places = np.random.default_rng(0).integers(numbers.size, size=n_wanted)
    return np.asarray(numbers[places] if len(numbers.shape) == 1 else numbers.flat[places])


def quantiles_of(numbers: Floats) -> Quantiles:
    if not len(numbers):
        return Quantiles(0, *[0.0] * len(_LEVELS))
    places = [round(level * (len(numbers) - 1)) for level in _LEVELS]
    return Quantiles(len(numbers), *(float(f"{number:.6g}") for number in np.sort(numbers)[places]))


def have_other_units(one: Quantiles, other: Quantiles) -> bool:
    return _dwarfs(one, other) or _dwarfs(other, one)


def _dwarfs(large: Quantiles, small: Quantiles) -> bool:
    """Whether a quantile of `large` is several times the next outer one of `small`.

    The same quantile would not do: it jumps by chance in a heavy tail, or between two usual values such as 1 and 100.
    """
    sizes = zip(_SHARES_BEYOND, pairwise(_sizes(large)), pairwise(_sizes(small)), strict=True)
    return any(
        share * min(large.n, small.n) >= _FEWEST_BEYOND and inner > _UNIT_FACTOR * outer > 0
        for share, (inner, _), (_, outer) in sizes
    )


def _sizes(numbers: Quantiles) -> list[float]:
    """How far from 0 the middle half of the numbers reaches, and then ever wider shares of them."""
    ranges = [
        (numbers.p25, numbers.p75),
        (numbers.p10, numbers.p90),
        (numbers.p1, numbers.p99),
        (numbers.min, numbers.max),
    ]
    return [max(abs(low), abs(high)) for low, high in ranges]
