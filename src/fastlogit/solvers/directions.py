"""Directions along which free coefficients never settle: aliased columns, and separation.

Each is guessed from a factor, refined against the rows, and then checked on every row.
"""

from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import blas, solve_triangular

from fastlogit._kernels.centring import centred, level, uncentre
from fastlogit._kernels.cholesky import Factor
from fastlogit._kernels.columns import describe
from fastlogit._kernels.descent import Descent
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array, Sampling
from fastlogit.solvers import conjugate
from fastlogit.solvers.costs import Costs, Kind
from fastlogit.solvers.curvature import SOUND_FLOAT64, Curvature
from fastlogit.solvers.hessians import Hessians
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.plan import MAX_ENTRIES, Plan, too_wide
from fastlogit.solvers.result import Separation

RESOLUTION = 2.0**-44  # 256 eps: what a few sums, or printing to 15 digits, do to a float64
SUSPECT = 1e-3  # the most of its length that an aliased column can leave unexplained
MAX_PROJECTIONS = 12  # each gains several digits
EXACT = 1e-26  # what compensated scores can be wrong by
SETTLED = 30  # rows with this many times the next step's gain as curvature are not running away
CURVED = 1e-3  # nor are those with this much, however far the optimum is
# Changes of score that may be only noise, on rows that should not move: with near twins, and not.
STRAYS = 1e-4, 1e-9


def find_aliased(hessians: Hessians, free: Array, plan: Plan) -> Array:
    """Those of theta's `free` columns that the intercept and earlier free ones reproduce.

    A sample's Gram matrix settles most tables. All rows, and then QR, are for the rest.
    """
    objective, found = hessians.objective, free[:0]
    rows, weight = objective.rows, objective.targets.weight
    if len(free) ** 2 > MAX_ENTRIES or too_wide(len(free), rows.layout):
        return found
    costs, resolution = Costs(rows.layout, len(free), 1), max(rows.layout.resolution, RESOLUTION)
    attempts = [(costs.share(Kind.WHOLE), False), (1.0, False), (plan.qr_share(costs), True)]
    for share, is_root in dict.fromkeys(attempts):
        if share:
            design = rows.design(weight, share, hessians.columns.metric)
            suspects, guesses = _relations(hessians, design, free, is_root, resolution)
            confirmed = np.zeros(len(suspects), bool)
            for relations in guesses:
                if not confirmed.all():
                    confirmed |= rows.misfits(relations, weight, resolution) == 0
            found = free[suspects[confirmed]]
            if confirmed.all():
                break
    return found


def _relations(
    hessians: Hessians, design: Hessian, free: Array, is_root: bool, resolution: float
) -> tuple[Array, list[Array]]:
    """The places in `free` of columns that may be aliased, and guesses at directions in the
    rows' own columns, one for each of them, that would then change no score."""
    objective = hessians.objective
    matrix, centre, means = hessians.gram(design, free, is_root, False)
    centre, means = centre[:, 0], means[:, 0]
    order = np.arange(-objective.fit_intercept, len(free))  # the intercept comes first
    matrix, squares = matrix[:, order], (matrix**2).sum(axis=0) if is_root else matrix.diagonal()
    factor = Factor(np.ascontiguousarray(matrix if is_root else matrix[order]), False, is_root)
    norms = np.sqrt(squares + np.append(centre, 0) ** 2 * squares[-1])
    blur = 4 * (np.sqrt(factor.jitter) + resolution * norms[order] * factor.scale)
    lower, dropped, limit = factor.lower, [], max(SUSPECT, 10 * blur.max())
    for j, empty in enumerate(squares[order] == 0):
        if not (empty or lower[j, j] <= blur[j]):
            if lower[j, j] > limit:
                continue
            multiples = blas.dtrsv(lower, lower[j] * (np.arange(len(order)) < j), lower=1, trans=1)
            if lower[j, j] > blur[j] + np.abs(multiples) @ blur:
                continue
        factor.drop(j)
        dropped.append(j)
    suspects = order[dropped]
    if not dropped:
        return suspects, []

    lines = np.append(objective.in_rows(free), -1)
    relations = np.zeros((objective.rows.layout.n_cols + 1, len(dropped)))
    relations[lines[suspects], np.arange(len(dropped))] = 1
    usable = np.arange(len(order))[:, None] < dropped
    usable[dropped], scale = False, factor.scale[:, None]
    before = np.full(len(dropped), np.inf)
    for _ in range(MAX_PROJECTIONS):
        products, left, *_ = design.product(relations)
        if not np.any(left < before / 4):
            break
        slope, before = centred(products[lines], centre[:, None]), np.minimum(left, before)
        half = solve_triangular(lower, slope[order] * scale * usable, lower=True) * usable
        slope[:] = 0
        slope[order] = solve_triangular(lower, half, lower=True, trans="T") * scale
        relations[lines] -= uncentre(slope, centre[:, None])
    own = relations[lines]
    size, guesses = norms @ np.abs(own) / norms[-1], [relations, relations.copy()]
    spreads = np.sqrt(squares[:-1] / squares[-1])
    spreads[suspects] = 0
    for guess, stray in zip(guesses, (STRAYS[0], resolution / 4), strict=True):
        guess[lines] = _cleaned(own, means, spreads, stray * size)
    return suspects, guesses


def find_separation(curvature: Curvature, descent: Descent) -> Separation | None:
    """A direction of the free coefficients that lowers no row's margin, and raises some.

    The point and its next step are each projected so that they move no row that has settled.
    """
    objective, here = curvature.objective, descent.here
    rows, penalty, position = objective.rows, objective.penalty, here.position
    moving = penalty.face(here.theta)[0][:-1].any(axis=1, keepdims=True) & penalty.free
    if not moving.any():
        return None
    floor = min(SETTLED * max(descent.gain, 1e-12 * here.value / rows.layout.n_rows), CURVED)
    settled = rows.hessian(Sampling(position, floor=floor))
    total, stored, first, second = settled.moments(np.zeros(rows.layout.n_cols))
    means, scatter = describe(total + 1e-300, np.zeros(len(first)), stored, first, second)[:2]
    varying = curvature.hessians.varying
    means, spreads = means[varying] * objective.fit_intercept, np.sqrt(scatter / (total + 1e-300))
    spreads = (
        spreads[varying] if objective.fit_intercept else np.sqrt(second / (total + 1e-300))[varying]
    )
    lifted = Sampling(position, lift=floor / 100)
    model = cache(lambda: _unpenalised_model(curvature, lifted, np.flatnonzero(moving)))
    for guess in here.theta, -descent.step:
        direction, before = level(guess * np.append(moving, True)[:, None]), np.inf
        for _ in range(MAX_PROJECTIONS):
            product, squares, *_ = settled.product(objective.expand(direction))
            if not 1e-34 * total < squares.item() < before / 4 or model() is None:
                break
            direction = direction - model().minimise(objective.restrict(product), direction, 1e-12)
            before = squares.item()
        if not total and (found := _checked(objective, direction, EXACT)):  # every row is separated
            return found
        for stray in STRAYS:
            if found := _checked(
                objective, _cleaned(direction, means, spreads, stray * (total > 0))
            ):
                return found
    return None


def _checked(
    objective: Objective, direction: Array, resolution: float = RESOLUTION
) -> Separation | None:
    coef, penalty = direction[:-1], objective.penalty
    blocked = (coef > 0) & (penalty.upper < np.inf) | (coef < 0) & (penalty.lower > -np.inf)
    if blocked.any() or not coef.any():
        return None
    direction = objective.expand(direction)
    if objective.scores is not None:  # a class that is left out keeps pace with another
        absent = np.setdiff1d(np.arange(direction.shape[1]), objective.scores)
        direction[:, absent] = direction[:, objective.scores[:1]]
    n_lowered, raised = objective.rows.margins(objective.targets, direction, resolution)
    rows = np.flatnonzero(np.concatenate(raised))
    return Separation(direction, rows) if len(rows) and not n_lowered else None


def _unpenalised_model(curvature: Curvature, sampling: Sampling, chosen: Array) -> Any:
    hessians, here = copy(curvature.hessians), sampling.position
    hessians.objective = objective = replace(hessians.objective, penalty=Penalty())
    hessian = objective.rows.hessian(sampling)
    costs = Costs(objective.rows.layout, len(chosen), here.targets.n_scores)
    if Kind.WHOLE not in curvature.plan.kinds or (costs.d * costs.k) ** 2 > MAX_ENTRIES:
        everything = curvature.objective.penalty.uniform and curvature.objective.penalty.smooth
        return conjugate.on_rows(objective, hessian, curvature.model) if everything else None
    whole = hessians.whole(hessian, chosen)
    if whole.factor.unexplained < SOUND_FLOAT64 and curvature.plan.qr_share(costs) == 1:
        return hessians.whole(hessian, chosen, is_root=True)
    return whole


def _cleaned(directions: Array, means: Array, spreads: Array, noise: Any) -> Array:
    """Set to 0 the coefficients that change scores by no more than noise, where a column varies.

    A check that is relative to a score's terms needs that, for rows whose true terms are all 0.
    """
    coef, effects = directions[:-1], np.abs(directions[:-1]) * spreads[:, None]
    stray = (effects > 0) & (effects <= noise)
    intercepts = directions[-1] + means @ (coef * stray)
    return np.vstack([coef * ~stray, intercepts * (np.abs(intercepts) > noise)])
