"""Loops over histories: lists of events in order of time, in which those of equal time are one basket."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport qsort

import numpy as np

cdef packed struct Event:
    double time
    int32_t target

EVENT = np.dtype([("time", np.float64), ("target", np.int32)])


cdef inline int order_of(double time, int32_t target, double other_time, int32_t other_target) noexcept nogil:
    if time != other_time:
        return -1 if time < other_time else 1
    return (target > other_target) - (target < other_target)


cdef int compare(const void *first, const void *second) noexcept nogil:
    cdef const Event *one = <const Event *>first
    cdef const Event *other = <const Event *>second
    return order_of(one.time, one.target, other.time, other.target)


def histories(const int32_t[::1] sources, const int32_t[::1] targets, const double[::1] times, Py_ssize_t n_nodes):
    """Each source's distinct events, by time and then by target. Returns offsets, targets and times."""
    offset_array = np.zeros(n_nodes + 1, np.int64)
    event_array = np.empty(sources.shape[0], EVENT)
    cdef int64_t[::1] offsets = offset_array
    cdef Event[::1] events = event_array
    cdef Py_ssize_t at, node, start = 0, end, n_kept = 0
    with nogil:
        for at in range(sources.shape[0]):
            offsets[sources[at] + 1] += 1
        for node in range(n_nodes):
            offsets[node + 1] += offsets[node]
        # Filling a list moves its offset to its end.
        for at in range(sources.shape[0]):
            events[offsets[sources[at]]] = Event(times[at], targets[at])
            offsets[sources[at]] += 1
        for node in range(n_nodes):
            end = offsets[node]
            offsets[node] = n_kept
            if end > start:
                qsort(&events[start], end - start, sizeof(Event), compare)
            for at in range(start, end):
                if at == start or compare(&events[at], &events[n_kept - 1]):
                    events[n_kept] = events[at]
                    n_kept += 1
            start = end
        offsets[n_nodes] = n_kept
    return offset_array, event_array["target"][:n_kept].copy(), event_array["time"][:n_kept].copy()


def are_among(const int32_t[::1] sources, const int32_t[::1] targets, const double[::1] times,
              const int64_t[::1] offsets, const int32_t[::1] known_targets, const double[::1] known_times):
    """For each event, whether the known histories have it. That of the source -1 is empty."""
    result = np.zeros(targets.shape[0], np.uint8)
    cdef uint8_t[::1] is_known = result
    cdef Py_ssize_t at, low, high, middle
    cdef int order
    with nogil:
        for at in range(sources.shape[0]):
            if sources[at] < 0:
                continue
            low = offsets[sources[at]]
            high = offsets[sources[at] + 1]
            while low < high and not is_known[at]:
                middle = (low + high) // 2
                order = order_of(known_times[middle], known_targets[middle], times[at], targets[at])
                is_known[at] = order == 0
                if order < 0:
                    low = middle + 1
                else:
                    high = middle
    return result.view(np.bool_)


def basket_starts(const int64_t[::1] offsets, const double[::1] times):
    """For each event, how many of its source's events lie before its basket."""
    result = np.empty(times.shape[0], np.int32)
    cdef int32_t[::1] n_before = result
    cdef Py_ssize_t source
    cdef int64_t at, start
    with nogil:
        for source in range(offsets.shape[0] - 1):
            start = offsets[source]
            for at in range(offsets[source], offsets[source + 1]):
                if times[at] != times[start]:
                    start = at
                n_before[at] = start - offsets[source]
    return result


cdef inline int64_t basket_start(const double *times, int64_t low, int64_t last) noexcept nogil:
    # It is the first of the events from `low` on that has the time of the `last`.
    cdef int64_t start = last
    while start > low and times[start - 1] == times[last]:
        start -= 1
    return start


def windows(const int32_t[::1] targets, const double[::1] times, const int64_t[::1] starts, const int64_t[::1] ends,
            const float[:, ::1] totals, Py_ssize_t length):
    """The latest `length` events from each start up to its end, and the rest of their baskets as far as `totals` go.

    totals[p, r] is what the latest p places weigh at the rate r, and a basket's events share their places evenly.
    Returns offsets, targets and a row of weights for each, with the latest basket first.
    """
    cdef Py_ssize_t longest = totals.shape[0] - 1, n_rates = totals.shape[1], history, rate, n_listed = 0
    cdef int64_t end, start, at, size
    cdef float weight
    offset_array = np.zeros(starts.shape[0] + 1, np.int64)
    cdef int64_t[::1] offsets = offset_array
    with nogil:
        for history in range(starts.shape[0]):
            end = ends[history]
            start = starts[history]
            if end - start > length:
                start = basket_start(&times[0], max(start, end - longest), end - length)
            offsets[history + 1] = offsets[history] + end - start
    node_array = np.empty(offsets[starts.shape[0]], np.int32)
    weight_array = np.empty((len(node_array), n_rates), np.float32)
    cdef int32_t[::1] nodes = node_array
    cdef float[:, ::1] weights = weight_array
    with nogil:
        for history in range(starts.shape[0]):
            end = ends[history]
            while n_listed < offsets[history + 1]:
                start = basket_start(&times[0], end - (offsets[history + 1] - n_listed), end - 1)
                size = end - start
                for rate in range(n_rates):
                    weight = (totals[ends[history] - start, rate] - totals[ends[history] - end, rate]) / size
                    for at in range(size):
                        weights[n_listed + at, rate] = weight
                for at in range(size):
                    nodes[n_listed + at] = targets[start + at]
                n_listed += size
                end = start
    return offset_array, node_array, weight_array
