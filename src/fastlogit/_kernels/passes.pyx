"""Passes over X: loss and gradient, and prediction."""
cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fastlogit._kernels cimport core
from fastlogit._kernels.arrays cimport Matrix, Problems, address, empty, raise_faults
from fastlogit._kernels.core cimport (
    fl_int,
    fl_link,
    fl_padded,
    fl_pass,
    fl_real_kernels,
    fl_sums,
)
from fastlogit._kernels.runtime cimport add_parts, boundary, chunks_for, reals, run, threads_for

cnp.import_array()

cpdef enum Link:
    SCORES = core.FL_SCORES
    BINARY = core.FL_BINARY
    EACH = core.FL_EACH
    SOFTMAX = core.FL_SOFTMAX
    NORMALISED = core.FL_NORMALISED
    ARGMAX = core.FL_ARGMAX

cdef struct Job:
    fl_pass scores
    const fl_real_kernels *kernels
    # Each chunk has its own sums. Each group of consecutive chunks has its own gradient.
    fl_int n_chunks, n_groups, n_stripes, gradient_size
    fl_sums *sums
    double *out
    fl_link link
    bint logarithm


cdef void pack_lines(cnp.ndarray coef, cython.floating *out) noexcept:
    cdef fl_int d = coef.shape[1], width = fl_padded(d), stride = coef.strides[1] // 8, c, j
    cdef const double *line
    for c in range(coef.shape[0]):
        line = <double *>(coef.data + c * coef.strides[0])
        for j in range(d):
            out[c * width + j] = <cython.floating>line[j * stride]
        for j in range(d, width):
            out[c * width + j] = 0


cdef set_up(Job *job, Matrix X, coef, intercept, bint float32):
    """Lay out (k, d) coefficients as the core wants them. The caller keeps the result alive."""
    cdef cnp.ndarray given = cnp.PyArray_FROM_OTF(coef, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_ALIGNED)
    cdef cnp.ndarray packed
    cdef cnp.ndarray offsets = cnp.PyArray_FROM_OTF(intercept, cnp.NPY_DOUBLE,
                                                    cnp.NPY_ARRAY_CARRAY_RO)
    cdef fl_int d = X.view.n_cols, width = fl_padded(d), k = cnp.PyArray_SIZE(offsets)
    if given.ndim != 2 or given.shape[0] != k or given.shape[1] != d or k == 0:
        raise ValueError(
            f"The coefficients have shape {(<object>given).shape}, but {k} intercept(s) and {d} "
            f"features need shape ({k}, {d})."
        )
    memset(job, 0, sizeof(Job))
    if X.view.indptr != NULL:
        packed = cnp.PyArray_FROM_OTF(given, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_FARRAY_RO)
        job.scores.coef = packed.data
    else:
        packed = empty(1, k * width + 16, cnp.NPY_FLOAT if float32 else cnp.NPY_DOUBLE)
        job.scores.coef = packed.data + (-<size_t>packed.data) % 64
        if float32:
            pack_lines(given, <float *>job.scores.coef)
        else:
            pack_lines(given, <double *>job.scores.coef)
    job.kernels = reals(float32 and X.view.indptr == NULL)
    job.scores.X, job.scores.n_scores, job.scores.intercept = X.view, k, <double *>offsets.data
    return packed, offsets


cdef fl_int scratch_size(const Job *job) noexcept nogil:
    return job.kernels.pass_scratch(&job.scores)


cdef int sum_chunk(Job *job, fl_int chunk, char *scratch, double *gradient) noexcept nogil:
    cdef fl_int n = job.scores.X.n_rows
    cdef fl_sums *sums = job.sums + chunk * job.scores.n_scores
    # Neighbouring chunks' sums share cache lines, so they are gathered in the scratch first.
    cdef fl_sums *own = <fl_sums *>(scratch + scratch_size(job))
    cdef fl_int first = boundary(n, job.n_chunks, chunk), c
    cdef fl_int last = boundary(n, job.n_chunks, chunk + 1)
    memset(own, 0, job.scores.n_scores * sizeof(fl_sums))
    cdef int faults = job.kernels.accumulate(&job.scores, first, last, scratch, own, gradient)
    for c in range(job.scores.n_scores):
        sums[c] = own[c]
    return faults


cdef int forward_chunk(void *job, fl_int chunk, char *scratch) noexcept nogil:
    return sum_chunk(<Job *>job, chunk, scratch, NULL)


cdef int fused_group(void *pointer, fl_int group, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef double *gradient = job.out + group * job.gradient_size
    cdef fl_int chunk, per_group = job.n_chunks // job.n_groups
    cdef int faults = 0
    memset(gradient, 0, job.gradient_size * sizeof(double))
    for chunk in range(group * per_group, (group + 1) * per_group):
        faults |= sum_chunk(job, chunk, scratch, gradient)
    return faults


cdef int scatter_stripe(void *pointer, fl_int task, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int group = task // job.n_stripes, stripe = task % job.n_stripes
    cdef fl_int n = job.scores.X.n_rows, d = job.scores.X.n_cols, k = job.scores.n_scores
    cdef fl_int first = boundary(d, job.n_stripes, stripe)
    cdef fl_int last = boundary(d, job.n_stripes, stripe + 1)
    cdef double *gradient = job.out + group * job.gradient_size
    memset(gradient + first * k, 0, (last - first) * k * sizeof(double))
    job.kernels.scatter(&job.scores, boundary(n, job.n_groups, group),
                        boundary(n, job.n_groups, group + 1), first, last, gradient)
    return 0


cdef cnp.ndarray sparse_gradient(Job *job, Matrix X, double work, fl_int scratch):
    """Wide data affords few copies of the gradient. With more threads than copies, residuals are
    found first, and each copy is then shared out in stripes of columns. A column gets its terms
    in the same order either way."""
    cdef fl_int d = X.view.n_cols, k = job.scores.n_scores
    cdef cnp.ndarray residuals
    job.gradient_size = (d + 1) * k
    cdef double filled = X.n_values() / (<double>d * k)
    job.n_groups = chunks_for(work, min(<double>job.n_chunks, max(filled / 8, 2 * (filled > 1))))
    cdef cnp.ndarray parts = empty(job.n_groups * (d + 1), k, cnp.NPY_DOUBLE)
    job.out = <double *>parts.data
    job.n_stripes = threads_for(work) // job.n_groups
    if job.n_stripes < 2:
        raise_faults(run(fused_group, job, job.n_groups, work, scratch))
    else:
        residuals = empty(X.view.n_rows, k, cnp.NPY_DOUBLE)
        job.scores.residuals = <double *>residuals.data
        raise_faults(run(forward_chunk, job, job.n_chunks, work, scratch))
        run(scatter_stripe, job, job.n_groups * job.n_stripes, work, 0)
        parts[d::d + 1] = 0
    add_parts(job.out, job.n_groups, job.gradient_size)
    return parts[:d + 1].copy() if job.n_groups > 1 else parts


cdef cnp.ndarray dense_gradient(Job *job, Matrix X, double work, fl_int scratch):
    cdef fl_int d = X.view.n_cols, k = job.scores.n_scores, width = fl_padded(d), c, j
    job.gradient_size, job.n_groups = k * width, job.n_chunks
    cdef cnp.ndarray parts = empty(1, job.n_groups * job.gradient_size + 8, cnp.NPY_DOUBLE)
    cdef cnp.ndarray gradient = empty(d + 1, k, cnp.NPY_DOUBLE)
    job.out = <double *>(parts.data + (-<size_t>parts.data) % 64)
    run(fused_group, job, job.n_groups, work, scratch)
    add_parts(job.out, job.n_groups, job.gradient_size)
    for j in range(d):
        for c in range(k):
            (<double *>gradient.data)[j * k + c] = job.out[c * width + j]
    return gradient


def evaluate(Matrix X not None, Problems problems not None, coef, intercept, bint float32,
             bint with_gradient=True):
    """Sum the problems' weighted losses over the rows, at (k, d) coefficients.

    Returns a (k, 3) array of fl_sums and the (d + 1, k) gradient, with the intercepts' last.
    `float32` does the arithmetic of dense rows in that type.
    """
    cdef Job job
    cdef cnp.ndarray gradient = None
    _alive = set_up(&job, X, coef, intercept, float32)
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols, k = job.scores.n_scores, c
    if problems.n_scores != k:
        raise ValueError(f"Expected {problems.n_scores} rows of coefficients, but got {k}.")
    job.scores.problems, job.scores.n_problems = problems.items, problems.count

    # A dense chunk needs enough rows to repay a gradient of its own, and all must fit in 128 MB.
    cdef double work = X.work(k), limit = n / 64
    if X.view.indptr == NULL:
        limit = n / (2048 if X.view.row_stride < X.view.col_stride else 256 if k == 1 else 1024)
        limit = min(max(limit, min(4, n / 32)), max(2, 2.0**24 / k / max(d, 1)))
    job.n_chunks = chunks_for(work, limit)
    cdef cnp.ndarray sums = empty(job.n_chunks * k, 3, cnp.NPY_DOUBLE)
    cdef fl_int scratch = scratch_size(&job) + k * sizeof(fl_sums)
    job.sums = <fl_sums *>sums.data
    if not with_gradient:
        raise_faults(run(forward_chunk, &job, job.n_chunks, work, scratch))
    elif X.view.indptr == NULL:
        gradient = dense_gradient(&job, X, work, scratch)
    else:
        gradient = sparse_gradient(&job, X, work, scratch)
    add_parts(<double *>sums.data, job.n_chunks, 3 * k)
    for c in range(k if with_gradient else 0):
        (<double *>gradient.data)[d * k + c] = job.sums[c].residual
    return sums[:k], gradient


cpdef tuple specify(targets, labels, weights, kept):
    """The tuple that describes some `Targets` to `Problems`."""
    n_scores, label, positive, weight = targets[:4]
    return n_scores, labels[label], positive, weights[weight], 1.0, kept


def evaluate_at(Matrix X not None, labels, weights, positions, int loss, bint with_gradient,
                bint keep):
    """`evaluate` at some `Position`s side by side, and what each has kept of the rows."""
    cdef list specs = [], kept = [], points = []
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols
    cdef int detail
    cdef bint float32 = True
    for position in positions:
        targets, detail = position.targets, position.detail
        if keep:
            kept.append((empty(1 if detail else targets[0], n, cnp.NPY_FLOAT),
                         empty(2 * core.FL_DRAWN, n, cnp.NPY_FLOAT) if detail == 2 else None))
        specs.append(specify(targets, labels, weights, kept[len(kept) - 1] if keep else None))
        points.append(position.point)
        float32 &= not position.precision
    point = points[0] if len(points) == 1 else cnp.PyArray_Concatenate(points, 1)
    problems = Problems(specs, X, loss)
    return evaluate(X, problems, point[:d].T, point[d], float32, with_gradient), kept


cdef int combine_group(void *pointer, fl_int group, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = job.scores.X.n_rows
    if not job.kernels.sound_rows(&job.scores.X, boundary(n, job.n_groups, group),
                                  boundary(n, job.n_groups, group + 1)):
        return core.FL_BROKEN_CSR
    return scatter_stripe(job, group, scratch)


def combine_rows(Matrix X not None, cnp.ndarray factors not None):
    """X.T @ factors, for CSR rows and a contiguous (n, k) array."""
    cdef Job job
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols
    if X.view.indptr == NULL or factors.ndim != 2:
        raise ValueError("Expected CSR rows and a matrix of factors.")
    cdef fl_int k = factors.shape[1]
    job.scores.X, job.scores.n_scores, job.kernels = X.view, k, reals(False)
    job.scores.residuals = <double *>address(factors, cnp.NPY_DOUBLE, n * k)
    job.gradient_size, job.n_stripes = d * k, 1
    job.n_groups = chunks_for(X.work(k), min(n / 16, X.n_values() / (4.0 * d * k)))
    cdef cnp.ndarray parts = empty(job.n_groups * d, k, cnp.NPY_DOUBLE)
    job.out = <double *>parts.data
    raise_faults(run(combine_group, &job, job.n_groups, X.work(k), 0))
    add_parts(job.out, job.n_groups, job.gradient_size)
    return parts[:d]


cdef int predict_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = job.scores.X.n_rows, first = boundary(n, job.n_chunks, chunk)
    cdef fl_int last = boundary(n, job.n_chunks, chunk + 1)
    return job.kernels.predict(&job.scores, job.link, job.logarithm, first, last, scratch, job.out)


def predict(Matrix X not None, coef, intercept, Link link, bint logarithm=False):
    """One line of float64 predictions a row. Raises NotFinite if a score is not finite."""
    cdef Job job
    _alive = set_up(&job, X, coef, intercept, False)
    cdef fl_int n = X.view.n_rows, k = job.scores.n_scores
    if link == BINARY and k != 1:
        raise ValueError(f"Two classes need one row of coefficients, but there are {k}.")
    cdef cnp.ndarray out = empty(n, 2 if link == BINARY else 1 if link == ARGMAX else k,
                                 cnp.NPY_DOUBLE)
    cdef double work = X.work(k)
    job.link, job.logarithm = <fl_link>link, logarithm
    job.out, job.n_chunks = <double *>address(out, cnp.NPY_DOUBLE, 0), chunks_for(work, n / 16)
    raise_faults(run(predict_chunk, &job, job.n_chunks, work, scratch_size(&job)))
    return out
