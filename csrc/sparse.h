/* Products with CSR rows. Every pointer and column is checked before it is used, so a broken
 * matrix gives FL_BROKEN_CSR and never a stray access. */

typedef struct {
    fl_int start, end;
} span;

/* Calls function(X, wide_indices, float32, ...) with the two flags as constants. */
#define FOR_CSR_TYPES(function, X, ...)                                                 \
    ((X)->wide_indices ? ((X)->dtype == FL_F32 ? function(X, true, true, __VA_ARGS__)   \
                                               : function(X, true, false, __VA_ARGS__)) \
                       : ((X)->dtype == FL_F32 ? function(X, false, true, __VA_ARGS__)  \
                                               : function(X, false, false, __VA_ARGS__)))

INLINE double value_at(const fl_matrix *X, bool float32, fl_int at) {
    return float32 ? ((const float *)X->data)[at] : ((const double *)X->data)[at];
}

INLINE span row_span(const fl_matrix *X, bool wide, fl_int position) {
    fl_int row = row_at(X, position);
    return (span){fl_integer_at(X->indptr, wide, row), fl_integer_at(X->indptr, wide, row + 1)};
}

INLINE bool is_stored(const fl_matrix *X, span row) {
    return (row.start >= 0) & (row.start <= row.end) & (row.end <= X->n_stored);
}

/* Shuffled rows are fetched in two stages: where a row is, and some rows later, the row. */
INLINE void prefetch_after(const fl_matrix *X, bool wide, bool float32, fl_int position) {
    fl_int index_size = wide ? 8 : 4, size = float32 ? 4 : 8, end = X->n_rows - 1;
    __builtin_prefetch((const char *)X->indptr + X->index[least(position + 16, end)] * index_size);
    span row = row_span(X, wide, least(position + 6, end));
    if (!is_stored(X, row) || row.start == row.end) return;
    fl_int n = least(row.end - row.start, 256);
    prefetch_bytes((const char *)X->indices + row.start * index_size, n * index_size);
    prefetch_bytes(X->data + row.start * size, n * size);
}

/* Whether the rows at positions [first, last) are well formed. */
INLINE bool rows_are_sound(const fl_matrix *X, bool wide, bool float32, fl_int first, fl_int last) {
    bool sound = true;
    for (fl_int i = first; i < last; i++) {
        if (X->index) prefetch_after(X, wide, float32, i);
        sound &= is_stored(X, row_span(X, wide, i));
    }
    for (fl_int i = first; sound && i < last; i = X->index ? i + 1 : last) {
        span run = {row_span(X, wide, i).start, row_span(X, wide, X->index ? i : last - 1).end};
        uint32_t top32 = 0;
        uint64_t outside = 0, top = X->n_cols - 1;
        for (fl_int at = run.start; at < run.end; at++) {
            uint64_t column = fl_integer_at(X->indices, wide, at);
            if (wide) outside |= column | (top - column);
            else top32 = (uint32_t)column > top32 ? (uint32_t)column : top32;
        }
        sound = run.start == run.end ||
                ((int64_t)outside >= 0 && top32 < X->n_cols && top32 <= INT32_MAX);
    }
    return sound;
}

static int sound_rows(const fl_matrix *X, fl_int first, fl_int last) {
    return X->renumbered || FOR_CSR_TYPES(rows_are_sound, X, first, last);
}

static int copy_sparse_rows(const fl_matrix *X, fl_int first, fl_int last, real *out,
                            fl_int stride) {
    if (!sound_rows(X, first, last)) return FL_BROKEN_CSR;
    memset(out, 0, (last - first) * stride * sizeof *out);
    for (fl_int i = first; i < last; i++, out += stride)
        for (span row = row_span(X, X->wide_indices, i); row.start < row.end; row.start++)
            out[fl_integer_at(X->indices, X->wide_indices, row.start)] +=
                value_at(X, X->dtype == FL_F32, row.start);
    return 0;
}

#if FL_BITS == 64
enum { SPARSE_TILE = 64 }; /* rows */

/* out[i] = row i . coef. If `wanted` is set, its entries at the rows' columns are prefetched. */
INLINE void dot_rows(const fl_matrix *matrix, bool wide, bool float32, fl_int first, fl_int last,
                     const double *coef, const double *wanted, double *restrict out) {
    const fl_matrix copy = *matrix, *X = &copy;
    for (fl_int i = first; i < last; i++) {
        span row = row_span(X, wide, i);
        double sum[4] = {0};
        fl_int at = row.start;
        if (wanted && row.end + 96 <= X->n_stored)
            for (fl_int next = at; next < row.end; next++) {
                __builtin_prefetch(coef + fl_integer_at(X->indices, wide, next + 96), 0, 2);
                __builtin_prefetch(wanted + fl_integer_at(X->indices, wide, next), 0, 2);
            }
        for (; at + 4 <= row.end; at += 4) {
            UNROLL
            for (int k = 0; k < 4; k++)
                sum[k] +=
                    value_at(X, float32, at + k) * coef[fl_integer_at(X->indices, wide, at + k)];
        }
        for (; at < row.end; at++)
            sum[0] += value_at(X, float32, at) * coef[fl_integer_at(X->indices, wide, at)];
        *out++ = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    }
}

/* out += value * line, for k values. */
INLINE void add_scaled(double *restrict out, double value, const double *restrict line, fl_int k) {
    fl_int c = 0;
    for (; c + LANES <= k; c += LANES)
        store(out + c, mul_add(splat(value), load(line + c), load(out + c)));
    UNROLL
    for (int rest = 0; rest < LANES - 1; rest++)
        if (c + rest < k) out[c + rest] += value * line[c + rest];
}

/* Scores are taken up to 8 at a time, which keeps a row's sums or residuals in registers.
 * This calls function(..., c, n) for each such block [c, c + n), with n as a constant. */
enum { FEW_SCORES = 8 };
#define BY_FEW(k, function, ...)                                    \
    for (fl_int c = 0; c < (k); c += FEW_SCORES) switch ((k) - c) { \
        case 1: function(__VA_ARGS__, c, 1); break;                 \
        case 2: function(__VA_ARGS__, c, 2); break;                 \
        case 3: function(__VA_ARGS__, c, 3); break;                 \
        case 4: function(__VA_ARGS__, c, 4); break;                 \
        case 5: function(__VA_ARGS__, c, 5); break;                 \
        case 6: function(__VA_ARGS__, c, 6); break;                 \
        case 7: function(__VA_ARGS__, c, 7); break;                 \
        default: function(__VA_ARGS__, c, FEW_SCORES); break;       \
        }

INLINE void multiply_by_few(const fl_matrix *X, bool wide, bool float32, span row,
                            const double *coef, fl_int k, double *restrict out, fl_int c, int n) {
    double sum[FEW_SCORES] = {0};
    for (fl_int at = row.start; at < row.end; at++) {
        const double *line = coef + k * fl_integer_at(X->indices, wide, at) + c;
        if (c + n < k) __builtin_prefetch(line + 2 * FEW_SCORES - 1); /* for the next block */
        add_scaled(sum, value_at(X, float32, at), line, n);
    }
    memcpy(out + c, sum, n * sizeof *out);
}

/* out[i] = row i @ coef for k scores, in padded lines. */
INLINE void multiply_rows(const fl_matrix *matrix, bool wide, bool float32, fl_int first,
                          fl_int last, const double *coef, fl_int k, double *out) {
    const fl_matrix copy = *matrix, *X = &copy;
    for (fl_int i = first; i < last; i++, out += fl_padded(k))
        BY_FEW(k, multiply_by_few, X, wide, float32, row_span(X, wide, i), coef, k, out)
}

static void multiply_sparse_rows(const fl_matrix *X, fl_int first, fl_int last, const double *coef,
                                 fl_int k, double *out) {
    FOR_CSR_TYPES(multiply_rows, X, first, last, coef, k, out);
}

/* gradient += rows' @ residuals, for one score. */
INLINE void add_rows(const fl_matrix *matrix, bool wide, bool float32, fl_int first, fl_int last,
                     const double *residuals, double *restrict gradient) {
    const fl_matrix copy = *matrix, *X = &copy;
    for (fl_int i = first; i < last; i++) {
        span row = row_span(X, wide, i);
        double residual = *residuals++;
        fl_int at = row.start;
        for (; at + 4 <= row.end; at += 4) {
            fl_int column[4];
            UNROLL
            for (int k = 0; k < 4; k++) column[k] = fl_integer_at(X->indices, wide, at + k);
            UNROLL
            for (int k = 0; k < 4; k++)
                gradient[column[k]] += residual * value_at(X, float32, at + k);
        }
        for (; at < row.end; at++)
            gradient[fl_integer_at(X->indices, wide, at)] += residual * value_at(X, float32, at);
    }
}

/* Adds a row's entries number kept[0:n_kept], or the first n_kept, for a block of scores. */
INLINE void add_for_few(const fl_matrix *X, bool wide, bool float32, fl_int start,
                        const int16_t *kept, fl_int n_kept, const double *residuals, fl_int k,
                        double *restrict gradient, fl_int c, int n) {
    double own[FEW_SCORES];
    memcpy(own, residuals + c, n * sizeof *own);
    for (fl_int m = 0; m < n_kept; m++) {
        fl_int at = start + (kept ? kept[m] : m);
        double *line = gradient + k * fl_integer_at(X->indices, wide, at) + c;
        if (c + n < k) __builtin_prefetch(line + 2 * FEW_SCORES - 1);
        add_scaled(line, value_at(X, float32, at), own, n);
    }
}

/* The same for k scores, and only for the columns in `stripe`, so threads can share a gradient. */
INLINE void add_rows_in_stripe(const fl_matrix *matrix, bool wide, bool float32, fl_int first,
                               fl_int last, const double *residuals, fl_int k, span stripe,
                               double *restrict gradient) {
    enum { BATCH = 256 };
    const fl_matrix copy = *matrix, *X = &copy;
    for (fl_int i = first; i < last; i++, residuals += k)
        for (span row = row_span(X, wide, i); row.start < row.end; row.start += BATCH) {
            fl_int size = least(BATCH, row.end - row.start), n_kept = 0;
            if (stripe.end - stripe.start == X->n_cols) {
                BY_FEW(k, add_for_few, X, wide, float32, row.start, NULL, size, residuals, k,
                       gradient)
                continue;
            }
            int16_t kept[BATCH];
            for (fl_int m = 0; m < size; m++) {
                fl_int column = fl_integer_at(X->indices, wide, row.start + m);
                kept[n_kept] = m;
                n_kept += (column >= stripe.start) & (column < stripe.end);
            }
            BY_FEW(k, add_for_few, X, wide, float32, row.start, kept, n_kept, residuals, k,
                   gradient)
        }
}

typedef struct {
    uint32_t key; /* the column plus 1, or 0 if free */
    int32_t number;
} slot;

enum { TABLE_FULL = -2 };

/* Stops the compiler from testing the factors of a product one by one. */
INLINE uint64_t opaque(uint64_t x) {
    __asm__("" : "+r"(x));
    return x;
}

/* Columns are looked up in a hash table which, unlike a slot for each, stays in the cache. */
INLINE fl_int compact_rows(const fl_matrix *matrix, bool wide, bool float32, fl_int first,
                           fl_int last, fl_compact out) {
    const fl_matrix copy = *matrix, *X = &copy;
    const uint64_t size = (uint64_t)1 << out.bits;
    slot *restrict table = memset(out.table, 0, size * sizeof(slot));
    int32_t n_columns = 0, end = *out.indptr;
    for (fl_int i = first; i < last; i++) {
        if (X->index) prefetch_after(X, wide, float32, i);
        span row = row_span(X, wide, i);
        if (row.start < 0 || row.end < row.start || row.end > X->n_stored) return -1;
        if (4 * (uint64_t)(n_columns + row.end - row.start) > size) return TABLE_FULL;
        for (fl_int at = row.start; at < row.end; at++, end++) {
            fl_int column = fl_integer_at(X->indices, wide, at);
            if ((size_t)column >= (size_t)X->n_cols) return -1;
            uint32_t key = column + 1;
            uint64_t place = key * 0x9e3779b97f4a7c15 >> (64 - out.bits);
            /* One branch for "taken by another": whether a column is new is too random for one. */
            while (opaque((uint64_t)table[place].key * (table[place].key ^ key)))
                place = (place + 1) & (size - 1);
            int32_t is_new = table[place].key == 0;
            out.indices[end] = table[place].number |= -is_new & n_columns;
            out.values[end] = value_at(X, float32, at);
            table[place].key = key;
            out.columns[n_columns] = column;
            n_columns += is_new;
        }
        *++out.indptr = end;
    }
    return n_columns;
}

INLINE fl_int rank_rows(const fl_matrix *matrix, bool wide, bool float32, fl_int first, fl_int last,
                        fl_compact out) {
    const fl_matrix copy = *matrix, *X = &copy;
    int32_t *restrict indices = out.indices;
    double *restrict values = out.values;
    fl_int start = *out.indptr, end = start;
    for (fl_int i = first; i < last; i++) {
        if (!rows_are_sound(X, wide, float32, i, i + 1)) return -1;
        for (span row = row_span(X, wide, i); row.start < row.end; row.start++, end++) {
            indices[end] = fl_integer_at(X->indices, wide, row.start);
            values[end] = value_at(X, float32, row.start);
        }
        *++out.indptr = end;
    }
    for (; start + 128 < end; start++) {
        __builtin_prefetch(out.ranks + indices[start + 128], 0, 2);
        indices[start] = out.ranks[indices[start]];
    }
    for (; start < end; start++) indices[start] = out.ranks[indices[start]];
    return 0;
}

static fl_int compact(const fl_matrix *X, fl_int first, fl_int last, fl_compact *out) {
    if (out->ranks) return FOR_CSR_TYPES(rank_rows, X, first, last, *out);
    for (out->bits = most(out->bits, 4);; out->bits++) {
        fl_int n_columns = FOR_CSR_TYPES(compact_rows, X, first, last, *out);
        if (n_columns == TABLE_FULL) continue;
        if (n_columns < 0) return n_columns;
        /* Every call clears the table, so one long row must not leave it large for good. */
        fl_int n_entries = out->indptr[last - first] - out->indptr[0];
        while (out->bits > 4 && ((fl_int)1 << out->bits) > 64 * n_entries) out->bits--;
        return n_columns;
    }
}

/* `residuals` has one line of k for each row from `first` on. */
static void add_sparse_rows(const fl_matrix *X, fl_int first, fl_int last, const double *residuals,
                            fl_int k, span stripe, double *gradient) {
    if (k == 1 && stripe.end - stripe.start == X->n_cols)
        FOR_CSR_TYPES(add_rows, X, first, last, residuals, gradient);
    else FOR_CSR_TYPES(add_rows_in_stripe, X, first, last, residuals, k, stripe, gradient);
}
#endif
