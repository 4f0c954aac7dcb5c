"""Sums of rows along edges, and the contrastive losses of GNN training.

The callers in `training.gnn` make the row numbers, so they are not checked here.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from pglite._core.bits cimport next_bits
from pglite._core.cpu cimport instruction_set

import numpy as np


cdef extern from "gnn.h" nogil:
    enum:
        CONTRAST_NCE
        CONTRAST_HINGE
        CONTRAST_SIGMOID

    ctypedef struct Messages:
        float* into
        const float* read "from"
        const int32_t* targets
        const int32_t* sources
        const float* scales
        int64_t n_edges
        int64_t width

    ctypedef struct Contrast:
        const float* anchors
        const float* candidates
        float* anchor_grads
        float* candidate_grads
        const int32_t* anchor_rows
        const int32_t* choices
        const int32_t* owners
        float* scores
        int64_t n_anchors
        int64_t n_choices
        int64_t width
        int loss
        float temperature
        float margin
        float weight

    void run_messages(int simd, const Messages* messages)
    double run_contrast(int simd, const Contrast* contrast)
    void run_noise(
        int simd, float* view, const float* row, const float* signs, float size, uint32_t seed,
        int64_t width,
    )


_LOSSES = {"nce": CONTRAST_NCE, "hinge": CONTRAST_HINGE, "sigmoid": CONTRAST_SIGMOID}


def pass_messages(
    float[:, ::1] into,
    const int32_t[::1] targets,
    const float[:, ::1] rows,
    const int32_t[::1] sources,
    const float[::1] scales,
    str kernel,
):
    """Add `scales[e] * rows[sources[e]]` to `into[targets[e]]` for each edge e."""
    cdef int simd = instruction_set(kernel)
    cdef Messages messages
    if not targets.shape[0]:
        return
    messages.into = &into[0, 0]
    messages.read = &rows[0, 0]
    messages.targets = &targets[0]
    messages.sources = &sources[0]
    messages.scales = &scales[0]
    messages.n_edges = targets.shape[0]
    messages.width = rows.shape[1]
    with nogil:
        run_messages(simd, &messages)


def contrast(
    const float[:, ::1] anchors,
    const int32_t[::1] anchor_rows,
    float[:, ::1] anchor_grads,
    const float[:, ::1] candidates,
    const int32_t[:, ::1] choices,
    float[:, ::1] candidate_grads,
    *,
    str loss,
    float temperature,
    float margin,
    str kernel,
    float weight=1.0,
    const int32_t[::1] owners=None,
):
    """Return the summed loss of anchors that should each prefer the first of their choices.

    Gradients are added to the two arrays of gradients, which may be one array. With `owners`,
    the gradient of candidate c goes to row `owners[c]`.
    """
    cdef int simd = instruction_set(kernel)
    cdef float[::1] scores = np.empty(choices.shape[1], np.float32)
    cdef Contrast job
    cdef double total
    if not anchor_rows.shape[0]:
        return 0.0
    job.anchors = &anchors[0, 0]
    job.candidates = &candidates[0, 0]
    job.anchor_grads = &anchor_grads[0, 0]
    job.candidate_grads = &candidate_grads[0, 0]
    job.anchor_rows = &anchor_rows[0]
    job.choices = &choices[0, 0]
    job.owners = NULL if owners is None else &owners[0]
    job.scores = &scores[0]
    job.n_anchors = anchor_rows.shape[0]
    job.n_choices = choices.shape[1]
    job.width = anchors.shape[1]
    job.loss = _LOSSES[loss]
    job.temperature = temperature
    job.margin = margin
    job.weight = weight
    with nogil:
        total = run_contrast(simd, &job)
    return total


def noisy_views(
    const float[:, ::1] rows,
    const int32_t[::1] owners,
    const int32_t[::1] signs,
    float size,
    uint64_t seed,
    str kernel,
):
    """Return each row of `owners` plus noise below `size`, signed as the row of `signs` is."""
    cdef int simd = instruction_set(kernel)
    cdef int64_t width = rows.shape[1]
    cdef int64_t view
    result = np.empty((owners.shape[0], width), np.float32)
    cdef float[:, ::1] views = result
    with nogil:
        for view in range(owners.shape[0]):
            run_noise(
                simd, &views[view, 0], &rows[owners[view], 0], &rows[signs[view], 0], size,
                <uint32_t>next_bits(&seed), width,
            )
    return result
