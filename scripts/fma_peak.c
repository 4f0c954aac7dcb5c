/* Independent fused multiply-adds on registers: the most arithmetic that one core can do.
 * Compile it with -DWIDTH=8 -mavx2 -mfma, or with -DWIDTH=16 -mavx512f. */

#define N_CHAINS 12

typedef float Vector __attribute__((vector_size(4 * WIDTH)));

/* Does 2 * WIDTH * N_CHAINS floating-point operations a round. */
float fma_rounds(long n_rounds, float factor) {
    Vector chains[N_CHAINS], x = (Vector){0} + factor, total = x;
    for (int k = 0; k < N_CHAINS; k++) chains[k] = (Vector){0} + (float)k;
    for (long round = 0; round < n_rounds; round++) {
#pragma GCC unroll 12
        for (int k = 0; k < N_CHAINS; k++) chains[k] = chains[k] * x + x;
    }
    for (int k = 0; k < N_CHAINS; k++) total += chains[k];
    return total[0];
}
