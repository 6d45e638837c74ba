"""Products of X with twice the digits of float64, for sums that cancel: see csrc/compensated.h."""
import numpy as np

cimport numpy as cnp

from fastlogit._kernels.arrays cimport Matrix, address, raise_faults
from fastlogit._kernels.core cimport (
    FL_BROKEN_CSR,
    FL_DUPLICATES,
    FL_F32,
    fl_int,
    fl_integer_at,
    fl_matrix,
)
from fastlogit._kernels.runtime cimport boundary, chunks_for, reals, run

cnp.import_array()

cdef struct Job:
    fl_matrix *X
    fl_int n_scores, n_chunks
    const double *given  # lines of coefficients, or each row's factors
    double *out


cdef struct Row:
    fl_int n
    double *values  # they end with the intercept's 1
    fl_int *columns  # of CSR rows


cdef int read_row(const fl_matrix *X, fl_int i, Row *row) noexcept nogil:
    cdef fl_int source = X.index[i] if X.index else i, start, at
    if X.indptr == NULL:
        reals(False).copy_rows(X, i, i + 1, row.values, X.n_cols)
        row.n, row.values[X.n_cols] = X.n_cols + 1, 1
        return 0
    if not reals(False).sound_rows(X, i, i + 1):
        return FL_BROKEN_CSR
    start = fl_integer_at(X.indptr, X.wide_indices, source)
    row.n = fl_integer_at(X.indptr, X.wide_indices, source + 1) - start + 1
    if row.n > X.n_cols + 1:
        return FL_DUPLICATES
    for at in range(row.n - 1):
        row.columns[at] = fl_integer_at(X.indices, X.wide_indices, start + at)
        row.values[at] = (
            (<float *>X.data)[start + at] if X.dtype == FL_F32 else (<double *>X.data)[start + at])
    row.columns[row.n - 1], row.values[row.n - 1] = X.n_cols, 1
    return 0


cdef int multiply_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = job.X.n_rows, size = job.X.n_cols + 1, k = job.n_scores, i, c, at
    cdef Row row = Row(0, <double *>scratch, <fl_int *>scratch + size)
    cdef double *gathered = <double *>scratch + 2 * size
    cdef const double *line
    cdef int fault
    for i in range(boundary(n, job.n_chunks, chunk), boundary(n, job.n_chunks, chunk + 1)):
        fault = read_row(job.X, i, &row)
        if fault:
            return fault
        for c in range(k):
            line = job.given + c * size
            if job.X.indptr != NULL:
                for at in range(row.n):
                    gathered[at] = line[row.columns[at]]
                line = gathered
            reals(False).compensated_dot(job.out + c * n + i, k * n, row.values, line, row.n)
    return 0


cdef int combine_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = job.X.n_rows, size = job.X.n_cols + 1, k = job.n_scores, i, c, at
    cdef Row row = Row(0, <double *>scratch, <fl_int *>scratch + size)
    cdef double *sums
    cdef double factor
    cdef int fault
    for i in range(boundary(n, job.n_chunks, chunk), boundary(n, job.n_chunks, chunk + 1)):
        fault = read_row(job.X, i, &row)
        if fault:
            return fault
        for c in range(k):
            sums, factor = job.out + (3 * chunk * k + c) * size, job.given[c * n + i]
            if factor == 0:
                continue
            if job.X.indptr == NULL:
                reals(False).compensated_add(sums, k * size, factor, row.values, size)
                continue
            for at in range(row.n):
                reals(False).compensated_add(sums + row.columns[at], k * size, factor,
                                             row.values + at, 1)
    return 0


def logits(Matrix X not None, point not None):
    """The (k, n) scores at a (d + 1, k) point, as three arrays: high, low and size."""
    cdef fl_int n = X.view.n_rows, size = X.view.n_cols + 1, k = point.shape[1]
    cdef cnp.ndarray lines = np.ascontiguousarray(point.T), out = np.empty((3, k, n))
    cdef double work = 8 * k * X.work(1)
    cdef Job job = Job(&X.view, k, chunks_for(work, n / 16),
                       <double *>address(lines, cnp.NPY_DOUBLE, k * size), <double *>out.data)
    raise_faults(run(multiply_chunk, &job, job.n_chunks, work, 3 * size * sizeof(double)))
    return out


def combine_rows(Matrix X not None, factors not None):
    """The sums of the rows, each followed by a 1, times (k, n) factors.

    Returns each chunk's share as (3, k, d + 1) lines: high, low and size.
    """
    cdef fl_int n = X.view.n_rows, size = X.view.n_cols + 1, k = len(factors)
    cdef double work = 8 * k * X.work(1)
    cdef fl_int n_chunks = chunks_for(work, min(64, X.n_values() / (64.0 * size)))
    cdef cnp.ndarray parts = np.zeros((n_chunks, 3, k, size))
    cdef Job job = Job(&X.view, k, n_chunks, <double *>address(factors, cnp.NPY_DOUBLE, k * n),
                       <double *>parts.data)
    raise_faults(run(combine_chunk, &job, n_chunks, work, 2 * size * sizeof(double)))
    return parts
