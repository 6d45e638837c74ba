"""Weighted moments of X: of each column, and of all pairs on a sample of the rows."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from fastlogit._kernels.arrays cimport Matrix, address, column_of, empty, raise_faults
from fastlogit._kernels.core cimport (
    FL_DRAWN,
    fl_inclusion_probability,
    fl_inclusion,
    fl_gram,
    fl_int,
    fl_class_sample,
    fl_padded,
    fl_real_kernels,
    fl_moments,
)
from fastlogit._kernels.runtime cimport MAX_CHUNKS, add_parts, boundary, chunks_for, reals, run

cnp.import_array()

N_DRAWN = FL_DRAWN

cdef enum:
    BAND = 16  # lines of a Gram matrix that one task finishes

cdef struct Job:
    fl_moments moments
    fl_class_sample sample
    const fl_real_kernels *kernels
    fl_int n_rows, n_chunks, size
    double *parts


cdef int moment_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int first = boundary(job.n_rows, job.n_chunks, chunk)
    cdef fl_int last = boundary(job.n_rows, job.n_chunks, chunk + 1)
    cdef double *out = job.parts + chunk * job.size
    memset(out, 0, job.size * sizeof(double))
    if job.sample.drawn:
        job.kernels.class_sample_product(&job.sample, first, last, scratch, out)
        return 0
    return job.kernels.moments(&job.moments, first, last, scratch, out)


cdef cnp.ndarray sum_chunks(Job *job, fl_int n_lines, fl_int width, double work, fl_int scratch):
    job.size = n_lines * width
    cdef cnp.ndarray parts = empty(job.n_chunks * n_lines, width, cnp.NPY_DOUBLE)
    job.parts = <double *>parts.data
    raise_faults(run(moment_chunk, job, job.n_chunks, work, scratch))
    add_parts(job.parts, job.n_chunks, job.size)
    return parts


cdef cnp.ndarray padded_copy(values, fl_int n):
    cdef cnp.ndarray copy = empty(1, fl_padded(n), cnp.NPY_DOUBLE)
    memcpy(copy.data, address(values, cnp.NPY_DOUBLE, n), n * sizeof(double))
    memset(copy.data + n * sizeof(double), 0, (fl_padded(n) - n) * sizeof(double))
    return copy


def column_moments(Matrix X not None, weights, centre, precision=None, cap=None, norms=None):
    """The weighted sums of 1, x - centre and (x - centre)^2 over each column's stored entries.

    Returns three vectors. The first is None for dense rows, where every entry is stored.
    With `precision` and `cap`, the rows' capped squared norms are written to `norms`.
    """
    cdef Job job
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols
    cdef double work = 2 * X.work(1)
    cdef bint sparse = X.view.indptr != NULL
    memset(&job, 0, sizeof(Job))
    if precision is None or cap is None:
        norms = None
    if sparse and d > 4096 and not centre.any():
        centre = None  # which saves a cache miss for each entry
    if not sparse:
        centre = padded_copy(centre, d)
    if norms is not None:
        precision, cap = padded_copy(precision, d), padded_copy(cap, d)
    job.moments.X, job.moments.weights = X.view, column_of(weights, n, 1)
    job.moments.cap = <double *>address(cap, cnp.NPY_DOUBLE, d)
    job.moments.centre = <double *>address(centre, cnp.NPY_DOUBLE, d)
    job.moments.precision = <double *>address(precision, cnp.NPY_DOUBLE, d)
    job.moments.norms = <float *>address(norms, cnp.NPY_FLOAT, n)
    job.kernels, job.n_rows = reals(False), n
    job.n_chunks = chunks_for(work, max(2 * (X.n_values() > 4 * d),
                                        X.n_values() / max(d, 1) / (16 if sparse else 256)))
    scratch = job.kernels.moments_scratch(&job.moments)
    if sparse:
        sums = sum_chunks(&job, d, 4, work, scratch)
        return sums[:d, 0], sums[:d, 1], sums[:d, 2]
    sums = sum_chunks(&job, 2, fl_padded(d), work, scratch)
    return None, sums[0, :d], sums[1, :d]


cdef struct Gram:
    fl_gram problem
    bint float32
    fl_int n_chunks, size, part_bytes
    char *parts  # a lower triangle for each chunk, in the type of the arithmetic
    double *square
    double *units


cdef int gram_chunk(void *pointer, fl_int chunk, char *scratch) noexcept nogil:
    cdef Gram *job = <Gram *>pointer
    cdef fl_int n = job.problem.X.n_rows
    return reals(job.float32).gram(
        &job.problem, boundary(n, job.n_chunks, chunk), boundary(n, job.n_chunks, chunk + 1),
        scratch, memset(job.parts + chunk * job.part_bytes, 0, job.part_bytes))


cdef inline void add_values(double *total, const cython.floating *line, fl_int n) noexcept nogil:
    cdef fl_int j
    for j in range(n):
        total[j] += line[j]


cdef int fill_band(void *pointer, fl_int band, char *_scratch) noexcept nogil:
    """Add up BAND lines of the chunks' triangles, undo their scale, and mirror them."""
    cdef Gram *job = <Gram *>pointer
    cdef fl_int size = job.size, width = fl_padded(size), first = band * BAND, a, b, chunk
    cdef fl_int last = min(size, first + BAND)
    cdef const char *part
    for a in range(first, last):
        memset(job.square + a * size, 0, (a + 1) * sizeof(double))
        for chunk in range(job.n_chunks):
            part = job.parts + chunk * job.part_bytes
            if job.float32:
                add_values(job.square + a * size, <float *>part + a * width, a + 1)
            else:
                add_values(job.square + a * size, <double *>part + a * width, a + 1)
        for b in range(a + 1):
            job.square[a * size + b] *= job.units[a] * job.units[b]
    for b in range(last):
        for a in range(max(first, b + 1), last):
            job.square[b * size + a] = job.square[a * size + b]
    return 0


def gram(Matrix X not None, weights, centre not None, scale not None, columns, bint float32):
    """sum(weight * u u'), where u is x - centre on some rising columns, followed by a 1.

    None means all columns. `scale` brings u near to 1 while it is in float32: see fl_gram.
    """
    cdef Gram job
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols, m = len(centre), size = m + 1, j
    cdef bint sparse = X.view.indptr != NULL
    cdef const int64_t *kept = <int64_t *>address(columns, cnp.NPY_INT64, m)
    cdef cnp.ndarray places = empty(1, d, cnp.NPY_INT32) if sparse else None
    cdef int32_t *place = <int32_t *>address(places, cnp.NPY_INT32, d)
    for j in range(m if kept else 0):
        if not (kept[j - 1] if j else -1) < kept[j] < d:
            raise ValueError(f"Expected rising columns below {d}.")
    if columns is None and m != d:
        raise ValueError(f"Expected a centre for each of {d} columns.")
    if sparse:
        memset(place, -1, d * sizeof(int32_t))
        for j in range(m):
            place[kept[j] if kept else j] = j
    job.problem = fl_gram(
        X.view, <double *>address(weights, cnp.NPY_DOUBLE, n), m, place,
        <double *>address(centre, cnp.NPY_DOUBLE, m), <double *>address(scale, cnp.NPY_DOUBLE, m),
        kept)
    cdef cnp.ndarray units = empty(1, size, cnp.NPY_DOUBLE)
    job.units = <double *>units.data
    for j in range(size):
        job.units[j] = 1 / job.problem.scale[j] if j < m else 1
    cdef double per_row = min(<double>m, X.n_values() / max(n, 1))
    cdef double work = n * per_row * (per_row * (8 if sparse else 0.5 if float32 else 1) + 16)
    job.float32, job.size = float32 and not sparse, size
    job.part_bytes = size * fl_padded(size) * (4 if job.float32 else 8)
    job.n_chunks = chunks_for(
        work, max(2, min(work / (2048.0 if sparse else 256.0), 2.0**24) / size / size))
    cdef cnp.ndarray out = empty(size, size, cnp.NPY_DOUBLE)
    cdef cnp.ndarray parts = empty(1, job.n_chunks * job.part_bytes + 64, cnp.NPY_UINT8)
    job.parts, job.square = parts.data + (-<size_t>parts.data) % 64, <double *>out.data
    raise_faults(run(gram_chunk, &job, job.n_chunks, work,
                     reals(job.float32).gram_scratch(&job.problem)))
    run(fill_band, &job, (size + BAND - 1) // BAND, (job.n_chunks + 4.0) * job.part_bytes, 0)
    return out


def class_sample_product(Matrix X not None, drawn not None, fl_int k, direction, centre not None,
                         scale not None, bint float32):
    """A (d + 1, k) direction times the Hessian of the classes that a pass drew: see class_sample.h.

    Both are for the dense rows (x - centre) * scale. With no direction, it gives the intercepts'
    column of each class's own block.
    """
    cdef Job job
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols, width = fl_padded(d + 1), i
    if X.view.indptr != NULL:
        raise ValueError("Expected dense rows.")
    cdef cnp.ndarray lines = empty(k, width, cnp.NPY_FLOAT if float32 else cnp.NPY_DOUBLE)
    memset(&job, 0, sizeof(Job))
    job.sample = fl_class_sample(
        fl_gram(X.view, NULL, d, NULL, <double *>address(centre, cnp.NPY_DOUBLE, d),
                <double *>address(scale, cnp.NPY_DOUBLE, d), NULL),
        k, <float *>address(drawn, cnp.NPY_FLOAT, 2 * FL_DRAWN * n), NULL)
    if direction is not None:
        lines[:, :d + 1], lines[:, d + 1:], job.sample.direction = direction.T, 0, lines.data
    for i in range(FL_DRAWN * n, 2 * FL_DRAWN * n):
        if not 0 <= job.sample.drawn[i] < k:
            raise ValueError(f"Expected classes below {k}.")
    cdef double work = 16.0 * FL_DRAWN * n * width
    job.kernels, job.n_rows = reals(float32), n
    job.n_chunks = chunks_for(work, max(2, min(FL_DRAWN * n / (200.0 * k), 2.0**24 / k / width)))
    sums = sum_chunks(&job, k, width, work, job.kernels.class_sample_scratch(&job.sample))
    return sums[:k, :d + 1].T


cdef struct Sampling:
    fl_inclusion rule
    fl_int n_rows, n_chunks
    double sums[MAX_CHUNKS][2]
    uint8_t *chosen


cdef int sampling_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    """Sum the inclusion probabilities, or draw the rows once there is room for the result."""
    cdef Sampling *job = <Sampling *>pointer
    cdef fl_int first = boundary(job.n_rows, job.n_chunks, chunk)
    cdef fl_int last = boundary(job.n_rows, job.n_chunks, chunk + 1)
    if job.chosen:
        reals(True).draw_rows(&job.rule, first, last, job.chosen)
    else:
        reals(True).sum_inclusion(&job.rule, first, last, job.sums[chunk])
    return 0


def sample(curvature, norms, double size):
    """About `size` rows, each taken with a probability in proportion to curvature * (norm + 1).

    Returns their positions and their importance weights, which are one over that.
    """
    cdef Sampling job
    cdef fl_int n = len(curvature), chunk, i
    cdef double expected, uncapped, work = 8.0 * n
    cdef cnp.ndarray chosen = empty(1, n, cnp.NPY_BOOL), rows, importance
    job.rule = fl_inclusion(<float *>address(curvature, cnp.NPY_FLOAT, n),
                            <float *>address(norms, cnp.NPY_FLOAT, n), 1e-12)
    job.n_rows, job.n_chunks, job.chosen = n, chunks_for(work, 1e9), NULL
    for _ in range(8):  # Newton's method from below, as the expected size is concave in the rate
        run(sampling_chunk, &job, job.n_chunks, work, 0)
        expected = uncapped = 0
        for chunk in range(job.n_chunks):
            expected += job.sums[chunk][0]
            uncapped += job.sums[chunk][1]
        if not uncapped > 0 or expected > 0.8 * size:
            break
        job.rule.rate = min(1e25, job.rule.rate * (1 + (size - expected) / uncapped))
    job.chosen = <uint8_t *>chosen.data
    run(sampling_chunk, &job, job.n_chunks, work, 0)
    rows = chosen[0].nonzero()[0].astype("int64", copy=False)
    importance = empty(1, rows.shape[0], cnp.NPY_DOUBLE)
    for i in range(rows.shape[0]):
        (<double *>importance.data)[i] = max(
            1, 1.0 / fl_inclusion_probability(&job.rule, (<int64_t *>rows.data)[i]))
    return rows, importance[0]
