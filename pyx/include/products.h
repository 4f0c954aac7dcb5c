/* Matrix products in bfloat16, with sums in floats. AMD's CPUs do these twice as fast as products of floats. Intel's have
 * the instruction too, but it is no faster there.
 *
 * A word holds two numbers that are half of the inner dimension apart, so each operand is packed by whole rows. */
#ifndef PGLITE_PRODUCTS_H
#define PGLITE_PRODUCTS_H

#include <stddef.h>
#include <stdint.h>

#include "bfloat16.h"
#include "cpu.h"

#define TURNED_COLUMNS 16

/* out[m][n] = a[m][k] b[k][n]. A turned operand is stored as its transpose.
 * `words` has room for (m + n + TURNED_COLUMNS) * (k + 1) / 2. */
typedef void (*Product)(float *out, const float *a, int is_a_turned, const float *b, int is_b_turned, ptrdiff_t m,
                        ptrdiff_t n, ptrdiff_t k, uint32_t *words);

#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 19)
#include <immintrin.h>
#define TARGET_BF16 __attribute__((target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw,avx512bf16")))

/* Packs the first half of n numbers with the second. The first is the longer one, and has `half`. */
TARGET_BF16 static inline void pair_halves(uint32_t *words, const float *numbers, ptrdiff_t half, ptrdiff_t n) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n - half; i++)
        words[i] = nearest_bits(numbers[i]) >> 16 | (nearest_bits(numbers[half + i]) & 0xFFFF0000);
    for (ptrdiff_t i = n - half; i < half; i++) words[i] = nearest_bits(numbers[i]) >> 16;
}

static inline __mmask16 first_lanes(ptrdiff_t n) { return n >= 16 ? 0xFFFF : n <= 0 ? 0 : (1 << n) - 1; }

/* Four rows of 64 columns stay in registers. A tile that overhangs the last row does that row again. */
TARGET_BF16 static inline __attribute__((always_inline)) void product_tile(
    float *out, const uint32_t *a, ptrdiff_t row_stride, ptrdiff_t pair_stride, const uint32_t *b, ptrdiff_t n_rows,
    ptrdiff_t n_columns, ptrdiff_t n, ptrdiff_t n_pairs) {
    __m512 sums[4][4];
    ptrdiff_t rows[4];
    _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++) rows[r] = r < n_rows ? r : n_rows - 1;
    _Pragma("GCC unroll 16") for (int v = 0; v < 16; v++) sums[v / 4][v % 4] = _mm512_setzero_ps();
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++) {
        _Pragma("GCC unroll 16") for (int v = 0; v < 16; v++) {
            const __m512i own = _mm512_set1_epi32(a[rows[v / 4] * row_stride + pair * pair_stride]);
            const __m512i others = _mm512_maskz_loadu_epi32(first_lanes(n_columns - 16 * (v % 4)), b + pair * n + 16 * (v % 4));
            __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums[v / 4][v % 4]) : "v"(own), "v"(others));
        }
    }
    _Pragma("GCC unroll 16") for (int v = 0; v < 16; v++)
        _mm512_mask_storeu_ps(out + rows[v / 4] * n + 16 * (v % 4), first_lanes(n_columns - 16 * (v % 4)), sums[v / 4][v % 4]);
}

TARGET_BF16 static void product_bf16(float *out, const float *a, int is_a_turned, const float *b, int is_b_turned,
                                     ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, uint32_t *words) {
    const ptrdiff_t n_pairs = (k + 1) / 2;
    uint32_t *b_words = words, *a_words = words + n_pairs * n;
    if (is_b_turned) {
        /* Single words written down a column would all compete for a few sets of the cache. */
        for (ptrdiff_t first = 0; first < n; first += TURNED_COLUMNS) {
            const ptrdiff_t count = n - first < TURNED_COLUMNS ? n - first : TURNED_COLUMNS;
            for (ptrdiff_t i = 0; i < count; i++) pair_halves(a_words + i * n_pairs, b + (first + i) * k, n_pairs, k);
            for (ptrdiff_t pair = 0; pair < n_pairs; pair++)
                for (ptrdiff_t i = 0; i < count; i++) b_words[pair * n + first + i] = a_words[i * n_pairs + pair];
        }
    } else {
        pair_halves(b_words, b, n_pairs * n, k * n);
    }
    if (is_a_turned) pair_halves(a_words, a, n_pairs * m, k * m);
    for (ptrdiff_t row = 0; !is_a_turned && row < m; row++) pair_halves(a_words + row * n_pairs, a + row * k, n_pairs, k);
    const ptrdiff_t row_stride = is_a_turned ? 1 : n_pairs, pair_stride = is_a_turned ? m : 1;
    for (ptrdiff_t column = 0; column < n; column += 64) {
        for (ptrdiff_t row = 0; row < m; row += 4) {
            float *corner = out + row * n + column;
            const uint32_t *own = a_words + row * row_stride;
            if (n - column >= 64) product_tile(corner, own, row_stride, pair_stride, b_words + column, m - row, 64, n, n_pairs);
            else product_tile(corner, own, row_stride, pair_stride, b_words + column, m - row, n - column, n, n_pairs);
        }
    }
}

static Product product_for(int instruction_set) {
    const int is_faster = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
    return instruction_set == AVX512 && is_faster ? product_bf16 : NULL;
}
#else
static Product product_for(int instruction_set) { return NULL; }
#endif

#endif
