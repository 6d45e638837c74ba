cimport numpy as cnp
from libc.math cimport INFINITY, fabs

from fastlogit._kernels.core cimport fl_int

# One column's l1 * |w| + l2 / 2 * w^2, for w from lower to upper.
cdef struct Term:
    double l1, l2, lower, upper

# A stretch on which a term has no kink, and the slope of its L1 part there.
cdef struct Piece:
    double lower, upper, slope


cdef class Penalty:
    cdef readonly object l1, l2, lower, upper
    cdef readonly bint uniform, smooth, any_free
    cdef Term shared
    cdef const double *lines[4]
    cdef fl_int n_columns
    cdef fl_int count(self, cnp.ndarray theta) except -1
    cdef Term term(self, fl_int j, fl_int d) noexcept nogil
    cpdef double value(self, cnp.ndarray theta) except? -1
    cpdef add_ridge(self, cnp.ndarray gradient, double factor, cnp.ndarray theta)
    cdef double l1_fall(self, cnp.ndarray theta, cnp.ndarray step) except? -1
    cdef double l1_slope(self, cnp.ndarray theta, cnp.ndarray step) except? -1
    cdef double longest(self, cnp.ndarray theta, cnp.ndarray step) except? -1
    cdef settle(self, cnp.ndarray theta, cnp.ndarray end, cnp.ndarray step)
    cpdef clip(self, cnp.ndarray theta)


cdef inline double clipped(double x, double lower, double upper) noexcept nogil:
    return lower if x < lower else upper if x > upper else x


cdef inline bint at_kink(Term term, double x) noexcept nogil:
    return (x == 0 and term.l1 > 0) or x <= term.lower or x >= term.upper


cdef inline Piece piece_towards(Term term, double x, double direction) noexcept nogil:
    """The piece that x is in, or that it enters as it moves in a direction."""
    if term.l1 == 0:
        return Piece(term.lower, term.upper, 0)
    if x > 0 or (x == 0 and direction > 0):
        return Piece(max(term.lower, 0), term.upper, term.l1)
    return Piece(term.lower, min(term.upper, 0), -term.l1)


cdef inline double violation(Term term, double x, double slope) noexcept nogil:
    """How steeply the objective can fall as x moves, given the smooth part's slope."""
    cdef double up = -slope - piece_towards(term, x, 1).slope if x < term.upper else -INFINITY
    cdef double down = slope + piece_towards(term, x, -1).slope if x > term.lower else -INFINITY
    return max(up, down, 0)


cdef inline double best_change(Term term, double *x, double slope, double curvature) noexcept nogil:
    """Move x to the minimum of a parabola plus the L1 part, within the bounds.

    The change is returned exactly, even if it is too small for x to show.
    """
    cdef double pull = x[0] * curvature - slope, change = -x[0], end = 0
    if fabs(pull) > term.l1 or term.l1 == 0:
        change = -(slope + (term.l1 if pull > 0 else -term.l1)) / curvature
        end = x[0] + change
    if not term.lower <= end <= term.upper:
        end = clipped(end, term.lower, term.upper)
        change = end - x[0]
    x[0] = end
    return change
