"""Some columns of some rows, with each column's values side by side."""
import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastlogit._kernels.arrays cimport Matrix, address, empty, raise_faults
from fastlogit._kernels.core cimport FL_BROKEN_CSR, FL_F32, fl_int, fl_integer_at, fl_matrix
from fastlogit._kernels.runtime cimport boundary, chunks_for, reals, run

cnp.import_array()

cdef struct Job:
    fl_matrix X
    fl_int n_kept, n_chunks
    const int32_t *places  # each column's place among the kept ones, or n_kept
    int64_t *cursors  # a line for each chunk: first its counts, then where its next entries go
    int32_t *rows
    double *values


cdef int visit_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    """Count the entries, or copy them if there is room yet. Unwanted ones go to a last column
    that never advances, which saves a branch that could not be predicted."""
    cdef Job job = (<Job *>pointer)[0]
    cdef fl_matrix X = job.X
    cdef int64_t *cursors = job.cursors + chunk * (job.n_kept + 1)
    cdef fl_int i, row, at, place
    for i in range(boundary(X.n_rows, job.n_chunks, chunk),
                   boundary(X.n_rows, job.n_chunks, chunk + 1)):
        if not reals(False).sound_rows(&X, i, i + 1):
            return FL_BROKEN_CSR
        row = X.index[i] if X.index else i
        for at in range(fl_integer_at(X.indptr, X.wide_indices, row),
                        fl_integer_at(X.indptr, X.wide_indices, row + 1)):
            place = job.places[fl_integer_at(X.indices, X.wide_indices, at)]
            if job.rows:
                job.rows[cursors[place]] = i
                job.values[cursors[place]] = (
                    (<float *>X.data)[at] if X.dtype == FL_F32 else (<double *>X.data)[at])
            cursors[place] += place < job.n_kept
    return 0


def gather_columns(Matrix X not None, columns):
    """The values, rows and indptr of a CSC matrix of the given columns."""
    cdef Job job
    if X.view.indptr == NULL or X.view.n_rows >= 2**31:
        raise ValueError("Expected fewer than 2^31 CSR rows.")
    job.X, job.n_kept, job.rows = X.view, len(columns), NULL
    job.n_chunks = chunks_for(X.work(1), min(16, X.n_values() / (64 * job.n_kept + 1)))
    cdef cnp.ndarray places = np.full(X.view.n_cols, job.n_kept, np.int32)
    cdef cnp.ndarray cursors = np.zeros((job.n_chunks, job.n_kept + 1), np.int64)
    places[columns] = np.arange(job.n_kept)
    job.places, job.cursors = <int32_t *>places.data, <int64_t *>cursors.data
    raise_faults(run(visit_chunk, &job, job.n_chunks, X.work(1), 0))

    cursors[:, job.n_kept] = 16  # a cache line for each chunk's unwanted entries
    ends = np.cumsum(cursors.T).reshape(-1, job.n_chunks).T
    cursors[...] = ends - cursors
    indptr = cursors[0].copy()
    cdef cnp.ndarray rows = np.empty(ends.max(), np.int32), values = np.empty(ends.max())
    job.rows, job.values = <int32_t *>rows.data, <double *>values.data
    raise_faults(run(visit_chunk, &job, job.n_chunks, X.work(1), 0))
    return values[:indptr[job.n_kept]], rows[:indptr[job.n_kept]], indptr


cdef enum:
    TILE = 16  # rows that are copied whole, and then dealt out to the columns

cdef struct DenseJob:
    fl_matrix *X
    const int64_t *columns
    fl_int n_kept, n_chunks
    double *lines


cdef int deal_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef DenseJob job = (<DenseJob *>pointer)[0]
    cdef fl_int n = job.X.n_rows, d = job.X.n_cols, first = boundary(n, job.n_chunks, chunk)
    cdef fl_int last = boundary(n, job.n_chunks, chunk + 1), height, i, j
    while first < last:
        height = min(<fl_int>TILE, last - first)
        reals(False).copy_rows(job.X, first, first + height, scratch, d)
        for j in range(job.n_kept):
            for i in range(height):
                job.lines[j * n + first + i] = (<double *>scratch)[i * d + job.columns[j]]
        first += height
    return 0


def gather_lines(Matrix X not None, columns):
    """A line of float64 for each of the given columns of dense rows."""
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols
    if X.view.indptr != NULL:
        raise ValueError("Expected dense rows.")
    cdef cnp.ndarray kept = np.arange(d, dtype=np.int64)[columns]
    cdef cnp.ndarray lines = empty(len(kept), n, cnp.NPY_DOUBLE)
    cdef double work = X.work(1) + 32.0 * n * len(kept)
    cdef DenseJob job = DenseJob(&X.view, <int64_t *>address(kept, cnp.NPY_INT64, 0), len(kept),
                                 chunks_for(work, n / 64), <double *>lines.data)
    run(deal_chunk, &job, job.n_chunks, work, min(<fl_int>TILE, n) * d * sizeof(double))
    return lines
