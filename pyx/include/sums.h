/* Sums of rows given by address: the inner loop of pooling, and of merging one key's gradients.
 * Both instruction sets add in the same order, so they give the same bits. */
#ifndef PGLITE_SUMS_H
#define PGLITE_SUMS_H

#include <stddef.h>

#define SUM_AHEAD 8

typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));

/* n_vectors * 8 columns from `column`, with the sums in registers. */
static inline __attribute__((always_inline)) void sum_columns(
    float *out, const float *const *rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t column, float scale,
    const int n_vectors) {
    eight sums[8] = {{0}};
    for (ptrdiff_t i = 0; i < n; i++) {
        if (i + SUM_AHEAD < n_listed)
            _Pragma("GCC unroll 4") for (int v = 0; v < n_vectors; v += 2)
                __builtin_prefetch(rows[i + SUM_AHEAD] + column + 8 * v);
        _Pragma("GCC unroll 8") for (int v = 0; v < n_vectors; v++) sums[v] += ((const eight *)(rows[i] + column))[v];
    }
    _Pragma("GCC unroll 8") for (int v = 0; v < n_vectors; v++) ((eight *)(out + column))[v] = sums[v] * scale;
}

static inline __attribute__((always_inline)) void sum_body(
    float *out, const float *const *rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t width, float scale) {
    ptrdiff_t column = 0;
    for (; column + 64 <= width; column += 64) sum_columns(out, rows, n, n_listed, column, scale, 8);
    for (; column + 32 <= width; column += 32) sum_columns(out, rows, n, n_listed, column, scale, 4);
    for (; column + 8 <= width; column += 8) sum_columns(out, rows, n, n_listed, column, scale, 1);
    for (; column < width; column++) {
        float sum = 0;
        for (ptrdiff_t i = 0; i < n; i++) sum += rows[i][column];
        out[column] = sum * scale;
    }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static void sum_avx2(
    float *out, const float *const *rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t width, float scale) {
    sum_body(out, rows, n, n_listed, width, scale);
}
#endif

/* out = scale * (rows[0] + ... + rows[n - 1]). The list goes on to n_listed, for prefetching. */
static void sum_rows(float *out, float **rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t width, float scale) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return sum_avx2(out, (const float *const *)rows, n, n_listed, width, scale);
#endif
    sum_body(out, (const float *const *)rows, n, n_listed, width, scale);
}

#endif
