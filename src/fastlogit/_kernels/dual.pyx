"""Sweeps of dual coordinate ascent. A sweep is serial, so threads take separate problems."""
cimport numpy as cnp
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fastlogit._kernels.arrays cimport Matrix, Problems, address, empty, raise_faults
from fastlogit._kernels.core cimport fl_dual, fl_int, fl_padded
from fastlogit._kernels.runtime cimport reals, run

cnp.import_array()

cdef struct Sweep:
    fl_dual dual
    double *sums


cdef int sweep_task(void *sweeps, fl_int task, char *scratch) noexcept nogil:
    cdef Sweep *sweep = <Sweep *>sweeps + task
    return reals(False).dual_sweep(&sweep.dual, scratch, sweep.sums)


def sweep(Matrix X not None, Problems problems not None, list duals not None):
    """Visit the rows of X once for each problem, updating its dual in place: see fl_dual.

    Returns for each the loss, the duality gap, and then each score's sum of residuals.
    """
    cdef fl_int n = X.n_source_rows, d = X.view.n_cols, k, i, widest = 1
    cdef list results = []
    cdef cnp.ndarray sums
    cdef Sweep *sweeps = <Sweep *>malloc(problems.count * sizeof(Sweep))
    if sweeps == NULL:
        raise MemoryError()
    try:
        for i in range(problems.count):
            dual, k = duals[i], problems.items[i].n_scores
            sums, widest = empty(1, 2 + k, cnp.NPY_DOUBLE), max(widest, k)
            memset(sums.data, 0, (2 + k) * sizeof(double))
            results.append(sums[0])
            sweeps[i].sums = <double *>sums.data
            sweeps[i].dual = fl_dual(
                X.view, problems.items + i, dual.l2, dual.bias, dual.negligible,
                <double *>address(dual.centre, cnp.NPY_DOUBLE, d),
                <double *>address(dual.coef, cnp.NPY_DOUBLE, d * k),
                <double *>address(dual.intercept, cnp.NPY_DOUBLE, k),
                <double *>address(dual.logits, cnp.NPY_DOUBLE, n * k),
                <double *>address(dual.norms, cnp.NPY_DOUBLE, n))
        raise_faults(run(sweep_task, sweeps, problems.count, X.work(problems.n_scores),
                         8 * (4 * fl_padded(widest) + (0 if X.view.indptr else d))))
    finally:
        free(sweeps)
    return results
