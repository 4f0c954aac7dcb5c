/* Part of tile_body.h: which pairs count, and each loss as a function from their weights and scores to their steps.
 * A vector holds one target against LANES centres. */

#define EACH_HALF for (int half = 0; half < TILE; half += LANES)
#define CELL(matrix, j) AT((matrix) + (j) * TILE + half)

/* A radius of 0 pairs each centre with the context at its own place, and any other with those around it. */
#define IS_NEAR(gap, radius) (((gap) != 0) ^ -((radius) == 0)) & ((gap) <= (radius)) & ((gap) >= -(radius))

/* How often each (target, centre) pair counts. Returns the number of pairs with a context. */
INLINE float NAME(weigh)(const Tile *t) {
    float *weights = t->weights, total = 0;
    const ptrdiff_t n_contexts = t->n_contexts, n_real = n_contexts + t->n_negatives, n_targets = t->n_targets;
    const int radius = t->radius;
    for (int half = 0; half < TILE; half += LANES) {
        ivec center;
        UNROLL for (int i = 0; i < LANES; i++) center[i] = half + i;
        ivec one = (ivec)NAME(splat)(1) & (center < t->n_centers), gap = center + t->n_before;
        vec n_pairs = {0};
        ptrdiff_t j = 0;
        for (; j < n_contexts; j++, gap -= 1)
            n_pairs += AT(weights + j * TILE + half) = (vec)(one & IS_NEAR(gap, radius));
        const vec share = n_pairs * (t->negatives / t->n_negatives);
        for (; j < n_real; j++) AT(weights + j * TILE + half) = share;
        for (; j < n_targets; j++) AT(weights + j * TILE + half) = NAME(splat)(0);
        UNROLL for (int i = 0; i < LANES; i++) total += n_pairs[i];
    }
    return total;
}

/* The same, kind by kind. */
INLINE float NAME(weigh_kinds)(const Tile *t) {
    float *weights = t->weights, *kind_pairs = t->kind_pairs, total = 0;
    const int32_t *kinds = t->kinds;
    const int radius = t->radius;
    EACH_HALF {
        ivec gap;
        UNROLL for (int i = 0; i < LANES; i++) gap[i] = half + i + t->n_before;
        vec n_pairs = {0};
        ptrdiff_t j = 0;
        for (ptrdiff_t kind = 0; kind <= t->n_kinds; kind++) CELL(kind_pairs, kind) = n_pairs;
        for (; j < t->n_contexts; j++, gap -= 1) {
            vec weight = (vec)((ivec)CELL(t->allowed, kinds[j]) & IS_NEAR(gap, radius));
            n_pairs += CELL(weights, j) = weight;
            CELL(kind_pairs, kinds[j]) += weight;
        }
        for (; j < t->n_contexts + t->n_negatives; j++)
            CELL(weights, j) = CELL(kind_pairs, kinds[j]) * t->shares[kinds[j]];
        for (; j < t->n_targets; j++) CELL(weights, j) = NAME(splat)(0);
        UNROLL for (int i = 0; i < LANES; i++) total += n_pairs[i];
    }
    return total;
}

INLINE vec NAME(larger)(vec a, vec b) {
    ivec first = a > b;
    return (vec)((first & (ivec)a) | (~first & (ivec)b));
}

/* e^x, to about 1e-5. The exponent is capped so that steps stay clear of slow denormals. */
INLINE vec NAME(exp)(vec x) {
    vec power = -NAME(cap)(-NAME(cap)(x * 1.44269504f, 30), 30);
    vec shifted = power + 12582912.0f; /* 1.5 * 2^23: rounds to a whole number, held in the low bits */
    vec f = power - (shifted - 12582912.0f);
    vec fraction = 1 + f * (0.6931210f + f * (0.2402235f + f * (0.0559220f + f * 0.0096664f)));
    return fraction * (vec)(((ivec)shifted + 127) << 23);
}

static inline float NAME(softplus)(float x) { return (x < 0 ? 0 : x) + logf(1 + expf(-fabsf(x))); }

INLINE void NAME(sigmoid_side)(const Tile *t, ptrdiff_t start, ptrdiff_t stop, float sign) {
    float *weights = t->weights;
    const float *scores = t->scores, rate = t->lr * sign;
    for (ptrdiff_t k = start * TILE; k < stop * TILE; k += LANES)
        AT(weights + k) *= rate / (1 + NAME(exp)(AT(scores + k) * sign));
}

INLINE void NAME(sigmoid_steps)(Tile *t, int measure) {
    for (ptrdiff_t k = 0; measure && k < t->n_targets * TILE; k++)
        if (t->weights[k] > 0)
            t->loss += t->weights[k] * NAME(softplus)(k < t->n_contexts * TILE ? -t->scores[k] : t->scores[k]);
    NAME(sigmoid_side)(t, 0, t->n_contexts, 1);
    NAME(sigmoid_side)(t, t->n_contexts, t->n_targets, -1);
}

/* Softmax cross-entropy of each context against its kind's negatives, with exponents taken from their highest score. */
static TARGET void NAME(nce_steps)(Tile *t, int measure) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives, n_kinds = t->n_kinds + 1;
    float *weights = t->weights, *scores = t->scores;
    float *tops = t->spare, *masses = tops + n_kinds * TILE, *pulls = masses + n_kinds * TILE;
    const int32_t *kinds = t->kinds;
    const float sharpness = t->sharpness, rate = t->lr * sharpness;
    const vec lowest = NAME(splat)(-1e30f);
    EACH_HALF {
        for (ptrdiff_t kind = 0; kind < n_kinds; kind++) {
            CELL(tops, kind) = lowest;
            CELL(masses, kind) = CELL(pulls, kind) = NAME(splat)(0);
        }
        for (ptrdiff_t j = t->n_contexts; j < n_real; j++) {
            ivec counts = CELL(weights, j) > 0;
            vec score = (vec)((counts & (ivec)CELL(scores, j)) | (~counts & (ivec)lowest));
            CELL(tops, kinds[j]) = NAME(larger)(CELL(tops, kinds[j]), score);
        }
        for (ptrdiff_t j = t->n_contexts; j < n_real; j++) {
            vec n_pairs = NAME(larger)(CELL(t->kind_pairs, kinds[j]), NAME(splat)(1));
            CELL(weights, j) *= NAME(exp)((CELL(scores, j) - CELL(tops, kinds[j])) * sharpness) / n_pairs;
            CELL(masses, kinds[j]) += CELL(weights, j);
        }
        for (ptrdiff_t j = 0; j < t->n_contexts; j++) {
            vec lead = (CELL(scores, j) - CELL(tops, kinds[j])) * sharpness, mass = CELL(masses, kinds[j]);
            for (int i = 0; measure && i < LANES; i++)
                if (CELL(weights, j)[i] > 0) t->loss += CELL(weights, j)[i] * NAME(softplus)(logf(mass[i]) - lead[i]);
            vec pull = CELL(weights, j) * rate / (NAME(exp)(lead) + mass);
            CELL(pulls, kinds[j]) += pull;
            CELL(weights, j) = pull * mass;
        }
        for (ptrdiff_t j = t->n_contexts; j < n_real; j++) CELL(weights, j) *= -CELL(pulls, kinds[j]);
    }
}

/* Each negative must score `margin` below each context of its kind. */
static TARGET void NAME(hinge_steps)(Tile *t, int measure) {
    const ptrdiff_t n_real = t->n_contexts + t->n_negatives;
    float *weights = t->weights, *scores = t->scores, *steps = t->spare;
    memset(steps, 0, t->n_targets * TILE * sizeof(float));
    EACH_HALF for (ptrdiff_t n = t->n_contexts; n < n_real; n++) {
        const int32_t kind = t->kinds[n];
        const vec bar = CELL(scores, n) + t->margin;
        vec pushes = {0}, loss = {0};
        for (ptrdiff_t j = 0; j < t->n_contexts; j++) {
            if (t->kinds[j] != kind) continue;
            vec excess = bar - CELL(scores, j), active = (vec)((excess > 0) & (ivec)CELL(weights, j));
            pushes += active;
            loss += active * excess;
            CELL(steps, j) += active * (t->shares[kind] * t->lr);
        }
        CELL(steps, n) = pushes * -(t->shares[kind] * t->lr);
        for (int i = 0; measure && i < LANES; i++) t->loss += loss[i] * t->shares[kind];
    }
    memcpy(weights, steps, t->n_targets * TILE * sizeof(float));
}

#undef EACH_HALF
#undef CELL
