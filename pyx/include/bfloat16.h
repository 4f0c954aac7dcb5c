/* Values in 16 bits, as bfloat16: the upper half of a float. */
#ifndef PGLITE_BFLOAT16_H
#define PGLITE_BFLOAT16_H

#include <stddef.h>
#include <stdint.h>

/* Always inlined, so that each caller gets the loops in its own instruction set. */
#define BFLOAT_INLINE static inline __attribute__((always_inline))

typedef uint16_t bfloat16 __attribute__((may_alias));

typedef union {
    float value;
    uint32_t bits;
} Pun;

/* The bits of `value` plus an `increment` below 2^16. Their upper half is the rounded value. A NaN gets all bits set,
 * since the carry would turn CUDA's 0x7FFFFFFF into -0, and a NaN with bits only in its lower half would be infinite. */
BFLOAT_INLINE uint32_t rounded_bits(float value, uint32_t increment) {
    const uint32_t nan_bits = value != value ? 0xFFFFFFFFu : 0;
    return ((Pun){.value = value}.bits + increment) | nan_bits;
}

/* Adding half of the last kept bit rounds to the nearest value. */
BFLOAT_INLINE uint32_t nearest_bits(float value) { return rounded_bits(value, 0x8000); }

BFLOAT_INLINE uint16_t narrowed(float value) { return nearest_bits(value) >> 16; }
BFLOAT_INLINE float widened(uint16_t half) { return (Pun){.bits = (uint32_t)half << 16}.value; }

/* Rounds up with a chance equal to the share that is cut off, given uniform `noise`. So a step that is too small to
 * change the nearest value still counts in full on average. A value that 16 bits hold exactly stays as it is. */
BFLOAT_INLINE uint16_t narrowed_at_random(float value, uint32_t noise) {
    return rounded_bits(value, noise >> 16) >> 16;
}

BFLOAT_INLINE void narrow_row(bfloat16 *restrict out, const float *restrict row, ptrdiff_t width) {
    for (ptrdiff_t d = 0; d < width; d++) out[d] = narrowed(row[d]);
}

BFLOAT_INLINE void widen_row(float *restrict out, const bfloat16 *restrict row, ptrdiff_t width) {
    for (ptrdiff_t d = 0; d < width; d++) out[d] = widened(row[d]);
}

/* One draw serves a whole row. Each column adds the golden ratio to it, which leaves every column's noise uniform. */
#define NEXT_COLUMN_NOISE 0x9E3779B9u

BFLOAT_INLINE void narrow_row_at_random(bfloat16 *restrict out, const float *restrict row, ptrdiff_t width,
                                        uint32_t noise) {
    for (ptrdiff_t d = 0; d < width; d++, noise += NEXT_COLUMN_NOISE) out[d] = narrowed_at_random(row[d], noise);
}

BFLOAT_INLINE void add_at_random(bfloat16 *restrict row, const float *restrict move, ptrdiff_t width, uint32_t noise) {
    for (ptrdiff_t d = 0; d < width; d++, noise += NEXT_COLUMN_NOISE)
        row[d] = narrowed_at_random(widened(row[d]) + move[d], noise);
}

#endif
