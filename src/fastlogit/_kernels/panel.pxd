from libc.stdint cimport int32_t

from fastlogit._kernels.core cimport fl_coordinates, fl_int

cdef struct Clock:
    double rows  # stepped over so far
    double penalty  # the total weight of those steps
    double now  # adaptive: the total weight in the average. Constant: the number of steps

cdef struct Rule:
    bint adaptive, fit_intercept
    double step, l1, l2
    fl_int n_scores

# Some columns' state, gathered into contiguous arrays for the vector kernels. The coefficient of
# score c and column j is at c * per_score + j * per_column.
cdef struct Panel:
    fl_coordinates weights, intercepts
    double *stamps  # what weights.last points to, while the weights may be behind the clock
    double *centre
    double *offsets  # the intercepts of the uncentred columns
    int32_t *constant  # the columns that never varied, which stay at 0
    fl_int n_columns, n_constant, size, per_score, per_column
    bint centred
    Clock clock


cdef fl_int panel_bytes(fl_int n_columns, fl_int n_scores) noexcept nogil
cdef void lay_out(Panel *panel, char *memory, fl_int n_columns, fl_int n_scores) noexcept nogil
cdef void update_coef(const Rule *rule, Panel *panel, double lean) noexcept nogil
