/* One optimizer step on one row, by Paddle's formulas. Shared by SparseTable.push and the tile kernel. */
#ifndef PGLITE_OPTIMIZERS_H
#define PGLITE_OPTIMIZERS_H

#include <math.h>
#include <stddef.h>

enum { SGD, ADAGRAD, ADAGRAD_V2, STD_ADAGRAD, ADAM, SHARED_ADAM };

#define ADAGRAD_PRIOR 3.0f
#define EPSILON 1e-8f
#define BETA1 0.9f
#define BETA2 0.999f

typedef struct {
    int kind;
    ptrdiff_t dim;
    float lr;
    float clip; /* the largest magnitude of a value, or 0 for any */
} Rule;

/* Always inlined, so that each caller gets the loops in its own instruction set. */
#define RULE_INLINE static inline __attribute__((always_inline))

RULE_INLINE float mean_product(const float *a, const float *b, ptrdiff_t dim) {
    const float share = 1.0f / dim; /* inside the sum, which could overflow otherwise */
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (ptrdiff_t d = 0; d < dim; d++) sum += a[d] * share * b[d];
    return sum;
}

/* Corrects the rate for the moments' bias, and advances the two powers that do so. */
RULE_INLINE float adam_rate(float lr, float *powers) {
    const float rate = lr * sqrtf(1 - powers[1]) / (1 - powers[0]);
    powers[0] = powers[0] > 1e-30f ? powers[0] * BETA1 : 0; /* or they would end as slow denormals */
    powers[1] = powers[1] > 1e-30f ? powers[1] * BETA2 : 0;
    return rate;
}

RULE_INLINE void apply_rule(const Rule *rule, float *restrict w, float *restrict state, const float *restrict g) {
    const ptrdiff_t dim = rule->dim;
    const float clip = rule->clip;
    float rate = rule->lr;
    switch (rule->kind) {
    case STD_ADAGRAD:
        for (ptrdiff_t d = 0; d < dim; d++) {
            w[d] -= rate * g[d] * sqrtf(ADAGRAD_PRIOR / (ADAGRAD_PRIOR + state[d]));
            state[d] += g[d] * g[d];
        }
        break;
    case ADAM: {
        float *m = state, *v = state + dim;
        rate = adam_rate(rate, state + 2 * dim);
#pragma omp simd
        for (ptrdiff_t d = 0; d < dim; d++) {
            m[d] = BETA1 * m[d] + (1 - BETA1) * g[d];
            v[d] = BETA2 * v[d] + (1 - BETA2) * g[d] * g[d];
            w[d] -= rate * m[d] / (sqrtf(v[d]) + EPSILON);
        }
        break;
    }
    case SHARED_ADAM: {
        const float old_m = BETA1 * state[0], old_v = BETA2 * state[1];
        float m_sum = 0, v_sum = 0;
        rate = adam_rate(rate, state + 2);
#pragma omp simd reduction(+ : m_sum, v_sum)
        for (ptrdiff_t d = 0; d < dim; d++) {
            const float m = old_m + (1 - BETA1) * g[d], v = old_v + (1 - BETA2) * g[d] * g[d];
            w[d] -= rate * m / (sqrtf(v) + EPSILON);
            m_sum += m;
            v_sum += v;
        }
        state[0] = m_sum / dim;
        state[1] = v_sum / dim;
        break;
    }
    default:
        if (rule->kind == ADAGRAD) {
            rate *= sqrtf(ADAGRAD_PRIOR / (ADAGRAD_PRIOR + state[0]));
            state[0] += mean_product(g, g, dim);
        } else if (rule->kind == ADAGRAD_V2) {
            state[0] += mean_product(g, g, dim);
            rate /= sqrtf(state[0]) + EPSILON;
        }
        for (ptrdiff_t d = 0; d < dim; d++) w[d] -= rate * g[d];
    }
    if (clip)
        for (ptrdiff_t d = 0; d < dim; d++) {
            const float low = w[d] < -clip ? -clip : w[d];
            w[d] = low > clip ? clip : low;
        }
}

#endif
