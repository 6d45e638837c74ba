"""From columns' moments about a centre to their means and scatters."""
cimport numpy as cnp
from libc.math cimport fabs, sqrt

from fastlogit._kernels.arrays cimport empty, raise_faults
from fastlogit._kernels.core cimport FL_NOT_FINITE, fl_int

cnp.import_array()

cdef double underflow = 1e-200  # a sum of squares whose products would not survive
UNDERFLOW = underflow


def describe(double total, const double[:] centre not None, const double[:] stored,
             const double[:] first not None, const double[:] second not None):
    """Each column's weighted mean, sum of squared deviations, centre, share of stored entries and
    norm; and the columns that vary by too little to square, whose scatter is given as 0.

    The new centre is the mean where every row stores the column, and otherwise 0. Raises NotFinite
    unless all values are below about 1e100.
    """
    cdef fl_int d = centre.shape[0], j
    if not (first.shape[0] == second.shape[0] == d and (stored is None or stored.shape[0] == d)):
        raise ValueError(f"Expected the moments of {d} columns.")
    cdef cnp.ndarray lines = empty(5, d, cnp.NPY_DOUBLE)
    cdef double *out = <double *>lines.data
    cdef double share, missing, deviations, squares, mean, scatter
    cdef list faint = []
    for j in range(d):
        share = 1 if stored is None else stored[j] / total
        missing = total * (1 - share) if share < 1 - 1e-9 else 0  # the weight of implicit zeros
        deviations = first[j] - centre[j] * missing
        squares = second[j] + centre[j] * centre[j] * missing
        if not (squares < 1e200 and fabs(centre[j]) < 1e100):
            raise_faults(FL_NOT_FINITE)
        mean = centre[j] + deviations / total
        # Where the difference is lost in rounding, the column must not pass for a constant one.
        scatter = max(squares - deviations / total * deviations, 1e-15 * squares)
        if scatter < underflow and (squares > 0 or deviations != 0):
            scatter = 0
            faint.append(j)
        out[j], out[d + j], out[2 * d + j] = mean, scatter, mean * (share == 1)
        out[3 * d + j], out[4 * d + j] = share, sqrt(scatter + total * mean * mean)
    return lines[0], lines[1], lines[2], lines[3], lines[4], faint
