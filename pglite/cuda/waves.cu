// What a wave of walks needs beside its tiles: numbers for the items that it touches, and its nodes' slots.
#include "common.cuh"
#include "optimizers.cuh"

// Gives an item the next number unless it has one. Nothing reads `places` before the kernel has ended.
INLINE void claim(int item, int *places, int *items, int *count) {
    if (item < 0 || places[item] != -1 || atomicCAS(places + item, -1, -2) != -1) return;
    const int place = atomicAdd(count, 1);
    items[place] = item;
    places[item] = place;
}

THREAD_KERNEL number(const int *given, i64 n_given, int *places, int *items, int *count) {
    EACH_THREAD(i, n_given) claim(given[i], places, items, count);
}

THREAD_KERNEL number_values(const int *nodes, const int *n_nodes, const i64 *offsets, const int *values, int *places,
                            int *items, int *count) {
    EACH_THREAD(i, *n_nodes)
        for (i64 at = offsets[nodes[i]]; at < offsets[nodes[i] + 1]; at++) claim(values[at], places, items, count);
}

THREAD_KERNEL forget(int *places, const int *items, const int *count) {
    EACH_THREAD(i, *count) places[items[i]] = -1;
}

// The host gathered a wave's rows before the wave ahead of it was back. Rows that both have are taken from that one.
THREAD_KERNEL catch_up(const int *items, const int *count, const int *earlier_places, const float *earlier, float *rows,
                       i64 width) {
    EACH_THREAD(i, *count * width) {
        const i64 place = earlier_places[items[i / width]];
        if (place >= 0) rows[i] = earlier[place * width + i % width];
    }
}

// Calls each(start, stop, part, slope) for every bag of a node: its share of the slot part in one column, and how
// that changes with the bag's sum.
template <class Each>
INLINE void each_bag(int node, const i64 *offsets, const int *values, const u8 *opens_bag, const float *rows,
                     const int *row_places, i64 dim, i64 column, Each each) {
    const i64 end = offsets[node + 1];
    for (i64 start = offsets[node], stop = start; start < end; start = stop) {
        float sum = 0;
        do sum += rows[place_of(row_places, values[stop++]) * dim + column];
        while (stop < end && !(opens_bag && opens_bag[stop]));
        const float scale = opens_bag ? 1 / (1 + fabsf(sum)) : 1 / sqrtf((float)(stop - start));
        each(start, stop, sum * scale, opens_bag ? scale * scale : scale);
    }
}

THREAD_KERNEL pull_slots(const int *nodes, const int *n_nodes, const i64 *offsets, const int *values,
                         const u8 *opens_bag, const float *rows, const int *row_places, i64 dim, float *parts,
                         float *grads, u8 *has_slots) {
    EACH_THREAD(i, *n_nodes * dim) {
        const int node = nodes[i / dim];
        float total = 0;
        each_bag(node, offsets, values, opens_bag, rows, row_places, dim, i % dim,
                 [&](i64, i64, float part, float) { total += part; });
        parts[i] = total;
        grads[i] = 0;
        if (i % dim == 0) has_slots[i / dim] = offsets[node + 1] > offsets[node];
    }
}

// Adds each node's gradient to its values', and counts their uses.
THREAD_KERNEL spread_grads(const int *nodes, const int *n_nodes, const i64 *offsets, const int *values,
                           const u8 *opens_bag, const float *rows, const int *row_places, i64 dim, const float *grads,
                           const int *value_places, float *value_grads, int *n_uses) {
    EACH_THREAD(i, *n_nodes * dim) {
        each_bag(nodes[i / dim], offsets, values, opens_bag, rows, row_places, dim, i % dim,
                 [&](i64 start, i64 stop, float, float slope) {
                     for (i64 at = start; at < stop; at++) {
                         const i64 place = value_places[values[at]];
                         atomicAdd(value_grads + place * dim + i % dim, grads[i] * slope);
                         if (i % dim == 0) atomicAdd(n_uses + place, 1);
                     }
                 });
    }
}

// One step for each value on its mean gradient, which is then cleared.
WARP_KERNEL step_slots(const int *items, const int *count, float *value_grads, int *n_uses, float *rows, float *states,
                       const int *row_places, i64 dim, i64 optimizer, i64 n_state, double lr, double clip) {
    const Rule rule = {(int)optimizer, (int)dim, (int)n_state, (float)lr, (float)clip};
    EACH_WARP(i, *count) {
        const i64 place = place_of(row_places, items[i]);
        float *grad = value_grads + i * dim;
        EACH_COLUMN(c, dim) grad[c] /= n_uses[i];
        apply_rule(rule, rows + place * dim, states ? states + place * n_state : states, grad);
        EACH_COLUMN(c, dim) grad[c] = 0;
        __syncwarp();
        if (threadIdx.x == 0) n_uses[i] = 0;
    }
}
