cimport numpy as cnp

from fastlogit._kernels.core cimport fl_int


cdef double add_and_dot(double *y, double a, const double *x, const double *z, fl_int n) except? -1
cpdef double add(cnp.ndarray y, double a, x, z=*) except? -1
cpdef double dot(y, z) except? -1
