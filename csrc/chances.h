/* Sampling rows for a Hessian. A row's chance is rate * curvature * (norm + 1), capped at 1. */

/* Stores the sum of the chances, and that of the ones under the cap. */
static void sum_chances(const fl_chances *chances, fl_int first, fl_int last, double out[2]) {
    const float *curvature = chances->curvature + first, *norms = chances->norms + first;
    vec rate = splat(chances->rate);
    doubles all = {0}, uncapped = {0};
#define STEP(j, n)                                                                         \
    do {                                                                                   \
        vec chance = load_first(curvature + j, n) * (load_first(norms + j, n) + 1) * rate; \
        all = add_widened(all, smaller(chance, splat(1)));                                 \
        uncapped = add_widened(uncapped, keep((mask)(chance < 1), chance));                \
    } while (0)
    ALONG(last - first, STEP);
#undef STEP
    out[0] = sum_doubles(all), out[1] = sum_doubles(uncapped);
}

/* A row's random number is a hash of its position, so nearby points sample the same rows. */
static void draw_rows(const fl_chances *chances, fl_int first, fl_int last,
                      uint8_t *restrict chosen) {
    const fl_chances own = *chances;
    for (fl_int row = first; row < last; row++) {
        uint32_t bits = ((uint32_t)row + 1) * 0x9E3779B1u;
        bits = (bits ^ (bits >> 15)) * 0x85EBCA77u;
        chosen[row] = (float)(int32_t)(bits >> 8) + 0.5f < fl_chance(&own, row) * 0x1p24f;
    }
}
