"""Sweeps of dual coordinate ascent. A sweep is serial, so threads take separate problems."""
cimport numpy as cnp
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fastlogit._kernels.arrays cimport Matrix, Problems, address, empty, raise_faults
from fastlogit._kernels.core cimport FL_UNVISITED, FL_WARM, fl_dual, fl_int, fl_padded
from fastlogit._kernels.runtime cimport reals, run

cnp.import_array()

UNVISITED, WARM = FL_UNVISITED, FL_WARM

cdef enum:
    MAX_GROUP = 16  # problems: two cache lines of coefficients

cdef struct Job:
    fl_dual *duals
    fl_int n_duals, n_groups


cdef int sweep_group(void *pointer, fl_int group, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int first = job.n_duals * group // job.n_groups
    cdef fl_int last = job.n_duals * (group + 1) // job.n_groups
    return reals(False).dual_sweep(job.duals + first, last - first, scratch)


cdef fl_int count_groups(Matrix X, Problems problems) noexcept:
    """Binary problems on sparse rows share a sweep, if that repays interleaving coefficients."""
    cdef fl_int n_groups = 2
    if (problems.count <= 2 or problems.n_scores > problems.count or X.view.indptr == NULL
            or X.n_values() < 4 * X.view.n_cols):
        return problems.count
    while MAX_GROUP * n_groups < problems.count:
        n_groups *= 2
    return n_groups


def sweep(Matrix X not None, Problems problems not None, list duals not None):
    """Visit the rows of X once for each problem, updating its dual in place: see fl_dual.

    Returns for each the loss, the duality gap, and then each score's sum of residuals.
    """
    cdef fl_int n = X.n_source_rows, d = X.view.n_cols, k, i, size, copies, widest = 1
    cdef list results = []
    cdef cnp.ndarray sums
    cdef Job job = Job(<fl_dual *>malloc(problems.count * sizeof(fl_dual)), problems.count,
                       count_groups(X, problems))
    if job.duals == NULL:
        raise MemoryError()
    try:
        for i in range(problems.count):
            dual, k = duals[i], problems.items[i].n_scores
            sums, widest = empty(1, 10 + k, cnp.NPY_DOUBLE), max(widest, k)  # a cache line apart
            memset(sums.data, 0, (2 + k) * sizeof(double))
            results.append(sums[0, :2 + k])
            job.duals[i] = fl_dual(
                X.view, problems.items + i, dual.l2, dual.bias, dual.negligible,
                <double *>address(dual.centre, cnp.NPY_DOUBLE, d),
                <double *>address(dual.coef, cnp.NPY_DOUBLE, d * k),
                <double *>address(dual.intercept, cnp.NPY_DOUBLE, k),
                <double *>address(dual.logits, cnp.NPY_DOUBLE, n * k),
                <double *>address(dual.norms, cnp.NPY_DOUBLE, n), <double *>sums.data)
        size = (job.n_duals + job.n_groups - 1) // job.n_groups
        copies = size if size > 1 or X.view.indptr == NULL else 0
        raise_faults(run(sweep_group, &job, job.n_groups, X.work(problems.n_scores),
                         8 * (4 * fl_padded(widest * size) + copies * d)))
    finally:
        free(job.duals)
    return results
