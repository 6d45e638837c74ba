/* Written by tools/make_polynomials.py. The highest power comes first. */
#if FL_BITS == 32
static const real EXP_TAIL[] = { /* error 6.5e-08 */
    0x1.6d10fc0000000p-10,
    0x1.120b620000000p-7,
    0x1.55551a0000000p-5,
    0x1.5554de0000000p-3,
    0x1.0000000000000p-1,
};
static const real LOG_TAIL[] = { /* error 2.9e-07 */
    0x1.12f5980000000p-2,
    0x1.21249a0000000p-2,
    0x1.99ad6c0000000p-2,
    0x1.55554c0000000p-1,
};
#else
static const real EXP_TAIL[] = { /* error 1.4e-18 */
    0x1.1f72fc730b4ffp-29,
    0x1.af4ddd84882fep-26,
    0x1.27e4db67b4303p-22,
    0x1.71de02375656cp-19,
    0x1.a01a01a6d7808p-16,
    0x1.a01a01abe62ddp-13,
    0x1.6c16c16c162d6p-10,
    0x1.11111111100dfp-7,
    0x1.5555555555556p-5,
    0x1.5555555555557p-3,
    0x1.0000000000000p-1,
};
static const real LOG_TAIL[] = { /* error 9.0e-17 */
    0x1.4b0a26c5f2aefp-3,
    0x1.687a6e7c95176p-4,
    0x1.eb905e8575054p-4,
    0x1.10ac75dc602b1p-3,
    0x1.3b18b294bebf9p-3,
    0x1.745cf0b0e03bdp-3,
    0x1.c71c727143318p-3,
    0x1.24924923d44c6p-2,
    0x1.999999999a3ddp-2,
    0x1.5555555555555p-1,
};
#endif
