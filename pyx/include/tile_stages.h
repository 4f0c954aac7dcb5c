/* Part of tile_body.h: from rows to the vectors that are scored, and from their moves back to the rows. */

INLINE vec NAME(magnitude)(vec x) { return (vec)((ivec)x & 0x7FFFFFFF); }

/* Point ins[] at each node's vector, and outs[] at zeros for its move. Bit j of `hidden` leaves out node j's row. */
static TARGET void NAME(stage)(const Tile *t, const Side *side, const int32_t *nodes, ptrdiff_t n, unsigned hidden,
                               float **ins, float **outs) {
    const ptrdiff_t width = t->width;
    memset(side->moves, 0, n * width * sizeof(float));
    for (ptrdiff_t j = 0; j < n; j++, hidden >>= 1) {
        const float *row = hidden & 1 ? t->filler : side->rows[nodes[j]];
        const float *slots = side->slot_parts ? side->slot_parts + nodes[j] * width : t->filler;
        float *vector = ins[j] = side->vectors + j * width;
        outs[j] = side->moves + j * width;
        if (side->states) __builtin_prefetch(side->states[nodes[j]]);
        if (t->narrow) {
            widen_row(vector, (const bfloat16 *)row, width);
            row = vector;
        }
        if (t->narrow && !side->slot_parts && !t->softsign) continue;
        for (ptrdiff_t d = 0; d < width; d += LANES) {
            vec sum = AT(row + d) + AT(slots + d);
            if (t->softsign) sum /= 1 + NAME(magnitude)(sum);
            AT(vector + d) = sum;
        }
        for (ptrdiff_t d = 0; side->slot_parts && d < width; d += 16)
            __builtin_prefetch(side->slot_grads + nodes[j] * width + d, 1, 2);
    }
}

/* Whether place j got any step. An optimizer with momentum would move its row even without one. */
INLINE int NAME(is_moved)(const float *move, ptrdiff_t width) {
    for (ptrdiff_t d = 0; d < width; d++)
        if (move[d] != 0) return 1;
    return 0;
}

INLINE void NAME(step_row)(const Tile *t, float *row, float *state, float *move, float decay) {
    for (ptrdiff_t d = 0; decay && d < t->width; d += LANES) AT(move + d) -= AT(row + d) * (decay * t->lr);
    apply_rule(&t->rule, row, state, move);
}

INLINE void NAME(step_narrow_row)(Tile *t, bfloat16 *row, float *state, float *move, float decay) {
    t->rounding = t->rounding * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator */
    const uint32_t noise = t->rounding >> 32;
    if (t->rule.kind == SGD && !t->rule.clip && !decay) {
        add_at_random(row, move, t->width, noise);
        return;
    }
    widen_row(t->wide_row, row, t->width);
    NAME(step_row)(t, t->wide_row, state, move, decay);
    narrow_row_at_random(row, t->wide_row, t->width, noise);
}

static TARGET void NAME(unstage)(Tile *t, const Side *side, const int32_t *nodes, ptrdiff_t n, unsigned hidden,
                                 float decay) {
    const ptrdiff_t width = t->width;
    const float to_gradient = -1 / t->lr;
    for (ptrdiff_t j = 0; j < n; j++, hidden >>= 1) {
        float *move = side->moves + j * width;
        if (t->rule.kind >= ADAM && !NAME(is_moved)(move, width)) continue;
        for (ptrdiff_t d = 0; t->softsign && d < width; d += LANES) {
            vec slack = 1 - NAME(magnitude)(AT(side->vectors + j * width + d));
            AT(move + d) *= slack * slack;
        }
        if (side->slot_parts) {
            float *grad = side->slot_grads + nodes[j] * width;
            for (ptrdiff_t d = 0; d < width; d += LANES) AT(grad + d) += AT(move + d) * to_gradient;
        }
        if (hidden & 1) continue;
        float *row = side->rows[nodes[j]], *state = side->states ? side->states[nodes[j]] : NULL;
        if (t->narrow) NAME(step_narrow_row)(t, (bfloat16 *)row, state, move, decay);
        else NAME(step_row)(t, row, state, move, decay);
    }
}

/* Target j becomes `base`, moved by up to 0.5 in each column, the way that `guide` points. */
INLINE void NAME(make_view)(const Tile *t, ptrdiff_t j, const float *base, const float *guide, float *out) {
    const float *noise = t->noise + (t->number * 977 + j * 131) % NOISE;
    float *view = t->targets[j] = t->views + j * t->width;
    for (ptrdiff_t d = 0; d < t->width; d += LANES) {
        ivec sign = (ivec)AT(guide + d) & (int32_t)0x80000000;
        AT(view + d) = AT(base + d) + (vec)(((ivec)(AT(noise + d) * 0.5f) | sign) & (AT(guide + d) != 0));
    }
    t->target_outs[j] = out;
}

/* Turn a staged tile into simgcl's: each centre against its own first view, with its second view (guided by the next
 * context) and views of the negatives as the wrong answers. A centre counts once for each of its pairs. */
static TARGET void NAME(make_views)(Tile *t) {
    const ptrdiff_t width = t->width, n_contexts = t->n_contexts, n_negatives = t->n_negatives;
    const Side *side = &t->target_side;
    float n_pairs[TILE] = {0};
    for (ptrdiff_t k = 0; k < t->n_kinds * TILE; k++) n_pairs[k % TILE] += t->kind_pairs[k];
    t->n_contexts = TILE;
    t->n_negatives = TILE + n_negatives;
    t->n_targets = (2 * TILE + n_negatives + GROUP - 1) / GROUP * GROUP;
    t->n_kinds = 1;
    memcpy(t->kind_pairs, n_pairs, sizeof n_pairs);
    memset(t->kinds, 0, t->n_targets * sizeof(int32_t));
    memset(t->weights, 0, t->n_targets * TILE * sizeof(float));
    for (int i = 0; i < TILE; i++) {
        ptrdiff_t next = t->n_before + i + 1 < n_contexts ? t->n_before + i + 1 : n_contexts - 2;
        NAME(make_view)(t, i, t->centers[i], t->centers[i], t->center_outs[i]);
        NAME(make_view)(t, TILE + i, t->centers[i], side->vectors + next * width, t->center_outs[i]);
        t->weights[i * TILE + i] = t->weights[(TILE + i) * TILE + i] = n_pairs[i];
    }
    for (ptrdiff_t n = 0; n < n_negatives; n++) {
        const ptrdiff_t at = (n_contexts + n) * width;
        NAME(make_view)(t, 2 * TILE + n, side->vectors + at, side->vectors + at, side->moves + at);
        for (int i = 0; i < TILE; i++)
            t->weights[(2 * TILE + n) * TILE + i] = n_pairs[i] * 2 * t->negatives / n_negatives;
    }
    for (ptrdiff_t j = 2 * TILE + n_negatives; j < t->n_targets; j++) t->targets[j] = t->target_outs[j] = t->filler;
}
