/* Plain steps on pairs that have nothing in common, under the sigmoid loss. A tile would score each of its centres with
 * the other pairs' contexts too, for nothing. buckets_body.h holds the code, compiled here for each instruction set. */
#ifndef PGLITE_BUCKETS_H
#define PGLITE_BUCKETS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "cpu.h"

#define GROUP_PAIRS 4     /* pairs that share their negatives */
#define GROUP_NEGATIVES 2
#define GROUPS_AHEAD 2    /* how far ahead rows are fetched */
#define LOSS_EVERY 61     /* the loss is measured on one group in so many */

/* Each array has the addresses of rows, up to the end of the last group and GROUPS_AHEAD more.
 * Pairs that follow each other come from one walk. So a group takes one from each quarter of them, and they meet
 * different negatives. */
typedef struct {
    float **centers, **contexts, **negatives;
    ptrdiff_t n_pairs, width;
    float rate;
    float negative_weight; /* what a negative counts for each pair */
    float max_shift;       /* how far one step may shift its own score */
    double loss, n_measured;
} PlainPairs;

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t iquad __attribute__((vector_size(16)));

static inline __attribute__((always_inline)) quad at_most(quad x, quad limit) {
    const iquad is_over = x > limit;
    return (quad)((is_over & (iquad)limit) | (~is_over & (iquad)x));
}

/* 1 / (1 + e^x), to about 1e-5. The exponent is capped so that steps stay clear of slow denormals. */
static inline __attribute__((always_inline)) quad share_left(quad x) {
    const quad most = {30, 30, 30, 30};
    const quad power = -at_most(-at_most(x * 1.44269504f, most), most);
    const quad shifted = power + 12582912.0f; /* 1.5 * 2^23: rounds to a whole number, held in the low bits */
    const quad f = power - (shifted - 12582912.0f);
    const quad fraction = 1 + f * (0.6931210f + f * (0.2402235f + f * (0.0559220f + f * 0.0096664f)));
    return 1 / (1 + fraction * (quad)(((iquad)shifted + 127) << 23));
}

static inline float softplus(float x) { return (x < 0 ? 0 : x) + logf(1 + expf(-fabsf(x))); }

#define LANES 4
#define NAME(name) name##_portable
#define TARGET
#include "buckets_body.h"

#if defined(__x86_64__)
#define LANES 8
#define NAME(name) name##_avx2
#define TARGET TARGET_AVX2
#include "buckets_body.h"

#define LANES 16
#define NAME(name) name##_avx512
#define TARGET TARGET_AVX512
#include "buckets_body.h"
#endif

static void train_plain_pairs(int instruction_set, PlainPairs *work) {
    if (instruction_set == AVX512 && work->width % 16) instruction_set = AVX2; /* Rows are padded to 8 floats only. */
    FOR_INSTRUCTION_SET(instruction_set, train_groups)(work);
}

#endif
