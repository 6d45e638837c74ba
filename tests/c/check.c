/* Checks one file of csrc/levels, named by LEVEL, against libm and plain loops. It needs no Python,
 * so it runs where the other tests cannot: cross-compiled, or over SIMDe. See `make emulate`. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void check_all(void);
static long n_checks, n_failures;

/* This comes before the level's target pragma, so it runs on any CPU. */
int main(int argc, char **argv) {
#if defined(__x86_64__) && defined(NEEDS_AVX2)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return printf("%s: skipped, as this CPU has no AVX2\n", argv[0]), 0;
#endif
    check_all();
    printf("%s: %ld checks, %ld failed\n", argc ? argv[0] : LEVEL, n_checks, n_failures);
    return n_failures != 0;
}

#include LEVEL

#if defined(FL_TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(FL_TARGET))), apply_to = function))
#endif

#include "support.h"
#include "vectors.h"
#ifdef COUNTS
#include "counts.h"
#else
#include "values.h"
#include "matrices.h"
#if FL_BITS == 64
#include "long_sums.h"
#endif
#endif

static void check_all(void) {
    check_vectors();
#ifdef COUNTS
    check_counts();
#else
    check_values();
    check_matrices();
#if FL_BITS == 64
    check_long_sums();
#endif
#endif
}

FL_END_TARGET
