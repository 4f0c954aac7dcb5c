// One optimizer step on one row, by a whole warp. The twin of optimizers.h.

enum { SGD, ADAGRAD, ADAGRAD_V2, STD_ADAGRAD, ADAM, SHARED_ADAM };

#define ADAGRAD_PRIOR 3.0f
#define EPSILON 1e-8f
#define BETA1 0.9f
#define BETA2 0.999f

struct Rule {
    int kind, dim, n_state;
    float lr, clip;
};

// Values move by atomic adds, so that warps which share a row lose no step. They may lose an update of its state.
INLINE void apply_rule(const Rule &rule, float *row, volatile float *state, const float *grad) {
    const int kind = rule.kind, dim = rule.dim;
    const bool is_adam = kind >= ADAM, has_sum = kind == ADAGRAD || kind == ADAGRAD_V2;
    volatile float *powers = is_adam ? state + rule.n_state - 2 : state;
    const float power1 = is_adam ? powers[0] : 0, power2 = is_adam ? powers[1] : 0;
    const float first = has_sum || kind == SHARED_ADAM ? state[0] : 0, second = kind == SHARED_ADAM ? state[1] : 0;
    float rate = rule.lr, square = 0, m_sum = 0, v_sum = 0;
    if (has_sum) {
        EACH_COLUMN(c, dim) square += grad[c] / dim * grad[c];
        square = warp_sum(square);
        if (kind == ADAGRAD) rate *= sqrtf(ADAGRAD_PRIOR / (ADAGRAD_PRIOR + first));
        else rate /= sqrtf(first + square) + EPSILON;
    }
    if (is_adam) rate *= sqrtf(1 - power2) / (1 - power1);

    EACH_COLUMN(c, dim) {
        const float g = grad[c];
        float step = g;
        if (kind == STD_ADAGRAD) {
            const float sum = state[c];
            step *= sqrtf(ADAGRAD_PRIOR / (ADAGRAD_PRIOR + sum));
            state[c] = sum + g * g;
        } else if (is_adam) {
            const float m = BETA1 * (kind == ADAM ? state[c] : first) + (1 - BETA1) * g;
            const float v = BETA2 * (kind == ADAM ? state[dim + c] : second) + (1 - BETA2) * g * g;
            if (kind == ADAM) {
                state[c] = m;
                state[dim + c] = v;
            }
            m_sum += m;
            v_sum += v;
            step = m / (sqrtf(v) + EPSILON);
        }
        step *= -rate;
        const float value = atomicAdd(row + c, step) + step;
        if (rule.clip && fabsf(value) > rule.clip) row[c] = copysignf(rule.clip, value);
    }
    if (!has_sum && !is_adam) return;

    m_sum = warp_sum(m_sum);
    v_sum = warp_sum(v_sum);
    __syncwarp();  // every lane has read the state that the first now writes
    if (threadIdx.x == 0) {
        if (has_sum) state[0] = first + square;
        if (kind == SHARED_ADAM) {
            state[0] = m_sum / dim;
            state[1] = v_sum / dim;
        }
        if (is_adam) {
            powers[0] = power1 > 1e-30f ? power1 * BETA1 : 0;
            powers[1] = power2 > 1e-30f ? power2 * BETA2 : 0;
        }
    }
    __syncwarp();
}
