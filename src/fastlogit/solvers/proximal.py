"""Proximal Newton steps for L1 penalties, where the whole Hessian is affordable.

A step minimises the quadratic model plus the penalty (Lee, Sun and Saunders, 2014). Coordinate
descent finds which coefficients are 0. Where it crawls, a direct solve on the others finishes.
"""

import numpy as np

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import Factor
from fastlogit._kernels.coordinates import descend_matrix
from fastlogit._kernels.vectors import dot
from fastlogit.objective import Array, Evaluation, Penalty
from fastlogit.solvers.curvature import Curvature

MAX_PROXIMAL = 1200  # parameters up to which the whole Hessian is the first choice
MAX_HESSIAN = 4200  # and up to which it is affordable


class ProximalNewton:
    """Steps from the Hessian, which BFGS updates between renewals."""

    def __init__(self, curvature: Curvature) -> None:
        self.curvature = curvature
        self.updated: Array | None = None

    def forget(self) -> None:
        self.updated = None

    def record(self, here: Evaluation, there: Evaluation) -> None:
        origin, _, factor = self.curvature.preconditioner
        step = uncentre(there.theta - here.theta, -origin).ravel("F") / factor.scale
        change = centred(there.gradient - here.gradient, origin).ravel("F") * factor.scale
        hessian = factor.unit if self.updated is None else self.updated
        predicted = hessian @ step
        along, expected = change @ step, predicted @ step
        # Along a direction that is flat to rounding, an update could leave it indefinite.
        if along > 1e-3 * expected and expected > 1e-10 * (step @ step):
            self.updated = hessian + np.stack([change / along, -predicted / expected]).T @ np.stack(
                [change, predicted]
            )

    def propose(self, here: Evaluation, plain: bool = False) -> tuple[Array, float]:
        """A step to subtract, and the rate of descent along it. `plain` leaves out the history."""
        origin, _, factor = self.curvature.preconditioner
        penalty = self.curvature.objective.penalty
        start, weights = here.theta.copy(), np.full(here.theta.shape, penalty.l1)
        start[-1] = weights[-1] = 0
        end = minimise_model(
            np.asarray(factor.unit, np.float64) if plain or self.updated is None else self.updated,
            centred(here.gradient, origin).ravel("F") * factor.scale,
            start.ravel("F") / factor.scale,
            weights.ravel("F") * factor.scale,
        )
        end = (end * factor.scale).reshape(start.shape, order="F")
        balance(end[:-1], penalty)
        step = uncentre(start - end, origin)
        return step, descent_rate(here.theta, here.gradient, step, penalty.l1)


def balance(coef: Array, penalty: Penalty) -> None:
    """Add to each column's coefficients, in place, the number that makes their penalty least.

    A softmax does not see that number, so only the penalty curves along it, often by less than the
    rounding of a Hessian. The best one is a median of the points where the penalty bends, and of
    those where its slope between two bends would be 0 (Li and Osher, 2009).
    """
    k = coef.shape[1]
    if k == 1:
        return
    pulls = (
        np.arange(-k, k + 1, 2) * min(penalty.l1 / penalty.l2 if penalty.l2 else 1e200, 1e200) / k
    )
    means = coef.mean(axis=1, keepdims=True) * (penalty.l2 > 0)
    coef -= np.partition(np.hstack([coef, means + pulls]), k, axis=1)[:, k, None]


def descent_rate(theta: Array, gradient: Array, step: Array, l1: float) -> float:
    coef = theta[:-1]
    return dot(step, gradient) + l1 * float(np.sum(np.abs(coef) - np.abs(coef - step[:-1])))


def minimise_model(hessian: Array, gradient: Array, start: Array, weights: Array) -> Array:
    """Minimise gradient @ d + d @ hessian @ d / 2 + weights @ |x|, where d = x - start."""
    x, slope = start.copy(), gradient.copy()
    for _ in range(30 + len(x)):
        if descend_matrix(hessian, slope, x, weights, 30):
            break
        _minimise_on_face(hessian, slope, x, weights)
        if np.all((np.abs(slope) <= weights * (1 + 1e-9)) | (x != 0) | (weights == 0)):
            break
    return x


def _minimise_on_face(hessian: Array, slope: Array, x: Array, weights: Array) -> None:
    """Move x and its slope, in place, to the minimum with the present zeros and signs.

    A coefficient that reaches 0 on the way stays there. Coordinate descent would put it back.
    """
    free = np.flatnonzero((x != 0) | (weights == 0))
    if not free.size:
        return
    lines, values, penalised = hessian[free], x[free], weights[free] > 0
    face = Factor(lines.take(free, axis=1), None, None, False)
    pull = -(slope[free] + weights[free] * np.sign(values))
    while True:
        move = face.solve(pull)
        crossing = np.flatnonzero(penalised & ((values + move) * values < 0))
        if not crossing.size:
            break
        first = crossing[np.argmax(move[crossing] / -values[crossing])]
        share = -values[first] / move[first]
        values += share * move
        pull *= 1 - share
        for j in np.flatnonzero(penalised & (values * x[free] <= 0) | (free == free[first])):
            values[j], pull[j], penalised[j] = 0, 0, False
            face.drop(int(j))
    values += move
    slope += (values - x[free]) @ lines
    x[free] = values
