/* The row loops of the propagation trainer. propagation_body.h holds the code, compiled here for each instruction set.
 *
 * The trainer's time goes into reading neighbours' rows from memory, so its work matrices are packed: each float keeps
 * its upper 16 bits. A block of 16 columns is 8 words. Word i has column i in its lower half and column i + 8 in its
 * upper half, so a shift and a mask unpack a block without moving any value to another lane. */
#ifndef PGLITE_PROPAGATION_H
#define PGLITE_PROPAGATION_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "bfloat16.h"
#include "cpu.h"

#define BLOCK_COLUMNS 16 /* Work rows are padded with zeros to a multiple of this. */
#define NEIGHBORS_AHEAD 12

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(32), aligned(4), may_alias));

/* One node's edges. Edge e counts weights[e] * (constant + factor * scales[neighbors[e]]) times. */
typedef struct {
    const int32_t *neighbors;
    const float *weights; /* NULL stands for ones. */
    const float *scales;
    ptrdiff_t n_edges;
    ptrdiff_t n_listed; /* The neighbours go on this far, into later nodes' lists, which are prefetched. */
    float constant;
    float factor;
} EdgeSpan;

static inline __attribute__((always_inline)) float share_of(const EdgeSpan *edges, ptrdiff_t e) {
    const float share = edges->constant + edges->factor * edges->scales[edges->neighbors[e]];
    return edges->weights ? share * edges->weights[e] : share;
}

typedef struct {
    void (*pack)(uint32_t *packed, const float *row, ptrdiff_t width, float scale);
    void (*unpack)(float *row, const uint32_t *packed, ptrdiff_t width, float scale);
    void (*add_neighbors)(float *sum, const uint32_t *matrix, ptrdiff_t width, const EdgeSpan *edges);
    void (*add_scaled)(float *sum, const float *row, ptrdiff_t n, float scale);
    float (*dot)(const float *a, const float *b, ptrdiff_t n);
    void (*dots)(float *out, const float *query, const float *matrix, ptrdiff_t n_rows, ptrdiff_t n);
    float (*softmax)(float *scores, const float *weights, ptrdiff_t n, float sharpness, float mass);
} RowLoops;

#define NAME(name) name##_portable
#define TARGET
#include "propagation_body.h"

#if defined(__x86_64__)
#define NAME(name) name##_avx2
#define TARGET TARGET_AVX2
#include "propagation_body.h"

#include <immintrin.h>
#define NAME(name) name##_avx512
#define TARGET TARGET_AVX512
#define HAS_WIDE_VECTORS
#include "propagation_body.h"
#endif

static const RowLoops *row_loops(int instruction_set) { return FOR_INSTRUCTION_SET(instruction_set, &loops); }

#endif
