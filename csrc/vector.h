/* The vector type, and the few operations that need intrinsics. No other header names an
 * instruction set.
 *
 * A file in levels/ sets FL_VECTOR_BYTES, FL_BITS (32 or 64) and, above the baseline, FL_TARGET.
 * Every function from here to FL_END_TARGET is compiled for that target.
 */
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "fastlogit.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#if defined(FL_TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(FL_TARGET))), apply_to = function))
#define FL_END_TARGET PRAGMA(clang attribute pop)
#else
#ifdef FL_TARGET
PRAGMA(GCC target(FL_TARGET))
#endif
#define FL_END_TARGET
#endif

/* Inlining turns constant arguments into specialised loops. */
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL PRAGMA(GCC unroll 16)
/* A hot loop needs a function to itself. Among many loops, GCC parks pointers in vector registers,
 * and every load then queues behind the arithmetic. */
#define APART static __attribute__((noinline, unused))

#if FL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define BY_TYPE(f32, f64) f32
#else
typedef double real;
typedef int64_t real_bits;
#define BY_TYPE(f32, f64) f64
#endif
#define REAL_DTYPE BY_TYPE(FL_F32, FL_F64)
#define LANES (FL_VECTOR_BYTES * 8 / FL_BITS)
#if FL_VECTOR_BYTES == 64 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(FL_VECTOR_BYTES)))
typedef VECTOR_OF(real) vec;
typedef VECTOR_OF(real_bits) mask; /* all ones or all zeros in each lane, or raw bits */
typedef VECTOR_OF(float) singles;
typedef VECTOR_OF(double) doubles;
typedef VECTOR_OF(uint8_t) bytes;
typedef VECTOR_OF(uint64_t) words;
typedef real quad __attribute__((vector_size(FL_BITS / 2)));
typedef float floats __attribute__((vector_size(4 * LANES)));

#ifdef __x86_64__
#if FL_VECTOR_BYTES == 64
#define X86(name) _mm512_##name
typedef __m512i integers;
#elif FL_VECTOR_BYTES == 32
#define X86(name) _mm256_##name
typedef __m256i integers;
#else
#define X86(name) _mm_##name
typedef __m128i integers;
#endif
#define X86_REAL(name) BY_TYPE(X86(name##_ps), X86(name##_pd))
#endif

INLINE fl_int least(fl_int a, fl_int b) { return a < b ? a : b; }
INLINE fl_int most(fl_int a, fl_int b) { return a > b ? a : b; }
INLINE fl_int round_up(fl_int n, fl_int step) { return (n + step - 1) / step * step; }

/* ---- Arithmetic ---- */

INLINE vec splat(real x) { return x - (vec){0}; }
INLINE vec keep(mask where, vec a) { return (vec)(where & (mask)a); }
INLINE vec sign_bit(vec a) { return keep((mask)splat(-0.0), a); }
INLINE vec flip_sign(vec a, vec by) { return (vec)((mask)a ^ (mask)sign_bit(by)); }
INLINE vec magnitude(vec a) { return keep(~(mask)splat(-0.0), a); }

INLINE vec choose(mask where, vec a, vec b) {
#if FL_VECTOR_BYTES == 32
    return X86_REAL(blendv)(b, a, (vec)where);
#else
    return (vec)((where & (mask)a) | (~where & (mask)b));
#endif
}

/* a * b + c. The build turns contraction off, so this is the only place that fuses. */
INLINE vec mul_add(vec a, vec b, vec c) {
#if FL_VECTOR_BYTES > 16
    return X86_REAL(fmadd)(a, b, c);
#elif defined(__aarch64__)
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b);
#else
    return a * b + c;
#endif
}

/* larger and smaller give b if either is NaN. */
#ifdef __x86_64__
INLINE vec larger(vec a, vec b) { return X86_REAL(max)(a, b); }
INLINE vec smaller(vec a, vec b) { return X86_REAL(min)(a, b); }
INLINE vec square_root(vec a) { return X86_REAL(sqrt)(a); }
#else
INLINE vec larger(vec a, vec b) { return choose((mask)(a > b), a, b); }
INLINE vec smaller(vec a, vec b) { return choose((mask)(a < b), a, b); }
INLINE vec square_root(vec a) {
    for (int i = 0; i < LANES; i++) a[i] = BY_TYPE(sqrtf, sqrt)(a[i]);
    return a;
}
#endif

/* Stops the compiler from loading a value again at each use. */
INLINE vec in_register(vec v) {
#ifdef __x86_64__
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* ---- Memory. The *_first forms touch min(n, LANES) values, and load zeros after them. ---- */

INLINE mask first_lanes(fl_int n) {
    static const real_bits position[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    mask lane;
    memcpy(&lane, position, sizeof lane);
    return (mask)(lane < (real_bits)least(n, LANES));
}

INLINE vec load(const real *p) {
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(real *p, vec v) { memcpy(p, &v, sizeof v); }

INLINE vec load_first(const real *p, fl_int n) {
    if (n >= LANES) return load(p);
#if FL_VECTOR_BYTES == 64
    return X86_REAL(maskz_loadu)((1u << n) - 1, p);
#elif FL_VECTOR_BYTES == 32
    return X86_REAL(maskload)(p, (integers)first_lanes(n));
#else
    return BY_TYPE(((vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0}), ((vec){p[0], 0}));
#endif
}

INLINE void store_first(real *p, vec v, fl_int n) {
    if (n >= LANES) {
        store(p, v);
        return;
    }
#if FL_VECTOR_BYTES == 64
    X86_REAL(mask_storeu)(p, (1u << n) - 1, v);
#else
    /* AMD runs AVX2's masked store as microcode. */
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) p[i] = v[i];
#endif
}

/* Runs `step(j, n)` along a length, a vector at a time. The tail goes through the same code as
 * the body, where n is a constant. */
#define ALONG(length, step)                                         \
    do {                                                            \
        fl_int j = 0, j_tail = (length) & -LANES;                   \
        for (; j < j_tail; j += LANES) step(j, LANES);              \
        if ((length) % LANES) step(j_tail, (length) & (LANES - 1)); \
    } while (0)

/* load_first from float32 storage. */
INLINE vec load_floats(const float *p, fl_int n) {
#if FL_BITS == 32
    return load_first(p, n);
#elif FL_VECTOR_BYTES == 64
    return X86(cvtps_pd)(n >= LANES ? _mm256_loadu_ps(p) : _mm256_maskz_loadu_ps((1u << n) - 1, p));
#elif FL_VECTOR_BYTES == 32
    __m128i wanted = _mm_cmpgt_epi32(_mm_set1_epi32((int)n), _mm_setr_epi32(0, 1, 2, 3));
    return X86(cvtps_pd)(n >= LANES ? _mm_loadu_ps(p) : _mm_maskload_ps(p, wanted));
#else
    return __builtin_convertvector((floats){p[0], n > 1 ? p[1] : 0}, vec);
#endif
}

INLINE void store_floats(float *p, vec v, fl_int n) {
    floats narrow = __builtin_convertvector(v, floats);
    if (n >= LANES) memcpy(p, &narrow, sizeof narrow);
    else {
        UNROLL
        for (int i = 0; i < LANES - 1; i++)
            if (i < n) p[i] = narrow[i];
    }
}

/* ---- Across lanes ---- */

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a < b)){__VA_ARGS__})
#endif

/* Each type gets the first step that is one instruction for it. */
INLINE void transpose_quads(quad q[4]) {
#if FL_BITS == 32
    quad a = SHUFFLE(q[0], q[1], 0, 4, 1, 5), b = SHUFFLE(q[0], q[1], 2, 6, 3, 7);
    quad c = SHUFFLE(q[2], q[3], 0, 4, 1, 5), d = SHUFFLE(q[2], q[3], 2, 6, 3, 7);
#else
    quad a = SHUFFLE(q[0], q[1], 0, 4, 2, 6), b = SHUFFLE(q[0], q[1], 1, 5, 3, 7);
    quad c = SHUFFLE(q[2], q[3], 0, 4, 2, 6), d = SHUFFLE(q[2], q[3], 1, 5, 3, 7);
#endif
    q[0] = SHUFFLE(a, c, 0, 1, 4, 5), q[BY_TYPE(2, 1)] = SHUFFLE(b, d, 0, 1, 4, 5);
    q[BY_TYPE(1, 2)] = SHUFFLE(a, c, 2, 3, 6, 7), q[3] = SHUFFLE(b, d, 2, 3, 6, 7);
}

/* out[i] = the sum of the lanes of v[i], for four vectors. */
INLINE void sum_four(const vec v[4], real *out) {
#if LANES == 2
    UNROLL
    for (int i = 0; i < 4; i++) out[i] = v[i][0] + v[i][1];
#elif FL_VECTOR_BYTES == 32 && FL_BITS == 32
    __m256 sums = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
    _mm_storeu_ps(out, _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1));
#elif FL_VECTOR_BYTES == 64
    /* Each step leaves half as many lanes for each sum, and the sums take the lanes in turn. */
    vec ab = X86_REAL(unpacklo)(v[0], v[1]) + X86_REAL(unpackhi)(v[0], v[1]);
    vec cd = X86_REAL(unpacklo)(v[2], v[3]) + X86_REAL(unpackhi)(v[2], v[3]);
    union {
        vec whole;
        quad part[LANES / 4];
    } all;
#if FL_BITS == 32
    all.whole = X86(shuffle_ps)(ab, cd, 0x44) + X86(shuffle_ps)(ab, cd, 0xee);
    quad sums = (all.part[0] + all.part[1]) + (all.part[2] + all.part[3]);
#else
    all.whole =
        SHUFFLE(ab, cd, 0, 1, 8, 9, 4, 5, 12, 13) + SHUFFLE(ab, cd, 2, 3, 10, 11, 6, 7, 14, 15);
    quad sums = all.part[0] + all.part[1];
#endif
    memcpy(out, &sums, sizeof sums);
#else
    quad q[4] = {v[0], v[1], v[2], v[3]};
    transpose_quads(q);
    quad sums = (q[0] + q[1]) + (q[2] + q[3]);
    memcpy(out, &sums, sizeof sums);
#endif
}

/* A running sum in float64, whatever the type of its terms. */
INLINE doubles add_widened(doubles total, vec v) {
#if FL_BITS == 64
    return total + v;
#elif FL_VECTOR_BYTES == 64
    return total +
           (X86(cvtps_pd)(X86(castps512_ps256)(v)) + X86(cvtps_pd)(X86(extractf32x8_ps)(v, 1)));
#elif FL_VECTOR_BYTES == 32
    return total +
           (X86(cvtps_pd)(X86(castps256_ps128)(v)) + X86(cvtps_pd)(X86(extractf128_ps)(v, 1)));
#else
    return total + ((doubles){v[0], v[1]} + (doubles){v[2], v[3]});
#endif
}

INLINE double sum_doubles(doubles v) {
    double sum = 0;
    UNROLL
    for (int i = 0; i < FL_VECTOR_BYTES / 8; i++) sum += v[i];
    return sum;
}

INLINE double sum_lanes(vec v) { return sum_doubles(add_widened((doubles){0}, v)); }

INLINE real largest_lane(vec v) {
    real top = v[0];
    UNROLL
    for (int i = 1; i < LANES; i++) top = top > v[i] ? top : v[i];
    return top;
}

INLINE bool any_lane(mask m) {
    uint64_t any = 0;
    UNROLL
    for (int i = 0; i < FL_VECTOR_BYTES / 8; i++) any |= ((words)m)[i];
    return any != 0;
}

/* ---- Counting ---- */

/* The nearest whole numbers. At the baseline, adding and removing 2^23 or 2^52 rounds whatever is
 * smaller, and whatever is larger is whole already. */
#if FL_VECTOR_BYTES == 64
INLINE singles round_singles(singles x) { return X86(roundscale_ps)(x, _MM_FROUND_NO_EXC); }
INLINE doubles round_doubles(doubles x) { return X86(roundscale_pd)(x, _MM_FROUND_NO_EXC); }
#elif FL_VECTOR_BYTES == 32
INLINE singles round_singles(singles x) { return X86(round_ps)(x, _MM_FROUND_NO_EXC); }
INLINE doubles round_doubles(doubles x) { return X86(round_pd)(x, _MM_FROUND_NO_EXC); }
#else
#define DEFINE_ROUND(type, limit)                                                \
    INLINE type round_##type(type x) {                                           \
        words sign = (words)x & (words)(-(type){0});                             \
        type size = (type)((words)x ^ sign);                                     \
        type shift = (type)((words)(limit + (type){0}) & (words)(size < limit)); \
        return (type)((words)((size + shift) - shift) | sign);                   \
    }
DEFINE_ROUND(singles, 0x1p23f)
DEFINE_ROUND(doubles, 0x1p52)
#endif

/* The sum of the eight bytes of each word. */
INLINE words sum_bytes(bytes v) {
#ifdef __x86_64__
    return (words)X86(sad_epu8)((integers)v, (integers){0});
#else
    words w = ((words)v & 0x00ff00ff00ff00ff) + (((words)v >> 8) & 0x00ff00ff00ff00ff);
    w += w >> 16;
    return (w + (w >> 32)) & 0xffff;
#endif
}

/* The number of set bits in each byte. */
INLINE bytes count_bits(bytes v) {
#if defined(FL_VPOPCNT)
    return (bytes)X86(popcnt_epi64)((integers)v); /* a word's count, in its first byte */
#elif FL_VECTOR_BYTES > 16
    words table;
    UNROLL
    for (int i = 0; i < FL_VECTOR_BYTES / 8; i++)
        table[i] = i % 2 ? 0x0403030203020201 : 0x0302020102010100;
    return (bytes)X86(shuffle_epi8)((integers)table, (integers)(v & 15)) +
           (bytes)X86(shuffle_epi8)((integers)table, (integers)((bytes)((words)v >> 4) & 15));
#elif defined(__aarch64__)
    return vcntq_u8(v);
#else
    words w = (words)v - (((words)v >> 1) & 0x5555555555555555);
    w = (w & 0x3333333333333333) + ((w >> 2) & 0x3333333333333333);
    return (bytes)(w + (w >> 4)) & 15;
#endif
}

/* How many results of count_bits a byte can hold. */
#ifdef FL_VPOPCNT
#define BIT_COUNTS_IN_BYTE 3
#else
#define BIT_COUNTS_IN_BYTE 31
#endif
