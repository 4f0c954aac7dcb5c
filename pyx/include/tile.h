/* The skip-gram kernel: one step on a tile of TILE centres against its contexts and shared negatives.
 * tile_body.h holds the code, compiled here once for each instruction set. */
#ifndef PGLITE_TILE_H
#define PGLITE_TILE_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "bfloat16.h"
#include "cpu.h"
#include "optimizers.h"

#define TILE 8      /* centres in a tile */
#define GROUP 3     /* targets that the register blocks take at a time */
#define ROW_ALIGN 8 /* rows are padded with zeros to a multiple of this many floats */
#define NOISE 4096  /* places at which a view's noise can start */

/* Scratch is rounded up to whole cache lines, so that no two threads write to one. Under AddressSanitizer it is not,
 * since the spare bytes would hide a small overflow. */
#define CACHE_LINE 64
#ifdef __SANITIZE_ADDRESS__
#define SCRATCH_GRAIN 1
#else
#define SCRATCH_GRAIN CACHE_LINE
#endif

enum { SIGMOID, NCE, HINGE };

/* The centres or the targets of a pass, by pass-local node number.
 * A staged side is copied out as vectors, and its moves are collected and then applied. The other is moved in place. */
typedef struct {
    int staged;
    float **rows, **states;
    const float *slot_parts; /* [n_nodes][width], or NULL */
    float *slot_grads;       /* the same shape */
    float *vectors, *moves;  /* scratch, a row for each place in a tile */
} Side;

typedef struct {
    ptrdiff_t width;      /* floats in a padded row */
    float *centers[TILE]; /* n_centers of them, then a filler row of zeros */
    float **targets;      /* contexts in walk order, then negatives, then filler up to a multiple of GROUP */
    float **center_outs, **target_outs; /* where their moves are added */
    int32_t center_nodes[TILE], *target_nodes;
    ptrdiff_t n_contexts, n_negatives, n_targets;
    int n_centers;
    int n_before;    /* contexts before the first centre's own */
    int radius;      /* a centre pairs with the contexts up to this far away */
    float negatives; /* what all the negatives count for each pair of a centre */

    /* A kind is a node type among the contexts. A negative counts against the contexts of its kind only. */
    ptrdiff_t n_kinds; /* 0 in an untyped graph under the sigmoid loss, which needs none of this */
    int32_t *kinds;    /* of each target; n_kinds for a negative that matches no context */
    float *allowed;    /* [n_kinds][TILE]: 1 where a centre may pair with the kind */
    float *shares;     /* [n_kinds + 1]: what one negative counts for each pair */
    float *kind_pairs; /* scratch, [n_kinds + 1][TILE] */

    int objective, softsign;
    float margin, sharpness; /* of the hinge; one over the temperature of nce and simgcl */
    float lr;                /* -1 makes the moves gradients, for `rule` to apply */
    float max_shift;         /* how far one step may shift the scores of a centre */
    float decay;             /* each centre adds this times half its row's squared length to the loss */
    Rule rule;
    Side center_side, target_side;
    int narrow;        /* the rows hold bfloat16 values, so both sides are staged */
    uint64_t rounding; /* the state of the random stream that rounds them */
    float *wide_row;   /* scratch, for one of them as floats */
    unsigned hidden_ids; /* bit i: centre i is its slot part alone */

    const float *noise; /* for simgcl, or NULL: NOISE + width numbers in [0, 1) */
    ptrdiff_t number;   /* of the tile in its pass, which chooses the noise */
    float *views;       /* scratch, a row for each target */

    float *filler;
    float **upcoming; /* rows of the next tile, to prefetch */
    ptrdiff_t n_upcoming, fetched_bytes;
    float *weights, *scores; /* scratch, [n_targets][TILE]; each pair's weight is overwritten with its step */
    float *spare;            /* scratch, three times that */
    float *panel, *saved;    /* scratch, TILE * width each; the panel has room for ROW_ALIGN more columns */
    double loss, n_measured; /* running sums over the measured tiles, from before their step */
    double n_pairs;          /* over all tiles */
} Tile;

typedef void (*TileKernel)(Tile *tile, int measure);

#ifndef FETCH
#define FETCH(address) __builtin_prefetch(address, 0, 2)
#endif

#define LANES 4
#define NAME(name) name##_portable
#define TARGET
#define PRODUCTS "tile_products.h"
#include "tile_body.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define LANES 8
#define NAME(name) name##_avx2
#define TARGET TARGET_AVX2
#define PRODUCTS "tile_products.h"
#include "tile_body.h"

/* The losses hold one target's scores with all centres in a vector, so only the products take sixteen lanes. */
#define LANES 8
#define NAME(name) name##_avx512
#define TARGET TARGET_AVX512
#define PRODUCTS "tile_products_avx512.h"
#include "tile_body.h"
#endif

static TileKernel tile_kernel(int instruction_set) { return FOR_INSTRUCTION_SET(instruction_set, step); }

#endif
