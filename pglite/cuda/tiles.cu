// The skip-gram trainer, twin of tile_body.h. A warp takes a walk, tile by tile, with the centres in its registers.
// Compiled with COLUMNS (of a row, for each lane) and STAGED: whether rows are copied out and their moves collected.
#include "common.cuh"
#include "optimizers.cuh"
#include "losses.cuh"

#define NOISE_STARTS 4096
#define WIDTH (32 * COLUMNS)
#define EACH_CENTER _Pragma("unroll") for (int i = 0; i < TILE; i++)
#define EACH_OWN _Pragma("unroll") for (int k = 0, c = threadIdx.x; k < COLUMNS; k++, c += 32)

// Sums each of eight values over the warp in nine shuffles. Lanes 4i to 4i + 3 get sum i.
INLINE float sum_eight(float (&values)[TILE]) {
    _Pragma("unroll") for (int n = 4; n; n /= 2) {
        const bool upper = threadIdx.x & 4 * n;
        _Pragma("unroll") for (int i = 0; i < n; i++) {
            const float kept = upper ? values[i + n] : values[i], sent = upper ? values[i] : values[i + n];
            values[i] = kept + __shfl_xor_sync(ALL_LANES, sent, 4 * n);
        }
    }
    values[0] += __shfl_xor_sync(ALL_LANES, values[0], 2);
    return values[0] + __shfl_xor_sync(ALL_LANES, values[0], 1);
}

INLINE float squares_of(const float (&rows)[TILE][COLUMNS]) {
    float sums[TILE] = {0};
    EACH_CENTER EACH_OWN sums[i] += rows[i][k] * rows[i][k];
    return sum_eight(sums);
}

// Scores the centres against n targets, has `weigh` make steps of that, bounds them, and hands out both sides' moves.
// Lane 4i works for centre i.
template <class Target, class Weigh, class MoveCenter, class MoveTarget>
INLINE void train_pairs(const float (&centers)[TILE][COLUMNS], int n, float *scores, float *steps, float n_copies,
                        float max_shift, Target target, Weigh weigh, MoveCenter move_center, MoveTarget move_target) {
    const int own = threadIdx.x / 4;
    const bool leads = threadIdx.x % 4 == 0;
    float row[COLUMNS], moves[TILE][COLUMNS] = {{0}};
    for (int j = 0; j < n; j++) {
        float sums[TILE] = {0};
        target(j, row);
        EACH_CENTER EACH_OWN sums[i] += centers[i][k] * row[k];
        const float score = sum_eight(sums);
        if (leads) {
            scores[j * TILE + own] = score;
            steps[j * TILE + own] = 0;
        }
    }
    if (leads) weigh(own, scores + own, steps + own);
    __syncwarp();
    for (int j = 0; j < n; j++) {
        target(j, row);
        EACH_CENTER EACH_OWN moves[i][k] += steps[j * TILE + i] * row[k];
    }

    const float moved = squares_of(moves), length = squares_of(centers);
    float total = 0, squared = 0;
    for (int j = 0; j < n; j++) {
        total += fabsf(steps[j * TILE + own]);
        squared += steps[j * TILE + own] * steps[j * TILE + own];
    }
    const float shift = n_copies * (moved + n_copies * length * squared), allowed = max_shift * total;
    const float own_shrink = max_shift > 0 && shift > allowed ? allowed / shift : 1;
    float shrink[TILE];
    EACH_CENTER {
        shrink[i] = __shfl_sync(ALL_LANES, own_shrink, 4 * i);
        EACH_OWN row[k] = moves[i][k] * shrink[i];
        move_center(i, row);
    }
    for (int j = 0; j < n; j++) {
        EACH_OWN row[k] = 0;
        EACH_CENTER EACH_OWN row[k] += steps[j * TILE + i] * shrink[i] * centers[i][k];
        move_target(j, row);
    }
    __syncwarp();
}

// `sums` gets the loss, the measured pairs, all pairs, and positions. `damping` scales each node's plain steps.
WARP_KERNEL train(const int *walks, const int *lengths, const int *radii, const u8 *hidden, const int *negatives,
                  i64 n_walks, i64 walk_length, i64 n_negatives, i64 max_targets, const short *types, const u8 *allowed,
                  i64 n_types, float *center_rows, float *center_states, const int *center_places, float *target_rows,
                  float *target_states, const int *target_places, const float *slot_parts, float *slot_grads,
                  const u8 *has_slots, const int *slot_places, const float *damping, const float *noise, float *scratch,
                  i64 dim, i64 objective, double per_pair, double margin, double temperature, i64 softsign,
                  i64 optimizer, i64 n_state, double lr, double clip, double weight_decay, double max_shift,
                  double pair_weight, i64 loss_every, u8 *was_paired, u8 *was_center, double *sums) {
    SHARED_FLOATS(scores);
    float *const steps = scores + max_targets * TILE;
    int *const nodes = (int *)(steps + max_targets * TILE);  // the centres, then the targets
    float *const vectors = STAGED ? scratch + blockIdx.x * 2 * (TILE + max_targets) * WIDTH : scratch;
    float *const moves = STAGED ? vectors + (TILE + max_targets) * WIDTH : scratch;
    const bool is_sgd = optimizer == SGD, is_shared = center_rows == target_rows;
    // With any other optimizer a rate of -1 makes the moves gradients, for the rule to apply.
    const double rate = is_sgd ? lr : -1;
    const Loss how = {(int)objective, (float)margin, (float)(1 / temperature), (float)(pair_weight * rate)};
    const Rule rule = {(int)optimizer, (int)dim, (int)n_state, is_sgd ? -1.0f : (float)lr, (float)clip};
    const float bound = is_sgd ? (float)max_shift : 0.0f, k_negatives = per_pair, decay = weight_decay;
    const i64 n_tiles = (walk_length + TILE - 1) / TILE;
    double loss = 0, n_measured = 0, n_pairs = 0, n_positions = 0;

    auto place = [&](int at) { return place_of(at < TILE ? center_places : target_places, nodes[at]); };
    auto row_at = [&](int at) { return (at < TILE ? center_rows : target_rows) + place(at) * dim; };
    auto slot_at = [&](int at) {
        return slot_parts && (at < TILE || is_shared) ? place_of(slot_places, nodes[at]) : -1;
    };
    auto damp = [&](int at) { return damping && is_sgd ? damping[nodes[at]] : 1.0f; };
    auto type_at = [&](int at) { return types ? types[nodes[at]] : 0; };
    auto read = [&](int at, float (&vector)[COLUMNS]) {
        const float *row = STAGED ? vectors + at * WIDTH : row_at(at);
        // Past the L1 cache, which would keep a hub's row however other warps change it.
        EACH_OWN vector[k] = STAGED ? row[c] : c < dim ? __ldcg(row + c) : 0;
    };
    auto move = [&](int at, const float (&change)[COLUMNS]) {
        if (nodes[at] < 0) return;
        if (STAGED) {
            EACH_OWN moves[at * WIDTH + c] += change[k];
            return;
        }
        float *row = row_at(at);
        const float scale = damp(at);
        EACH_OWN if (c < dim) atomicAdd(row + c, change[k] * scale);
    };

    EACH_WARP(walk, n_walks) {
        const int *const path = walks + walk * walk_length, length = lengths[walk];
        if (threadIdx.x == 0) n_positions += length;
        for (int start = 0; length > 1 && start < length; start += TILE) {
            const i64 tile = walk * n_tiles + start / TILE;
            const int radius = radii[tile], first = most(0, start - radius), n_centers = least(TILE, length - start);
            const int n_contexts = least(length, start + TILE + radius) - first, n_targets = n_contexts + n_negatives;
            const bool measure = tile % loss_every == 0;
            __syncwarp();
            EACH_COLUMN(at, TILE + n_targets) {
                const int j = at - TILE;
                if (j < 0) nodes[at] = at < n_centers ? path[start + at] : -1;
                else if (j >= n_contexts) nodes[at] = negatives[tile * n_negatives + j - n_contexts];
                else nodes[at] = path[first + j + (radius ? 0 : TILE)];  // Single contexts follow their centres.
            }
            __syncwarp();
            auto is_hidden = [&](int at) {
                return at < TILE && slot_parts && hidden[tile] >> at & has_slots[slot_at(at)];
            };

            for (int at = 0; STAGED && at < TILE + n_targets; at++) {
                const float *row = nodes[at] < 0 || is_hidden(at) ? nullptr : row_at(at);
                const i64 slot = nodes[at] < 0 ? -1 : slot_at(at);
                EACH_OWN {
                    float value = (row && c < dim ? __ldcg(row + c) : 0) +
                                  (slot >= 0 && c < dim ? slot_parts[slot * dim + c] : 0);
                    vectors[at * WIDTH + c] = softsign ? value / (1 + fabsf(value)) : value;
                    moves[at * WIDTH + c] = 0;
                }
            }
            float centers[TILE][COLUMNS] = {{0}}, n_copies = 0, own_pairs = 0;
            EACH_CENTER {
                if (i < n_centers) read(i, centers[i]);
                n_copies += nodes[i] == nodes[threadIdx.x / 4];
            }

            // A negative counts against the contexts of its own type only.
            auto weigh = [&](int i, const float *own_scores, float *own_steps) {
                for (int lead = 0; i < n_centers && lead < (types ? n_contexts : 1); lead++) {
                    const int type = type_at(TILE + lead);
                    int earlier = 0, n_wrong = 0;
                    while (type_at(TILE + earlier) != type) earlier++;
                    if (earlier < lead || (allowed && !allowed[type_at(i) * n_types + type])) continue;
                    for (int j = n_contexts; j < n_targets; j++) n_wrong += type_at(TILE + j) == type;
                    const float share = k_negatives / most(n_wrong, 1);
                    auto right = [&](int j) {
                        const int gap = first + j - start - i;
                        const bool is_near = (gap || !radius) && gap >= -radius && gap <= radius;
                        return is_near && type_at(TILE + j) == type ? 1.0f : 0.0f;
                    };
                    auto wrong = [&](int j) { return type_at(TILE + j) == type ? share : 0.0f; };
                    loss += add_steps(how, own_scores, own_steps, n_contexts, n_targets, measure, right, wrong);
                    for (int j = 0; j < n_contexts; j++) {
                        own_pairs += right(j);
                        if (allowed && was_paired && right(j)) was_paired[nodes[TILE + j]] = 1;
                    }
                }
                if (own_pairs && was_paired) was_paired[nodes[i]] = was_center[nodes[i]] = 1;
                n_pairs += own_pairs;
                if (measure) n_measured += own_pairs;
            };
            train_pairs(
                centers, n_targets, scores, steps, n_copies, bound,
                [&](int j, float (&vector)[COLUMNS]) { read(TILE + j, vector); }, weigh, move,
                [&](int j, const float (&change)[COLUMNS]) { move(TILE + j, change); });
            if (!STAGED) continue;

            if (noise) {  // simgcl: targets are two views of each centre, then a view of each negative
                auto base = [&](int j) { return j < 2 * TILE ? j % TILE : j - TILE + n_contexts; };
                auto view = [&](int j, float (&vector)[COLUMNS]) {
                    const int next = start - first + j - TILE + 1;
                    const int guide = j / TILE != 1 ? base(j) : TILE + (next < n_contexts ? next : n_contexts - 2);
                    const float *own_noise = noise + (tile * 977 + j * 131) % NOISE_STARTS;
                    EACH_OWN {
                        const float way = vectors[guide * WIDTH + c];
                        vector[k] = vectors[base(j) * WIDTH + c] + (way ? copysignf(0.5f * own_noise[c], way) : 0);
                    }
                };
                auto weigh_views = [&](int i, const float *own_scores, float *own_steps) {
                    const Loss contrast = {NCE, how.margin, how.sharpness, how.lr};
                    const float share = 2 * k_negatives / n_negatives;
                    auto right = [&](int j) { return j == i ? own_pairs : 0.0f; };
                    auto wrong = [&](int j) { return j >= 2 * TILE ? share : j == TILE + i ? 1.0f : 0.0f; };
                    loss +=
                        add_steps(contrast, own_scores, own_steps, TILE, 2 * TILE + n_negatives, measure, right, wrong);
                };
                train_pairs(centers, 2 * TILE + n_negatives, scores, steps, n_copies, bound, view, weigh_views, move,
                            [&](int j, const float (&change)[COLUMNS]) { move(base(j), change); });
            }

            for (int at = 0; at < TILE + n_targets; at++) {
                if (nodes[at] < 0) continue;
                float *const row = row_at(at), *const change = moves + at * WIDTH, size = 0;
                const i64 slot = slot_at(at);
                if (optimizer >= ADAM) {  // momentum would move a row that got no step
                    EACH_COLUMN(c, dim) size += fabsf(change[c]);
                    if (warp_sum(size) == 0) continue;
                }
                EACH_COLUMN(c, dim) {
                    const float slack = softsign ? 1 - fabsf(vectors[at * WIDTH + c]) : 1;
                    float value = change[c] * slack * slack;
                    if (slot >= 0) atomicAdd(slot_grads + slot * dim + c, -value / how.lr);
                    if (decay && at < TILE) value -= __ldcg(row + c) * decay * how.lr;
                    change[c] = value * damp(at);
                }
                float *states = at < TILE ? center_states : target_states;
                if (!is_hidden(at)) apply_rule(rule, row, states ? states + place(at) * n_state : states, change);
            }
        }
    }
    if (threadIdx.x % 4 == 0) {
        atomicAdd(sums, loss);
        atomicAdd(sums + 1, n_measured);
        atomicAdd(sums + 2, n_pairs);
        atomicAdd(sums + 3, n_positions);
    }
}
