"""Puts columns of any scale, with gaps, on one footing, and reduces them to their principal components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats
from pglite.vectors.features.extremes import are_strays, ranges_of
from pglite.vectors.features.linear import spectrum, squared_lengths

# A feature with this many independent columns has full weight, so that a lone price cannot outweigh a text.
_FULL_WIDTH = 16
# A column whose spread is this far from its feature's median is taken to be in other units.
_SAME_UNITS = 4
_LARGEST_VALUE = 1e3
# Rows that are much longer than the root of this end up at length 1, and shorter ones keep their proportions.
_SOFT_FLOOR = 0.25


class ColumnScales(NamedTuple):
    """A value x is clipped to lie between low and high, and becomes (f(x) - mean) * scale.

    f is asinh((x - median) / knee), or x itself where the knee is 0.
    """

    median: Floats
    knee: Floats
    mean: Floats
    scale: Floats
    low: Floats
    high: Floats

    def apply(self, values: Floats) -> Floats:
        """Scale the values in place, and return them. A NaN becomes 0, which is the mean."""
        np.maximum(values, self.low, out=values)
        np.minimum(values, self.high, out=values)
        with np.errstate(over="ignore", invalid="ignore"):
            _compress_tails(values, self.median, self.knee)
            values -= self.mean
            values *= self.scale
        values[np.isnan(values)] = 0
        return values.clip(-_LARGEST_VALUE, _LARGEST_VALUE, out=values)

    def weights(self, values: Floats) -> Floats:
        """Each unscaled row's say in other nodes' vectors. It is 1 unless the row has values that will be clipped.

        It falls with the squared length of those values, so that they add less than a usual row does to a variance.
        The length of the whole row would not do, since a rare flag or a high price makes a sound row long too.
        """
        weights = np.ones(len(values), np.float32)
        is_clipped = (values < self.low) | (values > self.high)
        rows = np.flatnonzero(is_clipped.any(axis=1))
        clipped = self.apply(values[rows]) * is_clipped[rows]
        weights[rows] = 1 / (1 + squared_lengths(clipped))
        return weights


class FeatureBasis(NamedTuple):
    """The way from all of a model's features, side by side, to a node's feature vector."""

    scales: ColumnScales
    axes: Floats  # It has a row for each column.

    def project(self, values: Floats) -> Floats:
        """It overwrites `values`."""
        return np.asarray(self.scales.apply(values) @ self.axes, np.float32)


def soften(rows: Floats) -> Floats:
    """Scale long rows to about length 1 in place, and return them. At exactly 1, a lone column would be just a sign."""
    rows /= np.sqrt(squared_lengths(rows) + _SOFT_FLOOR)[:, None]
    return rows


def scales_of_floats(sample: Floats) -> ColumnScales:
    """The scales of one float feature. The columns of an embedding keep their proportions, which mean something."""
    median, knee, low, high = ranges_of(sample)
    sample[are_strays(sample, low, high)] = np.nan
    _compress_tails(sample, median, knee)
    mean, spread = _mean_and_spread(sample)
    varies = spread > 0
    scale = np.zeros(len(spread))
    if varies.any():
        ratios = spread[varies] / np.median(spread[varies])
        ratios[(ratios > _SAME_UNITS) | (ratios < 1 / _SAME_UNITS)] = 1
        scale[varies] = ratios / spread[varies] * _unit_scale(np.square(ratios))
    scale = scale.clip(max=1e30)
    return ColumnScales(median, knee, mean.astype(np.float32), scale.astype(np.float32), low, high)


def scales_of_slots(sample: Floats) -> ColumnScales:
    """The scales of slot parts, all of whose columns are in the same units."""
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    variances, _ = spectrum(sample - mean)
    # Parts have length 1, so any less variance than this is rounding.
    scale = _unit_scale(variances) if variances.sum() > 1e-8 else 0
    zeros = np.zeros_like(mean)
    return ColumnScales(zeros, zeros, mean, np.full_like(mean, scale), zeros - np.inf, zeros + np.inf)


def join_scales(parts: Sequence[ColumnScales]) -> ColumnScales:
    return ColumnScales(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))


def _unit_scale(variances: NDArray[np.float64]) -> float:
    """The factor that gives a feature a total variance of 1, or less if it has few independent columns."""
    n_independent = variances.sum() ** 2 / np.square(variances).sum()
    return float(np.sqrt(min(1, n_independent / _FULL_WIDTH) / variances.sum()))


def _compress_tails(values: Floats, median: Floats, knee: Floats) -> None:
    columns = np.flatnonzero(knee)
    if len(columns):
        values[:, columns] = np.arcsinh((values[:, columns].astype(np.float64) - median[columns]) / knee[columns])


def _mean_and_spread(sample: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's mean and standard deviation, leaving gaps out. Both are 0 for a column of nothing but gaps."""
    is_present = ~np.isnan(sample)
    counts = np.maximum(is_present.sum(axis=0), 1)
    mean = sample.sum(axis=0, dtype=np.float64, where=is_present) / counts
    return mean, np.sqrt(np.square(sample - mean).sum(axis=0, where=is_present) / counts)
