/* Part of tile_body.h: a tile's three matrix products, for AVX-512.
 *
 * Its 32 registers hold a block of columns of all the centres, so the centres need no saved copy, and a tile's rows
 * then nearly fit a 32 KiB cache. A row may end in half a vector, which is read and written through a mask. */

#define WIDE 16
#define ALL_LANES ((__mmask16)0xFFFF)

INLINE __mmask16 lanes_from(ptrdiff_t d, ptrdiff_t width) { return width - d < WIDE ? 0x00FF : ALL_LANES; }

/* Each group of four lanes in the result holds that group's sums in a, b, c and d. */
INLINE __m512 sum_quads(__m512 a, __m512 b, __m512 c, __m512 d) {
    const __m512 ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const __m512 cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    return _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
}

/* The sum of the lanes of each of TILE vectors. */
INLINE void sum_each(const __m512 *vectors, float *sums) {
    UNROLL for (int i = 0; i < TILE; i += 4) {
        const __m512 quads = sum_quads(vectors[i], vectors[i + 1], vectors[i + 2], vectors[i + 3]);
        const __m256 halves = _mm512_castps512_ps256(quads) + _mm512_extractf32x8_ps(quads, 1);
        _mm_storeu_ps(sums + i, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
    }
}

/* A vector of the panel holds four columns of four centres. */
INLINE void pack_centers(const Tile *t) {
    const ptrdiff_t width = t->width;
    for (int i = 0; i < TILE; i += 4) {
        const float *const rows[4] = {t->centers[i], t->centers[i + 1], t->centers[i + 2], t->centers[i + 3]};
        float *panel = t->panel + i * 4;
        for (ptrdiff_t d = 0; d < width; d += WIDE, panel += WIDE * TILE) {
            __m512 x[4];
            UNROLL for (int k = 0; k < 4; k++) x[k] = _mm512_maskz_loadu_ps(lanes_from(d, width), rows[k] + d);
            const __m512 low[2] = {_mm512_shuffle_f32x4(x[0], x[1], 0x44), _mm512_shuffle_f32x4(x[2], x[3], 0x44)};
            const __m512 high[2] = {_mm512_shuffle_f32x4(x[0], x[1], 0xEE), _mm512_shuffle_f32x4(x[2], x[3], 0xEE)};
            _mm512_store_ps(panel, _mm512_shuffle_f32x4(low[0], low[1], 0x88));
            _mm512_store_ps(panel + 4 * TILE, _mm512_shuffle_f32x4(low[0], low[1], 0xDD));
            _mm512_store_ps(panel + 8 * TILE, _mm512_shuffle_f32x4(high[0], high[1], 0x88));
            _mm512_store_ps(panel + 12 * TILE, _mm512_shuffle_f32x4(high[0], high[1], 0xDD));
        }
    }
}

/* The scores of n targets from j on. */
INLINE void score_targets(Tile *t, ptrdiff_t j, const int n) {
    const __m512i by_target = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const ptrdiff_t width = t->width;
    const float *panel = t->panel, *rows[2 * GROUP];
    __m512 sums[2 * GROUP][2] = {{{0}}};
    UNROLL for (int g = 0; g < n; g++) rows[g] = t->targets[j + g];
    NAME(fetch_next)(t);
    _Pragma("GCC unroll 2") for (ptrdiff_t d = 0; d < width; d += 4) {
        const __m512 first = _mm512_load_ps(panel + d * TILE), second = _mm512_load_ps(panel + d * TILE + WIDE);
        UNROLL for (int g = 0; g < n; g++) {
            const __m512 x = _mm512_broadcast_f32x4(_mm_loadu_ps(rows[g] + d));
            sums[g][0] = _mm512_fmadd_ps(x, first, sums[g][0]);
            sums[g][1] = _mm512_fmadd_ps(x, second, sums[g][1]);
        }
    }
    UNROLL for (int g = 0; g < n; g += 2) {
        const __m512 quads = sum_quads(sums[g][0], sums[g][1], sums[g + 1][0], sums[g + 1][1]);
        const __m512 scores = _mm512_permutexvar_ps(by_target, quads);
        if (g + 1 < n) _mm512_storeu_ps(t->scores + (j + g) * TILE, scores);
        else _mm256_storeu_ps(t->scores + (j + g) * TILE, _mm512_castps512_ps256(scores));
    }
}

INLINE void NAME(score_tile)(Tile *t) {
    ptrdiff_t j = 0;
    pack_centers(t);
    for (; j + 2 * GROUP <= t->n_targets; j += 2 * GROUP) score_targets(t, j, 2 * GROUP);
    if (j < t->n_targets) score_targets(t, j, GROUP);
}

/* The centres' moves in n vectors of columns. They go into the panel, which is free once the scores are in. */
INLINE void sum_block_moves(Tile *t, ptrdiff_t d, const int n, __mmask16 lanes) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives;
    float *const *targets = t->targets;
    const float *steps = t->weights;
    __m512 sums[TILE][2] = {{{0}}};
    for (ptrdiff_t j = 0; j < n_real; j++, steps += TILE) {
        if (j % 16 == 0) NAME(fetch_next)(t);
        __m512 x[2];
        UNROLL for (int v = 0; v < n; v++) x[v] = _mm512_maskz_loadu_ps(lanes, targets[j] + d + v * WIDE);
        UNROLL for (int i = 0; i < TILE; i++) {
            const __m512 step = _mm512_set1_ps(steps[i]);
            UNROLL for (int v = 0; v < n; v++) sums[i][v] = _mm512_fmadd_ps(step, x[v], sums[i][v]);
        }
    }
    float *moves = t->panel + d * TILE;
    UNROLL for (int v = 0; v < n; v++) {
        UNROLL for (int i = 0; i < TILE; i++) _mm512_store_ps(moves + (v * TILE + i) * WIDE, sums[i][v]);
    }
}

INLINE void NAME(sum_center_moves)(Tile *t, float *moved, float *length) {
    const ptrdiff_t width = t->width;
    ptrdiff_t d = 0;
    for (; d + 2 * WIDE <= width; d += 2 * WIDE) sum_block_moves(t, d, 2, ALL_LANES);
    for (; d < width; d += WIDE) sum_block_moves(t, d, 1, lanes_from(d, width));

    __m512 move_squares[TILE] = {{0}}, center_squares[TILE] = {{0}};
    for (d = 0; d < width; d += WIDE) {
        UNROLL for (int i = 0; i < TILE; i++) {
            const __m512 move = _mm512_load_ps(t->panel + d * TILE + i * WIDE);
            const __m512 center = _mm512_maskz_loadu_ps(lanes_from(d, width), t->centers[i] + d);
            move_squares[i] = _mm512_fmadd_ps(move, move, move_squares[i]);
            center_squares[i] = _mm512_fmadd_ps(center, center, center_squares[i]);
        }
    }
    sum_each(move_squares, moved);
    sum_each(center_squares, length);
}

/* Moves n vectors of columns. Rows are added to one at a time, since a node may stand twice in a tile. */
INLINE void move_block(Tile *t, const float *shrink, ptrdiff_t d, const int n, __mmask16 lanes) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives;
    float *const *outs = t->target_outs;
    const float *steps = t->weights, *moves = t->panel + d * TILE;
    __m512 centers[TILE][2];
    UNROLL for (int i = 0; i < TILE; i++) {
        UNROLL for (int v = 0; v < n; v++)
            centers[i][v] = _mm512_maskz_loadu_ps(lanes, t->centers[i] + d + v * WIDE) * shrink[i];
    }
    UNROLL for (int i = 0; i < TILE; i++) {
        float *out = t->center_outs[i] + d;
        UNROLL for (int v = 0; v < n; v++) {
            const __m512 move = _mm512_load_ps(moves + (v * TILE + i) * WIDE) * shrink[i];
            _mm512_mask_storeu_ps(out + v * WIDE, lanes, _mm512_maskz_loadu_ps(lanes, out + v * WIDE) + move);
        }
    }
    for (ptrdiff_t j = 0; j < n_real; j++, steps += TILE) {
        if (j % 16 == 0) NAME(fetch_next)(t);
        float *out = outs[j] + d;
        /* Two sums for each vector halve the chain of multiply-adds that wait for each other. */
        __m512 sums[2][2] = {{{0}}};
        UNROLL for (int i = 0; i < TILE; i++) {
            const __m512 step = _mm512_set1_ps(steps[i]);
            UNROLL for (int v = 0; v < n; v++) sums[i % 2][v] = _mm512_fmadd_ps(step, centers[i][v], sums[i % 2][v]);
        }
        UNROLL for (int v = 0; v < n; v++) {
            const __m512 row = _mm512_maskz_loadu_ps(lanes, out + v * WIDE);
            _mm512_mask_storeu_ps(out + v * WIDE, lanes, row + (sums[0][v] + sums[1][v]));
        }
    }
}

INLINE void NAME(move_tile)(Tile *t, const float *shrink) {
    const ptrdiff_t width = t->width;
    ptrdiff_t d = 0;
    for (; d + 2 * WIDE <= width; d += 2 * WIDE) move_block(t, shrink, d, 2, ALL_LANES);
    for (; d < width; d += WIDE) move_block(t, shrink, d, 1, lanes_from(d, width));
}

#undef WIDE
#undef ALL_LANES
