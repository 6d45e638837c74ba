/* Products with the Hessian of the log loss, as a step of the fused pass. The pass's scores are a
 * direction's changes u, which become each row's Hessian in its scores times u.
 *
 * The loss gets the sum of u' H u. A row's `curvature` gets its reach: no probability p, moved to
 * first order against the direction, loses more than reach * p. */

static void curve_binary(loss_tile tile, const double *weights, fl_sums *sums) {
    vec square = {0}, total = {0};
    for (fl_int i = 0; i < tile.n; i += LANES) {
        vec weight = load_first(weights + i, tile.n - i);
        vec change = keep((mask)(weight != 0), load(tile.residuals + i));
        store(tile.residuals + i, weight * change);
        store_floats(tile.curvature + i, magnitude(change), tile.n - i);
        square = mul_add(weight * change, change, square), total += weight * change;
    }
    sums->loss += sum_lanes(square), sums->residual += sum_lanes(total);
}

/* With q the weighted probabilities, H = diag(q) - q q' / sum(q). Changes are taken from that of
 * the likeliest class, or a confident row's would cancel. */
static void curve_softmax(loss_tile tile, const double *weights, fl_int k, fl_sums *sums) {
    for (fl_int i = 0; i < tile.n; i += LANES) {
        fl_int n = tile.n - i;
        real *u = tile.residuals + i;
        vec top = {0}, base = {0}, total = splat(DBL_MIN), mean = {0}, square = {0}, reach = {0};
        for (fl_int c = 0; c < k; c++) {
            vec q = load_first(weights + c * tile.curvature_stride + i, n);
            base = choose((mask)(q > top), load(u + c * tile.stride), base);
            top = larger(q, top), total += q;
        }
        for (fl_int c = 0; c < k; c++)
            mean += weighted(load_first(weights + c * tile.curvature_stride + i, n),
                             load(u + c * tile.stride) - base);
        mean /= total;
        for (fl_int c = 0; c < k; c++) {
            vec q = load_first(weights + c * tile.curvature_stride + i, n);
            vec change = keep((mask)(q != 0), load(u + c * tile.stride) - base - mean);
            store(u + c * tile.stride, q * change);
            square = mul_add(q * change, change, square), reach = larger(change, reach);
        }
        store_floats(tile.curvature + i, reach, n);
        sums->loss += sum_lanes(square);
    }
    tile.curvature = NULL;
    sum_softmax_lines(&tile, k, sums);
}

static void curve_scores(const fl_problem *problem, fl_int first, loss_tile tile, fl_sums *sums) {
    tile.curvature = problem->curvature + first;
    if (problem->n_scores == 1) curve_binary(tile, problem->hessian + first, sums);
    else curve_softmax(tile, problem->hessian + first, problem->n_scores, sums);
}
