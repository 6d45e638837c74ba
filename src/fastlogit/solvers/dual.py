"""Dual coordinate ascent, for wide rows in this process under an L2 penalty: see csrc/dual.h.

It needs few sweeps when rows overlap little or the penalty is strong, whatever the columns look
like, and it ends on an exact duality gap. Otherwise it soon gives up, and L-BFGS takes over.

The dual has no unpenalised intercept. It is treated as one more column, with a penalty about its
own last value, and that anchor moves after each sweep (the proximal point method).
"""

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.vectors import dot
from fastlogit.data.requests import Dual
from fastlogit.objective import Array, Objective, Steps
from fastlogit.solvers.result import Result, Stop

ROUNDING = 1e-14  # of a row's loss and gap in a sweep, however small they are


def ascend(
    objective: Objective,
    intercept: Array,
    centre: Array | None,
    mean_norm: float,
    tol: float,
    max_iter: int,
    report: Callable[[], object],
) -> Steps[Result]:
    """`centre` is taken from dense rows; `mean_norm` is about the mean squared norm of a row."""
    rows, l2, k = objective.rows, objective.penalty.l2, objective.task.n_scores
    n_rows, n_cols = rows.layout[:2]
    coef = np.zeros((n_cols, k) if centre is None else (k, n_cols))
    bias = 0.1 * mean_norm * objective.fit_intercept
    dual = Dual(
        objective.task,
        l2,
        bias,
        centre,
        coef,
        np.pad(intercept, 8)[8:-8],  # on cache lines of its own, as other threads write theirs
        np.empty((n_rows, k)),
        np.full(n_rows, -1.0),
    )
    values: list[float] = []
    gaps: list[float] = []
    stop, blur = Stop.ITERATIONS, ROUNDING * n_rows

    def measure(sums: Array) -> tuple[float, float]:
        value = sums[0] + l2 / 2 * dot(coef, coef)
        return value, (abs(sums[1]) + blur + 30 * bias / l2 * float(sums[2:] @ sums[2:])) / value

    while len(values) < max_iter:
        sums = yield rows, dual
        value, gap = measure(sums)  # of rows as they were met, so about half a sweep ago
        values.append(value)
        gaps.append(sums[1] / value)
        report()
        if not (np.isfinite(gap) and sums[1] > 0 and blur < tol * value / 2):
            break
        if len(gaps) > 5 and gaps[-1] > 0.4 * gaps[-4]:
            break
        if len(gaps) > 1 and gap * np.sqrt(gaps[-1] / gaps[-2]) <= 0.8 * tol:
            dual.negligible = np.inf
            values[-1], gap = measure((yield rows, dual))
            if gap <= tol:
                stop = Stop.CONVERGED
                break
        dual.intercept -= bias / l2 * sums[2:]
        dual.negligible = 0.05 * sums[1] / n_rows
        dual.sweep += 1
    if centre is not None:
        coef, dual.intercept = coef.T, dual.intercept - coef @ centre
    return Result(np.vstack([coef, dual.intercept]), stop, values)
