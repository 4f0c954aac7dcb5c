/* The inner loops of GNN training: sums of rows along edges, and the contrastive losses.
 *
 * Every matrix is row-major with rows of `width` floats. The loops are plain C that the compiler
 * vectorises, once for each instruction set.
 */
#ifndef PGLITE_GNN_H
#define PGLITE_GNN_H

#include <math.h>
#include <stdint.h>

#include "cpu.h"

#define GNN_INLINE static inline __attribute__((always_inline))

enum { CONTRAST_NCE, CONTRAST_HINGE, CONTRAST_SIGMOID };

/* Rows that an edge reads lie anywhere in their matrix, so they are asked for this far ahead. */
enum { EDGES_AHEAD = 8 };

typedef struct {
    float *into;
    const float *from;
    const int32_t *targets;
    const int32_t *sources;
    const float *scales;
    int64_t n_edges;
    int64_t width;
} Messages;

/* Each anchor is scored against `n_choices` candidates, of which the first is the right one. */
typedef struct {
    const float *anchors;
    const float *candidates;
    float *anchor_grads;
    float *candidate_grads;
    const int32_t *anchor_rows;
    const int32_t *choices;
    const int32_t *owners; /* The row of candidate_grads that takes each candidate's gradient. */
    float *scores;         /* Room for `n_choices` floats. */
    int64_t n_anchors;
    int64_t n_choices;
    int64_t width;
    int loss;
    float temperature;
    float margin;
    float weight;
} Contrast;

GNN_INLINE float gnn_dot(const float *left, const float *right, int64_t width) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t column = 0; column < width; column++) sum += left[column] * right[column];
    return sum;
}

GNN_INLINE void gnn_add(float *into, const float *from, float scale, int64_t width) {
#pragma omp simd
    for (int64_t column = 0; column < width; column++) into[column] += scale * from[column];
}

GNN_INLINE void gnn_prefetch(const float *row, int64_t width) {
    for (int64_t column = 0; column < width; column += 16) __builtin_prefetch(row + column);
}

GNN_INLINE void pass_messages_body(const Messages *m) {
    for (int64_t edge = 0; edge < m->n_edges; edge++) {
        if (edge + EDGES_AHEAD < m->n_edges) {
            gnn_prefetch(m->from + m->sources[edge + EDGES_AHEAD] * m->width, m->width);
        }
        float *into = m->into + m->targets[edge] * m->width;
        gnn_add(into, m->from + m->sources[edge] * m->width, m->scales[edge], m->width);
    }
}

/* The three losses return the loss of one anchor, and replace each score by the loss's slope. */

GNN_INLINE float nce_slopes(float *scores, int64_t n, float temperature) {
    float best = scores[0];
    for (int64_t j = 1; j < n; j++) best = scores[j] > best ? scores[j] : best;
    float right = (scores[0] - best) / temperature;
    float total = 0;
    for (int64_t j = 0; j < n; j++) {
        scores[j] = expf((scores[j] - best) / temperature);
        total += scores[j];
    }
    for (int64_t j = 0; j < n; j++) scores[j] /= total * temperature;
    scores[0] -= 1 / temperature;
    return logf(total) - right;
}

GNN_INLINE float hinge_slopes(float *scores, int64_t n, float margin) {
    float loss = 0;
    float n_active = 0;
    for (int64_t j = 1; j < n; j++) {
        float excess = scores[j] - scores[0] + margin;
        /* The comparison is written so that a NaN reaches the loss, which is watched for it. */
        scores[j] = !(excess <= 0);
        loss += scores[j] ? excess : 0;
        n_active += scores[j];
    }
    scores[0] = -n_active;
    return loss;
}

GNN_INLINE float sigmoid_slopes(float *scores, int64_t n) {
    float loss = 0;
    for (int64_t j = 0; j < n; j++) {
        float sign = j ? 1 : -1;
        float score = sign * scores[j];
        float small = expf(-fabsf(score));
        loss += (score > 0 ? score : 0) + logf(1 + small);
        scores[j] = sign * (score > 0 ? 1 : small) / (1 + small);
    }
    return loss;
}

GNN_INLINE double contrast_body(const Contrast *c) {
    const int64_t width = c->width;
    double loss = 0;
    for (int64_t i = 0; i < c->n_anchors; i++) {
        const int32_t *choices = c->choices + i * c->n_choices;
        const float *anchor = c->anchors + c->anchor_rows[i] * width;
        float *anchor_grad = c->anchor_grads + c->anchor_rows[i] * width;
        for (int64_t j = 0; j < c->n_choices; j++) {
            if (i + 1 < c->n_anchors) {
                gnn_prefetch(c->candidates + choices[j + c->n_choices] * width, width);
            }
            c->scores[j] = gnn_dot(anchor, c->candidates + choices[j] * width, width);
        }
        if (c->loss == CONTRAST_NCE) {
            loss += nce_slopes(c->scores, c->n_choices, c->temperature);
        } else if (c->loss == CONTRAST_HINGE) {
            loss += hinge_slopes(c->scores, c->n_choices, c->margin);
        } else {
            loss += sigmoid_slopes(c->scores, c->n_choices);
        }
        for (int64_t j = 0; j < c->n_choices; j++) {
            float slope = c->weight * c->scores[j];
            /* Slopes this small change nothing, and their products would be slow subnormals. */
            if (fabsf(slope) < 1e-12f) continue;
            int64_t owner = c->owners ? c->owners[choices[j]] : choices[j];
            gnn_add(anchor_grad, c->candidates + choices[j] * width, slope, width);
            gnn_add(c->candidate_grads + owner * width, anchor, slope, width);
        }
    }
    return c->weight * loss;
}

/* A view of a row is the row plus uniform noise of up to `size`, signed as another row is. */
GNN_INLINE void add_noise_body(float *view, const float *row, const float *signs, float size,
                               uint32_t seed, int64_t width) {
#pragma omp simd
    for (int64_t column = 0; column < width; column++) {
        uint32_t bits = (seed + (uint32_t)column) * 0x9E3779B1u;
        bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
        bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
        float noise = (float)(int32_t)(bits >> 8) * (size / 16777216.0f);
        view[column] = row[column] + copysignf(noise, signs[column]);
    }
}

#define GNN_KERNELS(target, set)                                                                \
    target static void pass_messages_##set(const Messages *m) { pass_messages_body(m); }        \
    target static double contrast_##set(const Contrast *c) { return contrast_body(c); }         \
    target static void add_noise_##set(float *view, const float *row, const float *signs,       \
                                       float size, uint32_t seed, int64_t width) {              \
        add_noise_body(view, row, signs, size, seed, width);                                    \
    }

GNN_KERNELS(, portable)
#if defined(__x86_64__)
GNN_KERNELS(TARGET_AVX2, avx2)
GNN_KERNELS(TARGET_AVX512, avx512)
#endif

static inline void run_messages(int set, const Messages *m) {
    FOR_INSTRUCTION_SET(set, pass_messages)(m);
}

static inline double run_contrast(int set, const Contrast *c) {
    return FOR_INSTRUCTION_SET(set, contrast)(c);
}

static inline void run_noise(int set, float *view, const float *row, const float *signs,
                             float size, uint32_t seed, int64_t width) {
    FOR_INSTRUCTION_SET(set, add_noise)(view, row, signs, size, seed, width);
}

#endif
