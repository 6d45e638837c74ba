"""Triangular factors from LAPACK, of matrices that may be badly scaled or singular."""
import numpy as np
from scipy.linalg import blas, lapack

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt

from fastlogit._kernels.arrays cimport address, empty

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
    """The Cholesky factor `lower` of a matrix that `scale` has brought to a unit diagonal.

    `jitter` is added to that diagonal, to outweigh rounding. `unexplained` is the least share of a
    column's curvature that the columns before it do not explain.

    With `is_root`, the matrix is given as A for A'A, and is factored by QR. That keeps twice as
    many digits.
    """

    def __init__(self, cnp.ndarray matrix not None, bint float32=False, bint is_root=False):
        cdef fl_int size = matrix.shape[1] if matrix.ndim == 2 else 0, j
        if not size or not (is_root or len(matrix) == size) or (is_root and float32):
            raise ValueError("Expected a square matrix, or a root in float64.")
        self.size, self.float32 = size, float32
        if is_root:
            self.scale = 1 / np.sqrt(np.maximum(np.einsum("ij,ij->j", matrix, matrix), tiny))
            self.jitter = size * DBL_EPSILON**2
            floor = np.diag(np.full(size, sqrt(self.jitter)))
            upper = lapack.dtpqrt(0, min(size, 32), floor, matrix * self.scale)[0]
            self.lower = np.asfortranarray(upper.T * np.sign(upper.diagonal()))
        else:
            self.decompose(matrix)
        self.unexplained = self.jitter < 2e-5  # any more would pass for curvature
        for j in range(size):
            self.unexplained = min(self.unexplained, self.get(self.lower, j * (size + 1)) ** 2)

    cdef decompose(self, cnp.ndarray matrix):
        cdef fl_int size = self.size, j
        cdef cnp.npy_intp length = size
        cdef const double *square = <double *>address(matrix, cnp.NPY_DOUBLE, size * size)
        cdef cnp.ndarray unit = empty(size, size, cnp.NPY_FLOAT if self.float32 else cnp.NPY_DOUBLE)
        self.scale = cnp.PyArray_EMPTY(1, &length, cnp.NPY_DOUBLE, 0)
        cdef double *scale = <double *>self.scale.data
        for j in range(size):
            scale[j] = 1 / sqrt(max(square[j * (size + 1)], tiny))
        self.jitter = 1e-6 if self.float32 else 1e-15 * sqrt(size)
        while self.jitter < 1e30:
            if self.float32:
                scale_square(square, scale, size, <float *>unit.data)
            else:
                scale_square(square, scale, size, <double *>unit.data)
            for j in range(size):
                self.put(unit, j * (size + 1), 1 + self.jitter)
            self.lower, failed = (lapack.spotrf if self.float32 else lapack.dpotrf)(unit.T, 1, 1, 1)
            if not failed:
                return
            self.jitter *= 10
        raise FloatingPointError("The Hessian is not finite.")

    cpdef cnp.ndarray solve(self, cnp.ndarray right):
        """The inverse times an array of any shape that has a value for each coordinate."""
        cdef cnp.ndarray out = cnp.PyArray_NewCopy(right, cnp.NPY_CORDER)
        cdef cnp.npy_intp size = self.size, j
        cdef cnp.ndarray work = cnp.PyArray_EMPTY(1, &size, cnp.PyArray_TYPE(self.lower), 0)
        cdef double *values = <double *>address(out, cnp.NPY_DOUBLE, size)
        cdef const double *scale = <double *>self.scale.data
        cdef double largest = tiny  # which is divided out, so that float32 holds the rest
        for j in range(size):
            largest = max(largest, fabs(values[j] * scale[j]))
        for j in range(size):
            self.put(work, j, values[j] * scale[j] / largest)
        substitute = blas.strsv if self.float32 else blas.dtrsv
        for transposed in 0, 1:
            work = substitute(self.lower, work, 1, 0, 1, transposed, 0, 1)
        for j in range(size):
            values[j] = self.get(work, j) * largest * scale[j]
        return out

    cpdef drop(self, fl_int j):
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
        """The inverse of the scaled matrix times a matrix."""
        largest = abs(right).max() + TINY
        solve = lapack.spotrs if self.float32 else lapack.dpotrs
        return solve(self.lower, right / largest, 1)[0] * largest

    def inverse(self):
        """That of `lower`."""
        return (lapack.strtri if self.float32 else lapack.dtrtri)(self.lower, 1)[0]

    cdef double get(self, cnp.ndarray array, fl_int at) noexcept:
        return (<float *>array.data)[at] if self.float32 else (<double *>array.data)[at]

    cdef void put(self, cnp.ndarray array, fl_int at, double value) noexcept:
        if self.float32:
            (<float *>array.data)[at] = <float>value
        else:
            (<double *>array.data)[at] = value
