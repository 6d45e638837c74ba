"""The quadratic model of an objective on some columns, and its minimum under an L1 penalty.

Coordinate descent needs no Hessian. It crawls on correlated columns, so if they are few enough
their Hessian is formed after all.
"""

import math
from typing import Any

import numpy as np

from fastlogit._kernels import moments
from fastlogit._kernels.arrays import Matrix
from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import TINY
from fastlogit._kernels.coordinates import descend_columns
from fastlogit.data import sampling
from fastlogit.data.gathered import Sample, stack_and_centre
from fastlogit.objective import Array, Evaluation, Objective
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.proximal import MAX_HESSIAN, MAX_PROXIMAL, balance, minimise_model

MAX_FILLED = 2**23  # values of a sample, times the scores, that may be made dense


def excess_slope(gradient: Array, theta: Array, l1: float) -> Array:
    """The slope that the L1 penalty does not balance. It is 0 at the optimum."""
    return np.where(
        theta == 0, np.maximum(np.abs(gradient) - l1, 0), np.abs(gradient + l1 * np.sign(theta))
    )


def newton_step(
    objective: Objective,
    columns: Columns,
    here: Evaluation,
    part: Array,
    kept: Array,
    share: float,
    effort: float,
    enough: float,
) -> tuple[Array, bool]:
    """The step, and whether it is the model's exact minimum."""
    l1, l2 = objective.penalty
    samples = objective.rows.sum(sampling.gather, here.position, columns.metric, share, kept)
    proba: Any = None
    weights = np.concatenate([sample[1] for sample in samples])[None]
    if objective.task.n_scores > 1:
        proba = np.concatenate([sample[2] for sample in samples])
        proba = np.ascontiguousarray(
            proba.T if objective.scores is None else proba.T[objective.scores]
        )
        weights = weights * proba

    pooled = weights.sum(axis=0) * objective.fit_intercept
    sample, means = stack_and_centre([X for X, _, _ in samples], pooled / (pooled.sum() + 1e-300))
    start = here.theta[part]
    start[-1] = 0
    end = start.copy()
    gradient = centred(here.gradient[part], means[:, None])
    # A rare column whose rows are all near certainty has almost no curvature, and its Newton step
    # would be wild. This damping holds the change in any score to a few units, and it vanishes at
    # the optimum.
    excess = excess_slope(gradient, start, l1)
    excess[:-1] += min(l1, np.median(excess))
    excess[-1] = np.abs(gradient[-1])
    reach = np.sqrt((columns.variance[kept] + columns.mean[kept] ** 2) / columns.stored[kept])
    reach = np.where(means != 0, np.sqrt(columns.variance[kept]), reach)
    ridges = excess * np.append(reach, 1)[:, None] / 3
    ridges[:-1] += l2
    model = weights, proba, gradient, end, l1, ridges, objective.fit_intercept
    if exact := _is_worth_a_hessian(sample, end.shape, effort > 1):
        _solve_model(sample, *model)
    else:
        X, filled, full = sample
        descend_columns(X, filled, full, *model, 1e-2 / effort**2, enough, int(200 * effort))
    balance(end[:-1], objective.penalty)
    return uncentre(start - end, means[:, None]), exact


def _is_worth_a_hessian(sample: Sample, shape: tuple[int, ...], crawling: bool) -> bool:
    size, (n_rows, n_columns) = math.prod(shape), sample.X.shape
    if not n_columns:
        return False
    # On dense columns of one score, it costs only a few dozen sweeps.
    if crawling and shape[1] == 1 and len(sample.filled) == n_columns:
        return size <= MAX_HESSIAN
    return size <= MAX_PROXIMAL // (1 if crawling else 8) and n_rows * size <= MAX_FILLED


def _hessian(sample: Sample, weights: Array, proba: Array | None, fit_intercept: bool) -> Array:
    """Of the loss, score after score."""
    (n_rows, n_columns), lines = sample.X.shape, sample.lines()
    k, rows, frame = len(weights), Matrix(lines.T), (np.zeros(n_columns), np.ones(n_columns))
    hessian = np.empty((k, n_columns + 1, k, n_columns + 1))
    if proba is not None:
        lines = np.vstack([lines, np.ones(n_rows)])
        left, right = ((side[:, None] * lines).reshape(-1, n_rows) for side in (weights, proba))
        hessian, weights = (-left @ right.T).reshape(hessian.shape), weights * (1 - proba)
    for score in range(k):
        hessian[score, :, score] = moments.gram(rows, weights[score], *frame, None, False)
    if not fit_intercept:
        hessian[:, -1] = hessian[..., -1] = 0
    return hessian.reshape(k * (n_columns + 1), -1)


def _solve_model(
    sample: Sample,
    weights: Array,
    proba: Array | None,
    gradient: Array,
    x: Array,
    l1: float,
    ridges: Array,
    fit_intercept: bool,
) -> None:
    """Do what `descend_columns` does, through the whole Hessian."""
    hessian = _hessian(sample, weights, proba, fit_intercept)
    hessian.ravel()[:: x.size + 1] += ridges.ravel("F") + TINY
    penalties = np.full(x.shape, l1)
    penalties[-1] = 0
    unit = 1 / np.sqrt(hessian.diagonal())  # the last bit of a power can depend on addresses
    hessian *= unit
    hessian *= unit[:, None]
    found = minimise_model(
        hessian,
        gradient.ravel("F") * unit,
        x.ravel("F") / unit,
        penalties.ravel("F") * unit,
    )
    x[:] = (found * unit).reshape(x.shape, order="F")
