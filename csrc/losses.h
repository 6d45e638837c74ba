/* Losses and their derivatives on a tile of logits, which has one line for each score. */

typedef struct {
    const real *logits, *labels, *weights; /* no weights: all 1 */
    fl_int n, stride;                      /* rows; the distance between lines */
    real *residuals; /* if set, gain * weight * d loss / d logit; may be `logits` */
    real gain;
    real negligible; /* smaller residuals become 0, which keeps subnormals out of later products */
    float *curvature;
    fl_int curvature_stride;
} loss_tile;

/* A row's loss is `loss`, plus log(1 + `in_log`). */
typedef struct {
    vec loss, in_log, residual, curvature;
} loss_terms;

/* With e = exp(-|z|), the less likely class has probability e / (1 + e). Working from that side
 * avoids every cancellation, and makes the terms for (z, y) and (-z, 1 - y) mirror images. */
INLINE loss_terms log_loss(vec z, vec e, vec y) {
    vec likely = 1 / (e + 1), unlikely = e * likely;
    vec against = choose((mask)((mask)z < 0), y, 1 - y); /* the label's share in that class */
    vec linear = keep((mask)(against != 0), against * magnitude(z));
    return (loss_terms){linear, e, flip_sign(against - unlikely, z), unlikely * likely};
}

/* |sigmoid(z) - y| is the size of the log loss's residual. */
INLINE loss_terms absolute_error(vec z, vec e, vec y) {
    loss_terms of_log = log_loss(z, e, y);
    vec slope = flip_sign(of_log.curvature, of_log.residual);
    return (loss_terms){magnitude(of_log.residual), {0}, slope, of_log.curvature};
}

/* The binary losses, each with the number that loss_table.py knows it by. */
#define EACH_LOSS(CASE) CASE(0, log_loss) CASE(1, absolute_error)

INLINE loss_terms terms_of(int loss, vec z, vec e, vec y) {
#define CASE(number, function) \
    if (loss == number) return function(z, e, y);
    EACH_LOSS(CASE)
#undef CASE
    return (loss_terms){.loss = splat(NAN)};
}

INLINE vec weights_at(const loss_tile *tile, fl_int i, fl_int n) {
    return tile->weights ? load_first(tile->weights + i, n) : keep(first_lanes(n), splat(1));
}

/* A weight of 0 drops its row, even if the row's value is infinite. */
INLINE vec weighted(vec weight, vec value) { return keep((mask)(weight != 0), weight * value); }

INLINE vec unless_negligible(const loss_tile *tile, vec residual) {
    return keep(~(mask)(magnitude(residual) < tile->negligible), residual);
}

typedef struct {
    doubles loss;
    vec in_log, residual, curvature;
    mask invalid;
} loss_totals;

/* Rows of equal weight share one logarithm, as log(1 + a) + log(1 + b) = log(1 + (a + b + a b)). */
INLINE void binary_rows(int kind, bool plain, const loss_tile *tile, fl_int i, fl_int n, vec e,
                        loss_totals *sum) {
    vec z = load_first(tile->logits + i, n), y = load_first(tile->labels + i, n);
    loss_terms terms = terms_of(kind, z, e, y);
    sum->invalid |= (mask)(smaller(splat(1), larger(splat(0), y)) != y);
    if (plain) {
        sum->in_log = mul_add(sum->in_log, terms.in_log + 1, terms.in_log);
    } else {
        vec weight = weights_at(tile, i, n);
        terms.loss = weighted(weight, terms.loss + log1p_unit(terms.in_log));
        terms.residual = weighted(weight, terms.residual);
        terms.curvature *= weight;
    }
    sum->loss = add_widened(sum->loss, terms.loss);
    if (tile->residuals) {
        vec residual = unless_negligible(tile, terms.residual * tile->gain);
        sum->residual += residual;
        store_first(tile->residuals + i, residual, n);
    }
    if (tile->curvature) {
        sum->curvature += terms.curvature;
        store_floats(tile->curvature + i, terms.curvature, n);
    }
}

INLINE void binary_loss(int kind, loss_tile tile, fl_sums *sums) {
    loss_totals sum = {.invalid = {0}};
    real e[BLOCK];
    for (fl_int first = 0; first < tile.n; first += BLOCK) {
        fl_int i = first, last = least(first + BLOCK, tile.n);
        exp_minus_magnitude(tile.logits + first, last - first, e);
        if (!tile.weights && i + LANES <= last) {
            for (sum.in_log = (vec){0}; i + LANES <= last; i += LANES)
                binary_rows(kind, true, &tile, i, LANES, load(e + (i - first)), &sum);
            sum.loss = add_widened(sum.loss, log1p_positive(sum.in_log));
        }
        for (; i + LANES <= last; i += LANES)
            binary_rows(kind, false, &tile, i, LANES, load(e + (i - first)), &sum);
        if (i < last) binary_rows(kind, false, &tile, i, last - i, load(e + (i - first)), &sum);
    }
    sums->loss += any_lane(sum.invalid) ? NAN : sum_doubles(sum.loss);
    sums->residual += sum_lanes(sum.residual);
    sums->curvature += sum_lanes(sum.curvature);
}

/* The largest of n_lines vectors. It is never -inf, so that z - top is defined. */
INLINE vec top_score(const real *z, fl_int stride, fl_int n_lines, fl_int n) {
    vec top[2] = {splat(BY_TYPE(-FLT_MAX, -DBL_MAX)), splat(BY_TYPE(-FLT_MAX, -DBL_MAX))};
    for (fl_int c = 0; c < n_lines; c += 2) {
        top[0] = larger(load_first(z + c * stride, n), top[0]);
        top[1] = larger(load_first(z + least(c + 1, n_lines - 1) * stride, n), top[1]);
    }
    return larger(top[0], top[1]);
}

/* z - top, where an infinite top score is 0 below itself. */
INLINE vec below(vec z, vec top) { return keep((mask)(z != top), z - top); }

/* A sum of many terms, with Kahan's correction. */
typedef struct {
    vec sum, excess;
} long_sum;

INLINE void add_term(long_sum *total, vec term) {
    vec corrected = term - total->excess, sum = total->sum + corrected;
    total->excess = (sum - total->sum) - corrected;
    total->sum = sum;
}

/* Softmax cross-entropy. The tile is padded, and its residuals replace its logits.
 * The other classes are summed apart from the true one: for a confident row that sum is the
 * loss and the residual, and adding 1 first would round it away. */
static void softmax_loss(loss_tile tile, fl_int n_classes, bool pooled, fl_sums *sums) {
    doubles loss = {0};
    mask valid = ~(mask){0};
    for (fl_int i = 0; i < tile.n; i += LANES) {
        fl_int n = tile.n - i;
        real *z = tile.residuals + i;
        vec y = load_first(tile.labels + i, n), weight = weights_at(&tile, i, n);
        vec top = top_score(z, tile.stride, n_classes, LANES), shifted_y = {0}, e_y = {0};
        long_sum others = {{0}, {0}};
        mask found = {0};
        for (fl_int c = 0; c < n_classes; c++) {
            mask is_label = (mask)(y == (real)c);
            vec shifted = below(load(z + c * tile.stride), top), e = exp_negative(shifted);
            found |= is_label;
            shifted_y += keep(is_label, shifted);
            e_y += keep(is_label, e);
            add_term(&others, keep(~is_label, e));
            store(z + c * tile.stride, e);
        }
        valid &= found;
        vec log_total = log1p_positive(magnitude(others.sum + (e_y - 1)));
        loss = add_widened(loss, weighted(weight, log_total - shifted_y));

        if (tile.gain == 0) continue; /* only the loss is wanted */
        vec inverse = 1 / (others.sum + e_y), all_curvature = {0};
        for (fl_int c = 0; c < n_classes; c++) {
            vec e = load(z + c * tile.stride);
            vec residual = choose((mask)(y == (real)c), -others.sum, e) * inverse;
            store(z + c * tile.stride,
                  unless_negligible(&tile, weighted(weight, residual) * tile.gain));
            if (!tile.curvature) continue;
            vec curvature = weighted(weight, magnitude(residual) * (1 - magnitude(residual)));
            all_curvature += curvature;
            if (!pooled) store_floats(tile.curvature + c * tile.curvature_stride + i, curvature, n);
        }
        if (tile.curvature && pooled) store_floats(tile.curvature + i, all_curvature, n);
    }
    sums->loss += any_lane(~valid) ? NAN : sum_doubles(loss);
}

/* Adds each class's residuals, and the curvature that they imply, to its sums. */
static void sum_softmax_lines(const loss_tile *tile, fl_int n_classes, fl_sums *sums) {
    for (fl_int c = 0; c < n_classes; c++) {
        vec residual = {0}, curvature = {0};
        for (fl_int i = 0; i < tile->n; i += LANES) {
            vec r = load(tile->residuals + c * tile->stride + i);
            residual += r;
            if (!tile->curvature) continue;
            vec weight = weights_at(tile, i, tile->n - i);
            curvature += keep((mask)(weight != 0), magnitude(r) * (1 - magnitude(r) / weight));
        }
        sums[c].residual += sum_lanes(residual);
        sums[c].curvature += sum_lanes(curvature);
    }
}

/* Fetches a problem's labels and weights for the tile's rows, and adds up its loss.
 * `buffer` holds 2 * tile->n values. */
static void problem_loss(const fl_problem *problem, const int64_t *index, fl_int first,
                         loss_tile *tile, real *buffer, fl_sums *sums) {
    tile->labels = column_values(&problem->labels, index, first, tile->n, buffer);
    if (problem->positive >= 0) {
        for (fl_int i = 0; i < tile->n; i++) buffer[i] = tile->labels[i] == (real)problem->positive;
        tile->labels = buffer;
    }
    tile->weights = problem->weights.data
                        ? column_values(&problem->weights, index, first, tile->n, buffer + tile->n)
                        : NULL;
    tile->curvature = problem->curvature ? problem->curvature + first : NULL;
    if (problem->n_scores > 1) softmax_loss(*tile, problem->n_scores, problem->pooled, sums);
#define CASE(number, function) else if (problem->loss == number) binary_loss(number, *tile, sums);
    EACH_LOSS(CASE)
#undef CASE
}
