/* The first pass of the exact search. It bounds scores from above by products of bytes, and marks those that may count.
 *
 * A panel holds 64 targets: for each run of four columns, the four bytes of one target after those of another. A query
 * has seven bits a number, counted from 64, so that two products cannot overflow the 16-bit sums of AVX2. */
#ifndef PGLITE_SCREEN_H
#define PGLITE_SCREEN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "cpu.h"

#define PANEL 64
#define TILE_QUERIES 4 /* The queries are padded to a multiple of this. */
#define QUERY_ZERO 64

/* A vector is its codes times its step, plus a rest whose length is `error`. */
typedef struct {
    float step[PANEL], length[PANEL], error[PANEL], bias[PANEL];
    int32_t start[PANEL]; /* A sum starts from this, which makes up for QUERY_ZERO. */
} PanelTerms;

typedef struct {
    float step, length, error;
    float floor; /* A target must score above this to get into the list. */
} QueryTerms;

/* Sets bit j of marks[i] if query i may score target j above its floor. Each query has PANEL addends. */
typedef void (*Screen)(uint64_t *marks, const int8_t *panel, const PanelTerms *terms, const uint8_t *codes,
                       const QueryTerms *queries, const float *addends, ptrdiff_t n_queries, ptrdiff_t width);

static inline int32_t four_codes(const uint8_t *codes) {
    int32_t four;
    memcpy(&four, codes, sizeof four);
    return four;
}

#if defined(__x86_64__)
#include <immintrin.h>

/* By Cauchy and Schwarz, the two rests add at most the products of these lengths. It serves vectors of any width. */
#define BOUND(load, sums, query, at)                                                                         \
    (((sums) * load(terms->step + (at)) * (query).step + load(terms->error + (at)) * (query).length +        \
      load(terms->length + (at)) * (query).error) + load(terms->bias + (at)))

TARGET_AVX2 static void screen_avx2(uint64_t *marks, const int8_t *panel, const PanelTerms *terms, const uint8_t *codes,
                                    const QueryTerms *queries, const float *addends, ptrdiff_t n_queries,
                                    ptrdiff_t width) {
    const __m256i ones = _mm256_set1_epi16(1);
    memset(marks, 0, n_queries * sizeof *marks);
    for (ptrdiff_t first = 0; first < n_queries; first += TILE_QUERIES) {
        for (int start = 0; start < PANEL; start += 16) {
            __m256i sums[TILE_QUERIES][2];
            _Pragma("GCC unroll 8") for (int v = 0; v < 2 * TILE_QUERIES; v++)
                sums[v / 2][v % 2] = _mm256_loadu_si256((const __m256i *)(terms->start + start) + v % 2);
            for (ptrdiff_t column = 0; column < width; column += 4) {
                const __m256i *targets = (const __m256i *)(panel + column * PANEL + 4 * start);
                _Pragma("GCC unroll 8") for (int v = 0; v < 2 * TILE_QUERIES; v++) {
                    const __m256i own = _mm256_set1_epi32(four_codes(codes + (first + v / 2) * width + column));
                    const __m256i pairs = _mm256_maddubs_epi16(own, _mm256_loadu_si256(targets + v % 2));
                    sums[v / 2][v % 2] = _mm256_add_epi32(sums[v / 2][v % 2], _mm256_madd_epi16(pairs, ones));
                }
            }
            _Pragma("GCC unroll 8") for (int v = 0; v < 2 * TILE_QUERIES; v++) {
                const ptrdiff_t query = first + v / 2, at = start + 8 * (v % 2);
                const __m256 bounds = BOUND(_mm256_loadu_ps, _mm256_cvtepi32_ps(sums[v / 2][v % 2]), queries[query], at) +
                                      _mm256_loadu_ps(addends + query * PANEL + at);
                const __m256 are_above = _mm256_cmp_ps(bounds, _mm256_set1_ps(queries[query].floor), _CMP_GT_OQ);
                marks[query] |= (uint64_t)_mm256_movemask_ps(are_above) << at;
            }
        }
    }
}

__attribute__((target("avx2,fma,avx512f,avx512bw,avx512vnni"))) static void screen_vnni(
    uint64_t *marks, const int8_t *panel, const PanelTerms *terms, const uint8_t *codes, const QueryTerms *queries,
    const float *addends, ptrdiff_t n_queries, ptrdiff_t width) {
    for (ptrdiff_t first = 0; first < n_queries; first += TILE_QUERIES) {
        __m512i sums[TILE_QUERIES][4];
        _Pragma("GCC unroll 16") for (int v = 0; v < 4 * TILE_QUERIES; v++)
            sums[v / 4][v % 4] = _mm512_loadu_si512(terms->start + 16 * (v % 4));
        for (ptrdiff_t column = 0; column < width; column += 4) {
            _Pragma("GCC unroll 16") for (int v = 0; v < 4 * TILE_QUERIES; v++) {
                const __m512i own = _mm512_set1_epi32(four_codes(codes + (first + v / 4) * width + column));
                const __m512i targets = _mm512_loadu_si512(panel + column * PANEL + 64 * (v % 4));
                /* With the intrinsic, GCC copies every sum to another register and back in each round. */
                __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[v / 4][v % 4]) : "v"(own), "v"(targets));
            }
        }
        _Pragma("GCC unroll 4") for (int i = 0; i < TILE_QUERIES; i++) {
            const ptrdiff_t query = first + i;
            uint64_t found = 0;
            _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) {
                const __m512 bounds = BOUND(_mm512_loadu_ps, _mm512_cvtepi32_ps(sums[i][v]), queries[query], 16 * v) +
                                      _mm512_loadu_ps(addends + query * PANEL + 16 * v);
                found |= (uint64_t)_mm512_cmp_ps_mask(bounds, _mm512_set1_ps(queries[query].floor), _CMP_GT_OQ) << 16 * v;
            }
            marks[query] = found;
        }
    }
}

static Screen screen_for(int instruction_set) {
    if (instruction_set == AVX512 && __builtin_cpu_supports("avx512vnni")) return screen_vnni;
    return instruction_set == PORTABLE ? NULL : screen_avx2;
}
#else
static Screen screen_for(int instruction_set) { return NULL; }
#endif

/* Writes the nearest codes within `reach`, each plus `zero`. Returns the step, and the squared lengths of row and rest. */
static inline float encode(uint8_t *codes, const float *row, ptrdiff_t n, int reach, int zero, float *squares) {
    float largest = 0, of_row = 0, of_rest = 0;
#pragma omp simd reduction(max : largest)
    for (ptrdiff_t i = 0; i < n; i++) largest = __builtin_fabsf(row[i]) > largest ? __builtin_fabsf(row[i]) : largest;
    const float step = largest > 1e-30f ? largest / reach : 1, inverse = 1 / step;
#pragma omp simd reduction(+ : of_row, of_rest)
    for (ptrdiff_t i = 0; i < n; i++) {
        const int32_t code = (int32_t)(row[i] * inverse + 128.5f) - 128;
        const float rest = row[i] - code * step;
        codes[i] = (uint8_t)(code + zero);
        of_row += row[i] * row[i];
        of_rest += rest * rest;
    }
    squares[0] = of_row;
    squares[1] = of_rest;
    return step;
}

#endif
