cimport numpy as cnp

from fastlogit._kernels.core cimport fl_column, fl_int, fl_matrix, fl_problem


cdef class Matrix:
    cdef fl_matrix view
    cdef readonly object source, index
    cdef fl_int n_source_rows
    cdef double n_visited
    cdef object buffers
    cpdef double n_values(self) noexcept
    cpdef double work(self, fl_int n_scores) noexcept


cdef class Problems:
    cdef fl_problem *items
    cdef fl_int count, n_scores
    cdef object buffers


cdef fl_column column_of(values, fl_int length, double scale) except *
cdef void *address(cnp.ndarray array, int dtype, fl_int size) except? NULL
cdef cnp.ndarray empty(fl_int n_rows, fl_int n_cols, int dtype)
cdef int raise_faults(int faults) except -1
