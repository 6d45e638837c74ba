"""Arithmetic on long float64 vectors, threaded with the same bits at any thread count."""
cimport numpy as cnp

from fastlogit._kernels.arrays cimport address
from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.runtime cimport MAX_CHUNKS, boundary, chunks_for, reals, run

cnp.import_array()

cdef struct Job:
    double *y
    double a
    const double *x
    const double *z
    fl_int n, n_chunks
    double dots[MAX_CHUNKS]


cdef int add_and_dot_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int first = boundary(job.n, job.n_chunks, chunk)
    job.dots[chunk] = reals(False).add_and_dot(
        job.y + first, job.a, job.x + first if job.x else NULL, job.z + first if job.z else NULL,
        boundary(job.n, job.n_chunks, chunk + 1) - first)
    return 0


cdef double add_and_dot(double *y, double a, const double *x, const double *z, fl_int n) except? -1:
    cdef Job job
    cdef fl_int chunk
    job.y, job.a, job.x, job.z, job.n, job.n_chunks = y, a, x, z, n, chunks_for(16.0 * n, 1e9)
    if job.n_chunks == 1:
        return reals(False).add_and_dot(y, a, x, z, n)
    run(add_and_dot_chunk, &job, job.n_chunks, 16.0 * n, 0)
    for chunk in range(1, job.n_chunks):
        job.dots[0] += job.dots[chunk]
    return job.dots[0]


cpdef double add(cnp.ndarray y, double a, x, z=None) except? -1:
    """y += a * x, in place. Returns the dot product of the new y and z, if z is given."""
    cdef fl_int n = cnp.PyArray_SIZE(y)
    return add_and_dot(<double *>address(y, cnp.NPY_DOUBLE, 0), a,
                       <double *>address(x, cnp.NPY_DOUBLE, n),
                       <double *>address(z, cnp.NPY_DOUBLE, n), n)


cpdef double dot(y, z) except? -1:
    """The dot product of two contiguous arrays of the same size."""
    return add(y, 0, None, z)
