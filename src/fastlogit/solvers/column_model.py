"""The quadratic model of an objective on some columns, and its minimum under an L1 penalty.

Coordinate descent needs no Hessian. It crawls on correlated columns, so if they are few enough
their Hessian is formed after all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import TINY
from fastlogit._kernels.coordinates import descend_columns
from fastlogit.objective import Array, Evaluation, Objective
from fastlogit.rows import sampling
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.proximal import MAX_PROXIMAL, balance, minimise_model

MAX_FILLED = 2**23  # values of a sample, times the scores, that may be made dense
MIN_DENSITY = 0.1  # below which a dense sample is quicker to use as a sparse one


class Sample(NamedTuple):
    """Columns on some rows. The lines of `full` take the place of those of X in `filled`."""

    X: Any
    filled: Array
    full: Array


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
    sample, means = _centre([X for X, _, _ in samples], pooled / (pooled.sum() + 1e-300))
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
    few = end.size <= (MAX_PROXIMAL if effort > 1 else MAX_PROXIMAL // 8)
    if exact := few and len(pooled) * end.size <= MAX_FILLED:
        _solve_model(sample, *model)
    else:
        descend_columns(*sample, *model, 1e-2 / effort**2, enough, int(200 * effort))
    balance(end[:-1], objective.penalty)
    return uncentre(start - end, means[:, None]), exact


def _centre(parts: Sequence[Any], shares: Array) -> tuple[Sample, Array]:
    """Stack blocks of rows, and take each column's weighted mean from it. Returns those means.

    That fills a sparse column in, so it is done only if most rows store the column already.
    """
    if not sparse.issparse(parts[0]):
        full = np.hstack([part.T for part in parts]) if len(parts) > 1 else parts[0].T
        full = np.require(full, requirements="CW")  # one that has travelled may be read-only
        glimpse = full[:, :: max(1, len(shares) // 32)]
        if np.count_nonzero(glimpse) >= MIN_DENSITY * glimpse.size:
            means = full @ shares
            full -= means[:, None]
            return Sample(sparse.csc_array(full.T.shape), np.arange(len(full)), full), means
        parts = [sparse.csc_array(full.T)]
    X = sparse.vstack(parts, "csc") if len(parts) > 1 else parts[0]
    filled = np.flatnonzero(np.diff(X.indptr) > X.shape[0] / 2)
    full, means = X[:, filled].toarray("F").T, np.zeros(X.shape[1])
    means[filled] = full @ shares
    full -= means[filled, None]
    return Sample(X, filled, full), means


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
    lines = np.vstack([sample.X.toarray().T, np.full(weights.shape[1], float(fit_intercept))])
    lines[sample.filled] = sample.full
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
