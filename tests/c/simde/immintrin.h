/* Stands in for the compiler's <immintrin.h>, so that the AVX-512 levels run on any x86-64.
 * It checks their logic, not the instructions that a compiler makes of them. */
#include <math.h>
#include <string.h>

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#undef FL_TARGET     /* no target pragma */
#define __asm__(...) /* and no register for in_register() */

/* What SIMDe 0.7 lacks, after Intel's Intrinsics Guide, and a multiply-add that rounds once. */
#define BY_LANE(type, value)                                                          \
    ({                                                                                \
        type result;                                                                  \
        for (unsigned l = 0; l < sizeof result / sizeof result[0]; l++) result[l] = (value); \
        result;                                                                       \
    })
#define MASKED_STORE(p, k, v) \
    for (unsigned l = 0; l < sizeof(v) / sizeof((v)[0]); l++) if ((k) >> l & 1) (p)[l] = (v)[l]

#ifndef _MM_FROUND_NO_EXC
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#endif
#undef _mm256_maskz_loadu_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_maskz_loadu_pd
#undef _mm512_mask_storeu_ps
#undef _mm512_mask_storeu_pd
#undef _mm512_cvtps_pd
#undef _mm512_extractf32x8_ps
#undef _mm512_fmadd_ps
#undef _mm512_fmadd_pd

#define SHIM static inline
SHIM __m256 _mm256_maskz_loadu_ps(uint8_t k, const float *p) { return BY_LANE(__m256, k >> l & 1 ? p[l] : 0); }
SHIM __m512 _mm512_maskz_loadu_ps(uint16_t k, const float *p) { return BY_LANE(__m512, k >> l & 1 ? p[l] : 0); }
SHIM __m512d _mm512_maskz_loadu_pd(uint8_t k, const double *p) { return BY_LANE(__m512d, k >> l & 1 ? p[l] : 0); }
SHIM void _mm512_mask_storeu_ps(float *p, uint16_t k, __m512 v) { MASKED_STORE(p, k, v); }
SHIM void _mm512_mask_storeu_pd(double *p, uint8_t k, __m512d v) { MASKED_STORE(p, k, v); }
SHIM __m512d _mm512_cvtps_pd(__m256 v) { return BY_LANE(__m512d, v[l]); }
SHIM __m256 _mm512_extractf32x8_ps(__m512 v, int half) { return BY_LANE(__m256, v[8 * half + l]); }
SHIM __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) { return BY_LANE(__m512, fmaf(a[l], b[l], c[l])); }
SHIM __m512d _mm512_fmadd_pd(__m512d a, __m512d b, __m512d c) { return BY_LANE(__m512d, fma(a[l], b[l], c[l])); }
