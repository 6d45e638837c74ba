/* The fused pass. For each tile of rows: scores, then loss and residuals, then the gradient
 * while the rows are still in the cache. X crosses the memory bus once. */

typedef struct {
    const fl_pass *pass;
    bool sparse;
    dense_tiles dense;
    fl_int max_rows, stride, n_padded; /* stride: between the lines of `scores` */
    real *scores;                      /* one line a score, and one spare */
    real *buffer;                      /* labels and weights */
    real *by_row;                      /* CSR: the scores or residuals with one line a row */
    const double *wanted;              /* CSR: a gradient too large for the cache */
    real *partial;                     /* dense: the gradient of the last few tiles */
} workspace;

static workspace plan_pass(const fl_pass *pass, uintptr_t *scratch) {
    workspace work = {.pass = pass, .sparse = pass->X.indptr != NULL, .max_rows = 64};
    fl_int k = pass->n_scores;
    if (work.sparse) {
        work.by_row = take(scratch, work.max_rows * fl_padded(k) * sizeof(real));
    } else {
        work.dense = plan_tiles(&pass->X, k, scratch);
        work.max_rows = work.dense.max_rows;
        work.n_padded = fl_padded(pass->X.n_cols);
        if (pass->n_problems) work.partial = take(scratch, k * work.n_padded * sizeof(real));
    }
    work.stride = fl_padded(work.max_rows) | FL_PAD; /* an odd multiple spreads over cache sets */
    work.scores = take(scratch, (k + 1) * work.stride * sizeof(real));
    work.buffer = take(scratch, 2 * work.stride * sizeof(real));
    return work;
}

static fl_int pass_scratch(const fl_pass *pass) {
    uintptr_t size = 0;
    plan_pass(pass, &size);
    return size;
}

static int score_tile(workspace *work, fl_int first, fl_int n, prefetch_share share) {
    const fl_pass *pass = work->pass;
    fl_int k = pass->n_scores, stride = work->stride;
    real *scores = work->scores;
    /* The padding must be finite, and the scores of columns are added to these zeros. */
    for (fl_int c = 0; c < k; c++)
        for (fl_int i = work->dense.by_column ? 0 : n / LANES * LANES; i < n; i += LANES)
            store(scores + c * stride + i, (vec){0});
    if (work->sparse) {
#if FL_BITS == 64
        if (!sound_rows(&pass->X, first, first + n)) return FL_BROKEN_CSR;
        if (k == 1) {
            FOR_CSR_TYPES(dot_rows, &pass->X, first, first + n, pass->coef, work->wanted, scores);
        } else {
            multiply_sparse_rows(&pass->X, first, first + n, pass->coef, k, work->by_row);
            transpose(work->by_row, fl_padded(k), n, k, scores, stride);
        }
#endif
    } else {
        fetch_tile(&work->dense, first, n);
        (work->dense.by_column ? add_lines : dot_lines)(&work->dense.set, share, pass->coef,
                                                        work->n_padded, k, scores, stride);
    }
    for (fl_int c = 0; c < k; c++) {
        vec intercept = splat(pass->intercept[c]);
        for (real *z = scores + c * stride, *end = z + n; z < end; z += LANES)
            store(z, load(z) + intercept);
    }
    return 0;
}

/* Replaces the tile's scores with its residuals, which are zero in the padding. */
static void tile_residuals(workspace *work, fl_int first, fl_int n, fl_sums *sums) {
    const fl_pass *pass = work->pass;
    const int64_t *index = pass->label_index ? pass->label_index : pass->X.index;
    real *scores = work->scores;
    for (const fl_problem *problem = pass->problems; problem < pass->problems + pass->n_problems;
         problem++) {
        loss_tile tile = {.logits = scores,
                          .residuals = scores,
                          .n = n,
                          .stride = work->stride,
                          .gain = 1,
                          .negligible = BY_TYPE(1e-25f, 1e-200),
                          .curvature_stride = pass->X.n_rows};
        if (problem->hessian) {
#if FL_BITS == 64
            curve_scores(problem, first, tile, sums);
#endif
        } else if (problem->class_stride) {
            soft_label_loss(problem, index, first, tile, work->buffer, sums);
        } else {
            problem_loss(problem, index, first, &tile, work->buffer, sums);
            if (problem->n_scores > 1) sum_softmax_lines(&tile, problem->n_scores, sums);
        }
        for (fl_int i = n; problem->n_scores == 1 && i % 4; i++) scores[i] = 0;
        if (problem->drawn) draw_classes(&tile, problem->n_scores, first, problem->drawn + first);
        scores += problem->n_scores * work->stride;
        sums += problem->n_scores;
    }
}

static void flush_partial(workspace *work, double *restrict gradient) {
    real *restrict partial = work->partial;
    for (fl_int j = 0, n = work->pass->n_scores * work->n_padded; j < n; j++) {
        gradient[j] += partial[j];
        partial[j] = 0;
    }
}

static void add_tile_gradient(workspace *work, fl_int first, fl_int n, double *gradient) {
    const fl_pass *pass = work->pass;
    fl_int k = pass->n_scores;
    if (work->sparse) {
#if FL_BITS == 64
        double *residuals = pass->residuals ? pass->residuals + first * k : work->by_row;
        transpose(work->scores, work->stride, k, n, residuals, k);
        if (!pass->residuals)
            add_sparse_rows(&pass->X, first, first + n, residuals, k, (span){0, pass->X.n_cols},
                            gradient);
#endif
    } else if (work->dense.by_column) {
        dot_lines(&work->dense.set, SECOND_HALF, work->scores, work->stride, k, work->partial,
                  work->n_padded);
    } else {
        add_lines(&work->dense.set, SECOND_HALF, work->scores, work->stride, k, work->partial,
                  work->n_padded);
    }
    (void)first, (void)n, (void)gradient;
}

/* With no `gradient` and no `residuals`, only the sums are made. */
static int accumulate(const fl_pass *pass, fl_int first, fl_int last, void *scratch, fl_sums *sums,
                      double *gradient) {
    uintptr_t cursor = (uintptr_t)scratch;
    workspace work = plan_pass(pass, &cursor);
    bool backward = gradient || pass->residuals, buffered = gradient && !work.sparse;
    if (pass->X.n_cols > 1 << 18 && !pass->X.index) work.wanted = gradient;
    if (buffered) memset(work.partial, 0, pass->n_scores * work.n_padded * sizeof(real));
    for (fl_int n, unflushed = 0; first < last; first += n) {
        n = least(work.max_rows, last - first);
        if (score_tile(&work, first, n, backward ? FIRST_HALF : WHOLE_TILE)) return FL_BROKEN_CSR;
        tile_residuals(&work, first, n, sums);
        if (backward) add_tile_gradient(&work, first, n, gradient);
        /* Short float32 sums keep the error from growing with the number of rows. */
        unflushed += n;
        if (buffered && (work.dense.by_column || unflushed >= 512 || first + n == last))
            flush_partial(&work, gradient), unflushed = 0;
    }
    return 0;
}

#if FL_BITS == 64
static void scatter(const fl_pass *pass, fl_int first, fl_int last, fl_int first_col,
                    fl_int last_col, double *gradient) {
    add_sparse_rows(&pass->X, first, last, pass->residuals + first * pass->n_scores, pass->n_scores,
                    (span){first_col, last_col}, gradient);
}

static void argmax_lines(real *scores, fl_int stride, fl_int n_lines, fl_int n) {
    for (real *z = scores; z < scores + n; z += LANES) {
        vec top = load(z), best = {0};
        for (fl_int c = 1; c < n_lines; c++) {
            best = choose((mask)(load(z + c * stride) > top), splat(c), best);
            top = larger(load(z + c * stride), top);
        }
        store(z, best);
    }
}

/* Turns one line of scores into two lines of probabilities. */
static void both_classes(real *scores, fl_int stride, fl_int n, bool logarithm) {
    real *e = scores + stride;
    exp_minus_magnitude(scores, n, e);
    for (fl_int i = 0; i < n; i += LANES) {
        vec z = load(scores + i), small = load(e + i);
        store(scores + i, logarithm ? log_sigmoid(-z, small) : sigmoid(-z, small));
        store(e + i, logarithm ? log_sigmoid(z, small) : sigmoid(z, small));
    }
}

/* A NaN or an infinity anywhere in a row reaches all of its scores, so only they are checked. */
static int predict(const fl_pass *pass, fl_link link, int logarithm, fl_int first, fl_int last,
                   void *scratch, double *out) {
    uintptr_t cursor = (uintptr_t)scratch;
    workspace work = plan_pass(pass, &cursor);
    fl_int k = pass->n_scores, n_out = link == FL_BINARY ? 2 : link == FL_ARGMAX ? 1 : k;
    mask not_finite = {0};
    for (fl_int n; first < last; first += n) {
        n = least(work.max_rows, last - first);
        if (score_tile(&work, first, n, WHOLE_TILE)) return FL_BROKEN_CSR;
        for (real *z = work.scores; z < work.scores + k * work.stride; z += work.stride) {
            for (fl_int i = 0; i < n; i += LANES) not_finite |= (mask)(load(z + i) * 0 != 0);
            if (link == FL_EACH || link == FL_NORMALISED)
                map_sigmoid(z, z, round_up(n, LANES), logarithm || link == FL_NORMALISED);
        }
        if (link == FL_BINARY) both_classes(work.scores, work.stride, n, logarithm);
        if (link == FL_ARGMAX) argmax_lines(work.scores, work.stride, k, n);
        if (link == FL_SOFTMAX || link == FL_NORMALISED)
            softmax_lines(work.scores, work.stride, k, n, logarithm);
        transpose(work.scores, work.stride, n_out, n, out + first * n_out, n_out);
    }
    return any_lane(not_finite) ? FL_NOT_FINITE : 0;
}
#endif
