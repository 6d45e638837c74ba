"""Copies of some dense rows in C order, for work that would read other layouts slowly."""
cimport numpy as cnp

from fastlogit._kernels.arrays cimport Matrix, empty
from fastlogit._kernels.core cimport fl_int, fl_matrix
from fastlogit._kernels.runtime cimport boundary, chunks_for, reals, run

cnp.import_array()

cdef struct Job:
    fl_matrix *X
    char *out
    fl_int n_chunks, size


cdef int copy_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = job.X.n_rows, d = job.X.n_cols, first = boundary(n, job.n_chunks, chunk)
    return reals(job.size == 4).copy_rows(job.X, first, boundary(n, job.n_chunks, chunk + 1),
                                          job.out + first * d * job.size, d)


def gather_rows(Matrix X not None, bint float32):
    """The visited rows of a dense matrix, as float32 or float64."""
    if X.view.indptr != NULL:
        raise ValueError("Expected dense rows.")
    cdef cnp.ndarray out = empty(X.view.n_rows, X.view.n_cols,
                                 cnp.NPY_FLOAT if float32 else cnp.NPY_DOUBLE)
    cdef double work = 4 * X.work(1)
    cdef Job job = Job(&X.view, out.data, chunks_for(work, X.view.n_rows / 32), 4 if float32 else 8)
    run(copy_chunk, &job, job.n_chunks, work, 0)
    return out
