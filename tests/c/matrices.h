/* The table entries that take a matrix, in each layout. */

typedef enum { BY_ROW, BY_COLUMN, NARROW_ROWS, NARROW_COLUMNS, SHUFFLED, CSR, NARROW_CSR } layout;

/* A matrix and a model, with plain copies in order of visit. */
typedef struct {
    fl_matrix X;
    fl_problem problem;
    fl_pass pass;
    fl_int n, d, k;
    double *x, *z, *p, loss; /* (n, d) values; (n, k) scores and probabilities */
    real *y, *w;
} example;

static fl_int source_row(const example *e, fl_int i) { return e->X.index ? e->X.index[i] : i; }

static fl_int coef_at(const example *e, fl_int c, fl_int j) {
    return e->X.indptr ? j * e->k + c : c * fl_padded(e->d) + j;
}

static fl_int n_coef(const example *e) { return e->k * (e->X.indptr ? e->d : fl_padded(e->d)); }

static void make_matrix(example *e, layout kind) {
    fl_int n = e->n, d = e->d, n_stored = 0;
    bool narrow = FL_BITS == 32 || kind == NARROW_ROWS || kind == NARROW_COLUMNS || kind == NARROW_CSR;
    bool by_column = kind == BY_COLUMN || kind == NARROW_COLUMNS, sparse = kind >= CSR;
    fl_int size = narrow ? 4 : 8;
    e->x = ZEROS(double, n * d);
    FOR(at, n * d) if (!sparse || random_bits() % 2) e->x[at] = (float)uniform(-1, 1), n_stored++;
    char *data = guarded(n_stored * size);
    int32_t *indptr = ZEROS(int32_t, n + 1), *indices = ZEROS(int32_t, n_stored);
    int64_t *index = ZEROS(int64_t, n);
    FOR(i, n) index[i] = n - 1 - i;
    e->X = (fl_matrix){.data = data, .dtype = narrow ? FL_F32 : FL_F64, .n_rows = n, .n_cols = d,
                       .row_stride = by_column ? size : d * size, .col_stride = by_column ? n * size : size,
                       .indptr = sparse ? indptr : NULL, .indices = indices, .n_stored = n_stored,
                       .index = kind == SHUFFLED ? index : NULL};
    FOR(i, n) {
        indptr[i + 1] = indptr[i];
        FOR(j, d) {
            if (sparse && !e->x[i * d + j]) continue;
            fl_int at = sparse ? indptr[i + 1]++ : by_column ? j * n + i : source_row(e, i) * d + j;
            indices[at] = j;
            if (narrow) ((float *)data)[at] = e->x[i * d + j];
            else ((double *)data)[at] = e->x[i * d + j];
        }
    }
}

static void make_model(example *e) {
    fl_int n = e->n, d = e->d, k = e->k;
    real *coef = ZEROS(real, n_coef(e));
    double *intercept = RANDOM(double, k, -1, 1);
    FOR(c, k) FOR(j, d) coef[coef_at(e, c, j)] = uniform(-2, 2) / sqrt(d);
    e->y = random_labels(n, k), e->w = RANDOM(real, n, 0.1, 2);
    e->z = ZEROS(double, n * k), e->p = ZEROS(double, n * k);
    e->problem = (fl_problem){.n_scores = k, .labels = COLUMN(e->y), .weights = COLUMN(e->w), .positive = -1};
    e->pass = (fl_pass){.X = e->X, .n_scores = k, .coef = coef, .intercept = intercept,
                        .problems = &e->problem, .n_problems = 1};
    FOR(i, n) {
        FOR(c, k) e->z[i * k + c] = intercept[c];
        FOR(c, k) FOR(j, d) e->z[i * k + c] += e->x[i * d + j] * coef[coef_at(e, c, j)];
        e->loss += e->w[source_row(e, i)] * plain_loss(e->z + i * k, k, e->y[source_row(e, i)], e->p + i * k);
    }
}

static double plain_residual(const example *e, fl_int i, fl_int c) {
    fl_int row = source_row(e, i);
    return e->w[row] * (e->p[i * e->k + c] - is_label(e->k, c, e->y[row]));
}

/* `in_two_steps` stores the residuals of CSR rows and scatters them afterwards. */
static void check_gradient(example *e, bool in_two_steps) {
    fl_int n = e->n, d = e->d, k = e->k;
    fl_pass pass = e->pass;
    fl_sums *sums = ZEROS(fl_sums, k);
    double *gradient = ZEROS(double, n_coef(e));
    float *curvature = e->problem.curvature = ZEROS(float, n * k);
    if (in_two_steps) pass.residuals = ZEROS(double, n * k);
    EQUAL(FL_TABLE.accumulate(&pass, 0, n, SCRATCH(FL_TABLE.pass_scratch(&pass)), sums, gradient), 0);
#if FL_BITS == 64
    if (in_two_steps) FL_TABLE.scatter(&pass, 0, n, 0, d / 2, gradient), FL_TABLE.scatter(&pass, 0, n, d / 2, d, gradient);
#endif
    NEAR(sums[0].loss, e->loss, n);
    FOR(c, k) FOR(j, d + 1) {
        double wanted = 0;
        FOR(i, n) wanted += plain_residual(e, i, c) * (j < d ? e->x[i * d + j] : 1);
        NEAR(j < d ? gradient[coef_at(e, c, j)] : sums[c].residual, wanted, n);
    }
    FOR(i, n) FOR(c, k) {
        double p = e->p[i * k + c];
        WITHIN(curvature[c * n + i], e->w[source_row(e, i)] * p * (1 - p), 1e-5);
    }
}

static void check_copy(const example *e) {
    real *out = ZEROS(real, e->n * e->d);
    EQUAL(FL_TABLE.copy_rows(&e->X, 0, e->n, out, e->d), 0);
    FOR(at, e->n * e->d) EQUAL(out[at], e->x[at]);
}

/* With its 1 at the end. */
static double standardised(const example *e, const fl_gram *gram, fl_int i, fl_int j) {
    if (j == e->d) return 1;
    double x = e->x[i * e->d + j];
    return e->X.indptr && !x ? 0 : (x - gram->centre[j]) * gram->scale[j];
}

static void check_gram(const example *e) {
    fl_int n = e->n, d = e->d, stride = fl_padded(d + 1);
    int32_t *position = ZEROS(int32_t, d);
    FOR(j, d) position[j] = j;
    fl_gram gram = {.X = e->X, .weights = RANDOM(double, n, 0, 2), .n_kept = d, .position = position,
                    .centre = RANDOM(double, d, -0.5, 0.5), .scale = RANDOM(double, d, 0.5, 1)};
    real *out = ZEROS(real, (d + 1) * stride);
    EQUAL(FL_TABLE.gram(&gram, 0, n, SCRATCH(FL_TABLE.gram_scratch(&gram)), out), 0);
    FOR(a, d + 1) FOR(b, a + 1) {
        double wanted = 0;
        FOR(i, n) wanted += gram.weights[i] * standardised(e, &gram, i, a) * standardised(e, &gram, i, b);
        NEAR(out[a * stride + b], wanted, n);
    }
}

/* Every other column of dense rows, ending with the last. */
static void check_gram_columns(const example *e) {
    fl_int n = e->n, d = e->d, m = (d + 1) / 2, stride = fl_padded(m + 1);
    int64_t *columns = ZEROS(int64_t, m);
    FOR(j, m) columns[j] = d - 1 - 2 * (m - 1 - j);
    fl_gram gram = {.X = e->X, .weights = RANDOM(double, n, 0, 2), .n_kept = m, .columns = columns,
                    .centre = RANDOM(double, m, -0.5, 0.5), .scale = RANDOM(double, m, 0.5, 1)};
    real *out = ZEROS(real, (m + 1) * stride);
    double *u = RANDOM(double, m + 1, 1, 1), *wanted = ZEROS(double, (m + 1) * stride);
    EQUAL(FL_TABLE.gram(&gram, 0, n, SCRATCH(FL_TABLE.gram_scratch(&gram)), out), 0);
    FOR(i, n) {
        FOR(j, m) u[j] = (e->x[i * d + columns[j]] - gram.centre[j]) * gram.scale[j];
        FOR(a, m + 1) FOR(b, a + 1) wanted[a * stride + b] += gram.weights[i] * u[a] * u[b];
    }
    FOR(a, m + 1) FOR(b, a + 1) NEAR(out[a * stride + b], wanted[a * stride + b], n);
}

/* A pass's sums over the rows, given (n, k) residuals. The intercept's come last. */
static void check_combined(const example *e, const double *residuals, const double *gradient, const fl_sums *sums) {
    FOR(c, e->k) FOR(j, e->d + 1) {
        double wanted = 0;
        FOR(i, e->n) wanted += residuals[i * e->k + c] * (j < e->d ? e->x[i * e->d + j] : 1);
        NEAR(j < e->d ? gradient[coef_at(e, c, j)] : sums[c].residual, wanted, e->n);
    }
}

static void check_soft_labels(const example *e, bool pooled) {
    fl_int n = e->n, k = e->k;
    double *shares = RANDOM(double, n * k, 0, 1), *residuals = ZEROS(double, n * k), loss = 0;
    FOR(i, n) {
        double total = 0;
        shares[i * k + i % k] = 0;
        FOR(c, k) total += shares[i * k + c];
        FOR(c, k) shares[i * k + c] /= total;
    }
    fl_problem problem = e->problem;
    problem.labels = (fl_column){(const char *)shares, FL_F64, k * sizeof(double), 1};
    problem.class_stride = sizeof(double), problem.pooled = pooled;
    problem.curvature = ZEROS(float, pooled ? n : n * k);
    fl_pass pass = e->pass;
    pass.problems = &problem;
    fl_sums *sums = ZEROS(fl_sums, k);
    double *gradient = ZEROS(double, n_coef(e)), *curvatures = ZEROS(double, k);
    EQUAL(FL_TABLE.accumulate(&pass, 0, n, SCRATCH(FL_TABLE.pass_scratch(&pass)), sums, gradient), 0);
    FOR(i, n) {
        double w = e->w[source_row(e, i)], *y = shares + source_row(e, i) * k, *p = e->p + i * k, total = 0;
        FOR(c, k) {
            double curvature = w * p[c] * (1 - p[c]);
            loss -= w * y[c] * log(p[c]), residuals[i * k + c] = w * (p[c] - y[c]);
            total += curvature, curvatures[c] += curvature;
            if (!pooled) WITHIN(problem.curvature[c * n + i], curvature, 1e-5);
        }
        if (pooled) WITHIN(problem.curvature[i], total, 1e-5);
    }
    NEAR(sums[0].loss, loss, n);
    FOR(c, k) NEAR(sums[c].curvature, curvatures[c], n);
    check_combined(e, residuals, gradient, sums);
}

/* With no more classes than are drawn, the sample is the whole Hessian. */
static void check_class_sample(const example *e) {
    fl_int n = e->n, d = e->d, k = e->k, stride = fl_padded(d + 1);
    fl_problem problem = e->problem;
    fl_pass pass = e->pass;
    pass.problems = &problem, problem.drawn = ZEROS(float, 2 * FL_DRAWN * n);
    FL_TABLE.accumulate(&pass, 0, n, SCRATCH(FL_TABLE.pass_scratch(&pass)), ZEROS(fl_sums, k), NULL);
    real *direction = RANDOM(real, k * stride, -1 / sqrt(d), 1 / sqrt(d));
    fl_class_sample sample = {{.X = e->X, .n_kept = d, .centre = RANDOM(double, d, -0.5, 0.5), .scale = RANDOM(double, d, 0.5, 1)},
                        k, problem.drawn, direction};
    double *out = ZEROS(double, k * stride), *wanted = ZEROS(double, k * stride);
    FL_TABLE.class_sample_product(&sample, 0, n, SCRATCH(FL_TABLE.class_sample_scratch(&sample)), out);
    FOR(i, n) {
        double change[FL_DRAWN] = {0}, mean = 0, *p = e->p + i * k;
        FOR(c, k) FOR(j, d + 1) change[c] += direction[c * stride + j] * standardised(e, &sample.frame, i, j);
        FOR(c, k) mean += p[c] * change[c];
        FOR(c, k) FOR(j, d + 1)
            wanted[c * stride + j] += e->w[source_row(e, i)] * p[c] * (change[c] - mean) * standardised(e, &sample.frame, i, j);
    }
    FOR(at, k * stride) WITHIN(out[at], wanted[at], 1e-5 * n);
}

#if FL_BITS == 64
static void check_predictions(const example *e) {
    fl_int n = e->n, k = e->k;
    fl_pass pass = e->pass;
    pass.n_problems = 0;
    void *scratch = SCRATCH(FL_TABLE.pass_scratch(&pass));
    EACH(link, FL_SCORES, FL_EACH, k == 1 ? FL_BINARY : FL_SOFTMAX, FL_NORMALISED, FL_ARGMAX) {
        fl_int n_out = link == FL_BINARY ? 2 : link == FL_ARGMAX ? 1 : k;
        double *out = ZEROS(double, n * n_out);
        FOR(logarithm, link == FL_SCORES || link == FL_ARGMAX ? 1 : 2) {
            EQUAL(FL_TABLE.predict(&pass, link, logarithm, 0, n, scratch, out), 0);
            FOR(i, n) {
                double *z = e->z + i * k, *p = e->p + i * k, total = 0;
                fl_int best = 0;
                FOR(c, k) total += 1 / (1 + exp(-z[c])), best = z[c] > z[best] ? c : best;
                FOR(c, n_out) {
                    double wanted = link == FL_SCORES    ? z[c]
                                    : link == FL_ARGMAX  ? best
                                    : link == FL_BINARY  ? 1 / (1 + exp(c ? -*z : *z))
                                    : link == FL_SOFTMAX ? p[c]
                                    : 1 / (1 + exp(-z[c])) / (link == FL_EACH ? 1 : total);
                    NEAR(out[i * n_out + c], logarithm ? log(wanted) : wanted, 1);
                }
            }
        }
    }
}

/* The model's coefficients serve as the direction. Every fifth row has no weight. */
static void check_hessian_product(const example *e) {
    fl_int n = e->n, k = e->k;
    double *q = RANDOM(double, k * n, 0.01, 1), *residuals = ZEROS(double, n * k), square = 0;
    FOR(c, k) FOR(i, n) q[c * n + i] *= i % 5 != 4;
    fl_problem problem = {.n_scores = k, .hessian = q, .curvature = ZEROS(float, n)};
    fl_pass pass = e->pass;
    pass.problems = &problem;
    fl_sums *sums = ZEROS(fl_sums, k);
    double *product = ZEROS(double, n_coef(e));
    EQUAL(FL_TABLE.accumulate(&pass, 0, n, SCRATCH(FL_TABLE.pass_scratch(&pass)), sums, product), 0);
    FOR(i, n) {
        double *u = e->z + i * k, total = 0, mean = 0, reach = 0;
        FOR(c, k) total += q[c * n + i];
        if (k > 1 && total) FOR(c, k) mean += q[c * n + i] * u[c] / total;
        FOR(c, k) {
            residuals[i * k + c] = q[c * n + i] * (u[c] - mean), square += residuals[i * k + c] * u[c];
            if (total) reach = fmax(reach, k > 1 ? u[c] - mean : fabs(u[c]));
        }
        WITHIN(problem.curvature[i], reach, 1e-6);
    }
    NEAR(sums[0].loss, square, n * k);
    check_combined(e, residuals, product, sums);
}

static void check_moments(const example *e) {
    fl_int n = e->n, d = e->d, line = fl_padded(d);
    double *centre = ZEROS(double, line), *precision = ZEROS(double, line), *out = ZEROS(double, 4 * line);
    FOR(j, d) centre[j] = uniform(-0.5, 0.5), precision[j] = uniform(0, 2);
    fl_moments moments = {.X = e->X, .weights = COLUMN(e->w), .centre = centre, .precision = precision,
                        .cap = RANDOM(double, line, 0.5, 1), .norms = ZEROS(float, n)};
    EQUAL(FL_TABLE.moments(&moments, 0, n, SCRATCH(FL_TABLE.moments_scratch(&moments)), out), 0);
    double *norms = ZEROS(double, n);
    FOR(j, d) {
        double first = 0, second = 0;
        FOR(i, n) {
            double x = e->x[i * d + j], deviation = e->X.indptr && !x ? 0 : x - centre[j];
            first += e->w[i] * deviation, second += e->w[i] * deviation * deviation;
            norms[i] += fmin(precision[j] * deviation * deviation, moments.cap[j]);
        }
        NEAR(e->X.indptr ? ((fl_sparse_moments *)out)[j].first : out[j], first, n);
        NEAR(e->X.indptr ? ((fl_sparse_moments *)out)[j].second : out[line + j], second, n);
    }
    FOR(i, n) WITHIN(moments.norms[i], norms[i], 1e-6 * norms[i]);
}

/* In two batches, with the least room that fl_compact allows. */
static void check_compact(const example *e) {
    fl_int n = e->n, d = e->d, n_stored = e->X.n_stored;
    int32_t *indptr = ZEROS(int32_t, n + 1);
    fl_compact out = {.indices = ZEROS(int32_t, n_stored), .values = ZEROS(double, n_stored),
                      .columns = ZEROS(int32_t, d + 1), .table = SCRATCH(8 * (16 + 8 * n_stored))};
    FOR(batch, 2) {
        fl_int first = batch ? n - 1 : 0, last = batch ? n : n - 1, n_seen = 0;
        out.indptr = indptr + first;
        fl_int n_used = FL_TABLE.compact(&e->X, first, last, &out);
        for (fl_int i = first; i < last; i++)
            for (fl_int at = indptr[i]; at < indptr[i + 1]; at++) {
                EQUAL(out.indices[at] <= n_seen, true);
                EQUAL(out.values[at], e->x[i * d + out.columns[out.indices[at]]]);
                n_seen += out.indices[at] == n_seen;
            }
        EQUAL(n_used, n_seen);
        EQUAL(1 << out.bits <= most(16, 64 * (indptr[last] - indptr[first])), true);
    }
    EQUAL(indptr[n], n_stored);
}

/* After any sweep, the coefficients are -sum(weight * residual * x) / l2 at the rows' logits. */
static void check_dual(const example *e) {
    fl_int n = e->n, d = e->d, k = e->k;
    fl_dual dual = {.X = e->X, .problem = &e->problem, .l2 = 3, .bias = 1, .centre = ZEROS(double, d),
                    .coef = ZEROS(double, k * d), .intercept = ZEROS(double, k),
                    .logits = ZEROS(double, n * k), .norms = RANDOM(double, n, -1, -1)};
    void *scratch = SCRATCH((d + 4 * fl_padded(k)) * sizeof(double));
    dual.sums = ZEROS(double, 2 + k);
    FOR(sweep, 2) EQUAL(FL_TABLE.dual_sweep(&dual, 1, scratch), 0);
    example after = *e;
    after.p = ZEROS(double, n * k);
    FOR(i, n) plain_loss(dual.logits + source_row(e, i) * k, k, 0, after.p + i * k);
    FOR(c, k) FOR(j, d) {
        double wanted = 0;
        FOR(i, n) wanted -= plain_residual(&after, i, c) * e->x[i * d + j] / dual.l2;
        NEAR(dual.coef[e->X.indptr ? j * k + c : c * d + j], wanted, n);
    }
}
#endif

static void check_matrix(layout kind, fl_int n, fl_int d, fl_int k) {
    CASE_IS("layout %d, %td x %td, %td scores", kind, n, d, k);
    example e = {.n = n, .d = d, .k = k};
    make_matrix(&e, kind), make_model(&e);
    check_gradient(&e, false);
    if (k == 1) check_copy(&e), check_gram(&e);
    if (k == 1 && kind < CSR) check_gram_columns(&e);
    if (k > 1) check_soft_labels(&e, false), check_soft_labels(&e, true);
    if (k > 1 && k <= FL_DRAWN && kind < CSR) check_class_sample(&e);
#if FL_BITS == 64
    check_predictions(&e), check_dual(&e), check_hessian_product(&e);
    if (k == 1) check_moments(&e);
    if (kind >= CSR) check_gradient(&e, true), check_compact(&e);
#endif
}

static void check_matrices(void) {
    for (layout kind = BY_ROW; kind <= BY_TYPE(SHUFFLED, NARROW_CSR); kind++) {
        if (FL_BITS == 32 && (kind == NARROW_ROWS || kind == NARROW_COLUMNS)) continue;
        EACH(n, 1, 7, 67) EACH(d, 1, 3, 8, 17, 41) EACH(k, 1, 2, 5, 19) check_matrix(kind, n, d, k);
        EACH(k, 1, 3) check_matrix(kind, 601, 13, k), check_matrix(kind, 35, 130, k);
        check_matrix(kind, 9, 1001, 2), check_matrix(kind, 21, 70, 49);
        if (kind == BY_COLUMN) EACH(k, 1, 7) check_matrix(kind, 530, 300, k); /* tiles that spill */
    }
}
