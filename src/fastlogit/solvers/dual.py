"""Dual coordinate ascent, for wide rows in this process under an L2 penalty: see csrc/dual.h.

It needs few sweeps when rows overlap little or the penalty is strong, whatever the columns look
like. Otherwise it soon gives up, and the descent loop takes over.

The dual has no unpenalised intercept. It is treated as one more column, with a penalty about its
own last value, and that anchor moves after each sweep (the proximal point method).
"""

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from fastlogit._kernels.centring import centred
from fastlogit._kernels.descent import Evaluation
from fastlogit._kernels.dual import UNVISITED, WARM
from fastlogit._kernels.vectors import dot
from fastlogit.data import sweeps
from fastlogit.data.requests import Array, Dual
from fastlogit.solvers.certificate import Sizes
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.passes import Steps
from fastlogit.solvers.prover import prove_by_intercepts
from fastlogit.solvers.result import Result, Stop

BIAS = 0.1  # the square of the intercept's column, as a share of a row's squared norm
NEGLIGIBLE = 0.05  # of the mean duality gap of a row: one with less is left alone
SLOW = 0.4  # what three sweeps may leave of the gap
FIRST_AIM = 0.5  # of `tol`: the sweeps' own gap at which a proof is first tried
ALIGNED = 0.5  # the least cosine between a start and the coefficients that its residuals imply


class Method(Enum):
    DUAL_ASCENT = "dual ascent"


def ascend(
    objective: Objective,
    columns: Columns,
    intercept: Array,
    start: Array | None,
    sizes: Sizes,
    limits: tuple[float, int],
    report: Callable[[], object],
) -> Steps[Result]:
    """`limits` are tol and max_iter."""
    rows: Any = objective.rows
    (tol, max_iter), l2, k = limits, objective.penalty.l2, objective.targets.n_scores
    n_rows, n_cols = rows.layout[:2]
    centre = sweeps.centre_for(rows, columns.mean * objective.fit_intercept)
    offsets = columns.mean if centre is None else columns.mean - centre
    mean_square = float(columns.variance.sum() + offsets @ offsets)
    dual = Dual(
        objective.targets,
        l2,
        BIAS * mean_square * objective.fit_intercept,
        centre,
        np.zeros((n_cols, k) if centre is None else (k, n_cols)),
        np.pad(intercept, 8)[8:-8],  # on cache lines of its own, as other threads write theirs
        np.empty((n_rows, k)),
        np.full(n_rows, float(UNVISITED)),
    )
    usable = 0 < mean_square < 1e100
    if usable and start is not None:
        _warm_up(dual, objective, (yield from objective.evaluate(start)))
    values: list[float] = []
    gaps: list[float] = []
    aim, effort = FIRST_AIM * tol, 1.0
    while usable and len(values) < max_iter:
        sums = yield rows, dual
        values.append(sums[0] + l2 / 2 * dot(dual.coef, dual.coef))
        gaps.append(sums[1] / values[-1])  # of rows as they were met, so about half a sweep ago
        report()
        if not math.isfinite(gaps[-1]) or (len(gaps) > 5 and gaps[-1] > SLOW * gaps[-4]):
            break
        gap = abs(gaps[-1] * (gaps[-1] / gaps[-2] if len(gaps) > 1 and gaps[-2] else 1))
        if gap <= aim:
            here = yield from objective.evaluate(_point(dual))
            proof = prove_by_intercepts(objective, here, sizes, tol, effort)
            values[-1] = here.value
            if proof.gap <= tol:
                return Result(here.theta, Stop.CONVERGED, values, proof.gap, None, tuple(Method))
            if proof.blurred or not gaps[-1] > 0:
                break
            aim, effort = gap * max(0.7 * tol / proof.gap, 1e-3), 2 * effort
        dual.intercept -= dual.bias / l2 * sums[2:]
        dual.negligible = NEGLIGIBLE * sums[1] / n_rows
        dual.sweep += 1
    return Result(_point(dual), Stop.ITERATIONS, values, methods=tuple(Method))


def _point(dual: Dual) -> Array:
    if dual.centre is None:
        return np.vstack([dual.coef, dual.intercept])
    return np.ascontiguousarray(np.vstack([dual.coef.T, dual.intercept - dual.coef @ dual.centre]))


def _warm_up(dual: Dual, objective: Objective, here: Evaluation) -> None:
    """Take the start's residuals, shrunk so that they imply coefficients as near to its own as
    may be. After a change of C alone, they imply just those."""
    coef, slope = here.theta[:-1], here.gradient
    if dual.centre is not None:
        slope = centred(slope, dual.centre[:, None])
    implied = coef - slope[:-1] / dual.l2
    along, square = dot(coef, implied), dot(implied, implied)
    if not along > ALIGNED * math.sqrt(square * dot(coef, coef)):
        return
    share = min(1.0, along / square)
    rows: Any = objective.rows
    dual.logits[:] = sweeps.logits_towards(rows, dual.targets, here.theta, share)
    dual.coef[:] = share * (implied if dual.centre is None else implied.T)
    dual.intercept[:] = here.theta[-1] + (0 if dual.centre is None else dual.centre @ coef)
    dual.norms[:] = WARM
