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

/* A dense row in place, or its copy if its values are not contiguous floats. */
typedef struct {
    const char *values, *next; /* `next` is prefetched, half in each use of the row */
    bool narrow;
} dense_row;

INLINE dense_row read_row(const fl_matrix *X, fl_int position, double *copy) {
    if (X->dtype > FL_F64 || X->col_stride != item_size(X->dtype)) {
        copy_dense_rows(X, position, position + 1, copy, X->n_cols);
        return (dense_row){(const char *)copy, (const char *)copy, false};
    }
    return (dense_row){X->data + row_at(X, position) * X->row_stride,
                       X->data + row_at(X, least(position + 1, X->n_rows - 1)) * X->row_stride,
                       X->dtype == FL_F32};
}

typedef enum { SQUARE, MULTIPLY, ADD } row_use;

/* With x = row - centre, returns x . x or x . coef, or adds factor * x to coef. */
INLINE double use_row_as(bool narrow, row_use use, const fl_dual *dual, dense_row row,
                         double factor, double *restrict coef) {
    const double *restrict centre = dual->centre;
    fl_int d = dual->X.n_cols, pace = narrow ? 2 : 4, first = 0;
    const char *next = row.next + (use == ADD) * d * pace;
    vec sum[4] = {{0}, {0}, {0}, {0}};
#define STEP(j, n, total)                                                                 \
    do {                                                                                  \
        vec x = load_line(row.values, j, n, narrow) - load_first(centre + j, n);          \
        if (use == ADD)                                                                   \
            store_first(coef + j, mul_add(splat(factor), x, load_first(coef + j, n)), n); \
        else total = mul_add(x, use == SQUARE ? x : load_first(coef + j, n), total);      \
    } while (0)
    for (; first + 4 * LANES <= d; first += 4 * LANES) {
        __builtin_prefetch(next + first * pace, 0, 2);
        UNROLL
        for (int i = 0; i < 4; i++) STEP(first + i * LANES, LANES, sum[i]);
    }
    for (; first < d; first += LANES) STEP(first, d - first, sum[0]);
#undef STEP
    return sum_lanes((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

#define USE_ROW(use, dual, row, ...)                            \
    (row.narrow ? use_row_as(true, use, dual, row, __VA_ARGS__) \
                : use_row_as(false, use, dual, row, __VA_ARGS__))

/* A row that a group of problems visits together. */
typedef struct {
    fl_int position;
    dense_row dense;
    double norm; /* squared; negative until it is needed */
} shared_row;

/* Updates the dual of one row, given its products z with the coefficients. If the coefficients
 * must follow, stores the multiples of the row to add to them in `change`, and returns true.
 * `space` holds 2 padded lines. */
INLINE bool visit_row(const fl_dual *dual, fl_int k, shared_row *row, double *z, double *change,
                      double *space, int *fault) {
    const fl_matrix *X = &dual->X;
    const fl_problem *problem = dual->problem;
    fl_int i = row_at(X, row->position),
           later = row_at(X, least(row->position + 12, X->n_rows - 1));
    __builtin_prefetch(dual->logits + later * k), __builtin_prefetch(dual->norms + later);
    double y, weight, *u = dual->logits + i * k, *p = space, *before = p + fl_padded(k);
    y = *column_values(&problem->labels, NULL, i, 1, &y);
    weight = *column_values(&problem->weights, NULL, i, 1, &weight);
    if (weight == 0 && dual->norms[i] >= 0) return false;
    if (problem->positive >= 0) y = y == problem->positive;
    if (k > 1 && !(y >= 0 && y < k)) return *fault = FL_NOT_FINITE, false;
    fl_int label = k == 1 ? (y ? 0 : -1) : (fl_int)y;

    for (fl_int c = 0; c < k; c++) z[c] += dual->intercept[c];
    double log_total = dual_probabilities(z, k, p), loss = log_total - (label < 0 ? 0 : z[label]);
    double gap = loss; /* the divergence of the row's dual probabilities from its scores' */
    bool first_visit = dual->norms[i] == FL_UNVISITED;
    if (dual->norms[i] < 0) {
        if (row->norm < 0)
            row->norm = X->indptr ? FOR_CSR_TYPES(squared_norm, X, row->position)
                                  : USE_ROW(SQUARE, dual, row->dense, 0, NULL);
        dual->norms[i] = row->norm;
    }
    if (first_visit) {
        for (fl_int c = 0; c < k; c++) u[c] = z[c], before[c] = c == label;
    } else {
        gap = log_total - dual_probabilities(u, k, p);
        for (fl_int c = 0; c < k; c++) gap += (before[c] = p[c]) * (u[c] - z[c]);
    }
    dual->sums[0] += weight * loss;
    dual->sums[1] += weight * gap;

    bool moves = first_visit || weight * gap > dual->negligible;
    if (moves) {
        double rate = weight / dual->l2;
        dual_solve(z, before, rate * (dual->norms[i] + dual->bias), k, u, p, change);
        for (fl_int c = 0; c < k; c++) {
            change[c] = rate * (before[c] - p[c]);
            dual->intercept[c] += dual->bias * change[c];
        }
    }
    for (fl_int c = 0; c < k; c++) dual->sums[2 + c] += weight * (p[c] - (c == label));
    return moves;
}

/* Fetches the coefficients for one of n_parts parts of a row, which need not be sound. */
INLINE void prefetch_coef(const fl_matrix *X, bool wide, bool float32, fl_int position, fl_int part,
                          fl_int n_parts, const double *coef, fl_int width) {
    span row = row_span(X, wide, least(position, X->n_rows - 1));
    if (!is_stored(X, row)) return;
    fl_int size = (row.end - row.start) / n_parts + 1, first = row.start + part * size;
    for (fl_int at = first; at < least(first + size, row.end); at++) {
        uintptr_t line =
            (uintptr_t)coef + (uintptr_t)fl_integer_at(X->indices, wide, at) * width * 8;
        __builtin_prefetch((void *)line, 0, 2),
            __builtin_prefetch((void *)(line + 8 * width - 8), 0, 2);
    }
    (void)float32;
}

/* `coef` has the k scores of each of the problems, side by side. */
INLINE int sweep_rows(const fl_dual *duals, fl_int n_duals, fl_int k, double *coef,
                      double *scratch) {
    const fl_matrix *X = &duals->X;
    fl_int d = X->n_cols, width = n_duals * k, line = fl_padded(width);
    double *z = scratch, *change = z + line, *space = change + line;
    int fault = 0;
    for (fl_int i = 0; i < X->n_rows && !fault; i++) {
        shared_row row = {.position = i, .norm = -1};
        if (!X->indptr) {
            row.dense = read_row(X, i, space + 2 * line);
            for (fl_int c = 0; c < k; c++)
                z[c] = USE_ROW(MULTIPLY, duals, row.dense, 0, coef + c * d);
        } else if (!sound_rows(X, i, i + 1)) {
            return FL_BROKEN_CSR;
        } else if (width == 1) {
            FOR_CSR_TYPES(dot_rows, X, i, i + 1, coef, NULL, z);
        } else {
            multiply_sparse_rows(X, i, i + 1, coef, width, z);
        }
        bool moves = false;
        memset(change, 0, width * sizeof *change);
        for (fl_int p = 0; p < n_duals; p++) {
            if (n_duals > 1) FOR_CSR_TYPES(prefetch_coef, X, i + 1, p, n_duals, coef, width);
            moves |= visit_row(duals + p, k, &row, z + p * k, change + p * k, space, &fault);
        }
        if (moves && X->indptr) add_sparse_rows(X, i, i + 1, change, width, (span){0, d}, coef);
        for (fl_int c = 0; moves && !X->indptr && c < k; c++)
            USE_ROW(ADD, duals, row.dense, change[c], coef + c * d);
    }
    return fault;
}

/* Several problems must be binary, on CSR rows. Their coefficients are interleaved for the sweep,
 * so that one cache line serves them all. */
static int dual_sweep(const fl_dual *duals, fl_int n_duals, void *scratch) {
    fl_int k = duals->problem->n_scores, d = duals->X.n_cols;
    if (k > 1) return sweep_rows(duals, 1, k, duals->coef, scratch);
    if (n_duals == 1) return sweep_rows(duals, 1, 1, duals->coef, scratch);
    double *coef = (double *)scratch + 4 * fl_padded(n_duals);
    for (fl_int j = 0; j < d; j++)
        for (fl_int p = 0; p < n_duals; p++) coef[j * n_duals + p] = duals[p].coef[j];
    int fault = sweep_rows(duals, n_duals, 1, coef, scratch);
    for (fl_int j = 0; j < d; j++)
        for (fl_int p = 0; p < n_duals; p++) duals[p].coef[j] = coef[j * n_duals + p];
    return fault;
}
