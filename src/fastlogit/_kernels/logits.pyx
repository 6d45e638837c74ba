"""Softmax and losses of logits or probabilities that the caller already has."""
cimport numpy as cnp

from fastlogit._kernels.arrays cimport Matrix, Problems, address, column_of
from fastlogit._kernels.core cimport FL_F32, FL_PAD, fl_column, fl_int, fl_matrix, fl_problem
from fastlogit._kernels.runtime cimport MAX_CHUNKS, boundary, chunks_for, reals, run

cnp.import_array()


cdef inline fl_int tile_bytes(fl_int n_lines) noexcept:
    """Room for a tile of n_lines lines: see rows_for_lines in csrc/elementwise.h."""
    return 8 * (2048 + FL_PAD * n_lines)


cdef inline double total_of(double *parts, fl_int n) noexcept:
    cdef double total = 0
    cdef fl_int i
    for i in range(n):
        total += parts[i]
    return total


cdef struct Softmax:
    const char *z
    char *out
    fl_int outer, length, inner, size, n_tasks


cdef int softmax_chunk(void *pointer, fl_int task, char *scratch) noexcept nogil:
    """A task is a range of the outer * inner vectors to normalise."""
    cdef Softmax *job = <Softmax *>pointer
    cdef fl_int first = job.outer * job.inner * task // job.n_tasks, at, n
    cdef fl_int last = job.outer * job.inner * (task + 1) // job.n_tasks
    while first < last:
        at = (first // job.inner * job.length * job.inner + first % job.inner) * job.size
        if job.inner == 1:
            n = last - first
            reals(job.size == 4).softmax(job.z + at, job.out + at, n, job.length, scratch)
        else:
            n = min(last - first, job.inner - first % job.inner)
            reals(job.size == 4).softmax_down(job.z + at, job.out + at, job.length, job.inner, n,
                                              scratch)
        first += n
    return 0


def softmax(cnp.ndarray z not None, int axis):
    """Softmax along an axis, counted from 0, of a C-contiguous float array."""
    cdef int dtype = cnp.NPY_FLOAT if cnp.PyArray_TYPE(z) == cnp.NPY_FLOAT else cnp.NPY_DOUBLE, i
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(z.ndim, z.shape, dtype, 0)
    cdef Softmax job = Softmax(<char *>address(z, dtype, 0), out.data, 1, 1, 1,
                               cnp.PyArray_ITEMSIZE(z), 1)
    for i in range(z.ndim):
        if i < axis:
            job.outer *= z.shape[i]
        elif i > axis:
            job.inner *= z.shape[i]
        else:
            job.length = z.shape[i]
    cdef double work = 4.0 * cnp.PyArray_NBYTES(z)
    job.n_tasks = chunks_for(work, job.outer * job.inner / (1 if job.inner == 1 else 16))
    if work:
        run(softmax_chunk, &job, job.n_tasks, work,
            tile_bytes(min(job.length, 64) if job.inner == 1 else job.length))
    return out


cdef struct LogitLoss:
    fl_matrix *logits
    fl_problem *problem
    double gain
    void *gradient
    fl_int n_chunks
    double losses[MAX_CHUNKS]


cdef int loss_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef LogitLoss *job = <LogitLoss *>pointer
    cdef fl_int n = job.logits.n_rows
    job.losses[chunk] = 0
    reals(job.logits.dtype == FL_F32).logit_loss(
        job.logits, job.problem, boundary(n, job.n_chunks, chunk),
        boundary(n, job.n_chunks, chunk + 1), job.gain, job.gradient, scratch, &job.losses[chunk])
    return 0


def mean_loss(cnp.ndarray logits not None, labels, weights, double weight_scale,
              cnp.ndarray gradient):
    """The mean log loss of (n, k) logits, with weights that average 1 once scaled.

    It is NaN if a label is out of range. `gradient`, unless None, receives the mean's gradient.
    """
    cdef Matrix matrix = Matrix(logits)
    cdef fl_int n = matrix.view.n_rows, k = matrix.view.n_cols
    cdef Problems problems = Problems([(k, labels, -1, weights, weight_scale, None)], matrix)
    cdef int dtype = cnp.NPY_FLOAT if matrix.view.dtype == FL_F32 else cnp.NPY_DOUBLE
    cdef double work = 6.0 * n * k * (4 if dtype == cnp.NPY_FLOAT else 8)
    cdef LogitLoss job
    if k > 1:
        address(logits, dtype, 0)
    job.logits, job.problem, job.gain = &matrix.view, problems.items, 1.0 / n
    job.gradient, job.n_chunks = address(gradient, dtype, n * k), chunks_for(work, n / 16)
    run(loss_chunk, &job, job.n_chunks, work, tile_bytes(k))
    return total_of(job.losses, job.n_chunks) / n


cdef struct Columns:
    fl_column labels, values, weights
    fl_int n, n_chunks
    double results[MAX_CHUNKS][3]


cdef int error_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Columns *job = <Columns *>pointer
    job.results[chunk][0] = reals(job.values.dtype == FL_F32).absolute_error(
        &job.labels, &job.values, &job.weights, boundary(job.n, job.n_chunks, chunk),
        boundary(job.n, job.n_chunks, chunk + 1))
    return 0


cdef int summary_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Columns *job = <Columns *>pointer
    reals(False).sum_and_range(&job.values, boundary(job.n, job.n_chunks, chunk),
                               boundary(job.n, job.n_chunks, chunk + 1), job.results[chunk])
    return 0


def mean_absolute_error(labels, proba, weights, double weight_scale):
    """As mean_loss, for |proba - labels|. It is NaN if either leaves [0, 1]."""
    cdef Columns job
    cdef fl_int chunk
    cdef double total = 0
    job.n = len(proba)
    job.labels, job.values = column_of(labels, job.n, 1), column_of(proba, job.n, 1)
    job.weights = column_of(weights, job.n, weight_scale)
    job.n_chunks = chunks_for(12.0 * job.n, 1e9)
    run(error_chunk, &job, job.n_chunks, 12.0 * job.n, 0)
    for chunk in range(job.n_chunks):
        total += job.results[chunk][0]
    return total / job.n


def sum_and_range(values):
    """The sum, the least and the greatest of a vector. The sum is NaN if any value is."""
    cdef Columns job
    cdef fl_int chunk
    job.n = len(values)
    job.values, job.n_chunks = column_of(values, job.n, 1), chunks_for(8.0 * job.n, 1e9)
    run(summary_chunk, &job, job.n_chunks, 8.0 * job.n, 0)
    total, low, high = job.results[0][0], job.results[0][1], job.results[0][2]
    for chunk in range(1, job.n_chunks):
        total += job.results[chunk][0]
        low, high = min(low, job.results[chunk][1]), max(high, job.results[chunk][2])
    return total, low, high
