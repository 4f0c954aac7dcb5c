/* The inner loops of pulls and pushes, each compiled for AVX2 and for any CPU. */
#ifndef PGLITE_ROWS_H
#define PGLITE_ROWS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "optimizers.h"

#define ROWS_AHEAD 8

typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));

/* n_vectors * 8 columns from `column`, with the sums in registers. */
static inline __attribute__((always_inline)) void sum_columns(
    float *out, const float *const *rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t column, float scale,
    const int n_vectors) {
    eight sums[8] = {{0}};
    for (ptrdiff_t i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < n_listed)
            _Pragma("GCC unroll 4") for (int v = 0; v < n_vectors; v += 2)
                __builtin_prefetch(rows[i + ROWS_AHEAD] + column + 8 * v);
        _Pragma("GCC unroll 8") for (int v = 0; v < n_vectors; v++) sums[v] += ((const eight *)(rows[i] + column))[v];
    }
    _Pragma("GCC unroll 8") for (int v = 0; v < n_vectors; v++) ((eight *)(out + column))[v] = sums[v] * scale;
}

/* out = scale * (rows[0] + ... + rows[n - 1]). The list goes on to n_listed, for prefetching. */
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

/* As few instructions a row as can be, since page walks overlap only within the processor's window of them. */
static inline __attribute__((always_inline)) void copy_body(float *out, float **rows, ptrdiff_t n, ptrdiff_t width) {
    const ptrdiff_t n_blocked = width / 32 * 32;
    for (ptrdiff_t i = 0; i < n; i++, out += width) {
        const float *row = rows[i];
        __builtin_prefetch(rows[i + ROWS_AHEAD < n ? i + ROWS_AHEAD : i]); /* the hardware fetches the other lines */
        for (ptrdiff_t d = 0; d < n_blocked; d += 32)
            _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) ((eight *)(out + d))[v] = ((const eight *)(row + d))[v];
        if (n_blocked < width) memcpy(out + n_blocked, row + n_blocked, (width - n_blocked) * sizeof(float));
    }
}

typedef int32_t float_bits __attribute__((may_alias));

/* The greatest magnitude, by its bits, which put NaNs above infinity. */
static inline __attribute__((always_inline)) void largest_body(const float *values, ptrdiff_t n, float *result) {
    int32_t top = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        const int32_t bits = ((const float_bits *)values)[i] & 0x7FFFFFFF;
        top = bits > top ? bits : top;
    }
    *(float_bits *)result = top;
}

#if defined(__x86_64__)
#define DISPATCHED(name, parameters, call)                                        \
    __attribute__((target("avx2"))) static void name##_avx2 parameters { call; } \
    static void name##_portable parameters { call; }                              \
    static inline __typeof__(&name##_portable) name##_best(void) {                \
        return __builtin_cpu_supports("avx2") ? name##_avx2 : name##_portable;    \
    }
#define BEST(name) name##_best()
#else
#define DISPATCHED(name, parameters, call) \
    static void name##_portable parameters { call; }
#define BEST(name) name##_portable
#endif

DISPATCHED(sum, (float *out, float **rows, ptrdiff_t n, ptrdiff_t n_listed, ptrdiff_t width, float scale),
           sum_body(out, (const float *const *)rows, n, n_listed, width, scale))
DISPATCHED(copy, (float *out, float **rows, ptrdiff_t n, ptrdiff_t width), copy_body(out, rows, n, width))
DISPATCHED(largest, (const float *values, ptrdiff_t n, float *result), largest_body(values, n, result))
DISPATCHED(step_row, (const Rule *rule, float *row, float *state, const float *grad),
           apply_rule(rule, row, state, grad))

#endif
