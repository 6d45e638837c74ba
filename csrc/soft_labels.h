/* Softmax cross-entropy against rows of class probabilities, on a padded tile whose residuals
 * replace its logits. `buffer` holds 2 * tile.n values. */
static void soft_label_loss(const fl_problem *problem, const int64_t *index, fl_int first,
                            loss_tile tile, real *buffer, fl_sums *sums) {
    fl_column shares = problem->labels;
    doubles loss = {0};
    tile.weights = column_values(&problem->weights, index, first, tile.n, buffer + tile.n);
    softmax_lines(tile.residuals, tile.stride, problem->n_scores, tile.n, true);
    for (fl_int c = 0; c < problem->n_scores; c++, shares.data += problem->class_stride) {
        const real *y = column_values(&shares, index, first, tile.n, buffer);
        real *line = tile.residuals + c * tile.stride;
        vec residuals = {0}, curvatures = {0};
        for (fl_int i = 0; i < tile.n; i += LANES) {
            fl_int n = tile.n - i;
            vec weight = weights_at(&tile, i, n), share = load_first(y + i, n);
            vec log_p = load(line + i), p = exp_negative(log_p);
            vec residual = unless_negligible(&tile, weighted(weight, p - share));
            vec curvature = weighted(weight, p * (1 - p));
            loss = add_widened(loss, weighted(weight * share, -log_p));
            store(line + i, residual);
            residuals += residual, curvatures += curvature;
            if (!problem->curvature) continue;
            float *out = problem->curvature + first + i;
            if (!problem->pooled) out += c * tile.curvature_stride;
            else if (c) curvature += load_floats(out, n);
            store_floats(out, curvature, n);
        }
        sums[c].residual += sum_lanes(residuals), sums[c].curvature += sum_lanes(curvatures);
    }
    sums->loss += sum_doubles(loss);
}
