/* Included by tile.h with LANES, NAME, TARGET and PRODUCTS set. Written in the vector extensions of GCC and Clang,
 * so that four lanes become SSE2 or NEON. */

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
    const char *row = (const char *)t->upcoming[--t->n_upcoming];
    for (ptrdiff_t at = CACHE_LINE; at < t->fetched_bytes; at += CACHE_LINE) FETCH(row + at);
}

#include "tile_losses.h"
#include "tile_stages.h"
#include PRODUCTS

/* A tile sums steps that pair-by-pair SGD would take in turn, each seeing the last, so it overshoots where they all
 * point one way: in a small component, round a hub, under a wide window. So estimate how far a centre's scores would
 * shift (their mean, weighted by step size), and shrink its steps until that is at most max_shift. */
INLINE void NAME(bound_steps)(const Tile *t, const float *moved, const float *length, float *shrink) {
    float total[TILE], squared[TILE];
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

/* Score the weighed pairs, and add each side's moves to its outs. */
static TARGET void NAME(train_pairs)(Tile *t, int objective, int measure) {
    float moved[TILE], length[TILE], shrink[TILE];
    NAME(score_tile)(t);
    if (objective == SIGMOID) NAME(sigmoid_steps)(t, measure);
    else if (objective == NCE) NAME(nce_steps)(t, measure);
    else NAME(hinge_steps)(t, measure);
    NAME(sum_center_moves)(t, moved, length);
    NAME(bound_steps)(t, moved, length, shrink);
    NAME(move_tile)(t, shrink);
}

static TARGET void NAME(step)(Tile *t, int measure) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives;
    const Side *centers = &t->center_side, *targets = &t->target_side;

    /* The first line of every row at once, so that the page walks overlap. On a large graph they are the main cost. */
    for (ptrdiff_t j = t->n_upcoming; j--;) FETCH(t->upcoming[j]);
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
#undef PRODUCTS
