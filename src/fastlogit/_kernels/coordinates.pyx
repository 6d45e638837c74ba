"""Coordinate descent on a quadratic model with an L1 penalty."""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.runtime cimport reals


cdef inline double best_value(double x, double slope, double curvature, double l1) noexcept nogil:
    cdef double pull = x * curvature - slope
    return copysign(fabs(pull) - l1, pull) / curvature if fabs(pull) > l1 else 0


def descend_matrix(const double[:, ::1] hessian, double[::1] slope, double[::1] x,
                   const double[::1] weights, fl_int max_sweeps):
    """Update x, and the smooth part's `slope` with it. Returns whether x has stopped moving."""
    cdef fl_int size = x.shape[0], j
    cdef double new, change, gain = 1, total = 0
    if not hessian.shape[0] == hessian.shape[1] == slope.shape[0] == weights.shape[0] == size:
        raise ValueError(f"The Hessian, the slope and the weights must match {size} coordinates.")
    with nogil:
        while max_sweeps > 0 and gain > 1e-14 * total:
            max_sweeps, gain = max_sweeps - 1, 0
            for j in range(size):
                new = best_value(x[j], slope[j], hessian[j, j], weights[j])
                change, x[j] = new - x[j], new
                if change != 0:
                    reals(False).add_and_dot(&slope[0], change, &hessian[j, 0], NULL, size)
                    gain += hessian[j, j] * change * change
            total += gain
    return gain <= 1e-14 * total


# The model's Hessian is X' H X. For class c, H takes a change v of the rows' scores to
# weights[c] * (v[c] - mix), where mix = sum(proba * v). A binary model has no mix.
cdef struct Column:
    fl_int n
    const int32_t *rows
    const double *values


cdef inline double dot_column(Column column, const double *vector) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).add_and_dot(<double *>vector, 0, NULL, column.values, column.n)
    for i in range(0, column.n - 3, 4):
        a += column.values[i] * vector[column.rows[i]]
        b += column.values[i + 1] * vector[column.rows[i + 1]]
        c += column.values[i + 2] * vector[column.rows[i + 2]]
        d += column.values[i + 3] * vector[column.rows[i + 3]]
    for i in range(column.n // 4 * 4, column.n):
        a += column.values[i] * vector[column.rows[i]]
    return (a + b) + (c + d)


cdef inline double dot_column_with(Column column, const double *first,
                                   const double *second) noexcept nogil:
    cdef double total = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).sum_product(column.values, first, second, column.n)
    for i in range(column.n):
        total += column.values[i] * first[column.rows[i]] * second[column.rows[i]]
    return total


cdef inline void add_column(Column column, double factor, const double *scales,
                            double *vector) noexcept nogil:
    cdef fl_int i
    if column.rows == NULL:
        reals(False).add_product(vector, factor, column.values, scales, column.n)
    else:
        for i in range(column.n):
            vector[column.rows[i]] += factor * column.values[i] * scales[column.rows[i]]


cdef double column_curvature(Column column, const double *curvatures) noexcept nogil:
    cdef double total = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).sum_product(column.values, curvatures, column.values, column.n)
    for i in range(column.n):
        total += column.values[i] * curvatures[column.rows[i]] * column.values[i]
    return total


def descend_columns(X, filled, const double[:, ::1] full, const double[:, ::1] weights,
                    const double[:, ::1] proba, const double[:, ::1] gradient,
                    double[:, ::1] x, double l1, const double[:, ::1] ridges, bint fit_intercept,
                    double tol, double enough, fl_int max_sweeps):
    """Update x, which has a line for each column of the CSC matrix X, then the intercepts.

    The lines of `full` take the place of the columns in `filled`.
    Stops when a sweep gains under `tol` of what the sweeps so far have, or under `enough`,
    going by the trend of all that later sweeps would gain.
    """
    cdef fl_int n = X.shape[0], m = X.shape[1], k = x.shape[1], i, j, c, sweep = 0
    if n > INT32_MAX:
        raise ValueError(f"Coordinate descent takes fewer than 2^31 rows, but X has {n}.")
    if full.shape[0] != len(filled) or full.shape[1] != n:
        raise ValueError(f"Expected {len(filled)} lines of {n} values.")
    cdef const double[::1] ones = np.ones(n)
    cdef const double[:, ::1] curvatures = (
        weights if proba is None else weights * np.subtract(1, proba))
    cdef int64_t[::1] line = np.full(m, -1, np.int64)
    line.base[filled] = np.arange(len(filled))
    cdef const int64_t[::1] indptr = X.indptr.astype(np.int64)
    cdef const int32_t[::1] rows = X.indices.astype(np.int32, copy=False)
    cdef const double[::1] values = X.data.astype(np.float64, copy=False)
    cdef const double[:, ::1] start = np.array(x)
    cdef double[:, ::1] response = np.zeros((k, n)), curvature = np.zeros((m + 1, k))
    cdef double[::1] mix = np.zeros(n)
    cdef int64_t[::1] order = np.arange(m + fit_intercept, dtype=np.int64)
    cdef double slope, change, new, gain, last_gain = 0, total = 0, ridge
    cdef bint coupled = proba is not None, everything = True
    cdef Column column
    generator = np.random.default_rng(0)
    while sweep < max_sweeps:
        # Going half as far again as each minimum speeds up the slow tail, given a steady order.
        # An unlucky order crawls on correlated columns, so it is changed now and then.
        if sweep % 25 == 0:
            generator.shuffle(order.base)
        gain, sweep = 0, sweep + 1
        with nogil:
            for i in range(order.shape[0]):
                j = order[i]
                if j == m:
                    column = Column(n, NULL, &ones[0])
                elif line[j] >= 0:
                    column = Column(n, NULL, &full[line[j], 0])
                else:
                    column = Column(indptr[j + 1] - indptr[j], &rows[indptr[j]], &values[indptr[j]])
                for c in range(k):
                    if x[j, c] == 0 and j < m and not everything:
                        continue
                    ridge = ridges[j, c]
                    slope = gradient[j, c] + ridge * (x[j, c] - start[j, c])
                    slope += dot_column(column, &response[c, 0])
                    if coupled:
                        slope -= dot_column_with(column, &weights[c, 0], &mix[0])
                    if x[j, c] == 0 and fabs(slope) <= (l1 if j < m else 0):
                        continue
                    if curvature[j, c] == 0:
                        curvature[j, c] = 1e-280 + ridge + column_curvature(
                            column, &curvatures[c, 0])
                    new = best_value(x[j, c], slope, curvature[j, c] / (1.5 if sweep > 3 else 1),
                                     l1 if j < m else 0)
                    change, x[j, c] = new - x[j, c], new
                    gain += curvature[j, c] * change * change
                    add_column(column, change, &weights[c, 0], &response[c, 0])
                    if coupled:
                        add_column(column, change, &proba[c, 0], &mix[0])
        PyErr_CheckSignals()
        total += gain
        settled = gain == 0 or (gain < last_gain
                                and gain * gain / (last_gain - gain) <= tol * total + enough)
        if settled and everything:
            break
        everything, last_gain = settled or sweep % 4 == 0, gain
    return sweep
