// Steps of smoothing, twins of those in smoothing.pyx and smoothing.h.
#include "common.cuh"

THREAD_KERNEL average(const i64 *offsets, const int *neighbors, const float *weights, const double *strengths,
                      i64 n_nodes, i64 width, const float *before, float *after) {
    EACH_THREAD(i, n_nodes * width) {
        const i64 node = i / width, column = i % width;
        const double scale = strengths[node] ? 0.5 / strengths[node] : 0;
        float sum = 0.5f * before[i];
        _Pragma("unroll 8") for (i64 at = offsets[node]; at < offsets[node + 1]; at++)
            sum += (float)(weights ? weights[at] * scale : scale) * before[neighbors[at] * width + column];
        after[i] = sum;
    }
}

// These round as bfloat16.h does. A carry would turn the card's NaN, 0x7FFFFFFF, into -0.
INLINE u16 narrowed(float value) { return value != value ? 0xFFFF : (__float_as_uint(value) + 0x8000) >> 16; }
INLINE float widened(u16 bits) { return __uint_as_float((u32)bits << 16); }

// A warp smooths a node's row halves[node, source] into its other half. Each lane keeps to its own columns of `sums`.
WARP_KERNEL average_halves(const i64 *offsets, const int *neighbors, const float *weights, const double *strengths,
                           i64 n_nodes, i64 width, u16 *halves, i64 source, float own_share, float sharpness) {
    SHARED_FLOATS(sums);
    const i64 stride = 2 * width;
    const u16 *before = halves + source * width;
    u16 *after = halves + (1 - source) * width;
    EACH_WARP(node, n_nodes) {
        const u16 *own = before + node * stride;
        float total = 0;
        EACH_COLUMN(c, width) sums[c] = 0;
        for (i64 at = offsets[node]; at < offsets[node + 1]; at++) {
            const u16 *row = before + neighbors[at] * stride;
            float weight = weights ? (float)(weights[at] / strengths[node]) : 1;
            if (sharpness) {
                float product = 0;
                EACH_COLUMN(c, width) product += widened(own[c]) * widened(row[c]);
                weight *= expf(sharpness * warp_sum(product));
            }
            total += weight;
            EACH_COLUMN(c, width) sums[c] += weight * widened(row[c]);
        }
        const float scale = total ? (1 - own_share) / total : 0;
        u16 *out = after + node * stride;
        float n_nonzero = 0;
        EACH_COLUMN(c, width) {
            const u16 value = narrowed(own_share * widened(own[c]) + scale * sums[c]);
            out[c] = value;
            n_nonzero += widened(value) != 0;
        }
        // Neighbours that cancel a row exactly would leave it without a direction.
        if (warp_sum(n_nonzero) == 0) EACH_COLUMN(c, width) out[c] = own[c];
    }
}
