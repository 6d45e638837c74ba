cimport numpy as cnp

from fastlogit._kernels.core cimport fl_int


cdef class Factor:
    cdef readonly cnp.ndarray lower, scale
    cdef readonly double unexplained, jitter
    cdef readonly bint float32
    cdef fl_int size
    cdef decompose(self, cnp.ndarray matrix)
    cpdef cnp.ndarray solve(self, cnp.ndarray right)
    cpdef drop(self, fl_int j)
    cdef double get(self, cnp.ndarray array, fl_int at) noexcept
    cdef void put(self, cnp.ndarray array, fl_int at, double value) noexcept
