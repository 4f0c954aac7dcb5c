/* Part of tile_body.h: a tile's three matrix products, for four or eight lanes. Each keeps twelve sums in registers. */

/* The panel interleaves the centres four columns at a time, in the order that sum4 puts right. */
INLINE void NAME(pack)(const Tile *t) {
    float *panel = t->panel, *saved = t->saved;
    const ptrdiff_t width = t->width;
    UNROLL for (int i = 0; i < TILE; i++) {
        const float *center = t->centers[i];
        int place = LANES == 8 ? i % 4 * 2 + i / 4 : i;
        for (ptrdiff_t d = 0; d < width; d += LANES) {
            AT(saved + d * TILE + i * LANES) = AT(center + d);
            UNROLL for (int e = 0; e < LANES; e += 4) memcpy(panel + (d + e) * TILE + place * 4, center + d + e, 16);
        }
    }
}

INLINE void NAME(score)(Tile *t, ptrdiff_t j) {
    NAME(fetch_next)(t);
    float *const *rows = t->targets + j;
    for (int half = 0; half < TILE; half += LANES) {
        const float *panel = t->panel + half * 4;
        vec sums[GROUP][4] = {{{0}}};
        for (ptrdiff_t d = 0; d < t->width; d += 4) {
            vec x[GROUP];
            UNROLL for (int g = 0; g < GROUP; g++) x[g] = NAME(repeat4)(rows[g] + d);
            UNROLL for (int k = 0; k < 4; k++) {
                vec c = AT(panel + d * TILE + k * LANES);
                KEEP(c);
                UNROLL for (int g = 0; g < GROUP; g++) sums[g][k] += x[g] * c;
            }
        }
        UNROLL for (int g = 0; g < GROUP; g++) AT(t->scores + (j + g) * TILE + half) = NAME(sum4)(sums[g]);
    }
}

/* Four centres by n vectors. */
INLINE void NAME(sum_moves)(Tile *t, int first, ptrdiff_t d, const int n) {
    NAME(fetch_next)(t);
    vec sums[4][3] = {{{0}}};
    const float *steps = t->weights + first;
    float *moves = t->panel; /* free once the scores are in */
    for (ptrdiff_t j = 0; j < t->n_targets; j++, steps += TILE) {
        const float *row = t->targets[j] + d;
        vec x[3];
        UNROLL for (int v = 0; v < n; v++) x[v] = AT(row + v * LANES);
        UNROLL for (int i = 0; i < 4; i++) {
            vec step = NAME(splat)(steps[i]);
            UNROLL for (int v = 0; v < n; v++) sums[i][v] += step * x[v];
        }
    }
    UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int v = 0; v < n; v++) AT(moves + (d + v * LANES) * TILE + (first + i) * LANES) = sums[i][v];
    }
}

/* Each centre's squared length, from `moves` or `saved`. */
INLINE void NAME(square_rows)(const float *rows, ptrdiff_t width, float *squares) {
    vec sums[TILE] = {{0}};
    for (const float *stop = rows + width * TILE; rows < stop; rows += TILE * LANES) {
        UNROLL for (int i = 0; i < TILE; i++) sums[i] += AT(rows + i * LANES) * AT(rows + i * LANES);
    }
    UNROLL for (int i = 0; i < TILE; i += 4) {
        vec four = NAME(sum4)(sums + i);
        UNROLL for (int k = 0; k < 4; k++) squares[i + k] = LANES == 8 ? four[k] + four[k + LANES - 4] : four[k];
    }
}

/* Shrinking a saved centre shrinks its share of the targets' moves too. */
INLINE void NAME(move_centers)(const Tile *t, const float *shrink) {
    const float *moves = t->panel;
    float *saved = t->saved;
    const ptrdiff_t width = t->width;
    for (int i = 0; i < TILE; i++) {
        float *center = t->center_outs[i];
        const float share = shrink[i];
        for (ptrdiff_t d = 0; d < width; d += LANES) AT(center + d) += AT(moves + d * TILE + i * LANES) * share;
        if (share < 1)
            for (ptrdiff_t d = 0; d < width; d += LANES) AT(saved + d * TILE + i * LANES) *= share;
    }
}

/* GROUP targets by n vectors. Rows are added to one at a time, since a node may stand twice in a tile. */
INLINE void NAME(move_targets)(float *const *rows, const float *steps, const float *saved, ptrdiff_t d, const int n) {
    vec sums[GROUP][4] = {{{0}}};
    _Pragma("GCC unroll 1") for (int i = 0; i < TILE; i++) {
        vec step[GROUP];
        UNROLL for (int g = 0; g < GROUP; g++) step[g] = NAME(splat)(steps[g * TILE + i]);
        UNROLL for (int v = 0; v < n; v++) {
            vec c = AT(saved + (d + v * LANES) * TILE + i * LANES);
            KEEP(c);
            UNROLL for (int g = 0; g < GROUP; g++) sums[g][v] += step[g] * c;
        }
    }
    UNROLL for (int g = 0; g < GROUP; g++) {
        UNROLL for (int v = 0; v < n; v++) AT(rows[g] + d + v * LANES) += sums[g][v];
    }
}

/* The score of every target with every centre. */
INLINE void NAME(score_tile)(Tile *t) {
    NAME(pack)(t);
    for (ptrdiff_t j = 0; j < t->n_targets; j += GROUP) NAME(score)(t, j);
}

/* Each centre's move, and the squared lengths of that move and of the centre. */
INLINE void NAME(sum_center_moves)(Tile *t, float *moved, float *length) {
    const ptrdiff_t width = t->width;
    ptrdiff_t d;
    /* Blocks of three vectors, ending in two blocks of two instead of a slow block of one. */
    for (d = 0; width - d >= 3 * LANES && width - d != 4 * LANES; d += 3 * LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 3);
    for (; width - d >= 2 * LANES; d += 2 * LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 2);
    for (; d < width; d += LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 1);
    NAME(square_rows)(t->panel, width, moved);
    NAME(square_rows)(t->saved, width, length);
}

/* Add both sides' moves to their outs. Each centre's steps are scaled by its `shrink`. */
INLINE void NAME(move_tile)(Tile *t, const float *shrink) {
    const ptrdiff_t width = t->width;
    NAME(move_centers)(t, shrink);
    for (ptrdiff_t j = 0; j < t->n_targets; j += GROUP) {
        float *const rows[GROUP] = {t->target_outs[j], t->target_outs[j + 1], t->target_outs[j + 2]};
        const float *steps = t->weights + j * TILE, *saved = t->saved;
        ptrdiff_t d = 0;
        NAME(fetch_next)(t);
        for (; width - d >= 4 * LANES; d += 4 * LANES) NAME(move_targets)(rows, steps, saved, d, 4);
        for (; d < width; d += LANES) NAME(move_targets)(rows, steps, saved, d, 1);
    }
}
