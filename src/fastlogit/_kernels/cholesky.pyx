"""Cholesky factors from LAPACK, of matrices that may be badly scaled or singular."""
from scipy.linalg import blas, lapack

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, sqrt

from fastlogit._kernels.arrays cimport address, empty
from fastlogit._kernels.core cimport fl_int

cnp.import_array()

cdef double tiny = 1e-280  # keeps a Hessian invertible when all curvature has underflowed
TINY = tiny


cdef void scale_square(const double *matrix, const double *scale, fl_int size,
                       cython.floating *out) noexcept nogil:
    cdef fl_int a, b
    for a in range(size):
        for b in range(size):
            out[a * size + b] = <cython.floating>(matrix[a * size + b] * scale[a] * scale[b])


cdef class Factor:
    """The factor of matrix + diag(ridge), scaled to a unit diagonal, with a jitter for rounding.

    `unit` is that scaled form, and `equilibration` what it was scaled by. `units` turns a
    coordinate of the matrix into the caller's, and `scale` is the product of the two.
    """
    cdef public cnp.ndarray unit
    cdef readonly cnp.ndarray lower, equilibration, scale
    # The least share of a column's curvature that the columns before it do not explain.
    cdef readonly double unexplained
    cdef fl_int size
    cdef bint float32
    cdef double jitter

    def __init__(self, matrix, ridge, units, bint float32):
        cdef fl_int size = len(matrix), j
        cdef const double *square = <double *>address(matrix, cnp.NPY_DOUBLE, size * size)
        cdef const double *added = <double *>address(ridge, cnp.NPY_DOUBLE, size)
        cdef const double *given = <double *>address(units, cnp.NPY_DOUBLE, size)
        self.size, self.float32 = size, float32
        self.equilibration, self.scale = empty(2, size, cnp.NPY_DOUBLE)
        cdef double *own = <double *>self.equilibration.data
        for j in range(size):
            own[j] = 1 / sqrt(max(square[j * (size + 1)] + (added[j] if added else 0), tiny))
            (<double *>self.scale.data)[j] = own[j] * (given[j] if given else 1)
        self.unit = self.scaled(matrix)
        self.jitter = 1e-6 if float32 else 1e-15 * sqrt(size)
        while True:
            for j in range(size):
                self.put(self.unit, j * (size + 1), 1 + self.jitter)
            self.lower, failed = self.decompose(self.unit)
            if not failed:
                break
            if self.jitter > 1e30:
                raise FloatingPointError("The Hessian is not finite.")
            self.jitter *= 10
        self.unexplained = self.jitter < 2e-5  # any more would pass for curvature
        for j in range(size):
            self.unexplained = min(self.unexplained, self.get(self.lower, j * (size + 1)) ** 2)

    def solve(self, right):
        """The inverse, in the caller's coordinates, times values that run down the columns."""
        cdef cnp.ndarray out = cnp.PyArray_NewCopy(right, cnp.NPY_CORDER)
        cdef cnp.npy_intp size = self.size
        cdef cnp.ndarray work = cnp.PyArray_EMPTY(1, &size, cnp.PyArray_TYPE(self.lower), 0)
        cdef double *values = <double *>address(out, cnp.NPY_DOUBLE, size)
        cdef const double *scale = <double *>self.scale.data
        cdef double largest = tiny  # which is divided out, so that float32 holds the rest
        if cnp.PyArray_SIZE(out) != size:
            raise ValueError(f"Expected {size} values, but got shape {right.shape}.")
        cdef fl_int n = len(out), k = size // n, j, c
        for c in range(k):
            for j in range(n):
                values[j * k + c] *= scale[c * n + j]
                largest = max(largest, fabs(values[j * k + c]))
        for c in range(k):
            for j in range(n):
                self.put(work, c * n + j, values[j * k + c] / largest)
        substitute = blas.strsv if self.float32 else blas.dtrsv
        for transposed in 0, 1:
            work = substitute(self.lower, work, 1, 0, 1, transposed, 0, 1)
        for c in range(k):
            for j in range(n):
                values[j * k + c] = self.get(work, c * n + j) * largest * scale[c * n + j]
        return out

    def drop(self, fl_int j):
        """Cut coordinate j off from the others, in O(size^2): `solve` then treats it apart.

        Rotations fold its column into those after it (Gill, Golub, Murray and Saunders, 1974).
        Only `lower` changes.
        """
        cdef fl_int size = self.size, a, b
        if self.float32 or not 0 <= j < size:
            raise ValueError(f"Expected a float64 factor, and a coordinate below {size}.")
        cdef double *lower = <double *>self.lower.data  # column after column
        cdef double *loose = lower + j * size
        cdef double *column
        cdef double length, cosine, sine
        for a in range(j + 1, size):
            column = lower + a * size
            length = sqrt(column[a] * column[a] + loose[a] * loose[a])
            cosine, sine = column[a] / length, loose[a] / length
            for b in range(a, size):
                column[b], loose[b] = (cosine * column[b] + sine * loose[b],
                                       cosine * loose[b] - sine * column[b])
        for a in range(size):
            loose[a] = lower[a * size + j] = a == j

    def solve_unit(self, right):
        """The inverse of `unit` times a matrix."""
        largest = abs(right).max() + TINY
        solve = lapack.spotrs if self.float32 else lapack.dpotrs
        return solve(self.lower, right / largest, 1)[0] * largest

    def outweighs(self, matrix):
        """Whether the factored matrix is at least another in every direction, up to rounding."""
        difference = self.unit - self.scaled(matrix)
        difference.ravel()[::self.size + 1] += 3 * self.jitter
        return not self.decompose(difference)[1]

    cdef tuple decompose(self, matrix):
        return (lapack.spotrf if self.float32 else lapack.dpotrf)(matrix.T, 1, 0)

    cdef cnp.ndarray scaled(self, matrix):
        cdef fl_int size = self.size
        cdef const double *square = <double *>address(matrix, cnp.NPY_DOUBLE, size * size)
        cdef cnp.ndarray out = empty(size, size, cnp.NPY_FLOAT if self.float32 else cnp.NPY_DOUBLE)
        if self.float32:
            scale_square(square, <double *>self.equilibration.data, size, <float *>out.data)
        else:
            scale_square(square, <double *>self.equilibration.data, size, <double *>out.data)
        return out

    cdef inline double get(self, cnp.ndarray array, fl_int at) noexcept:
        return (<float *>array.data)[at] if self.float32 else (<double *>array.data)[at]

    cdef inline void put(self, cnp.ndarray array, fl_int at, double value) noexcept:
        if self.float32:
            (<float *>array.data)[at] = <float>value
        else:
            (<double *>array.data)[at] = value
