/* The interface of the vector core: arithmetic on one chunk, with no threads and no allocation.
 *
 * Each kernel is written once and compiled by the files in levels/. Callers reach it through
 * the tables at the end of this file. All data is aligned to its type and in native byte order.
 */
#ifndef FASTLOGIT_H
#define FASTLOGIT_H

#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t fl_int;

/* Buffers that kernels write whole vectors to hold a multiple of this many values. */
enum { FL_PAD = 16 };
static inline fl_int fl_padded(fl_int n) { return (n + FL_PAD - 1) / FL_PAD * FL_PAD; }

typedef enum {
    FL_F32,
    FL_F64,
    FL_F16,
    FL_BOOL,
    FL_I8,
    FL_U8,
    FL_I16,
    FL_U16,
    FL_I32,
    FL_U32,
    FL_I64,
    FL_U64
} fl_dtype;

/* A vector of any real type, read as its values times `scale`. With no data, every value is 1. */
typedef struct {
    const char *data;
    fl_dtype dtype;
    fl_int stride; /* in bytes */
    double scale;
} fl_column;

/* Some rows of a matrix. It is CSR, of float32 or float64, if `indptr` is set. */
typedef struct {
    const char *data;
    fl_dtype dtype;
    fl_int n_rows, n_cols;
    fl_int row_stride, col_stride; /* in bytes */
    const void *indptr, *indices;
    int wide_indices; /* 64 bits rather than 32 */
    fl_int n_stored;
    const int64_t *index; /* the n_rows rows to visit; NULL for the first n_rows, in order */
    int renumbered;       /* a copy from `compact`: sound, and with its columns close together */
} fl_matrix;

/* An item of `indptr` or `indices`. */
static inline fl_int fl_integer_at(const void *array, int wide, fl_int at) {
    return wide ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

enum { FL_DRAWN = 16 }; /* classes that class_sample.h draws for each row */

/* One classification problem: binary with one score a row, softmax with more.
 * Labels and weights are indexed like the matrix, and `curvature` by order of visit. */
typedef struct {
    int loss; /* binary only: its number in losses.h. The log loss is 0 */
    fl_int n_scores;
    fl_column labels, weights;
    fl_int positive;  /* the label that counts as 1; -1 takes labels as they are */
    float *curvature; /* if set, receives the weighted second derivatives of the log loss */
    int pooled;       /* `curvature` has one line, summed over the scores, not one line a score */
    float *drawn;     /* if set, receives a softmax's likely classes: see fl_class_sample */
    /* If not 0, a softmax's labels are probabilities: a column a class, this many bytes apart. */
    fl_int class_stride;
    /* If set, a float64 pass multiplies by a Hessian: see hessian.h. A line for each score holds
     * the rows' second derivatives, or a softmax's weighted probabilities, by order of visit. */
    const double *hessian;
} fl_problem;

/* What a chunk adds up for each score. A problem's loss goes to its first score, and is NaN
 * if a label is out of range. */
typedef struct {
    double loss, residual, curvature;
} fl_sums;

/* Linear scores of some rows. Dense X: coef is (n_scores, fl_padded(n_cols)), zero in the
 * padding, in the table's type. CSR X, float64 table only: coef is (n_cols, n_scores).
 * Gradients are float64 and laid out like coef. */
typedef struct {
    fl_matrix X;
    fl_int n_scores;
    const void *coef;
    const double *intercept;
    const fl_problem *problems; /* their scores, in order, make up the n_scores */
    fl_int n_problems;
    const int64_t *label_index; /* if set, labels and weights follow it rather than X.index */
    double *residuals; /* CSR: if set, (n_rows, n_scores) are stored and `scatter` is left to do */
} fl_pass;

/* How scores become predictions. FL_BINARY gives two values a row and FL_ARGMAX one. */
typedef enum { FL_SCORES, FL_BINARY, FL_EACH, FL_SOFTMAX, FL_NORMALISED, FL_ARGMAX } fl_link;

/* Weighted moments of the columns about `centre`. For CSR, of the stored entries alone. */
typedef struct {
    fl_matrix X;
    fl_column weights;    /* by order of visit */
    const double *centre; /* padded */
    /* If `norms` is set, it gets sum_j min(precision_j (x_j - centre_j)^2, cap_j) of each row. */
    const double *precision, *cap;
    float *norms;
} fl_moments;

/* Dense moments are two padded lines, first and second. CSR moments are one of these a column. */
typedef struct {
    double weight, first, second, last_row;
} fl_sparse_moments;

/* sum_i weight_i u_i u_i', where u_i is (x_i - centre) * scale followed by a 1. */
typedef struct {
    fl_matrix X;
    const double *weights; /* by order of visit. Dense: NULL for all 1 */
    fl_int n_kept;
    const int32_t *position;      /* CSR: each column's place among the kept ones, or -1 */
    const double *centre, *scale; /* of the kept columns. CSR centres stored entries alone */
    const int64_t *columns;       /* dense: the kept ones, or NULL for all */
} fl_gram;

/* A softmax's sampled Hessian in a dense frame, and a direction to multiply it by. */
typedef struct {
    fl_gram frame;
    fl_int n_scores;
    const float *drawn;    /* 2 * FL_DRAWN lines of all rows: weights, then classes */
    const void *direction; /* (n_scores, fl_padded(n_cols + 1)), in the table's type */
} fl_class_sample;

/* Each row's inclusion probability in a sample, before it is capped at 1. */
typedef struct {
    const float *curvature, *norms;
    float rate;
} fl_inclusion;

static inline float fl_inclusion_probability(const fl_inclusion *rule, fl_int row) {
    return rule->curvature[row] * (rule->norms[row] + 1) * rule->rate;
}

/* Receives a copy of some CSR rows, with their columns renumbered from 0 in order of appearance. */
typedef struct {
    int32_t *indptr; /* indptr[0] says where in `indices` and `values` to begin */
    int32_t *indices;
    double *values;
    int32_t *columns;     /* the old numbers. It has room for one more */
    uint64_t *table;      /* scratch: 16, and 8 for each entry */
    int bits;             /* of the part of `table` to try first; updated */
    const int32_t *ranks; /* if set, these are the new numbers, and no columns are listed */
} fl_compact;

enum { FL_UNVISITED = -1, FL_WARM = -2 };

/* The state of dual coordinate ascent on one problem. dual.h has the method. */
typedef struct {
    fl_matrix X;
    const fl_problem *problem;
    double l2, bias;      /* bias: the square of the intercept's constant column */
    double negligible;    /* a row with no more than this share of the duality gap is left alone */
    const double *centre; /* taken from dense rows */
    double *coef;         /* dense: (n_scores, n_cols). CSR: (n_cols, n_scores) */
    double *intercept, *logits;
    double *norms; /* squared. Until a row's first visit, FL_UNVISITED, or FL_WARM if it has logits */
    double *sums;  /* a sweep adds the loss, the duality gap, and then each score's residuals */
} fl_dual;

/* The state of SGD for a run of coefficients, each array padded. update.h has the rules. */
typedef struct {
    double *z, *sqrt_n, *average, *coef, *gradient, *scale, *last, *leader;
} fl_coordinates;

/* Faults are combined with |. */
enum { FL_BROKEN_CSR = 1, FL_NOT_FINITE = 2, FL_DUPLICATES = 4 };

typedef struct {
    void (*sigmoid)(const void *x, void *out, fl_int n, int logarithm);
    void (*softmax)(const void *z, void *out, fl_int n_rows, fl_int n_cols, void *scratch);
    void (*softmax_down)(const void *z, void *out, fl_int n_lines, fl_int stride, fl_int n,
                         void *scratch);
    /* Adds the loss of rows [first, last) of given logits, and stores gain * its gradient. */
    void (*logit_loss)(const fl_matrix *logits, const fl_problem *problem, fl_int first,
                       fl_int last, double gain, void *gradient, void *scratch, double *loss);
    double (*absolute_error)(const fl_column *y, const fl_column *proba, const fl_column *weights,
                             fl_int first, fl_int last);
    fl_int (*pass_scratch)(const fl_pass *pass);
    int (*accumulate)(const fl_pass *pass, fl_int first, fl_int last, void *scratch, fl_sums *sums,
                      double *gradient);
    /* Whether some CSR rows are well formed. */
    int (*sound_rows)(const fl_matrix *X, fl_int first, fl_int last);
    /* Copies rows, dense or CSR, to lines `stride` apart. */
    int (*copy_rows)(const fl_matrix *X, fl_int first, fl_int last, void *out, fl_int stride);
    fl_int (*gram_scratch)(const fl_gram *gram);
    /* Adds to the lower triangle of `out`, which is in the table's type. Its lines are
     * fl_padded(n_kept + 1) apart. */
    int (*gram)(const fl_gram *gram, fl_int first, fl_int last, void *scratch, void *out);
    fl_int (*class_sample_scratch)(const fl_class_sample *sample);
    /* Adds to `out`, which is laid out like a direction. With none, each class gets its rows
     * times their curvatures. */
    void (*class_sample_product)(const fl_class_sample *sample, fl_int first, fl_int last,
                                 void *scratch, double *out);

    /* In the float32 table only. */
    void (*sum_inclusion)(const fl_inclusion *rule, fl_int first, fl_int last, double out[2]);
    void (*draw_rows)(const fl_inclusion *rule, fl_int first, fl_int last, uint8_t *chosen);

    /* The rest is in the float64 table only. */
    void (*scatter)(const fl_pass *pass, fl_int first, fl_int last, fl_int first_col,
                    fl_int last_col, double *gradient);
    int (*predict)(const fl_pass *pass, fl_link link, int logarithm, fl_int first, fl_int last,
                   void *scratch, double *out);
    /* Returns the number of columns listed, or -1 if X is broken. */
    fl_int (*compact)(const fl_matrix *X, fl_int first, fl_int last, fl_compact *out);
    fl_int (*moments_scratch)(const fl_moments *moments);
    int (*moments)(const fl_moments *moments, fl_int first, fl_int last, void *scratch, void *out);
    /* `scratch` holds 4 padded lines of all scores, then n_cols values for each problem if they
     * are several or X is dense. */
    int (*dual_sweep)(const fl_dual *duals, fl_int n_duals, void *scratch);
    /* Stores the sum, the least and the greatest; the sum is NaN if any value is. */
    void (*sum_and_range)(const fl_column *values, fl_int first, fl_int last, double out[3]);
    double (*add_and_dot)(double *y, double a, const double *x, const double *z, fl_int n);
    /* With twice the digits: sum = x . y, and sums += a * x. A sum's high, low and size are
     * `stride` apart: see compensated.h. */
    void (*compensated_dot)(double *sum, fl_int stride, const double *x, const double *y, fl_int n);
    void (*compensated_add)(double *sums, fl_int stride, double a, const double *x, fl_int n);
    /* y += a * x * scales, and the sum of x * scales * z. */
    void (*add_product)(double *y, double a, const double *x, const double *scales, fl_int n);
    double (*sum_product)(const double *x, const double *scales, const double *z, fl_int n);
    void (*adaptive_coef)(const fl_coordinates *state, fl_int n, double l1, double l2, double now,
                          double lean);
    void (*adaptive_step)(const fl_coordinates *state, fl_int n, double gain, double caution,
                          double elapsed);
    void (*constant_coef)(const fl_coordinates *state, fl_int n, double l1, double l2, double now);
    void (*constant_step)(const fl_coordinates *state, fl_int n, double gain, double l1, double l2);
} fl_real_kernels;

/* What counts as one position. FL_WHOLE* are floats that must be whole numbers. */
typedef enum {
    FL_BITS1,
    FL_TRUTHS,
    FL_BYTES1,
    FL_BYTES2,
    FL_BYTES4,
    FL_BYTES8,
    FL_FLOATS4,
    FL_FLOATS8,
    FL_WHOLE4,
    FL_WHOLE8
} fl_symbol;

enum { FL_PAIR_TILE = 256 }; /* rows of B that count_pairs takes at once */

typedef struct {
    /* Returns -1 if a number that must be whole is not. */
    int64_t (*count)(fl_symbol symbol, const char *a, const char *b, fl_int n_bytes);
    /* `scratch` holds FL_PAIR_TILE + 1 rows, each rounded up to 8 bytes. */
    void (*count_pairs)(fl_symbol symbol, const char *A, fl_int n_a, const char *B, fl_int n_b,
                        fl_int row_bytes, void *scratch, int32_t *out, fl_int out_stride);
} fl_count_kernels;

typedef enum { FL_BASELINE, FL_AVX2, FL_AVX512 } fl_level;

typedef struct {
    fl_level level;
    const fl_real_kernels *f32, *f64;
    const fl_count_kernels *counts;
} fl_kernels;

/* The tables of the best level, up to `cap`, that this CPU and its operating system support. */
fl_kernels fl_choose_kernels(fl_level cap);

#endif
