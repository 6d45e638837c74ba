"""Some columns of some rows, with each column's values side by side."""
import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastlogit._kernels.arrays cimport Matrix, address, empty, raise_faults
from fastlogit._kernels.core cimport FL_BROKEN_CSR, FL_F32, fl_int, fl_integer_at, fl_matrix
from fastlogit._kernels.runtime cimport boundary, chunks_for, reals, run

cnp.import_array()

cdef enum:
    BATCH = 512  # entries that are picked out before they are dealt to their columns

cdef struct Job:
    fl_matrix X
    fl_int n_kept, n_chunks
    const int32_t *places  # each column's place among the kept ones, or -1
    int64_t *cursors  # a line for each chunk: first its counts, then where its next entries go
    int32_t *rows
    double *values

cdef struct Entry:
    int32_t place, row
    fl_int at


cdef inline void deal(const Job *job, int64_t *cursors, const Entry *entries,
                      fl_int n) noexcept nogil:
    cdef fl_int i, to, at
    for i in range(n):
        to, at = cursors[entries[i].place], entries[i].at
        cursors[entries[i].place] += 1
        if job.rows:
            job.rows[to] = entries[i].row
            job.values[to] = (
                (<float *>job.X.data)[at] if job.X.dtype == FL_F32 else (<double *>job.X.data)[at])


cdef int visit_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    """Count the entries, or copy them if there is room yet. Each is written to the batch, which
    advances only for a wanted one: that saves a branch that could not be predicted."""
    cdef Job job = (<Job *>pointer)[0]
    cdef fl_matrix X = job.X
    cdef int64_t *cursors = job.cursors + chunk * job.n_kept
    cdef fl_int first = boundary(X.n_rows, job.n_chunks, chunk), i, row, at, n = 0
    cdef fl_int last = boundary(X.n_rows, job.n_chunks, chunk + 1)
    cdef Entry entries[BATCH]
    cdef int32_t place
    for i in range(first, last):
        if (i - first) % 16 == 0 and not reals(False).sound_rows(&X, i, min(i + 16, last)):
            return FL_BROKEN_CSR
        row = X.index[i] if X.index else i
        for at in range(fl_integer_at(X.indptr, X.wide_indices, row),
                        fl_integer_at(X.indptr, X.wide_indices, row + 1)):
            place = job.places[fl_integer_at(X.indices, X.wide_indices, at)]
            entries[n].place, entries[n].row, entries[n].at = place, i, at
            n += place >= 0
            if n == BATCH:
                deal(&job, cursors, entries, n)
                n = 0
    deal(&job, cursors, entries, n)
    return 0


def gather_columns(Matrix X not None, const int64_t[::1] columns not None):
    """The values, rows and indptr of a CSC matrix of the given columns."""
    cdef Job job
    cdef fl_int m = columns.shape[0], d = X.view.n_cols, j, chunk, count
    if X.view.indptr == NULL or X.view.n_rows >= 2**31:
        raise ValueError("Expected fewer than 2^31 CSR rows.")
    job.X, job.n_kept, job.rows = X.view, m, NULL
    job.n_chunks = chunks_for(X.work(1), min(16, X.n_values() / (64 * m + 1)))
    cdef cnp.ndarray places = empty(1, d, cnp.NPY_INT32)
    cdef cnp.ndarray cursors = np.zeros((job.n_chunks, m), np.int64)
    job.places = <int32_t *>memset(places.data, -1, d * sizeof(int32_t))
    job.cursors = <int64_t *>cursors.data
    for j in range(m):
        if not 0 <= columns[j] < d:
            raise IndexError(f"X has no column {columns[j]}.")
        (<int32_t *>places.data)[columns[j]] = j
    raise_faults(run(visit_chunk, &job, job.n_chunks, X.work(1), 0))

    cdef int64_t[::1] starts = np.zeros(m + 1, np.int64)
    for j in range(m):
        starts[j + 1] = starts[j]
        for chunk in range(job.n_chunks):
            count, job.cursors[chunk * m + j] = job.cursors[chunk * m + j], starts[j + 1]
            starts[j + 1] += count
    cdef cnp.ndarray rows = np.empty(starts[m], np.int32), values = np.empty(starts[m])
    job.rows, job.values = <int32_t *>rows.data, <double *>values.data
    raise_faults(run(visit_chunk, &job, job.n_chunks, X.work(1), 0))
    return values, rows, starts.base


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
