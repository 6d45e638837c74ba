"""The minimum of a quadratic model plus a penalty with kinks, from the columns of some rows.

Coordinate descent finds which coefficients sit at kinks, and needs no Hessian. Where it converges
slowly, conjugate gradients on the other coefficients take over (More and Toraldo, 1991).
"""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.penalty cimport (
    Penalty,
    Piece,
    Term,
    at_kink,
    best_change,
    clipped,
    piece_towards,
    violation,
)
from fastlogit._kernels.runtime cimport reals
from fastlogit._kernels.vectors cimport add, dot

cdef enum:
    SWEEPS = 8  # between two runs of conjugate gradients
    PRODUCTS = 30  # the most in one such run, since the kinks may have changed by then
    HALVINGS = 8  # of that run's move, before it is given up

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


cdef class ColumnModel:
    """The Hessian X' H X on the columns of a CSC matrix and an intercept.

    The lines of `full` take the place of the columns in `filled`. `weights` has a line for each
    score. For class c, H takes a change u of the rows' scores to weights[c] * (u[c] - mix), where
    mix = sum(proba * u). A binary model has no mix.
    """
    cdef fl_int n, m, k
    cdef const double[:, ::1] full, weights, proba, curvatures, gradient, ridges
    cdef const double[::1] ones, values
    cdef const int64_t[::1] line, indptr
    cdef const int32_t[::1] rows
    cdef double[:, ::1] diagonal, x, step, response
    cdef double[::1] mix
    cdef Penalty penalty
    cdef bint fit_intercept

    def __init__(self, X, filled, const double[:, ::1] full, const double[:, ::1] weights,
                 bint fit_intercept):
        (self.n, self.m), self.k = X.shape, weights.shape[0]
        if self.n > INT32_MAX:
            raise ValueError(f"Coordinate descent takes fewer than 2^31 rows, but X has {self.n}.")
        if full.shape[0] != len(filled) or not full.shape[1] == weights.shape[1] == self.n:
            raise ValueError(f"Expected lines of {self.n} values, for each column that is filled.")
        line = np.full(self.m, -1, np.int64)
        line[filled] = np.arange(len(filled))
        self.line, self.full, self.ones = line, full, np.ones(self.n)
        self.indptr, self.rows = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False)
        self.values, self.fit_intercept = X.data.astype(np.float64, copy=False), fit_intercept
        self.weights = self.curvatures = weights
        if self.k > 1:
            self.proba = np.divide(weights, np.sum(weights, axis=0) + 1e-300)
            self.curvatures = weights * np.subtract(1, self.proba)
        self.diagonal = np.zeros((self.m + 1, self.k))

    def typical_values(self):
        """The size of each column's values in the rows that give it curvature, or else 0."""
        cdef const double[::1] pooled = np.sum(self.curvatures, axis=0)
        cdef double[::1] sizes = np.ones(self.m + 1)
        cdef double first, second, term
        cdef fl_int i, j
        cdef Column column
        for j in range(self.m):
            column, first, second = self.column(j), 1e-300, 0
            for i in range(0, column.n, 1 + column.n // 64):
                term = pooled[column.rows[i] if column.rows else i] * fabs(column.values[i])
                first, second = first + term, second + term * fabs(column.values[i])
            sizes[j] = second / first
        return sizes.base

    def minimise(self, gradient, start, Penalty penalty not None, ridges, double accuracy,
                 fl_int max_sweeps):
        """The step to subtract from `start`. `ridges` add to the diagonal; L2 is left to them.

        It stops when the trend says that under the share `accuracy` of the gain is left.
        """
        cdef double gain, last_gain = 0, total = 0
        cdef fl_int sweep = 0, turn = 0
        cdef bint everything = True, settled
        if not gradient.shape == start.shape == ridges.shape == (self.m + 1, self.k):
            raise ValueError(f"Expected arrays of shape {(self.m + 1, self.k)}.")
        penalty.count(start)
        self.penalty, self.gradient, self.ridges = penalty, gradient, ridges
        self.x, self.step = np.array(start), np.zeros_like(start)
        self.response, self.mix = np.zeros((self.k, self.n)), np.zeros(self.n)
        # Neighbours are often correlated, and a sweep that takes them in turn converges slowly.
        order = np.argsort(np.arange(self.m + self.fit_intercept) * 0.6180339887 % 1)
        while sweep < max_sweeps:
            sweep, turn = sweep + 1, turn + 1
            # Going half as far again as each minimum speeds up the slow tail.
            gain = self.sweep(order.astype(np.int64), everything, 1.5 if turn > 3 else 1)
            PyErr_CheckSignals()
            total += gain
            settled = gain <= accuracy * accuracy * total or (
                gain < last_gain and gain * gain / (last_gain - gain) <= accuracy * total)
            if settled and everything:
                break
            everything, last_gain = settled or turn % 4 == 0, gain
            if turn >= SWEEPS and not settled:
                total += self.solve_face(accuracy * total / 4)
                sweep, turn, last_gain = sweep + PRODUCTS, SWEEPS // 2, 0
        return penalty.settle(start, self.x.base, self.step.base)

    cdef inline Column column(self, fl_int j) noexcept nogil:
        if j == self.m:
            return Column(self.n, NULL, &self.ones[0])
        if self.line[j] >= 0:
            return Column(self.n, NULL, &self.full[self.line[j], 0])
        return Column(self.indptr[j + 1] - self.indptr[j], &self.rows[self.indptr[j]],
                      &self.values[self.indptr[j]])

    cdef inline double slope(self, Column column, fl_int j, fl_int c) noexcept nogil:
        cdef double slope = self.gradient[j, c] - self.ridges[j, c] * self.step[j, c]
        slope += dot_column(column, &self.response[c, 0])
        if self.k > 1:
            slope -= dot_column_with(column, &self.weights[c, 0], &self.mix[0])
        return slope

    cdef inline double curvature(self, Column column, fl_int j, fl_int c) noexcept nogil:
        if self.diagonal[j, c] == 0:
            self.diagonal[j, c] = 1e-280 + column_curvature(column, &self.curvatures[c, 0])
        return self.diagonal[j, c] + self.ridges[j, c]

    cdef double sweep(self, const int64_t[::1] order, bint everything, double stretch) noexcept:
        """Returns the sum of each coefficient's curvature times its squared change."""
        cdef double slope, curvature, change, gain = 0
        cdef fl_int i, j, c
        cdef Column column
        cdef Term term
        with nogil:
            for i in range(order.shape[0]):
                j = order[i]
                column, term = self.column(j), self.penalty.term(j, self.m)
                for c in range(self.k):
                    if not everything and at_kink(term, self.x[j, c]):
                        continue
                    slope = self.slope(column, j, c)
                    if violation(term, self.x[j, c], slope) == 0:
                        continue
                    curvature = self.curvature(column, j, c)
                    change = best_change(term, &self.x[j, c], slope, curvature / stretch)
                    self.step[j, c] -= change
                    gain += curvature * change * change
                    add_column(column, change, &self.weights[c, 0], &self.response[c, 0])
                    if self.k > 1:
                        add_column(column, change, &self.proba[c, 0], &self.mix[0])
        return gain

    cdef scores(self, const int64_t[::1] face, const double[::1] move):
        """How the rows' scores change as the coefficients on a face move."""
        cdef double[:, ::1] change = np.zeros((self.k, self.n))
        cdef fl_int i
        with nogil:
            for i in range(face.shape[0]):
                add_column(self.column(face[i] // self.k), move[i], &self.ones[0],
                           &change[face[i] % self.k, 0])
        return change.base

    cdef product(self, const int64_t[::1] face, const double[::1] move):
        change = self.scores(face, move)
        if self.k > 1:
            change -= np.einsum("ci,ci->i", self.proba, change)
        change *= self.weights
        cdef const double[:, ::1] response = change
        cdef double[::1] out = np.empty(face.shape[0])
        cdef fl_int i, j, c
        with nogil:
            for i in range(face.shape[0]):
                j, c = face[i] // self.k, face[i] % self.k
                out[i] = dot_column(self.column(j), &response[c, 0]) + self.ridges[j, c] * move[i]
        return out.base

    cdef double solve_face(self, double enough) except -1:
        """Move the coefficients that are off their kinks, and return about twice the gain."""
        face = np.flatnonzero(self.penalty.face(self.x.base)[0][:self.m + self.fit_intercept])
        cdef const int64_t[::1] at = face.astype(np.int64)
        cdef double[::1] pull = np.empty(len(face)), inverse = np.empty(len(face))
        cdef double[::1] low = np.empty(len(face)), high = np.empty(len(face))
        cdef double size, along, before, gain
        cdef fl_int i, j, c
        cdef Piece piece
        for i in range(at.shape[0]):
            j, c = at[i] // self.k, at[i] % self.k
            piece = piece_towards(self.penalty.term(j, self.m), self.x[j, c], 0)
            low[i], high[i] = piece.lower - self.x[j, c], piece.upper - self.x[j, c]
            pull[i] = -self.slope(self.column(j), j, c) - piece.slope
            inverse[i] = 1 / self.curvature(self.column(j), j, c)
        move, residual, direction = np.zeros(len(face)), np.array(pull), np.multiply(pull, inverse)
        size = dot(residual, direction)
        for _ in range(PRODUCTS):
            change = self.product(at, direction)
            along = dot(direction, change)
            if not along > 0:
                break
            add(move, size / along, direction)
            add(residual, -size / along, change)
            following = residual * inverse
            size, before = dot(residual, following), size
            if size + before * before / along <= enough:
                break
            add(following, size / before, direction)
            direction = following
        for _ in range(HALVINGS):
            change = np.clip(move, low, high)
            gain = 2 * dot(change, pull.base) - dot(change, self.product(at, change))
            if gain > 0:
                self.apply(at, change)
                return gain
            move /= 4
        return 0

    cdef apply(self, const int64_t[::1] face, const double[::1] move):
        cdef fl_int i, j, c
        cdef Term term
        for i in range(face.shape[0]):
            j, c = face[i] // self.k, face[i] % self.k
            term = self.penalty.term(j, self.m)
            self.x[j, c] = clipped(self.x[j, c] + move[i], term.lower, term.upper)
            self.step[j, c] -= move[i]
        change = self.scores(face, move)
        add(self.response.base, 1, change * self.weights)
        if self.k > 1:
            add(self.mix.base, 1, np.einsum("ci,ci->i", self.proba, change))
