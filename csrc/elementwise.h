/* The kernels that take values or logits rather than a matrix of features. */

enum { RUN = 1024 }; /* values staged at once: a few such buffers fit in the L1 cache */

static void map_sigmoid(const void *values, void *results, fl_int length, int logarithm) {
    real e[BLOCK];
    for (fl_int first = 0; first < length; first += BLOCK) {
        const real *x = (const real *)values + first;
        real *out = (real *)results + first;
        fl_int count = least(BLOCK, length - first);
        exp_minus_magnitude(x, count, e);
#define STEP(function, j, n)                                                         \
    (__builtin_prefetch(x + j + 2 * BLOCK), __builtin_prefetch(out + j + 2 * BLOCK), \
     store_first(out + j, function(load_first(x + j, n), load(e + j)), n))
#define LOG_STEP(j, n) STEP(log_sigmoid, j, n)
#define PLAIN_STEP(j, n) STEP(sigmoid, j, n)
        if (logarithm) ALONG(count, LOG_STEP);
        else ALONG(count, PLAIN_STEP);
#undef STEP
    }
}

/* Softmax, or its logarithm, down n_lines lines of n values, in place. The lines are padded. */
static void softmax_lines(real *z, fl_int stride, fl_int n_lines, fl_int n, bool logarithm) {
    for (real *end = z + n; z < end; z += LANES) {
        vec top = top_score(z, stride, n_lines, LANES), n_tops = {0};
        long_sum rest = {{0}, {0}};
        for (fl_int c = 0; c < n_lines; c++) {
            vec shifted = below(load(z + c * stride), top), e = exp_negative(shifted);
            n_tops += keep((mask)(shifted == 0), splat(1));
            add_term(&rest, keep((mask)(shifted != 0), e));
            store(z + c * stride, logarithm ? shifted : e);
        }
        vec norm = logarithm ? log1p_positive(rest.sum + (n_tops - 1)) : 1 / (rest.sum + n_tops);
        for (real *line = z; line < z + n_lines * stride; line += stride)
            store(line, logarithm ? load(line) - norm : load(line) * norm);
    }
}

/* How many rows of n_lines scores make a tile of lines. It needs 2 * RUN + FL_PAD * n_lines values.
 */
INLINE fl_int rows_for_lines(fl_int n_lines) {
    return most(1, 2 * RUN / FL_PAD / n_lines) * FL_PAD;
}

/* Softmax down the columns of a block whose lines are `stride` apart. */
static void softmax_down(const void *z, void *out, fl_int n_lines, fl_int stride, fl_int n,
                         void *scratch) {
    real *tile = scratch;
    fl_int width = rows_for_lines(n_lines);
    for (fl_int first = 0; first < n; first += width) {
        fl_int count = least(width, n - first);
        for (fl_int c = 0; c < n_lines; c++)
            for (fl_int i = 0; i < count; i += LANES)
                store(tile + c * width + i,
                      load_first((const real *)z + c * stride + first + i, count - i));
        softmax_lines(tile, width, n_lines, count, false);
        for (fl_int c = 0; c < n_lines; c++)
            for (fl_int i = 0; i < count; i += LANES)
                store_first((real *)out + c * stride + first + i, load(tile + c * width + i),
                            count - i);
    }
}

/* Softmax along one row of at least LANES values. The last vector overlaps the one before. */
static void softmax_row(const real *z, real *out, fl_int n) {
    fl_int last = n - LANES, n_whole = (n - 1) / LANES;
    vec top = splat(largest_lane(larger(load(z + last), top_score(z, LANES, n_whole, LANES))));
    vec tail = exp_negative(below(load(z + last), top));
    doubles total = add_widened((doubles){0}, keep(~first_lanes(n_whole * LANES - last), tail));
    for (fl_int first = 0; first < last; first += 8 * LANES) {
        vec sum = {0};
        for (fl_int i = first; i < least(first + 8 * LANES, last); i += LANES) {
            __builtin_prefetch(z + n + i, 0, 2), __builtin_prefetch(out + n + i, 0, 2);
            vec e = exp_negative(below(load(z + i), top));
            sum += e;
            store(out + i, e);
        }
        total = add_widened(total, sum);
    }
    vec inverse = splat(1 / sum_doubles(total));
    for (fl_int i = 0; i < last; i += LANES) store(out + i, load(out + i) * inverse);
    store(out + last, tail * inverse);
}

/* Softmax along contiguous rows. Short rows would leave lanes empty, so they are transposed. */
static void softmax_rows(const void *logits, void *proba, fl_int n_rows, fl_int n_cols,
                         void *scratch) {
    const real *z = logits;
    real *out = proba;
    if (n_cols > 4 * LANES) {
        for (fl_int i = 0; i < n_rows; i++) softmax_row(z + i * n_cols, out + i * n_cols, n_cols);
        return;
    }
    fl_int width = rows_for_lines(n_cols);
    for (fl_int first = 0; first < n_rows; first += width) {
        fl_int count = least(width, n_rows - first);
        transpose(z + first * n_cols, n_cols, count, n_cols, scratch, width);
        softmax_lines(scratch, width, n_cols, count, false);
        transpose(scratch, width, n_cols, count, out + first * n_cols, n_cols);
    }
}

/* Binary logits may have any type and stride; softmax logits are contiguous, in the table's type.
 */
static void logit_loss(const fl_matrix *logits, const fl_problem *problem, fl_int first,
                       fl_int last, double gain, void *gradient, void *scratch, double *loss) {
    fl_int k = problem->n_scores, width = k == 1 ? RUN : rows_for_lines(k);
    fl_column column = {logits->data, logits->dtype, logits->row_stride, 1};
    real buffer[2 * RUN];
    fl_sums sums = {0};
    for (; first < last; first += width) {
        loss_tile tile = {
            .n = least(width, last - first), .stride = width, .gain = gradient ? gain : 0};
        real *out = gradient ? (real *)gradient + first * k : NULL;
        if (k == 1) {
            tile.logits = column_values(&column, NULL, first, tile.n, scratch);
            tile.residuals = out;
        } else {
            transpose((const real *)logits->data + first * k, k, tile.n, k, scratch, width);
            tile.logits = tile.residuals = scratch;
        }
        problem_loss(problem, NULL, first, &tile, buffer, &sums);
        if (k > 1 && out) transpose(scratch, width, k, tile.n, out, k);
    }
    *loss += sums.loss;
}

/* The weighted sum of |proba - y|, or NaN if either leaves [0, 1]. */
static double sum_absolute_error(const fl_column *labels, const fl_column *proba,
                                 const fl_column *weights, fl_int first, fl_int last) {
    real buffers[3][RUN];
    double total = 0;
    for (; first < last; first += RUN) {
        fl_int n = least(RUN, last - first);
        const real *y = column_values(labels, NULL, first, n, buffers[0]);
        const real *p = column_values(proba, NULL, first, n, buffers[1]);
        const real *w = weights->data ? column_values(weights, NULL, first, n, buffers[2]) : NULL;
        doubles sum = {0};
        mask invalid = {0};
        for (fl_int i = 0; i < n; i += LANES) {
            vec a = load_first(y + i, n - i), b = load_first(p + i, n - i);
            invalid |= (mask)(smaller(a, b) < 0) | (mask)(larger(a, b) > 1);
            sum = add_widened(sum,
                              w ? magnitude(a - b) * load_first(w + i, n - i) : magnitude(a - b));
        }
        total += any_lane(invalid) ? NAN : sum_doubles(sum);
    }
    return total;
}

#if FL_BITS == 64
static void sum_and_range(const fl_column *values, fl_int first, fl_int last, double out[3]) {
    real buffer[RUN];
    vec low[2] = {splat(INFINITY), splat(INFINITY)}, high[2] = {-low[0], -low[0]};
    out[0] = 0;
    for (; first < last; first += RUN) {
        fl_int n = least(RUN, last - first);
        const real *x = column_values(values, NULL, first, n, buffer);
        vec sum[2] = {{0}, {0}};
        for (fl_int i = 0; i < n; i += 2 * LANES) {
            UNROLL
            for (int k = 0; k < 2; k++) {
                fl_int left = n - i - k * LANES;
                if (left <= 0) break;
                vec v = load_first(x + i + k * LANES, left);
                sum[k] += v;
                if (left < LANES) v = choose(first_lanes(left), v, splat(x[0]));
                low[k] = smaller(v, low[k]), high[k] = larger(v, high[k]);
            }
        }
        out[0] += sum_lanes(sum[0] + sum[1]);
    }
    out[1] = -largest_lane(-smaller(low[0], low[1]));
    out[2] = largest_lane(larger(high[0], high[1]));
}

/* y += a x if x is set; then the dot product of y and z if z is set. */
static double add_and_dot(double *y, double a, const double *x, const double *z, fl_int n) {
    vec sum[4] = {{0}, {0}, {0}, {0}};
    for (fl_int first = 0; first < n; first += 4 * LANES) {
        UNROLL
        for (int k = 0; k < 4; k++) {
            fl_int i = first + k * LANES;
            if (i >= n) break;
            vec v = load_first(y + i, n - i);
            if (x) store_first(y + i, v = mul_add(splat(a), load_first(x + i, n - i), v), n - i);
            if (z) sum[k] = mul_add(v, load_first(z + i, n - i), sum[k]);
        }
    }
    return sum_lanes((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

static void add_product(double *y, double a, const double *x, const double *scales, fl_int n) {
#define STEP(j, n)                                                                                 \
    store_first(                                                                                   \
        y + j, mul_add(a * load_first(x + j, n), load_first(scales + j, n), load_first(y + j, n)), \
        n)
    ALONG(n, STEP);
#undef STEP
}

static double sum_product(const double *x, const double *scales, const double *z, fl_int n) {
    vec sum = {0}, other = {0}, swap; /* two chains hide the latency */
#define STEP(j, n)                                                                                \
    (swap = mul_add(load_first(x + j, n) * load_first(scales + j, n), load_first(z + j, n), sum), \
     sum = other, other = swap)
    ALONG(n, STEP);
#undef STEP
    return sum_lanes(sum + other);
}
#endif
