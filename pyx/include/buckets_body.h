/* Included by buckets.h with LANES, NAME and TARGET set. */

#define vec NAME(vec)
#define INLINE static inline __attribute__((always_inline)) TARGET
#define AT(pointer) (*(vec *)(pointer))
#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < (n); i++)

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* The sum of the lanes of each of four vectors. */
INLINE quad NAME(sum_lanes)(const vec *vectors) {
    quad folded[4];
    EACH(i, 4) {
        const union {
            vec whole;
            quad quads[LANES / 4];
        } parts = {vectors[i]};
        folded[i] = parts.quads[0];
        EACH(k, LANES / 4 - 1) folded[i] += parts.quads[k + 1];
    }
    quad sums = {0};
    EACH(k, 4) sums += (quad){folded[0][k], folded[1][k], folded[2][k], folded[3][k]};
    return sums;
}

/* A later group's rows are fetched a line at a time, between the arithmetic. */
INLINE void NAME(fetch)(float *const *rows, int n_rows, ptrdiff_t column) {
    if (column % 16 == 0) EACH(i, n_rows) __builtin_prefetch(rows[i] + column, 1, 3);
}

static TARGET void NAME(train_groups)(PlainPairs *work) {
    const ptrdiff_t width = work->width, n_groups = (work->n_pairs + GROUP_PAIRS - 1) / GROUP_PAIRS;
    for (ptrdiff_t group = 0; group < n_groups; group++) {
        float *const *centers = work->centers + group * GROUP_PAIRS;
        float *const *contexts = work->contexts + group * GROUP_PAIRS;
        float *const *negatives = work->negatives + group * GROUP_NEGATIVES;

        /* Row 0 is for each centre's context, and the others for the negatives. */
        vec products[1 + GROUP_NEGATIVES][GROUP_PAIRS] = {{{0}}};
        vec center_squares[GROUP_PAIRS] = {{0}}, negative_squares[4] = {{0}};
        for (ptrdiff_t d = 0; d < width; d += LANES) {
            NAME(fetch)(centers + GROUPS_AHEAD * GROUP_PAIRS, GROUP_PAIRS, d);
            EACH(n, GROUP_NEGATIVES) negative_squares[n] += AT(negatives[n] + d) * AT(negatives[n] + d);
            EACH(i, GROUP_PAIRS) {
                const vec center = AT(centers[i] + d), context = AT(contexts[i] + d);
                center_squares[i] += center * center;
                products[0][i] += center * context;
                EACH(n, GROUP_NEGATIVES) products[1 + n][i] += center * AT(negatives[n] + d);
            }
        }

        const quad of_centers = NAME(sum_lanes)(center_squares), of_negatives = NAME(sum_lanes)(negative_squares);
        quad counts, steps[1 + GROUP_NEGATIVES];
        EACH(i, GROUP_PAIRS) counts[i] = i * n_groups + group < work->n_pairs;
        EACH(n, 1 + GROUP_NEGATIVES) {
            const float sign = n ? -1 : 1, weight = n ? work->negative_weight : 1;
            const quad leads = NAME(sum_lanes)(products[n]) * sign;
            /* A step shifts its score by about its size times this. Unbounded, a weighted one would overshoot. */
            const quad squares = n ? of_centers + of_negatives[n - 1] : 2 * of_centers;
            steps[n] = counts * sign * at_most(weight * work->rate * share_left(leads), work->max_shift / squares);
            for (int i = 0; group % LOSS_EVERY == 0 && i < GROUP_PAIRS; i++) {
                work->loss += counts[i] * weight * softplus(-leads[i]);
                work->n_measured += n ? 0 : counts[i];
            }
        }

        /* Rows are added to one at a time, since a node may stand twice in a group. */
        for (ptrdiff_t d = 0; d < width; d += LANES) {
            NAME(fetch)(contexts + GROUPS_AHEAD * GROUP_PAIRS, GROUP_PAIRS, d);
            NAME(fetch)(negatives + GROUPS_AHEAD * GROUP_NEGATIVES, GROUP_NEGATIVES, d);
            vec others[GROUP_NEGATIVES], moves[GROUP_NEGATIVES] = {{0}};
            EACH(n, GROUP_NEGATIVES) others[n] = AT(negatives[n] + d);
            EACH(i, GROUP_PAIRS) {
                const vec center = AT(centers[i] + d), context = AT(contexts[i] + d);
                vec moved = center + steps[0][i] * context;
                EACH(n, GROUP_NEGATIVES) {
                    moved += steps[1 + n][i] * others[n];
                    moves[n] += steps[1 + n][i] * center;
                }
                AT(contexts[i] + d) = context + steps[0][i] * center;
                AT(centers[i] + d) = moved;
            }
            EACH(n, GROUP_NEGATIVES) AT(negatives[n] + d) += moves[n];
        }
    }
}

#undef vec
#undef INLINE
#undef AT
#undef EACH
#undef LANES
#undef NAME
#undef TARGET
