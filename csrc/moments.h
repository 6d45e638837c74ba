/* Weighted second moments of X: of each column alone, and of all pairs (Gram). */

#if FL_BITS == 64
typedef struct {
    dense_tiles tiles;
    real *weights, *norms;
} moments_space;

static moments_space plan_moments(const fl_moments *moments, uintptr_t *scratch) {
    moments_space space = {.tiles = {.max_rows = SPARSE_TILE}};
    if (!moments->X.indptr) space.tiles = plan_tiles(&moments->X, 1, scratch);
    space.weights = take(scratch, fl_padded(space.tiles.max_rows) * sizeof(real));
    space.norms = take(scratch, fl_padded(space.tiles.max_rows) * sizeof(real));
    return space;
}

static fl_int moments_scratch(const fl_moments *moments) {
    uintptr_t size = 0;
    plan_moments(moments, &size);
    return size;
}

typedef struct {
    vec first, second;
} moment_pair;

INLINE void add_deviation(vec deviation, vec weight, moment_pair *sums) {
    sums->first = mul_add(weight, deviation, sums->first);
    sums->second = mul_add(weight, deviation * deviation, sums->second);
}

INLINE vec capped_square(vec deviation, vec precision, vec cap) {
    return smaller(deviation * deviation * precision, cap);
}

INLINE void moments_rows(const fl_moments *moments, line_set set, bool narrow, bool with_norms,
                         const real *weights, real *norms, real *restrict out) {
    real *restrict second = out + fl_padded(set.length);
    const real *centres = moments->centre, *precisions = moments->precision, *caps = moments->cap;
    for (fl_int i = 0; i < set.n_lines; i += 4) {
        lookahead ahead = look_ahead(&set, i, 4, narrow);
        vec norm[4] = {{0}, {0}, {0}, {0}};
#define STEP(j, n)                                                                         \
    do {                                                                                   \
        prefetch_at(ahead, j);                                                             \
        vec centre = load(centres + j);                                                    \
        moment_pair sums = {load(out + j), load(second + j)};                              \
        UNROLL                                                                             \
        for (int k = 0; k < 4; k++) {                                                      \
            vec deviation = load_line(set.line[i + k], j, n, narrow) - centre;             \
            add_deviation(deviation, splat(weights[i + k]), &sums);                        \
            if (with_norms)                                                                \
                norm[k] += capped_square(deviation, load(precisions + j), load(caps + j)); \
        }                                                                                  \
        store(out + j, sums.first), store(second + j, sums.second);                        \
    } while (0)
        ALONG(set.length, STEP);
#undef STEP
        if (with_norms) sum_four(norm, norms + i);
    }
}

INLINE void moments_columns(const fl_moments *moments, line_set set, bool narrow, bool with_norms,
                            const real *weights, real *norms, real *restrict out) {
    memset(norms, 0, fl_padded(set.length) * sizeof *norms);
    for (fl_int column = 0; column < set.n_lines; column++) {
        vec centre = splat(moments->centre[column]);
        vec cap = splat(with_norms ? moments->cap[column] : 0);
        vec precision = splat(with_norms ? moments->precision[column] : 0);
        lookahead ahead = look_ahead(&set, column, 1, narrow);
        moment_pair sums = {{0}, {0}}, other = sums, swap; /* two chains hide the latency */
#define STEP(j, n)                                                                        \
    do {                                                                                  \
        prefetch_at(ahead, j);                                                            \
        vec deviation = load_line(set.line[column], j, n, narrow) - centre;               \
        add_deviation(keep(first_lanes(n), deviation), load(weights + j), &sums);         \
        swap = sums, sums = other, other = swap;                                          \
        if (with_norms)                                                                   \
            store(norms + j, load(norms + j) + capped_square(deviation, precision, cap)); \
    } while (0)
        ALONG(set.length, STEP);
#undef STEP
        out[column] += sum_lanes(sums.first + other.first);
        out[fl_padded(set.n_lines) + column] += sum_lanes(sums.second + other.second);
    }
}

INLINE int moments_sparse(const fl_matrix *matrix, bool wide, bool float32, const fl_moments *given,
                          fl_int first, fl_int n, const real *weights, real *norms,
                          fl_sparse_moments *restrict out) {
    const fl_matrix own_matrix = *matrix, *X = &own_matrix;
    const fl_moments own_moments = *given, *moments = &own_moments;
    bool repeated = false;
    for (fl_int i = 0; i < n; i++) {
        double stamp = first + i + 1, weight = weights[i], norm = 0;
        for (span row = row_span(X, wide, first + i); row.start < row.end; row.start++) {
            fl_int j = fl_integer_at(X->indices, wide, row.start);
            if (row.start + 96 < X->n_stored) {
                fl_int later = fl_integer_at(X->indices, wide, row.start + 96);
                __builtin_prefetch(out + later, 0, 2);
                if (moments->centre) __builtin_prefetch(moments->centre + later, 0, 2);
            }
            double deviation =
                value_at(X, float32, row.start) - (moments->centre ? moments->centre[j] : 0);
            repeated |= out[j].last_row == stamp;
            out[j] = (fl_sparse_moments){out[j].weight + weight, out[j].first + weight * deviation,
                                         out[j].second + weight * deviation * deviation, stamp};
            if (!moments->norms) continue;
            double square = deviation * deviation * moments->precision[j];
            norm += square < moments->cap[j] ? square : moments->cap[j];
        }
        norms[i] = norm;
    }
    return repeated ? FL_DUPLICATES : 0;
}

static int moments_chunk(const fl_moments *moments, fl_int first, fl_int last, void *scratch,
                         void *out) {
    uintptr_t cursor = (uintptr_t)scratch;
    moments_space space = plan_moments(moments, &cursor);
    int fault = 0;
    for (fl_int n; first < last; first += n) {
        n = least(space.tiles.max_rows, last - first);
        const real *weights = column_values(&moments->weights, NULL, first, n, space.weights);
        memmove(space.weights, weights, n * sizeof(real));
        for (fl_int i = n; i < fl_padded(n); i++) space.weights[i] = 0;
        if (moments->X.indptr) {
            if (!sound_rows(&moments->X, first, first + n)) return FL_BROKEN_CSR;
            fault |= FOR_CSR_TYPES(moments_sparse, &moments->X, moments, first, n, space.weights,
                                   space.norms, out);
        } else {
            fetch_tile(&space.tiles, first, n);
#define CALL(narrow, with_norms)                                                           \
    (space.tiles.by_column ? moments_columns(moments, space.tiles.set, narrow, with_norms, \
                                             space.weights, space.norms, out)              \
                           : moments_rows(moments, space.tiles.set, narrow, with_norms,    \
                                          space.weights, space.norms, out))
            if (space.tiles.set.narrow) moments->norms ? CALL(true, true) : CALL(true, false);
            else moments->norms ? CALL(false, true) : CALL(false, false);
#undef CALL
        }
        if (moments->norms)
            for (fl_int i = 0; i < n; i++) moments->norms[first + i] = space.norms[i];
    }
    return fault;
}

/* Each row adds the products of its kept entries, sorted by place to stay in the lower triangle. */
INLINE void gram_sparse(const fl_matrix *X, bool wide, bool float32, const fl_gram *gram,
                        fl_int first, fl_int last, int32_t *place, double *value,
                        double *restrict out) {
    fl_int stride = fl_padded(gram->n_kept + 1);
    for (fl_int i = first; i < last; i++) {
        fl_int n = 0;
        for (span row = row_span(X, wide, i); row.start < row.end && n < gram->n_kept;
             row.start++) {
            int32_t j = gram->position[fl_integer_at(X->indices, wide, row.start)];
            if (j < 0) continue;
            fl_int at = n++;
            for (; at > 0 && place[at - 1] > j; at--)
                place[at] = place[at - 1], value[at] = value[at - 1];
            place[at] = j;
            value[at] = (value_at(X, float32, row.start) - gram->centre[j]) * gram->scale[j];
        }
        place[n] = gram->n_kept, value[n++] = 1;
        for (fl_int a = 0; a < n; a++) {
            double *line = out + place[a] * stride, factor = gram->weights[i] * value[a];
            for (fl_int b = 0; b <= a; b++) line[place[b]] += factor * value[b];
        }
    }
}
#endif

typedef struct {
    fl_int max_rows, stride;
    const char **lines;
    double *row;
    real *tile;
} gram_space;

static gram_space plan_gram(const fl_gram *gram, uintptr_t *scratch) {
    fl_int size = gram->n_kept + 1;
    gram_space space = {.max_rows = gram->X.indptr ? 1 : size < 128 ? 64 : 128};
    space.stride = fl_padded(size) | FL_PAD; /* an odd multiple spreads over cache sets */
    space.lines = take(scratch, space.max_rows * sizeof(char *));
    space.row = take(scratch, most(size, gram->X.indptr ? 0 : gram->X.n_cols) * sizeof(double));
    space.tile = take(scratch, space.max_rows * space.stride * sizeof(real));
    return space;
}

static fl_int gram_scratch(const fl_gram *gram) {
    uintptr_t size = 0;
    plan_gram(gram, &size);
    return size;
}

/* Centres in float64, where nothing is lost; the standardised row then fits either type. */
static void standardise_row(const fl_gram *gram, fl_int position, double *buffer,
                            real *restrict out) {
    const fl_matrix *X = &gram->X;
    const char *row = X->data + row_at(X, position) * X->row_stride;
    const double *x = (const double *)row, root = gram->weights ? sqrt(gram->weights[position]) : 1;
    if (X->index && position + 4 < X->n_rows && X->col_stride == item_size(X->dtype))
        prefetch_bytes(X->data + row_at(X, position + 4) * X->row_stride,
                       least(X->n_cols * X->col_stride, 1024));
    if (X->dtype != FL_F64 || X->col_stride != sizeof(double)) {
        convert_to_double(buffer, row, X->dtype, X->col_stride, NULL, X->n_cols);
        x = buffer;
    }
    if (gram->columns) { /* they rise, so none is overwritten before it is read */
        for (fl_int j = 0; j < gram->n_kept; j++) buffer[j] = x[gram->columns[j]];
        x = buffer;
    }
    for (fl_int j = 0; j < gram->n_kept; j++)
        out[j] = (x[j] - gram->centre[j]) * gram->scale[j] * root;
    out[gram->n_kept] = root;
}

static int gram_chunk(const fl_gram *gram, fl_int first, fl_int last, void *scratch, void *out) {
    uintptr_t cursor = (uintptr_t)scratch;
    gram_space space = plan_gram(gram, &cursor);
#if FL_BITS == 64
    for (fl_int n; gram->X.indptr && first < last; first += n) {
        n = least(SPARSE_TILE, last - first);
        if (!sound_rows(&gram->X, first, first + n)) return FL_BROKEN_CSR;
        FOR_CSR_TYPES(gram_sparse, &gram->X, gram, first, first + n, (int32_t *)space.row,
                      space.tile, out);
    }
    if (gram->X.indptr) return 0;
#endif
    fl_int size = gram->n_kept + 1, out_stride = fl_padded(size);
    memset(space.tile, 0, space.max_rows * space.stride * sizeof(real));
    for (fl_int n; first < last; first += n) {
        n = least(space.max_rows, last - first);
        for (fl_int i = 0; i < n; i++) {
            standardise_row(gram, first + i, space.row, space.tile + i * space.stride);
            space.lines[i] = (const char *)(space.tile + i * space.stride);
        }
        /* Bands of the triangle, each as far as its diagonal. Narrow ones waste less beyond it. */
        for (fl_int band = 0, height; band < size; band += height) {
            height = next_block(size - band, size < 256 ? 12 : PANEL);
            line_set set = {.line = space.lines,
                            .n_lines = n,
                            .length = round_up(band + height, least(2 * LANES, FL_PAD))};
            line_sum job = {.factors = space.tile + band,
                            .per_out = 1,
                            .per_line = space.stride,
                            .out = (real *)out + band * out_stride,
                            .out_stride = out_stride};
            add_panel(&set, job, height);
        }
    }
    return 0;
}
