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
    ptrdiff_t width; /* floats in a padded row */
    float *centers[TILE];
    float **targets;      /* contexts, then negatives, then filler of weight zero */
    ptrdiff_t n_contexts;
    ptrdiff_t n_targets;  /* a multiple of GROUP */
    float *weights;       /* [n_targets][TILE]: how often each pair counts; overwritten with its step */
    float lr;
    float max_shift;      /* how far one step may shift the scores of a centre */
    float **upcoming;     /* rows of the next tile, to prefetch */
    ptrdiff_t n_upcoming;
    float *scores;        /* scratch, [n_targets][TILE] */
    float *panel, *saved; /* scratch, TILE * width each */
} Tile;

/* Returns the tile's weighted loss before the step if `want_loss`, else 0. */
typedef double (*TileKernel)(Tile *tile, int want_loss);

#define LANES 4
#define NAME(name) name##_portable
#define TARGET
#include "tile_body.h"

#if defined(__x86_64__) && !defined(PGLITE_NO_X86)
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
