/* Reads text eight bytes at a time. */
#ifndef PGLITE_WORDS_H
#define PGLITE_WORDS_H

#include <stdint.h>
#include <string.h>

#define LOOKAHEAD 32 /* bytes that must be readable after the start of a number, or after a field's `stop` */

static inline uint64_t load_word(const uint8_t *text) {
    uint64_t word;
    memcpy(&word, text, 8);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

/* The first delimiter or control byte, which includes tabs and line breaks. NULL if there is none before `stop`. */
static inline const uint8_t *field_end(const uint8_t *at, const uint8_t *stop, uint8_t delimiter) {
    const uint64_t ones = 0x0101010101010101;
    for (; at < stop; at += 8) {
        uint64_t word = load_word(at), other = word ^ ones * delimiter;
        /* A borrow can set a false bit only above a true one. */
        uint64_t hits = (((word - ones * ' ') & ~word) | ((other - ones) & ~other)) & ones * 0x80;
        if (hits) return at + (__builtin_ctzll(hits) >> 3);
    }
    return NULL;
}

/* Reads a plain uint64 and returns the byte after it, or NULL if there is none: no digit, a leading zero, too large. */
static inline const uint8_t *quick_uint64(const uint8_t *text, uint64_t *result) {
    static const uint32_t scales[9] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    const uint8_t *at = text;
    uint64_t value = 0;
    int n;
    do {
        uint64_t word = load_word(at) ^ 0x3030303030303030;
        uint64_t others = ((word + 0x7676767676767676) | word) & 0x8080808080808080; /* bytes above 9 */
        n = others ? __builtin_ctzll(others) >> 3 : 8;
        if (!n) break;
        word <<= 64 - 8 * n;
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
        word = (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
        if (__builtin_mul_overflow(value, (uint64_t)scales[n], &value) || __builtin_add_overflow(value, word, &value))
            return NULL;
        at += n;
    } while (n == 8 && at - text < 24);
    *result = value;
    return at == text || (text[0] == '0' && at - text > 1) ? NULL : at;
}

#endif
