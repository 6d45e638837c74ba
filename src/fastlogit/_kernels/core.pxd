# The declarations of csrc/fastlogit.h, which documents them.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

cdef extern from "fastlogit.h" nogil:
    ctypedef Py_ssize_t fl_int
    enum:
        FL_PAD, FL_DRAWN, FL_PAIR_TILE, FL_BROKEN_CSR, FL_NOT_FINITE, FL_DUPLICATES
        FL_UNVISITED, FL_WARM
    fl_int fl_padded(fl_int n)

    ctypedef enum fl_dtype:
        FL_F32, FL_F64, FL_F16, FL_BOOL, FL_I8, FL_U8, FL_I16, FL_U16, FL_I32, FL_U32, FL_I64
        FL_U64
    ctypedef enum fl_link:
        FL_SCORES, FL_BINARY, FL_EACH, FL_SOFTMAX, FL_NORMALISED, FL_ARGMAX
    ctypedef enum fl_symbol:
        FL_BITS1, FL_TRUTHS, FL_BYTES1, FL_BYTES2, FL_BYTES4, FL_BYTES8
        FL_FLOATS4, FL_FLOATS8, FL_WHOLE4, FL_WHOLE8
    ctypedef enum fl_level:
        FL_BASELINE, FL_AVX2, FL_AVX512

    ctypedef struct fl_column:
        const char *data
        fl_dtype dtype
        fl_int stride
        double scale

    ctypedef struct fl_matrix:
        const char *data
        fl_dtype dtype
        fl_int n_rows, n_cols, row_stride, col_stride
        const void *indptr
        const void *indices
        bint wide_indices
        fl_int n_stored
        const int64_t *index
        bint renumbered

    fl_int fl_integer_at(const void *array, bint wide, fl_int at)

    ctypedef struct fl_problem:
        int loss
        fl_int n_scores
        fl_column labels, weights
        fl_int positive
        float *curvature
        bint pooled
        float *drawn
        fl_int class_stride
        const double *hessian

    ctypedef struct fl_sums:
        double loss, residual, curvature

    ctypedef struct fl_pass:
        fl_matrix X
        fl_int n_scores
        const void *coef
        const double *intercept
        const fl_problem *problems
        fl_int n_problems
        const int64_t *label_index
        double *residuals

    ctypedef struct fl_moments:
        fl_matrix X
        fl_column weights
        const double *centre
        const double *precision
        const double *cap
        float *norms

    ctypedef struct fl_gram:
        fl_matrix X
        const double *weights
        fl_int n_kept
        const int32_t *position
        const double *centre
        const double *scale
        const int64_t *columns

    ctypedef struct fl_class_sample:
        fl_gram frame
        fl_int n_scores
        const float *drawn
        const void *direction

    ctypedef struct fl_inclusion:
        const float *curvature
        const float *norms
        float rate

    float fl_inclusion_probability(const fl_inclusion *chances, fl_int row)

    ctypedef struct fl_compact:
        int32_t *indptr
        int32_t *indices
        double *values
        int32_t *columns
        uint64_t *table
        int bits
        const int32_t *ranks

    ctypedef struct fl_dual:
        fl_matrix X
        const fl_problem *problem
        double l2, bias, negligible
        const double *centre
        double *coef
        double *intercept
        double *logits
        double *norms
        double *sums

    ctypedef struct fl_coordinates:
        double *z
        double *sqrt_n
        double *average
        double *coef
        double *gradient
        double *scale
        double *last
        double *leader

    ctypedef struct fl_real_kernels:
        void (*sigmoid)(const void *, void *, fl_int, int) noexcept nogil
        void (*softmax)(const void *, void *, fl_int, fl_int, void *) noexcept nogil
        void (*softmax_down)(const void *, void *, fl_int, fl_int, fl_int, void *) noexcept nogil
        void (*logit_loss)(const fl_matrix *, const fl_problem *, fl_int, fl_int, double, void *,
                           void *, double *) noexcept nogil
        double (*absolute_error)(const fl_column *, const fl_column *, const fl_column *, fl_int,
                                 fl_int) noexcept nogil
        fl_int (*pass_scratch)(const fl_pass *) noexcept nogil
        int (*accumulate)(const fl_pass *, fl_int, fl_int, void *, fl_sums *,
                          double *) noexcept nogil
        bint (*sound_rows)(const fl_matrix *, fl_int, fl_int) noexcept nogil
        int (*copy_rows)(const fl_matrix *, fl_int, fl_int, void *, fl_int) noexcept nogil
        fl_int (*gram_scratch)(const fl_gram *) noexcept nogil
        int (*gram)(const fl_gram *, fl_int, fl_int, void *, void *) noexcept nogil
        fl_int (*class_sample_scratch)(const fl_class_sample *) noexcept nogil
        void (*class_sample_product)(const fl_class_sample *, fl_int, fl_int, void *,
                                     double *) noexcept nogil
        void (*sum_inclusion)(const fl_inclusion *, fl_int, fl_int, double *) noexcept nogil
        void (*draw_rows)(const fl_inclusion *, fl_int, fl_int, uint8_t *) noexcept nogil
        void (*scatter)(const fl_pass *, fl_int, fl_int, fl_int, fl_int, double *) noexcept nogil
        int (*predict)(const fl_pass *, fl_link, int, fl_int, fl_int, void *,
                       double *) noexcept nogil
        fl_int (*compact)(const fl_matrix *, fl_int, fl_int, fl_compact *) noexcept nogil
        fl_int (*moments_scratch)(const fl_moments *) noexcept nogil
        int (*moments)(const fl_moments *, fl_int, fl_int, void *, void *) noexcept nogil
        int (*dual_sweep)(const fl_dual *, fl_int, void *) noexcept nogil
        void (*sum_and_range)(const fl_column *, fl_int, fl_int, double *) noexcept nogil
        double (*add_and_dot)(double *, double, const double *, const double *,
                              fl_int) noexcept nogil
        void (*compensated_dot)(double *, fl_int, const double *, const double *,
                                fl_int) noexcept nogil
        void (*compensated_add)(double *, fl_int, double, const double *, fl_int) noexcept nogil
        void (*add_product)(double *, double, const double *, const double *, fl_int) noexcept nogil
        double (*sum_product)(const double *, const double *, const double *, fl_int) noexcept nogil
        void (*adaptive_coef)(const fl_coordinates *, fl_int, double, double, double,
                              double) noexcept nogil
        void (*adaptive_step)(const fl_coordinates *, fl_int, double, double,
                              double) noexcept nogil
        void (*constant_coef)(const fl_coordinates *, fl_int, double, double, double) noexcept nogil
        void (*constant_step)(const fl_coordinates *, fl_int, double, double, double) noexcept nogil

    ctypedef struct fl_count_kernels:
        int64_t (*count)(fl_symbol, const char *, const char *, fl_int) noexcept nogil
        void (*count_pairs)(fl_symbol, const char *, fl_int, const char *, fl_int, fl_int, void *,
                            int32_t *, fl_int) noexcept nogil

    ctypedef struct fl_kernels:
        fl_level level
        const fl_real_kernels *f32
        const fl_real_kernels *f64
        const fl_count_kernels *counts

    fl_kernels fl_choose_kernels(fl_level cap)
