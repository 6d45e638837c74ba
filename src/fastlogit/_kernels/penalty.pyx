"""The penalty, and its arithmetic on arrays of shape (columns + 1, scores), the intercepts last."""
import numpy as np

from libc.math cimport copysign, sqrt

from fastlogit._kernels.arrays cimport address, empty
from fastlogit._kernels.vectors cimport add_and_dot

cnp.import_array()


cdef inline double *values(cnp.ndarray array, cnp.ndarray like) except NULL:
    return <double *>address(array, cnp.NPY_DOUBLE, cnp.PyArray_SIZE(like))


cdef double fenchel_gap(Term term, double w, double pull, double *shrink) noexcept nogil:
    """R(w) + R*(pull) - w * pull. A pull beyond the domain of R* is taken at its edge, and
    `shrink` is raised to the share of it that has to go."""
    cdef double best = 0
    if fabs(pull) > term.l1 and term.l2 > 0:
        best = copysign(fabs(pull) - term.l1, pull) / term.l2
    elif fabs(pull) > term.l1:
        best = term.upper if pull > 0 else term.lower
        if fabs(best) == INFINITY:
            shrink[0] = max(shrink[0], 1 - term.l1 / fabs(pull))
            best, pull = 0, copysign(term.l1, pull)
    best = clipped(best, term.lower, term.upper)
    return max(0, (w - best) * (term.l2 * (w + best) / 2 - pull) + term.l1 * (fabs(w) - fabs(best)))


cdef class Penalty:
    """l1 * |w| + l2 / 2 * w^2 for w from lower to upper, summed over the coefficients.

    Each of the four is one number, or a (columns, 1) array. Intercepts are free. A penalty is
    `smooth` if it has no L1 part and no bound, and has `any_free` if some column is `free`.
    """

    def __init__(self, l1=0.0, l2=0.0, lower=-INFINITY, upper=INFINITY):
        parts = l1, l2, lower, upper
        self.uniform = not any([cnp.PyArray_Check(part) for part in parts])
        if self.uniform:
            self.shared = Term(l1, l2, lower, upper)
            self.smooth = l1 == 0 and lower == -INFINITY and upper == INFINITY
        else:
            parts = np.array(np.broadcast_arrays(*parts), np.float64).reshape(4, -1, 1)
            self.n_columns = parts.shape[1]
            for i in range(4):
                self.lines[i] = <double *>address(parts[i], cnp.NPY_DOUBLE, 0)
            self.smooth = not parts[0].any() and np.isinf(parts[2:]).all()
        self.l1, self.l2, self.lower, self.upper = parts
        self.any_free = self.free if self.uniform else self.free.any()

    def times(self, factor):
        return Penalty(self.l1 * factor, self.l2 * factor, self.lower, self.upper)

    def on(self, columns):
        """The penalty of some of the columns; of all for None."""
        if self.uniform or columns is None:
            return self
        return Penalty(self.l1[columns], self.l2[columns], self.lower[columns], self.upper[columns])

    @property
    def kinked(self):
        """For each column, or for all: whether it has an L1 part or a bound."""
        return (self.l1 > 0) | (self.lower > -INFINITY) | (self.upper < INFINITY)

    @property
    def free(self):
        """For each column, or for all: whether nothing stops it from growing without end."""
        unbounded = (self.lower == -INFINITY) | (self.upper == INFINITY)
        return (self.l1 == 0) & (self.l2 == 0) & unbounded

    cdef fl_int count(self, cnp.ndarray theta) except -1:
        """The number of columns in theta, which must be the penalty's."""
        if theta.ndim != 2 or not theta.shape[0] or not theta.shape[1] or not (
                self.uniform or theta.shape[0] - 1 == self.n_columns):
            raise ValueError("Expected a line for each of the penalty's columns, and intercepts.")
        return theta.shape[0] - 1

    cdef Term term(self, fl_int j, fl_int d) noexcept nogil:
        if j == d:
            return Term(0, 0, -INFINITY, INFINITY)
        if self.uniform:
            return self.shared
        return Term(self.lines[0][j], self.lines[1][j], self.lines[2][j], self.lines[3][j])

    cpdef double value(self, cnp.ndarray theta) except? -1:
        cdef fl_int d = self.count(theta), k = theta.shape[1], j, at
        cdef double *w = values(theta, theta)
        cdef double total = 0
        cdef Term term
        if self.uniform and self.smooth:
            return self.shared.l2 / 2 * add_and_dot(w, 0, NULL, w, d * k) if self.shared.l2 else 0
        for j in range(d):
            for at in range(j * k, j * k + k):
                if w[at] != 0:
                    term = self.term(j, d)
                    total += (term.l1 + term.l2 / 2 * fabs(w[at])) * fabs(w[at])
        return total

    cpdef add_ridge(self, cnp.ndarray gradient, double factor, cnp.ndarray theta):
        """Add a multiple of the L2 part's gradient at theta, in place."""
        cdef fl_int d = self.count(theta), k = theta.shape[1]
        if not self.uniform:
            gradient[:d] += factor * self.l2 * theta[:d]
        elif self.shared.l2:
            add_and_dot(values(gradient, theta), factor * self.shared.l2, values(theta, theta),
                        NULL, d * k)

    def add_curvature(self, double[:, ::1] matrix not None, fl_int k, bint fit_intercept):
        """Add the L2 part's Hessian for k scores, in place. Fixed intercepts are cut off."""
        cdef fl_int size = matrix.shape[0], d = size // k - 1, at, other
        if matrix.shape[1] != size or d < 0 or not (self.uniform or d == self.n_columns):
            raise ValueError("Expected a square matrix that matches the penalty's columns.")
        for at in range(d * k):
            matrix[at, at] += self.term(at // k, d).l2
        for at in range(size if fit_intercept else d * k, size):
            for other in range(size):
                matrix[at, other] = matrix[other, at] = at == other

    cdef double l1_fall(self, cnp.ndarray theta, cnp.ndarray step) except? -1:
        """How far the L1 part falls as a step is subtracted."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], at
        cdef double *w = values(theta, theta)
        cdef double *s = values(step, theta)
        cdef double total = 0
        for at in range(0 if self.smooth else d * k):
            if s[at] != 0:
                total += self.term(at // k, d).l1 * (
                    copysign(1, w[at]) * s[at] if w[at] * (w[at] - s[at]) > 0
                    else fabs(w[at]) - fabs(w[at] - s[at]))
        return total

    cdef double l1_slope(self, cnp.ndarray theta, cnp.ndarray step) except? -1:
        """The slope of the L1 part on arriving at theta by subtracting a step."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], at
        cdef double *w = values(theta, theta)
        cdef double *s = values(step, theta)
        cdef double total = 0
        for at in range(0 if self.smooth else d * k):
            if s[at] != 0:
                total -= s[at] * piece_towards(self.term(at // k, d), w[at], s[at]).slope
        return total

    cdef double longest(self, cnp.ndarray theta, cnp.ndarray step) except? -1:
        """The multiple of a step, at least 1, at which the first coefficient meets a kink."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], at
        cdef double *w = values(theta, theta)
        cdef double *s = values(step, theta)
        cdef double length = INFINITY
        cdef Piece piece
        for at in range(0 if self.smooth else d * k):
            if s[at] != 0:
                piece = piece_towards(self.term(at // k, d), w[at], -s[at])
                length = min(length, (w[at] - (piece.lower if s[at] > 0 else piece.upper)) / s[at])
        return max(1, length)

    cdef settle(self, cnp.ndarray theta, cnp.ndarray end, cnp.ndarray step):
        """Mend a step's rounding, in place, so that it lands on the kinks that `end` is at."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], at
        cdef double *w = values(theta, theta)
        cdef double *x = values(end, theta)
        cdef double *s = values(step, theta)
        for at in range(d * k):
            if at_kink(self.term(at // k, d), x[at]):
                s[at] = w[at] - x[at]
        return step

    cpdef clip(self, cnp.ndarray theta):
        """Bring theta within the bounds, in place."""
        if not (self.uniform and self.lower == -INFINITY and self.upper == INFINITY):
            np.clip(theta[:self.count(theta)], self.lower, self.upper, out=theta[:len(theta) - 1])

    def levelled(self, gradient, theta):
        """A gradient whose loss's part adds up to 0 over the classes, as only rounding prevents."""
        if theta.shape[1] == 1:
            return gradient
        shared = gradient.mean(axis=1, keepdims=True)
        self.add_ridge(shared, -1, theta.mean(axis=1, keepdims=True))
        return gradient - shared

    def balance(self, theta, step):
        """Add to each column's step, in place, the number that makes the penalty at its end least.

        A softmax does not see that number, so only the penalty curves along it, often by less than
        the rounding of a Hessian. The best one is a median of the points where the penalty bends,
        and of those where its slope between two bends would be 0 (Li and Osher, 2009).
        """
        cdef fl_int d = self.count(theta), k = theta.shape[1]
        if k == 1 or np.isfinite([self.lower, self.upper]).any():
            return
        end, ratio = theta[:d] - step[:d], self.l1 / np.maximum(self.l2, 1e-100 * self.l1 + 1e-300)
        turns = end.mean(axis=1, keepdims=True) + np.arange(-k, k + 1, 2) * (ratio / k)
        turns[:, k // 2:k // 2 + 1] *= (self.l2 > 0) | (self.l1 == 0) | (k % 2 == 1)
        shift = np.partition(np.hstack([end, turns]), k, axis=1)[:, k, None]
        step[:d] = np.where(end == shift, theta[:d], step[:d] + shift)

    def violations(self, cnp.ndarray theta not None, cnp.ndarray gradient not None,
                   double slack=0):
        """For each column, how steeply the objective can fall along one of its coefficients, and
        whether one is off its kinks. `slack` lowers the L1 part by that share."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], j, at
        cdef double *w = values(theta, theta)
        cdef double *slope = values(gradient, theta)
        cdef double[::1] steepest = np.zeros(d)
        cdef cnp.ndarray moving = np.zeros(d, bool)
        cdef Term term
        for j in range(d):
            term = self.term(j, d)
            term.l1 *= 1 - slack
            for at in range(j * k, j * k + k):
                if w[at] != 0 or fabs(slope[at]) > term.l1 or term.l1 == 0:
                    steepest[j] = max(steepest[j], violation(term, w[at], slope[at]))
                    moving.data[j] |= not at_kink(term, w[at])
        return steepest.base, moving

    def face(self, cnp.ndarray theta not None):
        """Which coefficients are off their kinks, and the slope of the L1 part at those."""
        cdef fl_int d = self.count(theta), k = theta.shape[1], at
        cdef double *w = values(theta, theta)
        cdef cnp.ndarray inside = empty(d + 1, k, cnp.NPY_BOOL)
        cdef cnp.ndarray slopes = empty(d + 1, k, cnp.NPY_DOUBLE)
        cdef Term term
        for at in range((d + 1) * k):
            term = self.term(at // k, d)
            inside.data[at] = not at_kink(term, w[at])
            (<double *>slopes.data)[at] = piece_towards(term, w[at], 0).slope
        return inside, slopes

    def fenchel_gaps(self, cnp.ndarray theta not None, cnp.ndarray gradient not None,
                     cnp.ndarray errors=None, cnp.ndarray skipped=None):
        """The sum of R(w) + R*(-v) + w v over the coefficients that are not skipped, at its worst
        within each column's error of v, which is a norm over the classes. `gradient` is v plus
        the L2 part's gradient.

        Also returns the share by which v must shrink for every R* to be finite.
        """
        cdef fl_int d = self.count(theta), k = theta.shape[1], j, at
        cdef double *w = values(theta, theta)
        cdef double *slope = values(gradient, theta)
        cdef double *given = <double *>address(errors, cnp.NPY_DOUBLE, d)
        cdef char *skip = <char *>address(skipped, cnp.NPY_BOOL, d * k)
        cdef double total = 0, shrink = 0, pull, squares, error
        cdef bint counted
        cdef Term term
        for j in range(d):
            term, squares, counted, error = self.term(j, d), 0, False, given[j] if given else 0
            for at in range(j * k, j * k + k):
                pull = term.l2 * w[at] - slope[at]
                if skip and skip[at]:
                    continue
                if self.smooth and term.l2 > 0:
                    squares, counted = squares + slope[at] * slope[at], True
                elif not fabs(pull) + error < INFINITY:
                    return INFINITY, 1
                else:
                    total += max(fenchel_gap(term, w[at], pull - error, &shrink),
                                 fenchel_gap(term, w[at], pull + error, &shrink))
            if counted:
                total += (sqrt(squares) + error) * (sqrt(squares) + error) / (2 * term.l2)
        return total, shrink
