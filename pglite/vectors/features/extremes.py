"""Tells the few extreme values and rows of a float feature from the rest, by measures that they cannot move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Floats

# This share of a column's values sets what is usual. So nearly a tenth may be anything at all.
_USUAL_SHARE = 0.9
# A column whose usual values reach this many median deviations from its median has a long tail.
_LONG_TAIL = 4
# A value is out of range beyond this many times the usual reach. For a bell curve that is five standard deviations.
_FENCE = 3
# A row with more than this share of its values out of range is damaged as a whole, so its other values are suspect.
_STRAY_SHARE = 0.25
# A narrower feature is taken for quantities, such as prices. There a row of equal numbers, or a huge one, may be meant.
_VECTOR_WIDTH = 8
# This many distinct values beyond one end of a quantity's range are a tail. A stand-in is just one value.
_MIN_TAIL_VALUES = 3
# A tail ends at this many times the usual reach, so that garbage cannot pass for one.
_TAIL_REACH = 1000
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class ColumnRanges(NamedTuple):
    """Where each column's values lie. The knee is 0 unless the column has a long tail."""

    median: Floats
    knee: Floats
    low: Floats
    high: Floats


def ranges_of(sample: Floats) -> ColumnRanges:
    """The ranges of one float feature. Rows that may be fillers, or that stray in many columns, have no say in them."""
    sample = _without_few(sample, _are_flat(sample))
    ranges = _ranges(sample)
    is_damaged = are_strays(sample, ranges.low, ranges.high).mean(axis=1) > _STRAY_SHARE
    kept = _without_few(sample, is_damaged)
    return ranges if kept is sample else _ranges(kept)


def are_strays(rows: Floats, low: Floats, high: Floats) -> NDArray[np.bool_]:
    """Which values are out of range, or lie in a filler."""
    is_stray = (rows < low) | (rows > high)
    is_stray[are_fillers(rows, low, high)] = True
    return is_stray


def are_fillers(rows: Floats, low: Floats, high: Floats) -> NDArray[np.bool_]:
    """Which rows repeat one number that is out of range in some column, as a stand-in for a missing vector does."""
    is_out: NDArray[np.bool_] = (rows[:, 0] <= low.max()) | (rows[:, 0] >= high.min())
    is_out[is_out] = rows[is_out, 0] == rows[is_out, -1]
    is_out[is_out] = _are_flat(rows[is_out])
    return is_out


def _are_flat(rows: Floats) -> NDArray[np.bool_]:
    if rows.shape[1] < _VECTOR_WIDTH:
        return np.zeros(len(rows), np.bool_)
    return np.asarray((rows == rows[:, :1]).all(axis=1))


def _without_few(rows: Floats, marks: NDArray[np.bool_]) -> Floats:
    """The rows without the marked ones, unless those are the rule."""
    return rows[~marks] if 0 < 2 * marks.sum() < len(rows) else rows


def _ranges(sample: Floats) -> ColumnRanges:
    is_quantity = sample.shape[1] < _VECTOR_WIDTH
    ranges = np.array([_range_of(column, is_quantity) for column in sample.T])
    return ColumnRanges(*_as_floats(ranges.T))


def _as_floats(values: NDArray[np.float64]) -> Floats:
    return np.ascontiguousarray(values.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT), np.float32)


def _range_of(column: Floats, is_quantity: bool) -> tuple[float, float, float, float]:
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    median = _lower_quantile(values, 0.5) if len(values) else 0
    # Leaving out the median's repeats lets a sparse column be judged by the values that it does have.
    distances = np.sort(np.abs(values[values != median] - median))
    if not len(distances):
        return median, 0, -np.inf, np.inf
    # If few rows have the furthest value, it has no say, since a stand-in may outnumber a sparse column's real values.
    n_nearer = distances.searchsorted(distances[-1])
    if n_nearer and len(distances) - n_nearer < (1 - _USUAL_SHARE) * len(values):
        distances = distances[:n_nearer]
    reach = _lower_quantile(distances, _USUAL_SHARE)
    deviation = _lower_quantile(distances, 0.5)
    knee = deviation if reach > _LONG_TAIL * deviation else 0
    fence = knee * np.sinh(_FENCE * np.arcsinh(reach / knee)) if knee else _FENCE * reach
    below = fence
    above = fence
    if is_quantity:
        below = _fence_past_tail(median - values, fence, reach)
        above = _fence_past_tail(values - median, fence, reach)
    # Uncompressed, a tail would flatten the usual values. A knee at their reach leaves them nearly as they are.
    if not knee and max(below, above) > fence:
        knee = reach
    # The margin at the ends leaves room for values that the sample lacks.
    return median, knee, max(median - below, values[0] - deviation), min(median + above, values[-1] + deviation)


def _fence_past_tail(offsets: NDArray[np.float64], fence: float, reach: float) -> float:
    """The fence on the side of the positive offsets, moved out to take in the tail if that side has one."""
    tail = np.unique(offsets[(offsets > fence) & (offsets < _TAIL_REACH * reach)])
    return float(tail[-1] + reach) if len(tail) >= _MIN_TAIL_VALUES else fence


def _lower_quantile(ascending: NDArray[np.float64], share: float) -> float:
    return float(ascending[int(share * (len(ascending) - 1))])
