/* Independent fused multiply-adds on registers: the most arithmetic that one core can do with AVX2. */
#include <immintrin.h>

#define N_CHAINS 12

/* Does 16 * N_CHAINS floating-point operations a round. */
__attribute__((target("avx2,fma"))) float fma_rounds(long n_rounds, float factor) {
    __m256 chains[N_CHAINS], x = _mm256_set1_ps(factor), total = x;
    for (int k = 0; k < N_CHAINS; k++) chains[k] = _mm256_set1_ps(k);
    for (long round = 0; round < n_rounds; round++) {
#pragma GCC unroll 12
        for (int k = 0; k < N_CHAINS; k++) chains[k] = _mm256_fmadd_ps(chains[k], x, x);
    }
    for (int k = 0; k < N_CHAINS; k++) total = _mm256_add_ps(total, chains[k]);
    return _mm256_cvtss_f32(total);
}
