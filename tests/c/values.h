/* The table entries that take values, logits or coefficients. */

#define COLUMN(values) ((fl_column){(const char *)(values), REAL_DTYPE, sizeof(real), 1})

static long double plain_sigmoid(long double z) { return 1 / (1 + expl(-z)); }
static long double plain_log_sigmoid(long double z) { return fminl(z, 0) - log1pl(expl(-fabsl(z))); }

/* Stores the probabilities of k scores, binary if k is 1, and returns the loss of a label. */
static double plain_loss(const double *z, fl_int k, fl_int label, double *p) {
    if (k == 1) return *p = plain_sigmoid(*z), -plain_log_sigmoid(label ? *z : -*z);
    double total = 0;
    FOR(c, k) total += exp(z[c]);
    FOR(c, k) p[c] = exp(z[c]) / total;
    return log(total) - z[label];
}

static bool is_label(fl_int k, fl_int c, fl_int label) { return label == (k == 1 ? 1 : c); }

static real *random_labels(fl_int n, fl_int k) {
    real *y = ZEROS(real, n);
    FOR(i, n) y[i] = random_bits() % most(k, 2);
    return y;
}

static void check_sigmoid(fl_int n, double range) {
    CASE_IS("sigmoid, length %td, range %g", n, range);
    const real special[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, -720, -100, 1e-30};
    real *x = RANDOM(real, n, -range, range), *out = ZEROS(real, n);
    x[n / 2] = special[n % 8];
    FOR(logarithm, 2) {
        FL_TABLE.sigmoid(x, out, n, logarithm);
        FOR(i, n) {
            long double wanted = logarithm ? plain_log_sigmoid(x[i]) : plain_sigmoid(x[i]);
            real size = fabsl(wanted), ulp = BY_TYPE(nextafterf, nextafter)(size, INFINITY) - size;
            WITHIN(out[i], wanted, 3.0L * ulp);
        }
    }
}

static void check_logits(fl_int n, fl_int k, bool with_weights) {
    CASE_IS("logits, %td x %td, weights %d", n, k, with_weights);
    real *z = RANDOM(real, n * k, -5, 5), *y = random_labels(n, k), *w = RANDOM(real, n, 0, 2);
    real *down = ZEROS(real, n * k), *gradient = ZEROS(real, n * k);
    real *proba = ZEROS(real, n * k), *proba_down = ZEROS(real, n * k);
    void *scratch = SCRATCH((2 * RUN + FL_PAD * k) * sizeof(real));
    fl_matrix logits = {.data = (char *)z, .dtype = REAL_DTYPE, .n_rows = n, .n_cols = k,
                        .row_stride = k * sizeof(real), .col_stride = sizeof(real)};
    fl_problem problem = {.n_scores = k, .labels = COLUMN(y), .positive = -1,
                          .weights = COLUMN(with_weights ? w : NULL)};
    double loss = 0, wanted = 0, row[k], p[k];
    FOR(i, n) FOR(c, k) down[c * n + i] = z[i * k + c];
    FL_TABLE.softmax(z, proba, n, k, scratch);
    FL_TABLE.softmax_down(down, proba_down, k, n, n, scratch);
    FL_TABLE.logit_loss(&logits, &problem, 0, n, 0.5, gradient, scratch, &loss);
    FOR(i, n) {
        double weight = with_weights ? w[i] : 1;
        FOR(c, k) row[c] = z[i * k + c];
        wanted += weight * plain_loss(row, k, y[i], p);
        FOR(c, k) {
            NEAR(gradient[i * k + c], 0.5 * weight * (p[c] - is_label(k, c, y[i])), 1);
            NEAR(proba[i * k + c], k == 1 ? 1 : p[c], 0);
            NEAR(proba_down[c * n + i], k == 1 ? 1 : p[c], 0);
        }
    }
    NEAR(loss, wanted, n);
    y[n - 1] = k + 1;
    FL_TABLE.logit_loss(&logits, &problem, 0, n, 1, NULL, scratch, &loss);
    EQUAL(loss, NAN);
}

static void check_absolute_error(fl_int n) {
    CASE_IS("absolute_error, length %td", n);
    real *y = RANDOM(real, n, 0, 1), *p = RANDOM(real, n, 0, 1), *w = RANDOM(real, n, 0, 2);
    double wanted = 0;
    FOR(i, n) wanted += w[i] * fabs(p[i] - y[i]);
    NEAR(FL_TABLE.absolute_error(&COLUMN(y), &COLUMN(p), &COLUMN(w), 0, n), wanted, n);
    p[n - 1] = 1.5;
    EQUAL(FL_TABLE.absolute_error(&COLUMN(y), &COLUMN(p), &COLUMN(NULL), 0, n), NAN);
}

#if FL_BITS == 64
static void check_sums(fl_int n) {
    CASE_IS("sums, length %td", n);
    double *x = RANDOM(double, n, 1, 2), *y = ZEROS(double, n), *z = RANDOM(double, n, -1, 1);
    double out[3], sum = 0, low = INFINITY, high = 0, dot = 0;
    FOR(i, n) sum += x[i], low = fmin(low, x[i]), high = fmax(high, x[i]), dot += 3 * x[i] * z[i];
    FL_TABLE.sum_and_range(&COLUMN(x), 0, n, out);
    NEAR(out[0], sum, n), EQUAL(out[1], low), EQUAL(out[2], high);
    NEAR(FL_TABLE.add_and_dot(y, 3, x, z, n), dot, n);
    FOR(i, n) EQUAL(y[i], 3 * x[i]);
    double cubic = 0;
    FOR(i, n) cubic += x[i] * y[i] * z[i];
    NEAR(FL_TABLE.sum_product(x, y, z, n), cubic, n);
    FL_TABLE.add_product(y, 2, x, z, n);
    FOR(i, n) NEAR(y[i], 3 * x[i] + 2 * x[i] * z[i], 1);
}

static double plain_shrink(double x, double amount) { return copysign(fmax(0, fabs(x) - amount), x); }

static void check_updates(fl_int n) {
    CASE_IS("updates, length %td", n);
    fl_int size = fl_padded(n);
    double *z = RANDOM(double, size, -1, 1), *sqrt_n = RANDOM(double, size, 0, 2);
    double *gradient = RANDOM(double, size, -1, 1), l1 = 0.01, l2 = 0.1, gain = 0.5, now = 9;
#define COPY(array) memcpy(ZEROS(double, size), array, size * sizeof(double))
    fl_coordinates s = {.z = COPY(z), .sqrt_n = COPY(sqrt_n), .gradient = COPY(gradient),
                        .average = ZEROS(double, size), .coef = ZEROS(double, size),
                        .scale = RANDOM(double, size, 1, 2), .last = ZEROS(double, size)};
    double lean = 0.25, caution = 0.6, elapsed = 2;
    s.leader = SCRATCH(size * sizeof(double));
    FOR(j, n) s.last[j] = j % 10;
    FL_TABLE.adaptive_coef(&s, n, l1, l2, now, lean);
    FL_TABLE.adaptive_step(&s, n, gain, caution, elapsed);
    FOR(j, n) {
        double leader = plain_shrink(z[j], l1) / (s.scale[j] * sqrt_n[j] + l2);
        double mean = leader * (now - s.last[j]) / now, g = gain * gradient[j];
        NEAR(s.leader[j], leader, 1), NEAR(s.coef[j], (1 - lean) * leader + lean * mean, 1);
        NEAR(s.sqrt_n[j], hypot(sqrt(caution) * g, sqrt_n[j]), 1), EQUAL(s.gradient[j], 0);
        NEAR(s.z[j], z[j] - g + (s.sqrt_n[j] - sqrt_n[j]) * s.scale[j] * leader, 1);
        NEAR(s.average[j], (now - s.last[j] + elapsed) * s.scale[j] * leader, 1);
    }
    s.z = COPY(z), s.gradient = COPY(gradient);
    FL_TABLE.constant_coef(&s, n, l1, l2, now);
    FL_TABLE.constant_step(&s, n, gain, l1, l2);
    FOR(j, n) {
        FOR(missed, now - s.last[j]) z[j] = plain_shrink((1 - l2) * z[j], l1);
        NEAR(s.z[j], plain_shrink((1 - l2) * z[j] - gain * gradient[j], l1), 1);
    }
}
#endif

static void check_values(void) {
    FOR(n, 67) check_sigmoid(n + 1, 10);
    EACH(range, 1, 20, 110, 750) check_sigmoid(5001, range);
    EACH(n, 1, 3, 17, 1031) EACH(k, 1, 2, 3, 17, 67, 130) check_logits(n, k, (n + k) % 3 == 0);
    FOR(n, 35) check_logits(n + 1, 1, n % 2);
    EACH(n, 1, 2, 3, 7, 9, 17, 33, 130, 1031) {
        check_absolute_error(n);
#if FL_BITS == 64
        check_sums(n), check_updates(n);
#endif
    }
}
