// A hash index from keys to row numbers, and the rows. A slot holds a row number or -1, so every key is legal.
#include "common.cuh"
#include "optimizers.cuh"

#define MAX_COUNTER 0xFFFFFFFFu

// With seen_at at 0 or more, each key that is found is counted and stamped.
THREAD_KERNEL find(const int *slots, u64 mask, const u64 *held, u32 *counters, const u64 *keys, i64 n, i64 seen_at,
                   int *rows) {
    EACH_THREAD(i, n) {
        u64 slot = mix64(keys[i]) & mask;
        while (slots[slot] >= 0 && held[slots[slot]] != keys[i]) slot = (slot + 1) & mask;
        const i64 row = rows[i] = slots[slot];
        if (row < 0 || seen_at < 0) continue;
        if (atomicAdd(counters + 2 * row, 1u) == MAX_COUNTER) atomicExch(counters + 2 * row, MAX_COUNTER);
        counters[2 * row + 1] = seen_at;
    }
}

// The keys of the rows first, first + 1... must be new and distinct.
THREAD_KERNEL insert(int *slots, u64 mask, const u64 *held, i64 first, i64 n) {
    EACH_THREAD(i, n) {
        u64 slot = mix64(held[first + i]) & mask;
        while (atomicCAS(slots + slot, -1, (int)(first + i)) != -1) slot = (slot + 1) & mask;
    }
}

THREAD_KERNEL randomize(float *values, i64 width, i64 first, const u64 *identities, i64 n, u64 seed, double scale) {
    const float unit = (float)scale / 2147483648.0f;
    EACH_THREAD(i, n * width) {
        u64 stream = substream(seed, identities[i / width]) + i % width * STREAM_STEP;
        values[first * width + i] = (int)(next_bits(stream) >> 32) * unit;
    }
}

struct __align__(16) Four {
    float values[4];
};

template <class Unit>
INLINE void gather_units(const Unit *values, u32 width, const int *rows, i64 n, Unit *out) {
    // Sixteen threads to a row: a division for each value would take longer than its copy.
    EACH_THREAD(i, n * 16) {
        const i64 row = rows[i / 16];
        for (u32 c = i % 16; c < width; c += 16) out[i / 16 * width + c] = row < 0 ? Unit() : values[row * width + c];
    }
}

// Row -1 gives zeros.
THREAD_KERNEL gather(const float *values, i64 width, const int *rows, i64 n, float *out) {
    if (width % 4 == 0 && ((u64)values | (u64)out) % 16 == 0)
        gather_units((const Four *)values, width / 4, rows, n, (Four *)out);
    else gather_units(values, width, rows, n, out);
}

// `order` is the stable sort of `rows`, so the last of a repeated row wins.
THREAD_KERNEL scatter(float *values, i64 width, const int *rows, const i64 *order, i64 n, const float *given) {
    EACH_THREAD(i, n * width) {
        const i64 at = i / width, row = rows[order[at]];
        if (at + 1 == n || rows[order[at + 1]] != row)
            values[row * width + i % width] = given[order[at] * width + i % width];
    }
}

THREAD_KERNEL pool(const float *values, i64 width, const int *rows, const i64 *offsets, const float *scales, i64 n,
                   float *sums) {
    EACH_THREAD(i, n * width) {
        float sum = 0;
        for (i64 at = offsets[i / width]; at < offsets[i / width + 1]; at++)
            if (rows[at] >= 0) sum += values[rows[at] * width + i % width];
        sums[i] = sum * scales[i / width];
    }
}

// Group g is the gradients sources[offsets[g]:offsets[g + 1]], summed in that order so that a push repeats exactly.
WARP_KERNEL push(float *values, float *states, const int *rows, const i64 *offsets, const i64 *sources, i64 n_groups,
                 const float *grads, float *scratch, i64 mean, i64 dim, i64 optimizer, i64 n_state, double lr,
                 double clip) {
    const Rule rule = {(int)optimizer, (int)dim, (int)n_state, (float)lr, (float)clip};
    float *merged = scratch + blockIdx.x * dim;
    EACH_WARP(group, n_groups) {
        const i64 row = rows[group], start = offsets[group], stop = offsets[group + 1];
        if (row < 0) continue;
        EACH_COLUMN(c, dim) {
            float sum = 0;
            for (i64 at = start; at < stop; at++) sum += grads[sources[at] * dim + c];
            merged[c] = mean ? sum / (stop - start) : sum;
        }
        apply_rule(rule, values + row * dim, states ? states + row * n_state : states, merged);
    }
}
