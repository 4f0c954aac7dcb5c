/* A step of smoothing on rows of 16 bits, compiled for each instruction set. */
#ifndef PGLITE_SMOOTHING_H
#define PGLITE_SMOOTHING_H

#include <math.h>
#include <string.h>

#include "bfloat16.h"
#include "cpu.h"

#define NEIGHBORS_AHEAD 16
#define NARROW_NEIGHBORS_AHEAD 56 /* Rows of one or two cache lines need more of them on their way. */
#define USUAL_WIDTH 128
#define LINE_WIDTH 32 /* A block of columns from disk is often one cache line wide. */
#define SIGN_BIT 0x8000

typedef struct {
    const int64_t *offsets;
    const int32_t *neighbors;
    const float *weights; /* NULL stands for ones. */
    const double *strengths;
    int64_t n_entries;
    const bfloat16 *before;
    bfloat16 *after;
    ptrdiff_t width, stride;
    ptrdiff_t first; /* The lists, the strengths and `after` start with this node of `before`. */
    float own_share; /* A node keeps this much of its row, and takes the rest from its neighbours. */
    float sharpness; /* A neighbour's weight is multiplied by exp(sharpness * its dot product with the node). */
    float *sum;      /* scratch, for one row */
} Step;

BFLOAT_INLINE float narrow_dot(const bfloat16 *a, const bfloat16 *b, ptrdiff_t width) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (ptrdiff_t d = 0; d < width; d++) sum += widened(a[d]) * widened(b[d]);
    return sum;
}

BFLOAT_INLINE void smooth_node(const Step *step, ptrdiff_t node, const ptrdiff_t width, float *restrict sum) {
    const ptrdiff_t stride = step->stride, ahead = width <= 64 ? NARROW_NEIGHBORS_AHEAD : NEIGHBORS_AHEAD;
    const bfloat16 *own = step->before + (step->first + node) * stride;
    float total = 0;
    for (ptrdiff_t d = 0; d < width; d++) sum[d] = 0;
    for (int64_t at = step->offsets[node]; at < step->offsets[node + 1]; at++) {
        if (at + ahead < step->n_entries) {
            const bfloat16 *upcoming = step->before + step->neighbors[at + ahead] * stride;
            for (ptrdiff_t d = 0; d < width; d += 32) __builtin_prefetch(upcoming + d);
        }
        const bfloat16 *row = step->before + step->neighbors[at] * stride;
        /* Weights may be as large or as small as a float allows, so their shares are summed instead. */
        float weight = step->weights ? step->weights[at] / step->strengths[node] : 1;
        if (step->sharpness) weight *= expf(step->sharpness * narrow_dot(own, row, width));
        total += weight;
        for (ptrdiff_t d = 0; d < width; d++) sum[d] += weight * widened(row[d]);
    }
    const float own_share = step->own_share, scale = total ? (1 - own_share) / total : 0;
    bfloat16 *restrict out = step->after + node * stride;
    uint16_t any_bits = 0;
    for (ptrdiff_t d = 0; d < width; d++) {
        out[d] = narrowed(own_share * widened(own[d]) + scale * sum[d]);
        any_bits |= out[d];
    }
    /* Neighbours that cancel a row exactly would leave it without a direction. */
    if (!(any_bits & ~SIGN_BIT)) memcpy(out, own, width * sizeof *out);
}

/* Where the compiler knows the width, it keeps the sums in registers. No store can alias a copy of the step. */
#define SMOOTH_NODES(name)                                                             \
    static void name(const Step *given, ptrdiff_t start, ptrdiff_t stop) {             \
        const Step step = *given;                                                      \
        for (ptrdiff_t node = start; node < stop; node++) {                            \
            float sum[USUAL_WIDTH];                                                    \
            if (step.width == USUAL_WIDTH) smooth_node(&step, node, USUAL_WIDTH, sum); \
            else if (step.width == LINE_WIDTH) smooth_node(&step, node, LINE_WIDTH, sum); \
            else smooth_node(&step, node, step.width, step.sum);                       \
        }                                                                              \
    }

SMOOTH_NODES(smooth_nodes_portable)
#if defined(__x86_64__)
TARGET_AVX2 SMOOTH_NODES(smooth_nodes_avx2)
TARGET_AVX512 SMOOTH_NODES(smooth_nodes_avx512)
#endif

static void smooth_nodes(int instruction_set, const Step *step, ptrdiff_t start, ptrdiff_t stop) {
    FOR_INSTRUCTION_SET(instruction_set, smooth_nodes)(step, start, stop);
}

static inline float squared_length(const float *row, ptrdiff_t width) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (ptrdiff_t d = 0; d < width; d++) sum += row[d] * row[d];
    return sum;
}

#endif
