/* Sampling rows for a Hessian. Inclusion probability: rate * curvature * (norm + 1), at most 1. */

/* Stores the sum of the inclusion probabilities, and that of the ones under the cap. */
static void sum_inclusion(const fl_inclusion *rule, fl_int first, fl_int last, double out[2]) {
    const float *curvature = rule->curvature + first, *norms = rule->norms + first;
    vec rate = splat(rule->rate);
    doubles all = {0}, uncapped = {0};
#define STEP(j, n)                                                                        \
    do {                                                                                  \
        vec share = load_first(curvature + j, n) * (load_first(norms + j, n) + 1) * rate; \
        all = add_widened(all, smaller(share, splat(1)));                                 \
        uncapped = add_widened(uncapped, keep((mask)(share < 1), share));                 \
    } while (0)
    ALONG(last - first, STEP);
#undef STEP
    out[0] = sum_doubles(all), out[1] = sum_doubles(uncapped);
}

/* A row's random number is a hash of its position, so nearby points sample the same rows. */
static void draw_rows(const fl_inclusion *rule, fl_int first, fl_int last,
                      uint8_t *restrict chosen) {
    const fl_inclusion own = *rule;
    for (fl_int row = first; row < last; row++) {
        uint32_t bits = ((uint32_t)row + 1) * 0x9E3779B1u;
        bits = (bits ^ (bits >> 15)) * 0x85EBCA77u;
        chosen[row] =
            (float)(int32_t)(bits >> 8) + 0.5f < fl_inclusion_probability(&own, row) * 0x1p24f;
    }
}
