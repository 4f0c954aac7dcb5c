/* Included by tile.h with LANES, NAME and TARGET set. Written in the vector extensions of GCC and Clang, so that
 * four lanes become SSE2 or NEON. Each of the three matrix products keeps twelve accumulators in registers. */

#define vec NAME(vec)
#define ivec NAME(ivec)
#define INLINE static inline __attribute__((always_inline)) TARGET
#define AT(pointer) (*(vec *)(pointer))
#define UNROLL _Pragma("GCC unroll 8")

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));

#if LANES == 8
#define KEEP(x) __asm__("" : "+x"(x)) /* or the compiler loads x again for each use, and loads set the pace */
INLINE vec NAME(splat)(float x) { return _mm256_set1_ps(x); }
INLINE vec NAME(repeat4)(const float *p) { return _mm256_broadcast_ps((const __m128 *)p); }
INLINE vec NAME(sum4)(const vec *a) { return _mm256_hadd_ps(_mm256_hadd_ps(a[0], a[1]), _mm256_hadd_ps(a[2], a[3])); }
INLINE vec NAME(cap)(vec x, float limit) { return _mm256_min_ps(_mm256_set1_ps(limit), x); }
#else
#define KEEP(x)
INLINE vec NAME(splat)(float x) { return (vec){x, x, x, x}; }
INLINE vec NAME(repeat4)(const float *p) { return AT(p); }
INLINE vec NAME(sum4)(const vec *a) {
    vec sums;
    UNROLL for (int k = 0; k < 4; k++) sums[k] = (a[k][0] + a[k][1]) + (a[k][2] + a[k][3]);
    return sums;
}
INLINE vec NAME(cap)(vec x, float limit) {
    ivec over = x > NAME(splat)(limit);
    return (vec)((over & (ivec)NAME(splat)(limit)) | (~over & (ivec)x));
}
#endif

/* One row between blocks of arithmetic: issued in one burst, prefetches would wait for each other's miss buffers. */
INLINE void NAME(fetch_next)(Tile *t) {
    if (!t->n_upcoming) return;
    const float *row = t->upcoming[--t->n_upcoming];
    for (ptrdiff_t d = 16; d < t->width && d < 256; d += 16) __builtin_prefetch(row + d, 0, 2);
}

#include "tile_losses.h"
#include "tile_stages.h"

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

/* A tile sums steps that pair-by-pair SGD would take in turn, each seeing the last, so it overshoots where they all
 * point one way: in a small component, round a hub, under a wide window. So estimate how far a centre's scores would
 * shift (their mean, weighted by step size), and shrink its steps until that is at most max_shift. */
INLINE void NAME(bound_steps)(const Tile *t, float *shrink) {
    float moved[TILE], length[TILE], total[TILE], squared[TILE];
    NAME(square_rows)(t->panel, t->width, moved);
    NAME(square_rows)(t->saved, t->width, length);
    for (int half = 0; half < TILE; half += LANES) {
        vec sum = {0}, squares = {0};
        for (ptrdiff_t j = 0; j < t->n_targets; j++) {
            vec step = AT(t->weights + j * TILE + half);
            sum += NAME(magnitude)(step);
            squares += step * step;
        }
        AT(total + half) = sum;
        AT(squared + half) = squares;
    }
    UNROLL for (int i = 0; i < TILE; i++) {
        int n_copies = 0;
        UNROLL for (int other = 0; other < TILE; other++) n_copies += t->center_nodes[other] == t->center_nodes[i];
        /* Where a centre repeats, its contexts repeat about as often. */
        float shift = n_copies * (moved[i] + n_copies * length[i] * squared[i]), allowed = t->max_shift * total[i];
        shrink[i] = t->lr > 0 && shift > allowed ? allowed / shift : 1;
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

/* Score the weighed pairs, and add each side's moves to its outs. */
static TARGET void NAME(train_pairs)(Tile *t, int objective, int measure) {
    const ptrdiff_t width = t->width;
    ptrdiff_t d;
    float shrink[TILE];

    NAME(pack)(t);
    for (ptrdiff_t j = 0; j < t->n_targets; j += GROUP) NAME(score)(t, j);
    if (objective == SIGMOID) NAME(sigmoid_steps)(t, measure);
    else if (objective == NCE) NAME(nce_steps)(t, measure);
    else NAME(hinge_steps)(t, measure);

    /* Blocks of three vectors, ending in two blocks of two instead of a slow block of one. */
    for (d = 0; width - d >= 3 * LANES && width - d != 4 * LANES; d += 3 * LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 3);
    for (; width - d >= 2 * LANES; d += 2 * LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 2);
    for (; d < width; d += LANES)
        for (int i = 0; i < TILE; i += 4) NAME(sum_moves)(t, i, d, 1);
    NAME(bound_steps)(t, shrink);
    NAME(move_centers)(t, shrink);

    for (ptrdiff_t j = 0; j < t->n_targets; j += GROUP) {
        float *const rows[GROUP] = {t->target_outs[j], t->target_outs[j + 1], t->target_outs[j + 2]};
        const float *steps = t->weights + j * TILE, *saved = t->saved;
        NAME(fetch_next)(t);
        for (d = 0; width - d >= 4 * LANES; d += 4 * LANES) NAME(move_targets)(rows, steps, saved, d, 4);
        for (; d < width; d += LANES) NAME(move_targets)(rows, steps, saved, d, 1);
    }
}

static TARGET void NAME(step)(Tile *t, int measure) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives;
    const Side *centers = &t->center_side, *targets = &t->target_side;

    /* The first line of every row at once, so that the page walks overlap. On a large graph they are the main cost. */
    for (ptrdiff_t j = t->n_upcoming; j--;) __builtin_prefetch(t->upcoming[j], 0, 2);
    const float n_pairs = t->n_kinds ? NAME(weigh_kinds)(t) : NAME(weigh)(t);
    t->n_pairs += n_pairs;
    if (measure) t->n_measured += n_pairs;

    if (centers->staged)
        NAME(stage)(t, centers, t->center_nodes, t->n_centers, t->hidden_ids, t->centers, t->center_outs);
    if (targets->staged) NAME(stage)(t, targets, t->target_nodes, n_real, 0, t->targets, t->target_outs);
    NAME(train_pairs)(t, t->objective, measure);
    if (t->noise) {
        NAME(make_views)(t);
        NAME(train_pairs)(t, NCE, measure);
    }
    if (centers->staged) NAME(unstage)(t, centers, t->center_nodes, t->n_centers, t->hidden_ids, t->decay);
    if (targets->staged) NAME(unstage)(t, targets, t->target_nodes, n_real, 0, 0);
    while (t->n_upcoming) NAME(fetch_next)(t);
}

#undef vec
#undef ivec
#undef INLINE
#undef AT
#undef KEEP
#undef UNROLL
#undef LANES
#undef NAME
#undef TARGET
