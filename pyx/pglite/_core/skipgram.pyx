"""Cuts a pass of walks into tiles and trains them in place, through row addresses."""

from libc.stdint cimport int32_t, uint8_t, uintptr_t

from pglite._core.bits cimport flag_is_set

import numpy as np


cdef extern from "tile.h" nogil:
    enum:
        TILE
        GROUP
        ROW_ALIGN

    ctypedef struct Tile:
        Py_ssize_t width, n_contexts, n_negatives, n_targets, n_upcoming
        int n_centers, n_before, radius
        float *centers[8]
        float **targets
        float **upcoming
        float *weights
        float *scores
        float *panel
        float *saved
        float lr, max_shift, negative_weight
        double loss, n_pairs

    ctypedef void (*TileKernel)(Tile *tile, int want_loss) noexcept nogil
    void step_portable(Tile *tile, int want_loss) noexcept
    TileKernel avx2_kernel()


TILE_SIZE = TILE
ROW_ALIGNMENT = ROW_ALIGN
KERNELS = ("avx2", "portable") if avx2_kernel() != NULL else ("portable",)  # those this CPU runs, fastest first


cdef struct Pass:
    const int32_t *walks
    const int32_t *lengths
    const int32_t *radii
    const int32_t *pool
    float **center_rows
    float **context_rows
    float *filler  # a row of zeros for unused places
    Py_ssize_t n_walks, walk_length, n_fresh, n_uses, lag


cdef struct Place:
    Py_ssize_t walk, start, number


cdef inline Place following(const Pass *work, Place place) noexcept nogil:
    """The next tile, skipping walks too short to hold a pair. Past the last, `walk` is n_walks."""
    place.number += 1
    place.start += TILE
    while place.walk < work.n_walks and (place.start >= work.lengths[place.walk] or work.lengths[place.walk] < 2):
        place.walk += 1
        place.start = 0
    return place


cdef inline void fill_rows(Tile *tile, const Pass *work, Place place) noexcept nogil:
    cdef const int32_t *walk = work.walks + place.walk * work.walk_length
    cdef const int32_t *negatives
    cdef float **targets = tile.targets
    cdef float **rows = work.context_rows
    cdef Py_ssize_t length = work.lengths[place.walk], radius = work.radii[place.number], n = 0, i, use
    for i in range(TILE):
        tile.centers[i] = work.center_rows[walk[place.start + i]] if place.start + i < length else work.filler
    for i in range(max(0, place.start - radius), min(length, place.start + TILE + radius)):
        targets[n] = rows[walk[i]]
        n += 1
    tile.n_contexts = n
    for use in range(work.n_uses):
        negatives = work.pool + (place.number + use * work.lag) * work.n_fresh
        for i in range(work.n_fresh):
            targets[n + i] = rows[negatives[i]]
        n += work.n_fresh
    tile.n_negatives = n - tile.n_contexts
    for i in range(GROUP - 1):
        targets[n + i] = work.filler
    tile.n_targets = (n + GROUP - 1) // GROUP * GROUP
    tile.n_centers = min(<Py_ssize_t>TILE, length - place.start)
    tile.n_before = min(radius, place.start)
    tile.radius = radius


cdef inline void list_upcoming(Tile *tile, const Pass *work, Place place) noexcept nogil:
    """List the rows of the tile at `place` that the one before it will not have brought into the cache."""
    cdef const int32_t *walk = work.walks + place.walk * work.walk_length
    cdef const int32_t *negatives = work.pool + (place.number + (work.n_uses - 1) * work.lag) * work.n_fresh
    cdef Py_ssize_t length = work.lengths[place.walk], n = 0, i
    cdef Py_ssize_t first = place.start + work.radii[place.number - 1] if place.start else 0
    for i in range(work.n_fresh):
        tile.upcoming[n] = work.context_rows[negatives[i]]
        n += 1
    for i in range(first, min(length, place.start + TILE + work.radii[place.number])):
        tile.upcoming[n] = work.context_rows[walk[i]]
        n += 1
    for i in range(place.start, min(length, place.start + TILE)):
        tile.upcoming[n] = work.center_rows[walk[i]]
        n += 1
    tile.n_upcoming = n


def train(
    const int32_t[:, ::1] walks,
    const int32_t[::1] lengths,
    const int32_t[::1] radii,
    const int32_t[:, ::1] pool,
    const uintptr_t[::1] center_rows,
    const uintptr_t[::1] context_rows,
    *,
    Py_ssize_t dim,
    Py_ssize_t negatives,
    Py_ssize_t n_uses,
    Py_ssize_t lag,
    float lr,
    float max_shift,
    Py_ssize_t loss_every,
    str kernel,
    const uint8_t[::1] stop,
):
    """Train one pass without locks, and return (loss, pairs) summed over every `loss_every`-th tile.

    Tile t takes the contexts within radii[t], and as negatives the rows t, t + lag... of `pool`, `n_uses` of them.
    Their weight makes them count as `negatives` for each pair. Returns early once stop[0] is set.
    """
    if kernel not in KERNELS:
        raise ValueError(f"this CPU runs the kernels {KERNELS}, not {kernel!r}")
    cdef TileKernel step = avx2_kernel() if kernel == "avx2" else step_portable
    cdef Py_ssize_t width = (dim + ROW_ALIGN - 1) // ROW_ALIGN * ROW_ALIGN
    cdef Py_ssize_t n_shared = n_uses * pool.shape[1]
    cdef Py_ssize_t max_targets = 2 * TILE + 2 * int(np.max(radii)) + n_shared + GROUP
    cdef float[::1] floats = np.zeros((2 * TILE + 1) * width + 2 * TILE * max_targets + 16, np.float32)
    cdef uintptr_t[:, ::1] pointers = np.zeros((2, max_targets), np.uintp)

    cdef Tile tile
    tile.width, tile.lr, tile.max_shift = width, lr, max_shift
    tile.targets, tile.upcoming = <float **>&pointers[0, 0], <float **>&pointers[1, 0]
    tile.panel = <float *>((<uintptr_t>&floats[0] + 63) // 64 * 64)
    tile.saved = tile.panel + TILE * width
    tile.weights = tile.saved + TILE * width
    tile.scores = tile.weights + TILE * max_targets
    tile.negative_weight = <float>negatives / n_shared
    tile.n_upcoming, tile.loss, tile.n_pairs = 0, 0, 0
    cdef Pass work = Pass(
        &walks[0, 0], &lengths[0], &radii[0], &pool[0, 0], <float **>&center_rows[0], <float **>&context_rows[0],
        tile.scores + TILE * max_targets, walks.shape[0], walks.shape[1], pool.shape[1], n_uses, lag,
    )

    cdef Place place = following(&work, Place(0, -TILE, -1))
    cdef bint measure
    with nogil:
        while place.walk < work.n_walks and not flag_is_set(&stop[0]):
            fill_rows(&tile, &work, place)
            measure = place.number % loss_every == 0
            place = following(&work, place)
            if place.walk < work.n_walks:
                list_upcoming(&tile, &work, place)
            step(&tile, measure)
    return tile.loss, tile.n_pairs
