/* Included by propagation.h once for each instruction set, with NAME and TARGET defined. */

TARGET static void NAME(pack)(uint32_t *packed, const float *row, ptrdiff_t width, float scale) {
    for (ptrdiff_t column = 0; column < width; column += BLOCK_COLUMNS) {
#pragma omp simd
        for (int i = 0; i < 8; i++) {
            const uint32_t low = nearest_bits(row[column + i] * scale);
            const uint32_t high = nearest_bits(row[column + 8 + i] * scale);
            packed[column / 2 + i] = (low >> 16) | (high & 0xFFFF0000);
        }
    }
}

TARGET static void NAME(unpack)(float *row, const uint32_t *packed, ptrdiff_t width, float scale) {
    for (ptrdiff_t column = 0; column < width; column += BLOCK_COLUMNS) {
        const words block = *(const words *)(packed + column / 2);
        *(floats *)(row + column) = (floats)(block << 16) * scale;
        *(floats *)(row + column + 8) = (floats)(block & 0xFFFF0000) * scale;
    }
}

/* Adds n_blocks blocks of columns, from `column` on. The sums stay in registers. */
TARGET static inline __attribute__((always_inline)) void NAME(add_blocks)(
    float *sum, const uint32_t *matrix, ptrdiff_t width, const EdgeSpan *edges, ptrdiff_t column, const int n_blocks) {
    const uint32_t *first = matrix + column / 2;
    const ptrdiff_t stride = width / 2;
    floats sums[8];
    _Pragma("GCC unroll 8") for (int v = 0; v < 2 * n_blocks; v++) sums[v] = ((floats *)(sum + column))[v];
    for (ptrdiff_t e = 0; e < edges->n_edges; e++) {
        if (e + NEIGHBORS_AHEAD < edges->n_listed) {
            const int32_t upcoming = edges->neighbors[e + NEIGHBORS_AHEAD];
            __builtin_prefetch(first + upcoming * stride);
            if (n_blocks > 2) __builtin_prefetch(first + upcoming * stride + 16);
            if (column == 0) __builtin_prefetch(edges->scales + upcoming);
        }
        const words *row = (const words *)(first + edges->neighbors[e] * stride);
        const float share = share_of(edges, e);
        _Pragma("GCC unroll 4") for (int block = 0; block < n_blocks; block++) {
            sums[2 * block] += (floats)(row[block] << 16) * share;
            sums[2 * block + 1] += (floats)(row[block] & 0xFFFF0000) * share;
        }
    }
    _Pragma("GCC unroll 8") for (int v = 0; v < 2 * n_blocks; v++) ((floats *)(sum + column))[v] = sums[v];
}

#ifdef HAS_WIDE_VECTORS
/* The same for eight blocks, two to a vector. So a row of 128 columns takes one sweep through the edges, not two. */
TARGET static void NAME(add_eight_blocks)(
    float *sum, const uint32_t *matrix, ptrdiff_t width, const EdgeSpan *edges, ptrdiff_t column) {
    const uint32_t *first = matrix + column / 2;
    const ptrdiff_t stride = width / 2;
    const __m512i upper_half = _mm512_set1_epi32((int32_t)0xFFFF0000);
    __m512 lows[4] = {{0}}, highs[4] = {{0}};
    for (ptrdiff_t e = 0; e < edges->n_edges; e++) {
        if (e + NEIGHBORS_AHEAD < edges->n_listed) {
            const int32_t upcoming = edges->neighbors[e + NEIGHBORS_AHEAD];
            _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) __builtin_prefetch(first + upcoming * stride + 16 * v);
            if (column == 0) __builtin_prefetch(edges->scales + upcoming);
        }
        const uint32_t *row = first + edges->neighbors[e] * stride;
        const __m512 share = _mm512_set1_ps(share_of(edges, e));
        _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) {
            const __m512i pair = _mm512_loadu_si512(row + 16 * v);
            lows[v] = _mm512_fmadd_ps((__m512)_mm512_slli_epi32(pair, 16), share, lows[v]);
            highs[v] = _mm512_fmadd_ps((__m512)_mm512_and_si512(pair, upper_half), share, highs[v]);
        }
    }
    _Pragma("GCC unroll 4") for (int v = 0; v < 4; v++) {
        float *out = sum + column + 2 * v * BLOCK_COLUMNS, *next = out + BLOCK_COLUMNS;
        _mm512_storeu_ps(out, _mm512_loadu_ps(out) + _mm512_shuffle_f32x4(lows[v], highs[v], 0x44));
        _mm512_storeu_ps(next, _mm512_loadu_ps(next) + _mm512_shuffle_f32x4(lows[v], highs[v], 0xEE));
    }
}
#endif

TARGET static void NAME(add_neighbors)(float *sum, const uint32_t *matrix, ptrdiff_t width, const EdgeSpan *edges) {
    ptrdiff_t column = 0;
#ifdef HAS_WIDE_VECTORS
    for (; column + 8 * BLOCK_COLUMNS <= width; column += 8 * BLOCK_COLUMNS)
        NAME(add_eight_blocks)(sum, matrix, width, edges, column);
#endif
    for (; column + 4 * BLOCK_COLUMNS <= width; column += 4 * BLOCK_COLUMNS)
        NAME(add_blocks)(sum, matrix, width, edges, column, 4);
    for (; column + 2 * BLOCK_COLUMNS <= width; column += 2 * BLOCK_COLUMNS)
        NAME(add_blocks)(sum, matrix, width, edges, column, 2);
    for (; column < width; column += BLOCK_COLUMNS) NAME(add_blocks)(sum, matrix, width, edges, column, 1);
}

TARGET static void NAME(add_scaled)(float *sum, const float *row, ptrdiff_t n, float scale) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) sum[i] += scale * row[i];
}

TARGET static float NAME(dot)(const float *a, const float *b, ptrdiff_t n) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* The dot product of `query` with each row of a matrix. Four rows at a time keep four sums under way. */
TARGET static void NAME(dots)(float *out, const float *query, const float *matrix, ptrdiff_t n_rows, ptrdiff_t n) {
    ptrdiff_t row = 0;
    for (; n % 8 == 0 && row + 4 <= n_rows; row += 4) {
        floats sums[4] = {{0}};
        for (ptrdiff_t i = 0; i < n; i += 8) {
            const floats own = *(const floats *)(query + i);
            _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++)
                sums[r] += own * *(const floats *)(matrix + (row + r) * n + i);
        }
        _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++) {
            quad halves[2];
            memcpy(halves, &sums[r], sizeof halves);
            const quad sum = halves[0] + halves[1];
            out[row + r] = (sum[0] + sum[2]) + (sum[1] + sum[3]);
        }
    }
    for (; row < n_rows; row++) out[row] = NAME(dot)(query, matrix + row * n, n);
}

/* Turns cosines into shares that add up to `mass`, each in proportion to weight * exp(sharpness * (cosine - 1)).
 * Returns the sum of those terms. The sharpness is at most 40, so no term leaves the range of a float. */
TARGET static float NAME(softmax)(float *scores, const float *weights, ptrdiff_t n, float sharpness, float mass) {
    const float to_log2 = sharpness * 1.44269504f;
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (ptrdiff_t i = 0; i < n; i++) {
        /* The power of two is split into a whole part, for the exponent's bits, and a fraction, for a polynomial. */
        const float power = (scores[i] - 1) * to_log2 + 127;
        const int32_t whole = (int32_t)power;
        const float fraction = power - whole;
        const union {
            int32_t bits;
            float value;
        } scale = {whole << 23};
        const float term = 1 + fraction * (0.6951786f + fraction * (0.2261587f + fraction * 0.0786627f));
        scores[i] = weights[i] * scale.value * term;
        total += scores[i];
    }
    const float share = mass / total;
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) scores[i] *= share;
    return total;
}

static const RowLoops NAME(loops) = {
    NAME(pack), NAME(unpack), NAME(add_neighbors), NAME(add_scaled), NAME(dot), NAME(dots),
    NAME(softmax),
};

#undef NAME
#undef TARGET
#undef HAS_WIDE_VECTORS
