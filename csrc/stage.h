/* Staging: copying a cache-sized piece of any type and layout into contiguous lines.
 * The kernels read memory in place where they can, and through these copies where they cannot. */

/* Carves a scratch buffer into aligned pieces. Starting from 0, it measures what is needed. */
INLINE void *take(uintptr_t *cursor, fl_int n_bytes) {
    void *piece = (void *)*cursor;
    *cursor += round_up(n_bytes, 64);
    return piece;
}

INLINE fl_int row_at(const fl_matrix *X, fl_int position) {
    return X->index ? X->index[position] : position;
}

INLINE fl_int item_size(fl_dtype dtype) {
    static const char sizes[] = {4, 8, 2, 1, 1, 1, 2, 2, 4, 4, 8, 8};
    return sizes[dtype];
}

INLINE void prefetch_bytes(const char *start, fl_int n_bytes) {
    for (fl_int at = 0; at < n_bytes; at += 64) __builtin_prefetch(start + at);
    __builtin_prefetch(start + n_bytes - 1);
}

/* Moves the fields into place and rebiases the exponent, without a branch. */
INLINE float from_half(uint16_t half) {
    uint32_t fields = (uint32_t)(half & 0x7fff) << 13, exponent = half & 0x7c00;
    uint32_t subnormal = -(uint32_t)(exponent == 0), special = -(uint32_t)(exponent == 0x7c00);
    union {
        uint32_t bits;
        float value;
    } x, implicit_one = {subnormal & (113u << 23)};
    x.bits = fields + (112u << 23) + (special & (112u << 23)) + (subnormal & (1u << 23));
    x.value -= implicit_one.value;
    x.bits |= (uint32_t)(half & 0x8000) << 16;
    return x.value;
}

#define CONVERT_CASE(dtype, type, read)                                                       \
    case dtype:                                                                               \
        if (index)                                                                            \
            for (fl_int i = 0; i < n; i++)                                                    \
                out[i] = read(*(const type *)(data + index[i] * stride));                     \
        else if (stride == sizeof(type))                                                      \
            for (fl_int i = 0; i < n; i++) out[i] = read(((const type *)data)[i]);            \
        else                                                                                  \
            for (fl_int i = 0; i < n; i++) out[i] = read(*(const type *)(data + i * stride)); \
        break

/* out[i] = the value number index[i], or number i, of a strided vector. */
#define DEFINE_CONVERT(name, out_type)                                                        \
    static void name(out_type *restrict out, const char *data, fl_dtype dtype, fl_int stride, \
                     const int64_t *index, fl_int n) {                                        \
        switch (dtype) {                                                                      \
            CONVERT_CASE(FL_F32, float, +);                                                   \
            CONVERT_CASE(FL_F64, double, +);                                                  \
            CONVERT_CASE(FL_F16, uint16_t, from_half);                                        \
            CONVERT_CASE(FL_BOOL, uint8_t, !!);                                               \
            CONVERT_CASE(FL_I8, int8_t, +);                                                   \
            CONVERT_CASE(FL_U8, uint8_t, +);                                                  \
            CONVERT_CASE(FL_I16, int16_t, +);                                                 \
            CONVERT_CASE(FL_U16, uint16_t, +);                                                \
            CONVERT_CASE(FL_I32, int32_t, +);                                                 \
            CONVERT_CASE(FL_U32, uint32_t, +);                                                \
            CONVERT_CASE(FL_I64, int64_t, +);                                                 \
            CONVERT_CASE(FL_U64, uint64_t, +);                                                \
        }                                                                                     \
    }

DEFINE_CONVERT(convert, real)
#if FL_BITS == 32
DEFINE_CONVERT(convert_to_double, double)
#else
#define convert_to_double convert
#endif

/* The values at positions [first, first + n) of a column: in place, or in `buffer`. */
static const real *column_values(const fl_column *column, const int64_t *index, fl_int first,
                                 fl_int n, real *buffer) {
    if (!column->data) {
        for (fl_int i = 0; i < n; i++) buffer[i] = column->scale;
        return buffer;
    }
    const char *data = index ? column->data : column->data + first * column->stride;
    if (index) index += first;
    if (column->scale == 1) {
        if (!index && column->dtype == REAL_DTYPE && column->stride == sizeof(real))
            return (const real *)data;
        convert(buffer, data, column->dtype, column->stride, index, n);
        return buffer;
    }
    double wide[256]; /* scaled in float64, so that any weights fit in float32 */
    for (fl_int done = 0; done < n; done += 256) {
        fl_int count = least(256, n - done);
        convert_to_double(wide, index ? data : data + done * column->stride, column->dtype,
                          column->stride, index ? index + done : NULL, count);
        for (fl_int i = 0; i < count; i++) buffer[done + i] = wide[i] * column->scale;
    }
    return buffer;
}

/* out[j * out_stride + i] = in[i * in_stride + j] for i < n_lines and j < length. */
static void transpose(const real *in, fl_int in_stride, fl_int n_lines, fl_int length, real *out,
                      fl_int out_stride) {
    fl_int i = 0;
    for (; i + 4 <= n_lines; i += 4) {
        fl_int j = 0;
        for (; j + 4 <= length; j += 4) {
            quad q[4];
            UNROLL
            for (int k = 0; k < 4; k++) memcpy(&q[k], in + (i + k) * in_stride + j, sizeof *q);
            transpose_quads(q);
            UNROLL
            for (int k = 0; k < 4; k++) memcpy(out + (j + k) * out_stride + i, &q[k], sizeof *q);
        }
        for (; j < length; j++) {
            UNROLL
            for (int k = 0; k < 4; k++) out[j * out_stride + i + k] = in[(i + k) * in_stride + j];
        }
    }
    for (; i < n_lines; i++)
        for (fl_int j = 0; j < length; j++) out[j * out_stride + i] = in[i * in_stride + j];
}

/* How many rows from a position on are neighbours in X. */
INLINE fl_int run_at(const fl_matrix *X, fl_int position, fl_int last) {
    fl_int n = X->index ? 1 : last - position;
    while (position + n < last && X->index[position + n] == X->index[position] + n) n++;
    return n;
}

/* Fortran order goes in blocks of a few columns by a run of rows. The hardware cannot guess where
 * the next block is, so each fetches the one after it. */
static void copy_fortran_rows(const fl_matrix *X, fl_int first, fl_int last, real *out,
                              fl_int stride) {
    fl_int d = X->n_cols, across = X->col_stride / (fl_int)sizeof(real);
    for (fl_int i = first, run; i < last; i += run, out += run * stride) {
        const real *in = (const real *)X->data + row_at(X, i);
        run = run_at(X, i, least(last, i + 256));
        const real *next = (const real *)X->data + row_at(X, least(i + run, X->n_rows - 1));
        for (fl_int j = 0; j < d; j += 4) {
            for (fl_int c = j + 16; c < j + 20; c++)
                prefetch_bytes(
                    (const char *)(c < d ? in + c * across : next + (c - d) % d * across),
                    run * sizeof(real));
            transpose(in + j * across, across, least(4, d - j), run, out + j, stride);
        }
    }
}

/* Copies the dense rows at positions [first, last) to lines `stride` apart. */
static void copy_dense_rows(const fl_matrix *X, fl_int first, fl_int last, real *out,
                            fl_int stride) {
    if (X->dtype == REAL_DTYPE && X->row_stride == sizeof(real)) {
        copy_fortran_rows(X, first, last, out, stride);
        return;
    }
    bool scattered = X->index && X->col_stride == item_size(X->dtype);
    for (fl_int i = first; i < last; i++, out += stride) {
        if (scattered && i + 4 < X->n_rows)
            prefetch_bytes(X->data + row_at(X, i + 4) * X->row_stride,
                           least(X->n_cols * X->col_stride, 1024));
        convert(out, X->data + row_at(X, i) * X->row_stride, X->dtype, X->col_stride, NULL,
                X->n_cols);
    }
}
