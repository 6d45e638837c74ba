"""Moves of the origin, for gradients and steps of shape (columns + 1, scores), the intercepts last.

`means` has a column for each score, or one for all.
"""
cimport numpy as cnp

from fastlogit._kernels.arrays cimport address, empty
from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.runtime cimport reals

cnp.import_array()

cdef struct Move:
    double *coef
    double *intercepts
    const double *means
    fl_int n_columns, n_scores
    bint shared


cdef Move plan(cnp.ndarray array, cnp.ndarray means) except *:
    if array.ndim != 2 or means.ndim != 2 or means.shape[1] not in (1, array.shape[1]):
        raise ValueError("Expected a column of means for each score, or one for all.")
    cdef fl_int n = array.shape[0] - 1, k = array.shape[1]
    cdef double *coef = <double *>address(array, cnp.NPY_DOUBLE, max(k, 1))
    return Move(coef, coef + n * k, <double *>address(means, cnp.NPY_DOUBLE, n * means.shape[1]),
                n, k, means.shape[1] == 1)


def centred(cnp.ndarray gradient not None, cnp.ndarray means not None):
    """The gradient when the intercepts follow the coefficients to keep the score of `means`."""
    gradient = cnp.PyArray_NewCopy(gradient, cnp.NPY_CORDER)
    means = cnp.PyArray_GETCONTIGUOUS(means)
    cdef Move move = plan(gradient, means)
    cdef fl_int k = move.n_scores, j, c
    if k == 1:
        reals(False).add_and_dot(move.coef, -move.intercepts[0], move.means, NULL, move.n_columns)
        return gradient
    for j in range(move.n_columns):
        for c in range(k):
            move.coef[j * k + c] -= move.means[j if move.shared else j * k + c] * move.intercepts[c]
    return gradient


def uncentre(cnp.ndarray step not None, cnp.ndarray means not None):
    """Turn a step in those coordinates into one in the user's, in place if it is contiguous."""
    step, means = cnp.PyArray_GETCONTIGUOUS(step), cnp.PyArray_GETCONTIGUOUS(means)
    cdef Move move = plan(step, means)
    cdef fl_int k = move.n_scores, j, c
    if k == 1:
        move.intercepts[0] -= reals(False).add_and_dot(move.coef, 0, NULL, move.means,
                                                       move.n_columns)
        return step
    for j in range(move.n_columns):
        for c in range(k):
            move.intercepts[c] -= move.means[j if move.shared else j * k + c] * move.coef[j * k + c]
    return step


def level(cnp.ndarray step not None):
    """Take away, in place, what a step adds to all classes alike: it changes no probability."""
    cdef Move move = plan(step, step)
    cdef fl_int k = move.n_scores, j, c
    cdef double mean
    for j in range(move.n_columns + 1 if k > 1 else 0):
        mean = 0
        for c in range(k):
            mean += move.coef[j * k + c]
        mean /= k
        for c in range(k):
            move.coef[j * k + c] -= mean
    return step


def middle(const double[:, :] matrix not None, const double[::1] centre not None, bint is_root,
           bint fit_intercept):
    """The columns' means by curvature, from a Gram matrix about a centre or its triangular root.

    Also returns the share of each column's squares that is due to the centre, and the largest.
    """
    cdef fl_int m = centre.shape[0], size = matrix.shape[1], k = size // (m + 1), i, j, c
    cdef cnp.ndarray means = empty(m, 1, cnp.NPY_DOUBLE), shares = empty(m, 1, cnp.NPY_DOUBLE)
    cdef double total = 0, edge, squares, worst = 0
    if not (is_root or matrix.shape[0] == size):
        raise ValueError("Expected a square matrix.")
    for j in range(m, -1, -1):
        edge, squares = 0, 1e-280
        for c in range(k):
            if not is_root:
                edge += matrix[m * k + c, j * k + c]
                squares += matrix[j * k + c, j * k + c]
            for i in range(min(matrix.shape[0], j * k + c + 1) if is_root else 0):
                edge += matrix[i, j * k + c] * matrix[i, m * k + c]
                squares += matrix[i, j * k + c] * matrix[i, j * k + c]
        if j == m:
            total = squares
            continue
        (<double *>means.data)[j] = centre[j] + edge / total * fit_intercept
        (<double *>shares.data)[j] = edge / total * edge / squares * fit_intercept
        worst = max(worst, (<double *>shares.data)[j])
    return means, shares, worst
