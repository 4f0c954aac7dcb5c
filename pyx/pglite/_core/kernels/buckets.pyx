"""Draws pairs from walks, sorts them into buckets by the partitions of their two nodes, and trains plain ones."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t, uintptr_t

from pglite._core.bits cimport next_bits
from pglite._core.cpu cimport instruction_set

import numpy as np


cdef extern from "buckets.h" nogil:
    enum:
        GROUP_PAIRS
        GROUP_NEGATIVES
        GROUPS_AHEAD

    ctypedef struct PlainPairs:
        float **centers
        float **contexts
        float **negatives
        Py_ssize_t n_pairs, width
        float rate, negative_weight, max_shift
        double loss, n_measured

    void train_plain_pairs(int instruction_set, PlainPairs *work)


def draw_pairs(const int32_t[:, ::1] steps, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t window, int n_draws,
               uint64_t stream, coverage, const int16_t[::1] types, const uint8_t[:, ::1] allowed):
    """Draw `n_draws` contexts for each position of the walks from `start` up to `stop`, and add them to a Coverage.

    `steps` has a column for each walk, with -1 past a dead end. Each distance is as likely as it is to lie within a
    radius that is drawn evenly from 1 to `window`. A draw is lost if it falls outside its walk, or if the `types` of
    its nodes are not `allowed`. If all of a position's are, it gets the nearest context that it may have, so that short
    walks too train all their nodes.
    """
    cdef Py_ssize_t walk, at, other, distance, length, draw, n_before, n_pairs = 0
    result = np.empty(((stop - start) * steps.shape[0] * n_draws, 2), np.int32)
    cdef int32_t[:, ::1] pairs = result
    cdef int32_t[::1] nodes = np.empty(steps.shape[0], np.int32)
    cdef uint8_t[::1] paired = coverage.paired.view(np.uint8), centers = coverage.centers.view(np.uint8)
    cdef bint is_inside, allows_all = allowed is None
    cdef int32_t context
    cdef int _
    cdef uint64_t bits, reach = window
    with nogil:
        for walk in range(start, stop):
            length = 0
            while length < steps.shape[0] and steps[length, walk] >= 0:
                nodes[length] = steps[length, walk]
                length += 1
            for at in range(length):
                n_before = n_pairs
                # A draw is written whether or not it counts, since a branch would often be mispredicted.
                for _ in range(n_draws):
                    bits = next_bits(&stream)
                    distance = min((bits & 0xFFFFFF) * reach >> 24, (bits >> 24 & 0xFFFFFF) * (reach + 1) >> 24)
                    other = at + (1 + distance) * (2 * <Py_ssize_t>(bits >> 63) - 1)
                    is_inside = <size_t>other < <size_t>length
                    context = nodes[other * is_inside]
                    pairs[n_pairs, 0], pairs[n_pairs, 1] = nodes[at], context
                    n_pairs += is_inside & (allows_all or allowed[types[nodes[at]], types[context]] > 0)
                for draw in range(2 * window if n_pairs == n_before else 0):
                    other = at + (1 + draw // 2) * (2 * (draw % 2) - 1)
                    if 0 <= other < length and (allows_all or allowed[types[nodes[at]], types[nodes[other]]]):
                        pairs[n_pairs, 0], pairs[n_pairs, 1] = nodes[at], nodes[other]
                        n_pairs += 1
                        break
                for draw in range(n_before, n_before if allows_all else n_pairs):
                    paired[pairs[draw, 1]] = True
                if n_pairs > n_before:
                    paired[nodes[at]] = centers[nodes[at]] = True
    return result[:n_pairs]


def into_buckets(const int32_t[:, ::1] pairs, centers, contexts):
    """Returns the pairs by bucket, with each node as its row in its partition, and the offsets of the buckets.

    `centers` and `contexts` are the Partitions of the two sides. The buckets of one partition of centres lie together.
    """
    cdef const int32_t[::1] center_parts = centers.of_stripes, center_shifts = centers.shifts
    cdef const int32_t[::1] context_parts = contexts.of_stripes, context_shifts = contexts.shifts
    cdef int center_bits = centers.stripe_bits, context_bits = contexts.stripe_bits
    cdef Py_ssize_t i, bucket, center_stripe, context_stripe, n_context_parts = contexts.count
    result = np.empty((pairs.shape[0], 2), np.int32)
    offset_array = np.zeros(centers.count * n_context_parts + 2, np.int64)
    cdef int32_t[:, ::1] rows = result
    cdef int64_t[::1] offsets = offset_array
    with nogil:
        for i in range(pairs.shape[0]):
            bucket = center_parts[pairs[i, 0] >> center_bits] * n_context_parts
            offsets[2 + bucket + context_parts[pairs[i, 1] >> context_bits]] += 1
        for bucket in range(2, offsets.shape[0]):
            offsets[bucket] += offsets[bucket - 1]
        for i in range(pairs.shape[0]):
            center_stripe = pairs[i, 0] >> center_bits
            context_stripe = pairs[i, 1] >> context_bits
            bucket = center_parts[center_stripe] * n_context_parts + context_parts[context_stripe]
            rows[offsets[bucket + 1], 0] = pairs[i, 0] - center_shifts[center_stripe]
            rows[offsets[bucket + 1], 1] = pairs[i, 1] - context_shifts[context_stripe]
            offsets[bucket + 1] += 1
    return result, offset_array[:offsets.shape[0] - 1]


def n_plain_negatives(Py_ssize_t n_pairs):
    """How many negatives `train_plain` takes for so many pairs."""
    return (n_pairs + GROUP_PAIRS - 1) // GROUP_PAIRS * GROUP_NEGATIVES


def train_plain(str kernel, const int32_t[:, ::1] pairs, const int32_t[::1] negatives, const uintptr_t[::1] centers,
                const uintptr_t[::1] contexts, Py_ssize_t width, float rate, float negatives_for_a_pair,
                float max_shift):
    """One step of SGD on each pair, without locks. Returns the loss of a sample of them, and the size of that.

    The pairs, of which there must be one, and the negatives are places in the addresses of rows of `width` floats.
    """
    cdef int chosen = instruction_set(kernel)
    cdef Py_ssize_t i, pair, n_pairs = pairs.shape[0], n_groups = negatives.shape[0] // GROUP_NEGATIVES
    cdef uintptr_t[:, ::1] rows = np.empty((3, (n_groups + GROUPS_AHEAD) * GROUP_PAIRS), np.uintp)
    cdef PlainPairs work = PlainPairs(
        <float **>&rows[0, 0], <float **>&rows[1, 0], <float **>&rows[2, 0], n_pairs, width, rate,
        negatives_for_a_pair / GROUP_NEGATIVES, max_shift, 0, 0,
    )
    with nogil:
        for i in range(rows.shape[1]):
            pair = min(i % GROUP_PAIRS * n_groups + i // GROUP_PAIRS, n_pairs - 1)
            rows[0, i] = centers[pairs[pair, 0]]
            rows[1, i] = contexts[pairs[pair, 1]]
        for i in range((n_groups + GROUPS_AHEAD) * GROUP_NEGATIVES):
            rows[2, i] = contexts[negatives[min(i, negatives.shape[0] - 1)]]
        train_plain_pairs(chosen, &work)
    return work.loss, work.n_measured
