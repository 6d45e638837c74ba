/* The Hessian of a softmax over many classes, from a few likely classes of each row.
 *
 * A row adds (diag(q) - q q' / sum(q)) x x' to the Hessian, where q is its weight times its
 * probabilities. Most of q is tiny, so a sample of FL_DRAWN classes stands in for it.
 */

/* Priority sampling (Duffield, Lund and Thorup, 2007): take the classes with the largest keys
 * q / u, for uniform u, and raise each q to the largest key that is left out. That has no bias.
 * `out` gets FL_DRAWN lines of q and as many of classes. The tile holds residuals. */
static void draw_classes(const loss_tile *tile, fl_int n_classes, fl_int first, float *out) {
    for (fl_int i = 0; i < tile->n; i += LANES) {
        fl_int n = tile->n - i;
        vec y = load_first(tile->labels + i, n), weight = weights_at(tile, i, n);
        vec keys[FL_DRAWN + 1] = {{0}}, chosen[FL_DRAWN + 1] = {{0}};
        /* Each row has a congruential generator. A residual is part of its seed, so that what one
         * pass's sample misses, the next one's may not. */
        raw_bits state = (raw_bits)load(tile->residuals + i);
        for (int lane = 0; lane < LANES; lane++)
            state[lane] ^= (first + i + lane) * 0x9e3779b97f4a7c15u;
        for (fl_int c = 0; c < n_classes; c++) {
            state = state * BY_TYPE(0x2c9277b5u, 0x5851f42d4c957f2du) + 1;
            vec u = 2 - (vec)(state >> (FL_BITS - FRACTION_BITS) | (raw_bits)splat(1));
            vec q =
                load(tile->residuals + c * tile->stride + i) + keep((mask)(y == (real)c), weight);
            if (!any_lane((mask)(q > keys[FL_DRAWN] * u))) continue;
            vec key = q / u, class = splat(c);
            for (int m = 0; m <= FL_DRAWN; m++) { /* sink to its place among the sorted keys */
                mask above = (mask)(key > keys[m]);
                vec old_key = keys[m], old_class = chosen[m];
                keys[m] = larger(key, old_key), key = smaller(key, old_key);
                chosen[m] = choose(above, class, old_class),
                class = choose(above, old_class, class);
            }
        }
        for (int m = 0; m < FL_DRAWN; m++) {
            vec q = keep((mask)(y == chosen[m]), weight);
            for (int lane = 0; lane < LANES; lane++)
                q[lane] += tile->residuals[(fl_int)chosen[m][lane] * tile->stride + i + lane];
            q = keep((mask)(keys[m] > 0), larger(q, keys[FL_DRAWN]));
            store_floats(out + m * tile->curvature_stride + i, q, n);
            store_floats(out + (FL_DRAWN + m) * tile->curvature_stride + i, chosen[m], n);
        }
    }
}

typedef struct {
    fl_int stride;
    double *row;
    real *u, *partial;
} class_sample_space;

static class_sample_space plan_class_sample(const fl_class_sample *sample, uintptr_t *scratch) {
    class_sample_space space = {.stride = fl_padded(sample->frame.n_kept + 1)};
    space.row = take(scratch, space.stride * sizeof(double));
    space.u = take(scratch, space.stride * sizeof(real));
    space.partial = take(scratch, sample->n_scores * space.stride * sizeof(real));
    return space;
}

static fl_int class_sample_scratch(const fl_class_sample *sample) {
    uintptr_t size = 0;
    plan_class_sample(sample, &size);
    return size;
}

/* A row's Hessian in its scores, times their change along the direction. The change is taken from
 * the first class's, or a confident row's would cancel. */
static void curve_change(const double *q, double total, line_set classes, const real *u,
                         double *out) {
    real change[FL_DRAWN];
    double mean = 0;
    dot_lines(&classes, WHOLE_TILE, u, 0, 1, change, 0);
    for (int m = 0; m < FL_DRAWN; m++) mean += q[m] * (out[m] = change[m] - change[0]);
    mean /= total;
    for (int m = 0; m < FL_DRAWN; m++) out[m] = q[m] * (out[m] - mean);
}

static void class_sample_product(const fl_class_sample *sample, fl_int first, fl_int last,
                                 void *scratch, double *out) {
    uintptr_t cursor = (uintptr_t)scratch;
    class_sample_space space = plan_class_sample(sample, &cursor);
    fl_int n = sample->frame.X.n_rows, stride = space.stride;
    const float *classes = sample->drawn + FL_DRAWN * n;
    /* With no direction, its lines are only prefetched. Each product prefetches its targets. */
    const real *direction = sample->direction ? sample->direction : space.partial;
    const char *lines[FL_DRAWN], *targets[FL_DRAWN];
    line_set set = {.line = lines, .ahead = targets, .n_lines = FL_DRAWN, .length = stride};
    memset(space.u, 0, stride * sizeof(real));
    memset(space.partial, 0, sample->n_scores * stride * sizeof(real));
    for (fl_int i = first; i < last; i++) {
        double q[FL_DRAWN], factors[FL_DRAWN], total = 1e-300;
        for (int m = 0; m < FL_DRAWN; m++) {
            fl_int at = (fl_int)classes[m * n + i] * stride;
            lines[m] = (const char *)(direction + at);
            targets[m] = (const char *)(space.partial + at);
            total += q[m] = sample->drawn[m * n + i];
        }
        standardise_row(&sample->frame, i, space.row, space.u);
        if (sample->direction) curve_change(q, total, set, space.u, factors);
        else
            for (int m = 0; m < FL_DRAWN; m++) factors[m] = q[m] * (1 - q[m] / total);
        for (int m = 0; m < FL_DRAWN; m++) {
            if (fabs(factors[m]) < BY_TYPE(1e-25, 1e-200)) continue; /* it would breed subnormals */
            const real *next = direction + (fl_int)classes[m * n + least(i + 1, n - 1)] * stride;
            real *target = (real *)targets[m];
            vec factor = splat(factors[m]);
            for (fl_int j = 0; j < stride; j += FL_PAD) {
                __builtin_prefetch(next + j, 0, 2);
                UNROLL
                for (int w = 0; w < FL_PAD; w += LANES)
                    store(target + j + w,
                          mul_add(factor, load(space.u + j + w), load(target + j + w)));
            }
        }
    }
    for (fl_int j = 0; j < sample->n_scores * stride; j++) out[j] += space.partial[j];
}
