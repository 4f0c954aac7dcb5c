// A step of smoothing, twin of smoothing.pyx.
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
