"""Proximal Newton for L1 penalties on many columns (after Yuan, Ho and Lin, 2012).

Each step gathers the columns that are in the model or want to be, on a sample of the rows, and
minimises the quadratic model there by coordinate descent, which needs no Hessian. That crawls on
correlated columns, so if they are few enough their Hessian is formed after all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import TINY
from fastlogit._kernels.coordinates import descend_columns
from fastlogit.objective import Array, Evaluation, Objective, Steps
from fastlogit.rows import sampling
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.line_search import search_line
from fastlogit.solvers.proximal import MAX_PROXIMAL, balance, descent_rate, minimise_model
from fastlogit.solvers.result import Result, Stop

ROUNDING = 1e-14  # a relative rate of descent that is as good as 0
MAX_FILLED = 2**23  # values of a sample, times the scores, that may be made dense
MAX_EFFORT = 16  # the most by which slow progress multiplies the sample and the sweeps


def minimise(
    objective: Objective,
    columns: Columns,
    here: Evaluation,
    tol: float,
    max_iter: int,
    report: Callable[[], object],
) -> Steps[Result]:
    """Stops when a step with no column left out promises under `tol`, and gains dwindle."""
    l1 = objective.penalty.l1
    values: list[float] = []
    stop, n_small, effort, last_rate = Stop.ITERATIONS, 0, 1.0, np.inf
    varying = np.arange(len(here.theta) - 1) if objective.columns is None else objective.columns
    while len(values) < max_iter:
        chosen, complete = _choose(here, l1, columns.variance[varying])
        part = np.append(chosen, -1)
        step = np.zeros_like(here.theta)
        step[part], exact = _newton_step(
            objective, columns, here, part, varying[chosen], effort, tol * here.value / 10
        )
        theta, gradient = here.theta[part], here.gradient[part]
        rate = descent_rate(theta, gradient, step[part], l1)
        # Where a row with huge values dominates the model, the rate is small but not the slopes.
        level = _excess(gradient, theta, l1)[:-1].max(initial=0) <= 30 * tol**0.5 * l1
        small = complete and rate <= (max(tol, ROUNDING) if level else ROUNDING) * here.value
        n_small = n_small + 1 if small else 0
        there = (yield from search_line(objective, here, step, -rate)) if rate > 0 else None
        if there is None and not objective.precise:
            objective.precise = True
            here = yield from objective.evaluate(here.theta)
            continue
        if there is not None:
            here = there
            values.append(here.value)
            report()
        # If rates keep falling threefold, all later steps together gain less than this one.
        falling = (n_small > 1 or rate < last_rate / 10) and rate < last_rate / 3
        settled = small and (falling or rate <= tol / 30 * here.value)
        if settled and effort > 1 and not exact:  # in a crawl, one small rate may be chance
            window = max(3, len(values) // 5)
            settled = len(values) > window and values[-window - 1] - here.value <= tol * here.value
        if there is None or settled:
            stop = Stop.CONVERGED if small else Stop.ROUNDING
            break
        if complete and rate > last_rate / 3 and rate < 1e-2 * here.value:
            effort = min(2 * effort, MAX_EFFORT)  # slow near the optimum: the model is too rough
        last_rate = rate
    return Result(here.theta, stop, values or [here.value])


def _excess(gradient: Array, theta: Array, l1: float) -> Array:
    """The slope that the L1 penalty does not balance. It is 0 at the optimum."""
    return np.where(
        theta == 0, np.maximum(np.abs(gradient) - l1, 0), np.abs(gradient + l1 * np.sign(theta))
    )


def _choose(here: Evaluation, l1: float, variance: Array) -> tuple[Array, bool]:
    """The columns in the model, and as many again that would gain most; and if that is all."""
    k = here.theta.shape[1]  # NumPy is slow to reduce short lines, so few values go that way
    used = np.zeros(len(variance), bool)
    used[np.flatnonzero(here.theta[:-1] != 0) // k] = True
    wanting = np.unique(np.flatnonzero(np.abs(here.gradient[:-1]) > l1) // k)
    wanting = wanting[~used[wanting]]
    room = max(300, int(used.sum()))
    complete = len(wanting) <= room
    if not complete:
        excess = np.abs(here.gradient[wanting]).max(axis=1) - l1
        gain = excess**2 / (variance[wanting] + 1e-300)
        wanting = wanting[np.argpartition(gain, -room)[-room:]]
    used[wanting] = True
    return np.flatnonzero(used), complete


def _newton_step(
    objective: Objective,
    columns: Columns,
    here: Evaluation,
    part: Array,
    kept: Array,
    effort: float,
    enough: float,
) -> tuple[Array, bool]:
    """The step, and whether it is the model's exact minimum."""
    layout, (l1, l2) = objective.rows.layout, objective.penalty
    # Six rows a coefficient make a fair model. A sample of most rows saves nothing over all.
    share = effort * 6 * max(int(np.count_nonzero(here.theta)), len(kept), 200) / layout.n_rows
    samples = objective.rows.sum(
        sampling.gather, here.position, columns.metric, share if share < 0.6 else 1.0, kept
    )
    X = sparse.vstack([X for X, _, _ in samples], "csc") if len(samples) > 1 else samples[0][0]
    proba: Any = None
    weights = np.concatenate([sample[1] for sample in samples])[None]
    if objective.task.n_scores > 1:
        proba = np.concatenate([sample[2] for sample in samples])
        proba = np.ascontiguousarray(
            proba.T if objective.scores is None else proba.T[objective.scores]
        )
        weights = weights * proba

    # Centring fills a column in, which costs little if most rows store it already.
    means = np.zeros(len(kept))
    if objective.fit_intercept:
        pooled = weights.sum(axis=0)
        common = np.flatnonzero(np.diff(X.indptr) > X.shape[0] / 2)
        means[common] = (X.T @ pooled)[common] / (pooled.sum() + 1e-300)
    start = here.theta[part]
    start[-1] = 0
    end = start.copy()
    gradient = centred(here.gradient[part], means[:, None])
    # A rare column whose rows are all near certainty has almost no curvature, and its Newton step
    # would be wild. This damping holds the change in any score to a few units, and it vanishes at
    # the optimum.
    excess = _excess(gradient, start, l1)
    excess[:-1] += min(l1, np.median(excess))
    excess[-1] = np.abs(gradient[-1])
    reach = np.sqrt((columns.variance[kept] + columns.mean[kept] ** 2) / columns.stored[kept])
    reach = np.where(means != 0, np.sqrt(columns.variance[kept]), reach)
    ridges = excess * np.append(reach, 1)[:, None] / 3
    ridges[:-1] += l2
    model = X, means, weights, proba, gradient, end, l1, ridges, objective.fit_intercept
    few = end.size <= (MAX_PROXIMAL if effort > 1 else MAX_PROXIMAL // 8)
    if exact := few and X.shape[0] * end.size <= MAX_FILLED:
        _solve_model(*model)
    else:
        descend_columns(*model, 1e-2 / effort**2, enough, int(200 * effort))
    balance(end[:-1], objective.penalty)
    return uncentre(start - end, means[:, None]), exact


def _solve_model(
    X: Any,
    means: Array,
    weights: Array,
    proba: Array | None,
    gradient: Array,
    x: Array,
    l1: float,
    ridges: Array,
    fit_intercept: bool,
) -> None:
    """Do what `descend_columns` does, through the whole Hessian."""
    lines = np.vstack([X.toarray().T - means[:, None], np.full(X.shape[0], float(fit_intercept))])
    size, k = x.shape
    hessian = np.empty((k, size, k, size))
    if proba is not None:
        left, right = ((side[:, None] * lines).reshape(x.size, -1) for side in (weights, proba))
        hessian, weights = (-left @ right.T).reshape(hessian.shape), weights * (1 - proba)
    for score in range(k):
        hessian[score, :, score] = (weights[score] * lines) @ lines.T
    hessian = hessian.reshape(x.size, -1) + np.diag(ridges.ravel("F") + TINY)
    penalties = np.full(x.shape, l1)
    penalties[-1] = 0
    unit = hessian.diagonal() ** -0.5
    found = minimise_model(
        hessian * unit * unit[:, None],
        gradient.ravel("F") * unit,
        x.ravel("F") / unit,
        penalties.ravel("F") * unit,
    )
    x[:] = (found * unit).reshape(x.shape, order="F")
