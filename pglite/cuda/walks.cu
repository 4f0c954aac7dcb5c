// Walks, and what is drawn for their tiles. A walk is the very one that walks.pyx makes for its seed and number.
#include "common.cuh"

#define MIN_TRIALS 16
#define MAX_NEGATIVES 128

struct Hop {
    const i64 *offsets;
    const int *neighbors;
    const Alias *aliases;
    i64 following;

    INLINE i64 degree(int node) const { return offsets[node + 1] - offsets[node]; }

    INLINE int propose(int node, u64 &stream) const {
        const i64 edge = offsets[node] + next_below(stream, degree(node));
        return aliases && next_unit(stream) >= aliases[edge].keep ? aliases[edge].other : neighbors[edge];
    }

    // The first edge of `source` that leads to `target` or a later node.
    INLINE i64 search(int source, int target) const {
        i64 low = offsets[source], high = offsets[source + 1];
        while (low < high) {
            const i64 middle = (low + high) / 2;
            if (neighbors[middle] < target) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    // The total weight of the edges of `node` that come before the edge `at`.
    INLINE double weight_before(const double *running_weights, int node, i64 at) const {
        if (!running_weights) return at - offsets[node];
        return at > offsets[node] ? running_weights[at - 1] : 0;
    }
};

INLINE u64 shuffled(u64 i, u64 n, u64 key) {
    int half = 1;
    while (1ULL << (2 * half) < n) half++;
    const u64 mask = (1ULL << half) - 1;
    do {
        for (u64 turn = 0; turn < 4; turn++)
            i = (i & mask) << half | ((i >> half) ^ (mix64(key + (turn << 32 | (i & mask))) & mask));
    } while (i >= n);
    return i;
}

// Draws one of the runs of edges that share a bias, and then an edge in it. The shorter list bounds the work.
INLINE int exact_step(const Hop &hop, const double *running_weights, double back, double outward, int previous,
                      int current, u64 &stream) {
    auto weight_before = [&](i64 at) { return hop.weight_before(running_weights, current, at); };
    i64 low = hop.offsets[current], high = low + 1;
    double total = 0;
    for (i64 start = low, stop; start < hop.offsets[current + 1]; start = stop) {
        const int node = hop.neighbors[start];
        const i64 ahead = hop.search(previous, node);
        int limit = ahead < hop.offsets[previous + 1] ? hop.neighbors[ahead] : 0x7FFFFFFF;
        double bias = outward;
        if (node == previous || node == limit) {
            bias = node == previous ? back : 1;
            limit = node + 1;
        } else if (node < previous && previous < limit) {
            limit = previous;
        }
        stop = hop.search(current, limit);
        const double weight = bias * (weight_before(stop) - weight_before(start));
        total += weight;
        if (next_unit(stream) * total < weight) low = start, high = stop;
    }
    const double below = weight_before(low), height = next_unit(stream) * (weight_before(high) - below);
    while (high - low > 1) {
        const i64 middle = (low + high) / 2;
        if (weight_before(middle) - below <= height) low = middle;
        else high = middle;
    }
    return hop.neighbors[low];
}

// node2vec's step, by rejection. When that has cost as much as an exact draw, it makes that draw instead.
INLINE int biased_step(const Hop &hop, const double *running_weights, double p, double q, int previous, int current,
                       u64 &stream) {
    const double back = 1 / p, outward = 1 / q, low = fmin(1.0, outward), high = fmax(1.0, outward);
    auto weight_before = [&](i64 at) { return hop.weight_before(running_weights, current, at); };
    auto onward = [&](int node) {
        const i64 at = hop.search(previous, node);
        return at < hop.offsets[previous + 1] && hop.neighbors[at] == node ? 1.0 : outward;
    };
    double return_share = 0;
    if (back > high) {
        return_share = weight_before(hop.search(current, previous + 1)) - weight_before(hop.search(current, previous));
        return_share *= back - high;
        return_share /= return_share + high * weight_before(hop.offsets[current + 1]);
    }
    for (i64 trial = 0; trial < MIN_TRIALS + least(hop.degree(previous), hop.degree(current)); trial++) {
        const int node = hop.propose(current, stream);
        if (back > high && next_unit(stream) < return_share) return previous;
        const double height = next_unit(stream) * high;
        if (node == previous ? height < back : height < low || height < onward(node)) return node;
    }
    return exact_step(hop, running_weights, back, outward, previous, current, stream);
}

THREAD_KERNEL walk(const u64 *hops, const double *running_weights, double p, double q,
                   const int *starts, const short *first_hops, i64 n_starts, u64 seed, i64 first, i64 n_walks,
                   i64 walk_length, int *walks, int *lengths) {
    EACH_THREAD(i, n_walks) {
        const u64 number = first + i;
        const u64 order = shuffled(number % n_starts, n_starts, substream(~seed, number / n_starts));
        u64 stream = substream(seed, number);
        Hop hop = ((const Hop *)hops)[first_hops ? first_hops[order] : 0];
        int *nodes = walks + i * walk_length, previous = -1, current = starts[order], length = 1;
        nodes[0] = current;
        while (length < walk_length && hop.degree(current)) {
            const int node = previous < 0 || (p == 1 && q == 1)
                                 ? hop.propose(current, stream)
                                 : biased_step(hop, running_weights, p, q, previous, current, stream);
            previous = current;
            nodes[length++] = current = node;
            hop = ((const Hop *)hops)[hop.following];
        }
        lengths[i] = length;
        while (length < walk_length) nodes[length++] = -1;
    }
}

// Each tile's radius, hidden ids and negatives, which take the types of its contexts in turn.
// Past a walk's end they are -1.
THREAD_KERNEL draw(const int *walks, const int *lengths, u64 seed, i64 first, i64 n_walks, i64 walk_length, i64 window,
                   double id_dropout, const u64 *aliases, const short *types, const i64 *type_offsets, i64 n_negatives,
                   int *radii, u8 *hidden, int *negatives) {
    const i64 n_tiles = (walk_length + TILE - 1) / TILE;
    EACH_THREAD(tile, n_walks * n_tiles) {
        const i64 walk = tile / n_tiles, start = tile % n_tiles * TILE, length = lengths[walk];
        u64 stream = substream(mix64(seed) + 1, first * n_tiles + tile);
        const int radius = radii[tile] = 1 + next_below(stream, window);
        int bits = 0, n_present = 0;
        for (int i = 0; id_dropout && i < TILE; i++) bits |= (next_unit(stream) < id_dropout) << i;
        hidden[tile] = bits;

        short present[MAX_NEGATIVES];
        for (i64 at = most(0, start - radius); types && at < least(length, start + TILE + radius); at++) {
            const short own = types[walks[walk * walk_length + at]];
            int seen = 0;
            while (seen < n_present && present[seen] != own) seen++;
            if (seen == n_present && n_present < MAX_NEGATIVES) present[n_present++] = own;
        }
        for (i64 n = 0; n < n_negatives; n++) {
            int node = -1;
            if (start < length) {
                const int own = types ? present[(tile + n) % n_present] : 0;
                node = type_offsets[own] + next_below(stream, type_offsets[own + 1] - type_offsets[own]);
                const Alias entry = ((const Alias *)aliases)[node];
                if (next_unit(stream) >= entry.keep) node = entry.other;
            }
            negatives[tile * n_negatives + n] = node;
        }
    }
}
