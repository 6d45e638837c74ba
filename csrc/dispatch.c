/* Chooses the kernel tables. It asks CPUID itself: clang-cl cannot link __builtin_cpu_supports. */
#include "fastlogit.h"

#define DECLARE(name)                                              \
    extern const fl_real_kernels fl_##name##_f32, fl_##name##_f64; \
    extern const fl_count_kernels fl_##name##_counts
#define TABLES(level, name) \
    (fl_kernels) { level, &fl_##name##_f32, &fl_##name##_f64, &fl_##name##_counts }

DECLARE(baseline);

#ifdef __x86_64__
#include <cpuid.h>

DECLARE(avx2);
DECLARE(avx512);
extern const fl_count_kernels fl_vpopcnt_counts;

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

fl_kernels fl_choose_kernels(fl_level cap) {
    unsigned a, b, c, d, saved_registers;
    if (cap < FL_AVX2 || !__get_cpuid(1, &a, &b, &c, &d) ||
        !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA))
        return TABLES(FL_BASELINE, baseline);

    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if (!has_all(saved_registers, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2))
        return TABLES(FL_BASELINE, baseline);

    if (cap < FL_AVX512 || !has_all(saved_registers, 0xe6) ||
        !has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        return TABLES(FL_AVX2, avx2);

    fl_kernels kernels = TABLES(FL_AVX512, avx512);
    if (has_all(c, bit_AVX512VPOPCNTDQ)) kernels.counts = &fl_vpopcnt_counts;
    return kernels;
}
#else
fl_kernels fl_choose_kernels(fl_level cap) {
    (void)cap;
    return TABLES(FL_BASELINE, baseline);
}
#endif
