"""Cuts a pass of walks into tiles and trains them in place, through row addresses."""

cimport cython
from libc.stdint cimport int16_t, int32_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.stdlib cimport posix_memalign

from pglite._core.bits cimport flag_is_set
from pglite._core.cpu cimport instruction_set, runnable_kernels
from pglite._core.optimizers cimport Rule

import numpy as np

from pglite._core.optimizers import OPTIMIZERS


cdef extern from "tile.h" nogil:
    enum:
        TILE
        GROUP
        ROW_ALIGN
        NOISE
        CACHE_LINE
        SCRATCH_GRAIN

    ctypedef struct Side:
        int staged
        float **rows
        float **states
        const float *slot_parts
        float *slot_grads
        float *vectors
        float *moves

    ctypedef struct Tile:
        Py_ssize_t width, n_contexts, n_negatives, n_targets, n_kinds, n_upcoming, fetched_bytes, number
        int n_centers, n_before, radius, objective, softsign, narrow
        uint64_t rounding
        unsigned hidden_ids
        float *centers[8]
        int32_t center_nodes[8]
        float **targets
        float **center_outs
        float **target_outs
        float **upcoming
        int32_t *target_nodes
        int32_t *kinds
        const float *noise
        float *allowed
        float *shares
        float *kind_pairs
        float *views
        float *filler
        float *weights
        float *scores
        float *spare
        float *panel
        float *saved
        float *wide_row
        float negatives, margin, sharpness, lr, max_shift, decay
        Rule rule
        Side center_side, target_side
        double loss, n_measured, n_pairs

    ctypedef void (*TileKernel)(Tile *tile, int want_loss) noexcept nogil
    TileKernel tile_kernel(int instruction_set)


TILE_SIZE = TILE
ROW_ALIGNMENT = ROW_ALIGN
NOISE_STARTS = NOISE
LOSSES = ("sigmoid", "nce", "hinge")  # in the order of tile.h
KERNELS = runnable_kernels()

cdef enum:
    MOST_FETCHED_BYTES = 1024  # Further into a row, the hardware's own prefetching takes over.


cdef struct Pass:
    const int32_t *walks
    const int32_t *lengths
    const int32_t *radii
    const int32_t *pool
    Py_ssize_t n_walks, walk_length, n_fresh, n_uses, lag
    const int16_t *types  # of each node
    const uint8_t *allowed  # [centre's type][context's type], or NULL
    Py_ssize_t n_types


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


cdef inline Py_ssize_t context_shift(Py_ssize_t radius) noexcept nogil:
    """With a radius of 0, a walk is one tile of centres, and each has a single context, which lies TILE places on."""
    return 0 if radius else TILE


cdef inline void fill_rows(Tile *tile, const Pass *work, Place place) noexcept nogil:
    cdef const int32_t *walk = work.walks + place.walk * work.walk_length
    cdef const int32_t *negatives
    cdef int32_t *nodes = tile.target_nodes
    cdef Py_ssize_t length = work.lengths[place.walk], radius = work.radii[place.number], n = 0, i, use
    tile.n_centers = min(<Py_ssize_t>TILE, length - place.start)
    for i in range(tile.n_centers):
        tile.center_nodes[i] = walk[place.start + i]
        tile.centers[i] = tile.center_side.rows[walk[place.start + i]]
    for i in range(tile.n_centers, TILE):
        tile.center_nodes[i] = -1
        tile.centers[i] = tile.center_outs[i] = tile.filler
    for i in range(max(0, place.start - radius), min(length, place.start + TILE + radius)):
        nodes[n] = walk[i + context_shift(radius)]
        n += 1
    tile.n_contexts = n
    for use in range(work.n_uses):
        negatives = work.pool + (place.number + use * work.lag) * work.n_fresh
        for i in range(work.n_fresh):
            nodes[n + i] = negatives[i]
        n += work.n_fresh
    for i in range(n):
        tile.targets[i] = tile.target_side.rows[nodes[i]]
    for i in range(n, n + GROUP - 1):
        tile.targets[i] = tile.target_outs[i] = tile.filler
    tile.n_negatives = n - tile.n_contexts
    tile.n_targets = (n + GROUP - 1) // GROUP * GROUP
    tile.n_before = min(radius, place.start)
    tile.radius = radius
    tile.number = place.number


cdef inline void fill_kinds(Tile *tile, const Pass *work, int32_t *kind_of_type) noexcept nogil:
    """`kind_of_type` is all -1, before and after."""
    cdef Py_ssize_t i, j, kind, own, n_real = tile.n_contexts + tile.n_negatives
    tile.n_kinds = 0
    for j in range(tile.n_contexts):
        own = work.types[tile.target_nodes[j]]
        if kind_of_type[own] < 0:
            kind = kind_of_type[own] = tile.n_kinds
            tile.n_kinds += 1
            for i in range(TILE):
                tile.allowed[kind * TILE + i] = i < tile.n_centers and (
                    work.allowed == NULL or work.allowed[work.types[tile.center_nodes[i]] * work.n_types + own]
                )
        tile.kinds[j] = kind_of_type[own]
    for j in range(tile.n_contexts, n_real):
        kind = kind_of_type[work.types[tile.target_nodes[j]]]
        tile.kinds[j] = kind if kind >= 0 else tile.n_kinds
    for j in range(tile.n_contexts):
        kind_of_type[work.types[tile.target_nodes[j]]] = -1
    cdef int count
    for kind in range(tile.n_kinds):
        count = 0
        for j in range(tile.n_contexts, n_real):
            count += tile.kinds[j] == kind
        tile.shares[kind] = tile.negatives / max(count, 1)
    tile.shares[tile.n_kinds] = 0


cdef inline void list_upcoming(Tile *tile, const Pass *work, Place place) noexcept nogil:
    """List the rows of the tile at `place` that the one before it will not have brought into the cache."""
    cdef const int32_t *walk = work.walks + place.walk * work.walk_length
    cdef const int32_t *negatives = work.pool + (place.number + (work.n_uses - 1) * work.lag) * work.n_fresh
    cdef Py_ssize_t length = work.lengths[place.walk], n = 0, i
    cdef Py_ssize_t first = place.start + work.radii[place.number - 1] if place.start else 0
    for i in range(work.n_fresh):
        tile.upcoming[n] = tile.target_side.rows[negatives[i]]
        n += 1
    for i in range(first, min(length, place.start + TILE + work.radii[place.number])):
        tile.upcoming[n] = tile.target_side.rows[walk[i + context_shift(work.radii[place.number])]]
        n += 1
    for i in range(place.start, min(length, place.start + TILE)):
        tile.upcoming[n] = tile.center_side.rows[walk[i]]
        n += 1
        if tile.center_side.slot_parts != NULL:
            tile.upcoming[n] = <float *>tile.center_side.slot_parts + walk[i] * tile.width
            n += 1
    tile.n_upcoming = n


def negative_types(const int32_t[:, ::1] walks, const int32_t[::1] lengths, const int32_t[::1] radii,
                   const int16_t[::1] types, Py_ssize_t n_types, Py_ssize_t n_fresh, Py_ssize_t n_before):
    """The type to draw each negative from. Row n_before + t takes the types of tile t's contexts in turn."""
    result = np.full((radii.shape[0] + n_before, n_fresh), types[walks[0, 0]], np.int16)
    cdef int16_t[:, ::1] wanted = result
    cdef int16_t[::1] present = np.empty(n_types, np.int16)
    cdef Py_ssize_t[::1] seen_in = np.full(n_types, -1, np.intp)
    cdef Pass work
    work.lengths, work.n_walks = &lengths[0], walks.shape[0]
    cdef Place place = following(&work, Place(0, -TILE, -1))
    cdef Py_ssize_t i, n, own, radius
    with nogil:
        while place.walk < work.n_walks:
            n, radius = 0, radii[place.number]
            for i in range(max(0, place.start - radius), min(lengths[place.walk], place.start + TILE + radius)):
                own = types[walks[place.walk, i]]
                if seen_in[own] != place.number:
                    seen_in[own], present[n] = place.number, own
                    n += 1
            own = place.number % n
            for i in range(n_fresh):
                wanted[n_before + place.number, i] = present[own]
                own = own + 1 if own + 1 < n else 0
            place = following(&work, place)
    result[:n_before] = result[np.minimum(np.arange(n_before) + n_before, len(result) - 1)]
    return result


@cython.no_gc_clear  # The list of blocks must still be there for __dealloc__.
cdef class Scratch:
    """Zeroed memory in whole cache lines, which lives as long as this object.

    Each array takes a block of its own, since AddressSanitizer cannot see an overflow from one part of a block into
    the next.
    """

    cdef list blocks

    def __cinit__(self):
        self.blocks = []

    def __dealloc__(self):
        for address in self.blocks:
            free(<void *><uintptr_t>address)

    cdef void *take(self, Py_ssize_t n_bytes) except NULL:
        cdef void *block = NULL
        n_bytes = (n_bytes + SCRATCH_GRAIN - 1) // SCRATCH_GRAIN * SCRATCH_GRAIN
        if posix_memalign(&block, CACHE_LINE, n_bytes):
            raise MemoryError(f"cannot allocate {n_bytes:,} bytes")
        self.blocks.append(<uintptr_t>block)
        return memset(block, 0, n_bytes)

    cdef float **pointers(self, Py_ssize_t n) except NULL:
        return <float **>self.take(n * sizeof(float *))

    cdef int32_t *integers(self, Py_ssize_t n) except NULL:
        return <int32_t *>self.take(n * sizeof(int32_t))

    cdef float *floats(self, Py_ssize_t n) except NULL:
        return <float *>self.take(n * sizeof(float))


cdef Side make_side(given, bint staged, Py_ssize_t n_floats, Scratch scratch) except *:
    cdef const uintptr_t[::1] rows = given.rows, states = given.states
    cdef float[:, ::1] parts = given.slot_parts, grads = given.slot_grads
    cdef Side side = Side(staged or parts is not None, <float **>&rows[0], NULL, NULL, NULL, NULL, NULL)
    if states is not None:
        side.states = <float **>&states[0]
    if parts is not None:
        side.slot_parts, side.slot_grads = &parts[0, 0], &grads[0, 0]
    if side.staged:
        side.vectors, side.moves = scratch.floats(n_floats), scratch.floats(n_floats)
    return side


def train(given, centers, targets, method, const uint8_t[::1] stop):
    """Train one pass without locks. Returns (loss, measured pairs, all pairs), or early once stop[0] is set.

    The arguments are a Pass, two Sides and a Method of pglite.training. Tile t takes the contexts within radii[t], and
    as negatives the rows t, t + lag... of `pool`, `n_uses` of them. The loss is summed over every `loss_every`-th tile.
    """
    cdef TileKernel step = tile_kernel(instruction_set(method.kernel))
    cdef const int32_t[:, ::1] walks = given.walks, pool = given.pool
    cdef const int32_t[::1] lengths = given.lengths, radii = given.radii
    cdef const uint8_t[::1] hidden = given.hidden_ids, has_slots = centers.has_slots
    cdef const uint8_t[:, ::1] allowed = method.allowed
    cdef const float[::1] noise = given.noise
    cdef bint by_kind = given.types is not None or method.loss != "sigmoid" or noise is not None
    cdef const int16_t[::1] types = np.zeros(len(targets.rows), np.int16) if given.types is None else given.types
    cdef Pass work = Pass(
        &walks[0, 0], &lengths[0], &radii[0], &pool[0, 0], walks.shape[0], walks.shape[1], pool.shape[1],
        method.n_uses, given.lag, &types[0], NULL, method.n_types,
    )
    if allowed is not None:
        work.allowed = &allowed[0, 0]
    cdef int32_t[::1] kind_of_type = np.full(work.n_types, -1, np.int32)

    cdef Py_ssize_t width = (method.dim + ROW_ALIGN - 1) // ROW_ALIGN * ROW_ALIGN
    cdef Py_ssize_t most = 4 * TILE + 2 * int(np.max(radii)) + work.n_uses * work.n_fresh + GROUP  # targets
    cdef bint is_sgd = method.optimizer == "sgd"
    cdef bint narrow = method.precision == 16
    cdef bint staged = narrow or not is_sgd or method.softsign or method.clip or noise is not None
    cdef Scratch scratch = Scratch()
    cdef Tile *tile = <Tile *>scratch.take(sizeof(Tile))
    tile.width, tile.negatives, tile.softsign = width, method.negatives, method.softsign
    tile.objective, tile.margin, tile.sharpness = LOSSES.index(method.loss), method.margin, 1 / method.temperature
    tile.lr = method.pair_weight * (given.lr if is_sgd else -1)
    tile.max_shift, tile.decay = method.max_shift, method.weight_decay
    tile.rule = Rule(OPTIMIZERS.index(method.optimizer), method.dim, -1 if is_sgd else given.lr, method.clip)
    if narrow:
        tile.narrow, tile.rounding, tile.wide_row = True, given.rounding_seed, scratch.floats(width)
        # Rounding could carry a value past a bound that 16 bits do not hold, so the bound is cut to 16 bits too.
        tile.rule.clip = (np.float32(method.clip).view(np.uint32) & 0xFFFF0000).view(np.float32)
    tile.fetched_bytes = min(width * method.precision // 8, MOST_FETCHED_BYTES)
    tile.center_side = make_side(centers, staged or method.weight_decay, TILE * width, scratch)
    tile.target_side = make_side(targets, staged, most * width, scratch)
    tile.targets = scratch.pointers(most)
    tile.upcoming = scratch.pointers(most)
    tile.target_outs = scratch.pointers(most) if tile.target_side.staged else tile.targets
    tile.center_outs = scratch.pointers(TILE) if tile.center_side.staged else tile.centers
    tile.target_nodes = scratch.integers(most)
    tile.kinds = scratch.integers(most)
    tile.panel = scratch.floats(TILE * (width + ROW_ALIGN))
    tile.saved = scratch.floats(TILE * width)
    tile.weights = scratch.floats(TILE * most)
    tile.scores = scratch.floats(TILE * most)
    tile.allowed = scratch.floats(TILE * most)
    tile.kind_pairs = scratch.floats(TILE * most)
    tile.shares = scratch.floats(most)
    tile.spare = scratch.floats(3 * TILE * most)
    tile.filler = scratch.floats(width)
    if noise is not None:
        tile.noise, tile.views = &noise[0], scratch.floats(most * width)

    cdef Place place = following(&work, Place(0, -TILE, -1))
    cdef Py_ssize_t i, loss_every = method.loss_every
    cdef bint hides = hidden is not None
    with nogil:
        while place.walk < work.n_walks and not flag_is_set(&stop[0]):
            fill_rows(tile, &work, place)
            if by_kind:
                fill_kinds(tile, &work, &kind_of_type[0])
            if hides:
                tile.hidden_ids = 0
                for i in range(tile.n_centers):
                    tile.hidden_ids |= hidden[place.number] & has_slots[tile.center_nodes[i]] << i
            place = following(&work, place)
            if place.walk < work.n_walks:
                list_upcoming(tile, &work, place)
            step(tile, tile.number % loss_every == 0)
    return tile.loss, tile.n_measured, tile.n_pairs
