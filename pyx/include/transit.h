/* Rows on their way between shards and workers, as bfloat16. */
#ifndef PGLITE_TRANSIT_H
#define PGLITE_TRANSIT_H

#include "bfloat16.h"
#include "rows.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

INLINE float *fetched(float **rows, ptrdiff_t i, ptrdiff_t n, ptrdiff_t width) {
    if (i + ROWS_AHEAD < n)
        for (ptrdiff_t d = 0; d < width; d += 16) __builtin_prefetch(rows[i + ROWS_AHEAD] + d);
    return rows[i];
}

/* A pass is far larger than the cache, so a plain store would first read memory that it then overwrites. */
INLINE void stream(void *out, const void *row, size_t n_bytes) {
#if defined(__x86_64__)
    if (((uintptr_t)out | n_bytes) % 16 == 0) {
        for (size_t i = 0; i < n_bytes / 16; i++)
            _mm_stream_si128((__m128i *)out + i, _mm_loadu_si128((const __m128i *)row + i));
        return;
    }
#endif
    memcpy(out, row, n_bytes);
}

INLINE void end_streams(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

INLINE void pack_body(uint16_t *out, float **rows, ptrdiff_t n, ptrdiff_t width) {
    uint16_t packed[width];
    for (ptrdiff_t i = 0; i < n; i++) {
        const float *row = fetched(rows, i, n, width);
        narrow_row(packed, row, width);
        stream(out + i * width, packed, sizeof packed);
    }
    end_streams();
}

INLINE void unpack_body(float *out, const uint16_t *packed, ptrdiff_t n, ptrdiff_t width) {
    float row[width];
    for (ptrdiff_t i = 0; i < n; i++, packed += width) {
        for (ptrdiff_t d = 0; d < width; d += 32) __builtin_prefetch(packed + ROWS_AHEAD * width + d);
        widen_row(row, packed, width);
        stream(out + i * width, row, sizeof row);
    }
    end_streams();
}

INLINE void changes_body(uint16_t *out, const float *after, const uint16_t *before, const float *scales, ptrdiff_t n,
                         ptrdiff_t width) {
    uint16_t packed[width];
    for (ptrdiff_t i = 0; i < n; i++, after += width, before += width) {
        const float scale = scales ? scales[i] : 1;
        for (ptrdiff_t d = 0; d < width; d += 16) __builtin_prefetch(after + ROWS_AHEAD * width + d);
        for (ptrdiff_t d = 0; d < width; d += 32) __builtin_prefetch(before + ROWS_AHEAD * width + d);
        for (ptrdiff_t d = 0; d < width; d++) packed[d] = narrowed((after[d] - widened(before[d])) * scale);
        stream(out + i * width, packed, sizeof packed);
    }
    end_streams();
}

INLINE void add_body(float **rows, const uint16_t *changes, ptrdiff_t n, ptrdiff_t width, float clip) {
    for (ptrdiff_t i = 0; i < n; i++, changes += width) {
        float *restrict row = fetched(rows, i, n, width);
        for (ptrdiff_t d = 0; d < width; d += 32) __builtin_prefetch(changes + ROWS_AHEAD * width + d);
        for (ptrdiff_t d = 0; d < width; d++) row[d] += widened(changes[d]);
        if (clip)
            for (ptrdiff_t d = 0; d < width; d++) row[d] = row[d] < -clip ? -clip : row[d] > clip ? clip : row[d];
    }
}

DISPATCHED(pack, (uint16_t *out, float **rows, ptrdiff_t n, ptrdiff_t width), pack_body(out, rows, n, width))
DISPATCHED(unpack, (float *out, const uint16_t *packed, ptrdiff_t n, ptrdiff_t width),
           unpack_body(out, packed, n, width))
DISPATCHED(changes,
           (uint16_t *out, const float *after, const uint16_t *before, const float *scales, ptrdiff_t n,
            ptrdiff_t width),
           changes_body(out, after, before, scales, n, width))
DISPATCHED(add, (float **rows, const uint16_t *changes, ptrdiff_t n, ptrdiff_t width, float clip),
           add_body(rows, changes, n, width, clip))

#endif
