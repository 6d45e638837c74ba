/* Hamming counts, and their table for one level. Differences are tallied in byte lanes, which are
 * added into words before they can overflow. */
#include "vector.h"

typedef VECTOR_OF(uint16_t) halves;
typedef VECTOR_OF(uint32_t) quarters;
typedef int32_t word_counts __attribute__((vector_size(FL_VECTOR_BYTES / 2)));
enum { WIDTH = FL_VECTOR_BYTES, WORDS = WIDTH / 8 };

/* Bytes that add up, within each word, to its differing symbols times 2^tally_shift. */
INLINE bytes differences(fl_symbol symbol, bytes a, bytes b) {
    switch (symbol) {
    case FL_BITS1: return count_bits(a ^ b);
    case FL_TRUTHS: return -(bytes)((a == 0) ^ (b == 0));
    case FL_BYTES1: return -(bytes)(a != b);
    case FL_BYTES2: return -(bytes)((halves)a != (halves)b);
    case FL_BYTES4: return -(bytes)((quarters)a != (quarters)b);
    case FL_BYTES8: return -(bytes)((words)a != (words)b);
    case FL_FLOATS4:
    case FL_WHOLE4: return -(bytes)((singles)a != (singles)b);
    default: return -(bytes)((doubles)a != (doubles)b);
    }
}

INLINE int tally_shift(fl_symbol symbol) {
    static const char shifts[] = {0, 0, 0, 1, 2, 3, 2, 3, 2, 3};
    return shifts[symbol];
}

INLINE int tallies_in_byte(fl_symbol symbol) {
    return symbol == FL_BITS1 ? BIT_COUNTS_IN_BYTE : 255;
}

/* Zero where a float is a whole number. A fraction leaves bits, as do NaN and inf - inf. */
INLINE bytes not_whole(fl_symbol symbol, bytes v) {
    return symbol == FL_WHOLE4 ? (bytes)((singles)v - round_singles((singles)v))
                               : (bytes)((doubles)v - round_doubles((doubles)v));
}

INLINE bytes load_bytes(const char *p, fl_int n) {
    bytes v = {0};
    memcpy(&v, p, n);
    return v;
}

INLINE void tally_vector(fl_symbol symbol, const char *a, const char *b, fl_int n, bytes *tally,
                         bytes *broken) {
    bytes x = load_bytes(a, n), y = load_bytes(b, n);
    *tally += differences(symbol, x, y);
    if (symbol >= FL_WHOLE4) *broken |= not_whole(symbol, x) | not_whole(symbol, y);
}

INLINE int64_t count_symbols(fl_symbol symbol, const char *a, const char *b, fl_int n_bytes) {
    words total = {0};
    bytes broken = {0}, tally = {0};
    fl_int whole = n_bytes / WIDTH * WIDTH;
    if (whole < n_bytes)
        tally_vector(symbol, a + whole, b + whole, n_bytes - whole, &tally, &broken);
    total += sum_bytes(tally);
    for (fl_int at = 0; at < whole;) {
        fl_int end = least(whole, at + tallies_in_byte(symbol) * WIDTH);
        PRAGMA(GCC unroll 4)
        for (tally = (bytes){0}; at < end; at += WIDTH)
            tally_vector(symbol, a + at, b + at, WIDTH, &tally, &broken);
        total += sum_bytes(tally);
    }
    int64_t sum = 0;
    UNROLL
    for (int i = 0; i < WORDS; i++) sum += total[i];
    return any_lane((mask)broken) ? -1 : sum >> tally_shift(symbol);
}

/* Word w of a row, with zeros after the row's end. */
INLINE uint64_t word_of(const char *row, fl_int row_bytes, fl_int w) {
    uint64_t word = 0;
    if (8 * w + 8 <= row_bytes) memcpy(&word, row + 8 * w, 8);
    else
        for (fl_int at = 8 * w; at < row_bytes; at++) ((char *)&word)[at - 8 * w] = row[at];
    return word;
}

/* B is transposed, so that a vector holds the same word of several rows and each lane's total is
 * one pair's count: nothing is added across lanes. */
INLINE void count_symbol_pairs(fl_symbol symbol, const char *A, fl_int n_a, const char *B,
                               fl_int n_b, fl_int row_bytes, uint64_t *scratch, int32_t *out,
                               fl_int out_stride) {
    enum { GROUP = 4 * WORDS };
    fl_int n_words = (row_bytes + 7) / 8;
    uint64_t *a = scratch + round_up(n_b, GROUP) * n_words;
    for (fl_int j = 0; j < round_up(n_b, GROUP); j++)
        for (fl_int w = 0; w < n_words; w++)
            scratch[j / GROUP * GROUP * n_words + w * GROUP + j % GROUP] =
                j < n_b ? word_of(B + j * row_bytes, row_bytes, w) : 0;

    for (fl_int i = 0; i < n_a; i++, out += out_stride) {
        for (fl_int w = 0; w < n_words; w++) a[w] = word_of(A + i * row_bytes, row_bytes, w);
        const uint64_t *b = scratch;
        for (fl_int j = 0; j < n_b; j += GROUP) {
            words total[4] = {{0}, {0}, {0}, {0}};
            for (fl_int w = 0; w < n_words;) {
                bytes tally[4] = {{0}, {0}, {0}, {0}};
                for (fl_int end = least(n_words, w + tallies_in_byte(symbol)); w < end;
                     w++, b += GROUP) {
                    UNROLL
                    for (int k = 0; k < 4; k++)
                        tally[k] += differences(symbol, (bytes)(a[w] + (words){0}),
                                                load_bytes((const char *)(b + k * WORDS), WIDTH));
                }
                UNROLL
                for (int k = 0; k < 4; k++) total[k] += sum_bytes(tally[k]);
            }
            int32_t last[GROUP], *counts = j + GROUP <= n_b ? out + j : last;
            UNROLL
            for (int k = 0; k < 4; k++) {
                word_counts narrow =
                    __builtin_convertvector(total[k] >> tally_shift(symbol), word_counts);
                memcpy(counts + k * WORDS, &narrow, sizeof narrow);
            }
            if (counts == last) memcpy(out + j, last, (n_b - j) * sizeof *out);
        }
    }
}

/* clang-format off */
#define EACH_SYMBOL(CASE)                                                               \
    CASE(FL_BITS1) CASE(FL_TRUTHS) CASE(FL_BYTES1) CASE(FL_BYTES2) CASE(FL_BYTES4) \
    CASE(FL_BYTES8) CASE(FL_FLOATS4) CASE(FL_FLOATS8) CASE(FL_WHOLE4) CASE(FL_WHOLE8)
/* clang-format on */

static int64_t count(fl_symbol symbol, const char *a, const char *b, fl_int n_bytes) {
#define CASE(kind) \
    case kind: return count_symbols(kind, a, b, n_bytes);
    switch (symbol) { EACH_SYMBOL(CASE) }
#undef CASE
    return -1;
}

static void count_pairs(fl_symbol symbol, const char *A, fl_int n_a, const char *B, fl_int n_b,
                        fl_int row_bytes, void *scratch, int32_t *out, fl_int out_stride) {
#define CASE(kind) \
    case kind: count_symbol_pairs(kind, A, n_a, B, n_b, row_bytes, scratch, out, out_stride); break;
    switch (symbol) { EACH_SYMBOL(CASE) }
#undef CASE
}

FL_END_TARGET

const fl_count_kernels FL_TABLE = {count, count_pairs};
