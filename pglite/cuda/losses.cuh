// Each loss as a function from one centre's scores to its steps. One lane runs it, so nothing here meets another.

enum { SIGMOID, NCE, HINGE };

struct Loss {
    int objective;
    float margin, sharpness, lr;
};

INLINE float softplus(float x) { return (x < 0 ? 0 : x) + logf(1 + expf(-fabsf(x))); }
INLINE float capped_exp(float x) { return expf(x > 20.79f ? 20.79f : x < -20.79f ? -20.79f : x); }  // NaN passes

// Target j has scores[j * TILE]. right(j) is how often context j counts, and wrong(j) what negative j counts for each
// pair. Adds to `steps`, and returns the loss if it is to be measured.
template <class Right, class Wrong>
INLINE float add_steps(const Loss &how, const float *scores, float *steps, int n_contexts, int n_targets, bool measure,
                       Right right, Wrong wrong) {
    float loss = 0, n_pairs = 0;
    for (int j = 0; j < n_contexts; j++) n_pairs += right(j);
    if (!n_pairs) return 0;
    if (how.objective == SIGMOID) {
        for (int j = 0; j < n_targets; j++) {
            const float sign = j < n_contexts ? 1 : -1, weight = j < n_contexts ? right(j) : n_pairs * wrong(j);
            if (!weight) continue;
            steps[j * TILE] += weight * how.lr * sign / (1 + capped_exp(scores[j * TILE] * sign));
            if (measure) loss += weight * softplus(-sign * scores[j * TILE]);
        }
    } else if (how.objective == NCE) {
        float top = -1e30f, mass = 0, pulls = 0;
        for (int j = n_contexts; j < n_targets; j++)
            if (wrong(j)) top = fmaxf(top, scores[j * TILE]);
        auto share = [&](int j) { return wrong(j) * capped_exp((scores[j * TILE] - top) * how.sharpness); };
        for (int j = n_contexts; j < n_targets; j++) mass += share(j);
        for (int j = 0; j < n_contexts; j++) {
            if (!right(j)) continue;
            const float lead = (scores[j * TILE] - top) * how.sharpness;
            const float pull = right(j) * how.lr * how.sharpness / (capped_exp(lead) + mass);
            if (measure) loss += right(j) * softplus(logf(mass) - lead);
            steps[j * TILE] += pull * mass;
            pulls += pull;
        }
        for (int j = n_contexts; j < n_targets; j++) steps[j * TILE] -= share(j) * pulls;
    } else {
        for (int j = 0; j < n_contexts; j++) {
            const float own = right(j);
            for (int n = n_contexts; own && n < n_targets; n++) {
                const float excess = scores[n * TILE] + how.margin - scores[j * TILE], weight = own * wrong(n);
                if (excess <= 0 || !weight) continue;
                steps[j * TILE] += weight * how.lr;
                steps[n * TILE] -= weight * how.lr;
                loss += weight * excess;
            }
        }
    }
    return measure ? loss : 0;
}
