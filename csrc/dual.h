/* Dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for log loss with an L2 penalty.
 *
 * Each row holds logits u, and with them a residual r = softmax(u) - label. The coefficients are
 * always -sum(weight * r * x) / l2. A visit moves u to where it equals the row's own scores after
 * the move. A binary row is a softmax over its logit and a fixed 0.
 */

/* p = softmax(u). Returns the logarithm of its denominator, if the caller uses it. */
INLINE double dual_probabilities(const double *u, fl_int k, double *p) {
    if (k == 1) { /* the next row waits on this, and a scalar exp has the shorter delay */
        double e = exp(-fabs(*u));
        *p = (*u < 0 ? e : 1) / (1 + e);
        return (*u > 0 ? *u : 0) + log(1 + e);
    }
    double top = -INFINITY;
    vec total = {0};
    for (fl_int c = 0; c < k; c++) top = u[c] > top ? u[c] : top;
    for (fl_int c = 0; c < k; c += LANES) {
        vec e = keep(first_lanes(k - c),
                     exp_negative(smaller(splat(0), load_first(u + c, k - c) - top)));
        store(p + c, e);
        total += e;
    }
    for (fl_int c = 0; c < k; c += LANES) store(p + c, load(p + c) / sum_lanes(total));
    return top + log(sum_lanes(total));
}

/* Solves u + q (softmax(u) - before) = z by Newton's method, given p = softmax(u).
 * The Jacobian is diagonal plus rank one. Steps of up to 1 cannot overshoot for good. */
INLINE void dual_solve(const double *z, const double *before, double q, fl_int k, double *u,
                       double *p, double *step) {
    for (int iteration = 0; iteration < 100; iteration++) {
        double along = 0, norm = 1, largest = 0;
        for (fl_int c = 0; c < k; c++) {
            double inverse = 1 / (1 + q * p[c]);
            step[c] = (z[c] - u[c] - q * (p[c] - before[c])) * inverse;
            along += q * p[c] * step[c];
            norm -= q * p[c] * p[c] * inverse;
        }
        for (fl_int c = 0; c < k; c++) {
            step[c] += p[c] / (1 + q * p[c]) * along / norm;
            largest = fabs(step[c]) > largest ? fabs(step[c]) : largest;
        }
        double length = largest > 1 ? (1 + log(largest)) / largest : 1;
        length = iteration < 8 || largest <= 1 ? length : 1 / largest;
        for (fl_int c = 0; c < k; c++) u[c] += length * step[c];
        dual_probabilities(u, k, p);
        if (!(largest > 0.05)) return;
    }
}

INLINE double squared_norm(const fl_matrix *X, bool wide, bool float32, fl_int position) {
    span row = row_span(X, wide, position);
    vec sum = {0};
    for (fl_int at = row.start; at < row.end; at += LANES) {
        vec x = float32 ? load_floats((const float *)X->data + at, row.end - at)
                        : load_first((const double *)X->data + at, row.end - at);
        sum = mul_add(x, x, sum);
    }
    return sum_lanes(sum);
}

/* Reads a row, a dense one into `row`, and stores its scores in z. */
INLINE void dual_scores(const fl_dual *dual, fl_int k, fl_int position, double *row, double *z) {
    const fl_matrix *X = &dual->X;
    fl_int d = X->n_cols;
    if (!X->indptr) {
        copy_dense_rows(X, position, position + 1, row, d);
        add_and_dot(row, -1, dual->centre, NULL, d);
        for (fl_int c = 0; c < k; c++) z[c] = add_and_dot(row, 0, NULL, dual->coef + c * d, d);
    } else if (k == 1) {
        FOR_CSR_TYPES(dot_rows, X, position, position + 1, dual->coef, NULL, z);
    } else {
        FOR_CSR_TYPES(multiply_rows, X, position, position + 1, dual->coef, k, z);
    }
    for (fl_int c = 0; c < k; c++) z[c] += dual->intercept[c];
}

INLINE int sweep_rows(const fl_dual *dual, fl_int k, void *scratch, double *sums) {
    const fl_matrix *X = &dual->X;
    const fl_problem *problem = dual->problem;
    fl_int d = X->n_cols, line = fl_padded(k);
    double *z = scratch, *p = z + line, *before = p + line, *change = before + line;
    double *row = change + line;
    for (fl_int position = 0; position < X->n_rows; position++) {
        if (X->indptr && !sound_rows(X, position, position + 1)) return FL_BROKEN_CSR;
        fl_int later = row_at(X, least(position + 12, X->n_rows - 1));
        __builtin_prefetch(dual->logits + later * k), __builtin_prefetch(dual->norms + later);
        fl_int i = row_at(X, position);
        double y, weight, *u = dual->logits + i * k;
        y = *column_values(&problem->labels, NULL, i, 1, &y);
        weight = *column_values(&problem->weights, NULL, i, 1, &weight);
        if (weight == 0 && dual->norms[i] >= 0) continue;
        if (problem->positive >= 0) y = y == problem->positive;
        if (k > 1 && !(y >= 0 && y < k)) return FL_NOT_FINITE;
        fl_int label = k == 1 ? (y ? 0 : -1) : (fl_int)y;

        dual_scores(dual, k, position, row, z);
        double log_total = dual_probabilities(z, k, p),
               loss = log_total - (label < 0 ? 0 : z[label]);
        double gap = loss; /* the divergence of the row's dual probabilities from its scores' */
        bool first_visit = dual->norms[i] < 0;
        if (first_visit) {
            dual->norms[i] = X->indptr ? FOR_CSR_TYPES(squared_norm, X, position)
                                       : add_and_dot(row, 0, NULL, row, d);
            for (fl_int c = 0; c < k; c++) u[c] = z[c], before[c] = c == label;
        } else {
            gap = log_total - dual_probabilities(u, k, p);
            for (fl_int c = 0; c < k; c++) gap += (before[c] = p[c]) * (u[c] - z[c]);
        }
        sums[0] += weight * loss;
        sums[1] += weight * gap;

        if (first_visit || weight * gap > dual->negligible) {
            double rate = weight / dual->l2;
            dual_solve(z, before, rate * (dual->norms[i] + dual->bias), k, u, p, change);
            for (fl_int c = 0; c < k; c++) {
                change[c] = rate * (before[c] - p[c]);
                dual->intercept[c] += dual->bias * change[c];
                if (!X->indptr) add_and_dot(dual->coef + c * d, change[c], row, NULL, d);
            }
            if (X->indptr)
                add_sparse_rows(X, position, position + 1, change, k, (span){0, d}, dual->coef);
        }
        for (fl_int c = 0; c < k; c++) sums[2 + c] += weight * (p[c] - (c == label));
    }
    return 0;
}

/* `scratch` holds n_cols values if X is dense, and 4 padded lines of n_scores. */
static int dual_sweep(const fl_dual *dual, void *scratch, double *sums) {
    fl_int k = dual->problem->n_scores;
    return k == 1 ? sweep_rows(dual, 1, scratch, sums) : sweep_rows(dual, k, scratch, sums);
}
