"""Which edges are the latest. Those of one source and one time are a basket, and are never parted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pglite._support.arrays import Keys
from pglite.graph.edge_type import EdgeRows

# The edges from one moment on may be this many times more or fewer than was asked for.
_LEEWAY = 2.5
# At least this share of them must have a source that was there before, or hardly any could be predicted.
_LEAST_KNOWN = 0.1
# If this share of the sources starts at the very same time, the times may only count each source's own events.
_COMMON_START = 0.9


class TimeCut(NamedTuple):
    are_later: list[NDArray[np.bool_]]  # It has a mask for each of the inputs.
    moment: float | None  # The later edges are all from this time on. It is None if each source has its own.


def cut_by_time(inputs: Sequence[EdgeRows], share: float, hashes: Keys) -> TimeCut:
    """The latest `share` of the edges, if the first input's times allow one moment. Else each source's latest."""
    moment = _common_moment(inputs[0], share, len(hashes))
    if moment is not None:
        return TimeCut([edges.times >= moment for edges in inputs], moment)
    moments = _own_moments(inputs[0], share, hashes)
    return TimeCut([edges.times >= moments[edges.sources] for edges in inputs], None)


def whole_baskets(edges: EdgeRows, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark all edges of each basket that has a marked one."""
    if not marked.any():
        return marked
    _, time_codes = np.unique(edges.times, return_inverse=True)
    baskets = edges.sources.astype(np.int64) << 32 | time_codes
    return np.isin(baskets, baskets[marked])


def _common_moment(edges: EdgeRows, share: float, n_nodes: int) -> float | None:
    times = edges.times
    n_wanted = share * len(times)
    place = min(round(len(times) - n_wanted), len(times) - 1)
    time = np.partition(times, place)[place]
    next_time = times.min(where=times > time, initial=np.inf)
    moment = min((time, next_time), key=lambda each: abs(np.count_nonzero(times >= each) - n_wanted))
    later_sources = edges.sources[times >= moment]
    if not n_wanted / _LEEWAY <= len(later_sources) <= n_wanted * _LEEWAY:
        return None
    starts = np.full(n_nodes, np.inf)
    np.minimum.at(starts, edges.sources, times)
    if np.mean(starts[later_sources] < moment) < _LEAST_KNOWN:
        return None
    starts = starts[np.isfinite(starts)]
    are_counts = np.mean(starts == starts.min()) > _COMMON_START and 2 * len(np.unique(later_sources)) < len(starts)
    return None if are_counts else float(moment)


def _own_moments(edges: EdgeRows, share: float, hashes: Keys) -> NDArray[np.float64]:
    """For each source, the time of its first basket that lies mostly in its latest share. It keeps its first."""
    order = np.lexsort((edges.times, edges.sources))
    sources = edges.sources[order]
    times = edges.times[order]
    is_first = np.r_[True, sources[1:] != sources[:-1]]
    starts = np.flatnonzero(is_first | np.r_[True, times[1:] != times[:-1]])
    sizes = np.diff(starts, append=len(times))
    owners = sources[starts]
    n_edges = np.bincount(sources, minlength=len(hashes))
    n_after = n_edges.cumsum()[owners] - starts - sizes
    # A basket on the border goes by the chance of its part within the share, so that the total is right.
    chances = (hashes[owners] >> np.uint64(40)) / 2**24
    is_later = (n_after + (1 - chances) * sizes <= share * n_edges[owners]) & ~is_first[starts]
    moments = np.full(len(hashes), np.inf)
    np.minimum.at(moments, owners[is_later], times[starts[is_later]])
    return moments
