/* exp and log1p on the ranges that logistic losses need, and the two sigmoids made from them. */
#include "polynomials.h"

#define FRACTION_BITS BY_TYPE(23, 52)
#define LN2 0x1.62e42fefa39efp-1
#define POLYNOMIAL(terms, x) polynomial(terms, sizeof terms / sizeof *terms, x)

typedef VECTOR_OF(BY_TYPE(uint32_t, uint64_t)) raw_bits;

/* Horner's rule on the even and the odd powers apart, which halves the chain of dependencies. */
INLINE vec polynomial(const real *terms, int n_terms, vec x) {
    vec square = x * x, chain[2] = {splat(terms[0]), splat(terms[1])};
    UNROLL
    for (int i = 2; i < n_terms; i++) chain[i % 2] = mul_add(chain[i % 2], square, splat(terms[i]));
    return mul_add(chain[n_terms % 2], x, chain[(n_terms - 1) % 2]);
}

/* exp(x) for x <= 0, subnormal results included. NaN stays NaN. */
INLINE vec exp_negative(vec x) {
    /* Adding this leaves n = round(x / ln 2) in the low bits, biased as the exponent of 2^(n + 64).
     */
    const vec rounder = splat(BY_TYPE(0x1.8p23f + 127 + 64, 0x1.8p52 + 1023 + 64));
    /* ln 2 in two parts, the first short enough for n times it to be exact. */
    const real ln2_high = BY_TYPE(0x1.62e4p-1f, 0x1.62e42feep-1);
    const real ln2_low = BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33);

    x = larger(splat(BY_TYPE(-105, -746)), x); /* the result is 0 from here down */
    vec rounded = mul_add(x, splat(1 / LN2), rounder);
    vec n = rounded - rounder;
    vec r = mul_add(n, splat(-ln2_low), mul_add(n, splat(-ln2_high), x));
    vec exp_r = mul_add(r * r, POLYNOMIAL(EXP_TAIL, r), r) + 1;
    vec power = (vec)((raw_bits)rounded << FRACTION_BITS);
    return exp_r * power * (real)0x1p-64; /* two steps, so that a subnormal is rounded once */
}

/* log(1 + f) for 0 <= f <= 1. With s = f / (2 + f) it is 2 atanh(s), and 2 s = f - s f. */
INLINE vec log1p_unit(vec f) {
    vec s = f / (f + 2);
    vec t = s * s;
    return mul_add(s, mul_add(t, POLYNOMIAL(LOG_TAIL, t), -f), f);
}

/* log(1 + u) for finite u >= 0, from 1 + u = 2^n (1 + f). NaN stays NaN. */
INLINE vec log1p_positive(vec u) {
    const vec one = splat(1), unit = splat(BY_TYPE(0x1p23f, 0x1p52));
    raw_bits bits = (raw_bits)(u + 1), exponent = (bits - (raw_bits)one) >> FRACTION_BITS;
    vec n = (vec)(exponent | (raw_bits)unit) - unit;
    vec f = (vec)(bits - (exponent << FRACTION_BITS)) - 1;
    return mul_add(n, splat(LN2), log1p_unit(choose((mask)(u >= 1), f, u)));
}

/* Everything logistic follows from e = exp(-|z|). It is made first, for a block of values: one
 * long loop would fill the CPU's queues with instructions that wait on each other. */
enum { BLOCK = 32 * LANES };

INLINE void exp_minus_magnitude(const real *z, fl_int length, real *e) {
#define STEP(j, n) store(e + j, exp_negative((vec)((mask)load_first(z + j, n) | (mask)splat(-0.0))))
    ALONG(length, STEP);
#undef STEP
}

/* Both are within 3 ULP everywhere. docs/methods.md has the measured worst errors. */
INLINE vec sigmoid(vec z, vec e) { return choose((mask)(z < 0), e, splat(1)) / (e + 1); }
INLINE vec log_sigmoid(vec z, vec e) { return smaller(splat(0), z) - log1p_unit(e); }
