/* The skip-gram kernel: one SGD step on a tile of TILE centres against its contexts and shared negatives.
 * tile_body.h holds the code, compiled here once for each instruction set. */
#ifndef PGLITE_TILE_H
#define PGLITE_TILE_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TILE 8      /* centres in a tile */
#define GROUP 3     /* targets that the register blocks take at a time */
#define ROW_ALIGN 8 /* rows are padded with zeros to a multiple of this many floats */

typedef struct {
    ptrdiff_t width;      /* floats in a padded row */
    float *centers[TILE]; /* n_centers of them, then a filler row of zeros */
    float **targets;      /* contexts in walk order, then negatives, then filler up to a multiple of GROUP */
    ptrdiff_t n_contexts, n_negatives, n_targets;
    int n_centers;
    int n_before;          /* contexts before the first centre's own */
    int radius;            /* a centre pairs with the contexts up to this far away */
    float negative_weight; /* what one negative counts for each pair of a centre */
    float lr;
    float max_shift;  /* how far one step may shift the scores of a centre */
    float **upcoming; /* rows of the next tile, to prefetch */
    ptrdiff_t n_upcoming;
    float *weights, *scores; /* scratch, [n_targets][TILE]; each pair's weight is overwritten with its step */
    float *panel, *saved;    /* scratch, TILE * width each */
    double loss, n_pairs;    /* running sums over the measured tiles, from before their step */
} Tile;

typedef void (*TileKernel)(Tile *tile, int measure);

#define LANES 4
#define NAME(name) name##_portable
#define TARGET
#include "tile_body.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define LANES 8
#define NAME(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#include "tile_body.h"

static TileKernel avx2_kernel(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? step_avx2 : NULL;
}
#else
static TileKernel avx2_kernel(void) { return NULL; }
#endif

#endif
