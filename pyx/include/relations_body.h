/* Included by relations.h once for each instruction set, with NAME and TARGET defined. */

TARGET static void NAME(operate)(float *query, const float *row, const float *op, ptrdiff_t dim) {
    const ptrdiff_t half = dim / 2;
    const float *crossed = op + dim;
    query[dim - 1] = op[dim - 1] * row[dim - 1];
#pragma omp simd
    for (ptrdiff_t i = 0; i < half; i++) {
        query[i] = op[i] * row[i] + crossed[i] * row[half + i];
        query[half + i] = op[half + i] * row[half + i] + crossed[half + i] * row[i];
    }
}

/* Sets the gradient of the row, and adds to that of the operator. */
TARGET static void NAME(operate_back)(
    float *row_grad, float *op_grad, const float *query_grad, const float *row, const float *op, ptrdiff_t dim) {
    const ptrdiff_t half = dim / 2;
    const float *crossed = op + dim;
    row_grad[dim - 1] = op[dim - 1] * query_grad[dim - 1];
#pragma omp simd
    for (ptrdiff_t i = 0; i < half; i++) {
        row_grad[i] = op[i] * query_grad[i] + crossed[half + i] * query_grad[half + i];
        row_grad[half + i] = op[half + i] * query_grad[half + i] + crossed[i] * query_grad[i];
        op_grad[dim + i] += query_grad[i] * row[half + i];
        op_grad[dim + half + i] += query_grad[half + i] * row[i];
    }
#pragma omp simd
    for (ptrdiff_t i = 0; i < dim; i++) op_grad[i] += query_grad[i] * row[i];
}

/* Turns the logits into the gradient of `mass` times the loss of column `own`, and adds that to `sums` too.
 *
 * A column's chance is in proportion to weight * exp(logit + bias), but the right answer weighs 1. Returns the loss. */
TARGET static float NAME(cross_entropy)(
    float *logits, const float *biases, const float *weights, float *sums, ptrdiff_t n, ptrdiff_t own, float mass) {
    float highest = -INFINITY;
#pragma omp simd reduction(max : highest)
    for (ptrdiff_t i = 0; i < n; i++) {
        logits[i] += biases[i];
        highest = logits[i] > highest ? logits[i] : highest;
    }
    const float own_logit = logits[own] - highest;
    logits[own] = -INFINITY;
    /* The floor keeps every gradient clear of the denormal numbers, which are slow. It also stands in for a NaN. */
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        const float power = (logits[i] - highest) * 1.44269504f + 127;
        logits[i] = power > 77 ? power : 77;
    }
    const float own_term = expf(own_logit > -35 ? own_logit : -35);
    float total = own_term;
#pragma omp simd reduction(+ : total)
    for (ptrdiff_t i = 0; i < n; i++) {
        /* The power of two is split into a whole part, for the exponent's bits, and a fraction, for a polynomial. */
        const int32_t whole = (int32_t)logits[i];
        const float fraction = logits[i] - whole;
        const union {
            int32_t bits;
            float value;
        } scale = {whole << 23};
        const float term = 1 + fraction * (0.6951786f + fraction * (0.2261587f + fraction * 0.0786627f));
        logits[i] = weights[i] * scale.value * term;
        total += logits[i];
    }
    logits[own] = own_term - total;
    const float share = mass / total;
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        logits[i] *= share;
        sums[i] += logits[i];
    }
    return logf(total) - own_logit;
}

TARGET static void NAME(adagrad)(float *row, float *squares, const float *grad, ptrdiff_t n, float rate) {
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        squares[i] += grad[i] * grad[i];
        row[i] -= rate * grad[i] / sqrtf(squares[i] + 1e-12f);
    }
}

static const RelationLoops NAME(relation_loops) = {
    NAME(operate), NAME(operate_back), NAME(cross_entropy), NAME(adagrad),
};

#undef NAME
#undef TARGET
