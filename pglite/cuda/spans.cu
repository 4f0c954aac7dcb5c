// Copies of ragged data, in units of UNIT, so that a few versions serve every dtype. Offsets have been checked.
#include "common.cuh"

THREAD_KERNEL pad(const u8 *items, const i64 *offsets, i64 n_spans, i64 item_units, i64 row_units, u8 *dense) {
    EACH_THREAD(i, n_spans * row_units) {
        const i64 at = offsets[i / row_units] * item_units + i % row_units;
        ((UNIT *)dense)[i] = at < offsets[i / row_units + 1] * item_units ? ((const UNIT *)items)[at] : 0;
    }
}

THREAD_KERNEL unpad(const u8 *dense, const i64 *offsets, i64 n_spans, i64 item_units, i64 row_units, u8 *items) {
    EACH_THREAD(i, n_spans * row_units) {
        const i64 at = offsets[i / row_units] * item_units + i % row_units;
        if (at < offsets[i / row_units + 1] * item_units) ((UNIT *)items)[at] = ((const UNIT *)dense)[i];
    }
}
