"""Proximal Newton models, for penalties with kinks (after Yuan, Ho and Lin, 2012).

A model covers the columns that are off their kinks, and those that most want to be.
"""

import numpy as np

from fastlogit._kernels.centring import centred, level, uncentre
from fastlogit._kernels.coordinates import ColumnModel
from fastlogit._kernels.descent import Evaluation
from fastlogit.data.gathered import stack_and_centre
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array
from fastlogit.solvers.hessians import Hessians

MIN_ROOM = 300  # columns that may enter at once, however few are in
SLACK = 0.05  # of the L1 strength: a column this near to entering may do so as the others move
ROUGH = 1e-2  # the share of a model's gain that a step may leave
SWEEPS = 200  # the most for a step, at the least effort
PROOF_SWEEPS = 2000
REACH = 3  # about the most by which damping lets a step change a score


def choose_columns(hessians: Hessians, here: Evaluation) -> Array:
    """Those off their kinks, and up to as many again that would gain most by leaving them."""
    steepness, chosen = hessians.objective.penalty.violations(here.theta, here.gradient, SLACK)
    wanting = np.flatnonzero((steepness > 0) & ~chosen)
    room = max(MIN_ROOM, np.count_nonzero(chosen))
    if len(wanting) > room:
        gains = steepness[wanting] * hessians.scale[hessians.objective.in_rows(wanting)]
        wanting = wanting[np.argpartition(gains, -room)[-room:]]
    chosen[wanting] = True
    return np.flatnonzero(chosen)


class Gathered:
    """A model that holds the chosen columns of some rows, and is solved by coordinate descent.

    `value` is the objective, of which the share `tol` is too little to solve for.
    """

    def __init__(
        self,
        hessians: Hessians,
        hessian: Hessian,
        chosen: Array,
        effort: float,
        tol: float,
        value: float,
    ) -> None:
        objective, self.effort = hessians.objective, effort
        columns = chosen if objective.columns is None else objective.columns[chosen]
        parts, lines = zip(*hessian.columns(columns), strict=True)
        weights = np.hstack(lines)
        weights = weights if objective.scores is None else weights[objective.scores]
        pooled = weights.sum(axis=0) * objective.fit_intercept
        sample, means = stack_and_centre(parts, pooled / (pooled.sum() + 1e-300))
        self.model = ColumnModel(*sample, np.ascontiguousarray(weights), objective.fit_intercept)
        self.part, self.centre = np.append(chosen, -1), means[:, None]
        self.penalty = objective.penalty.on(chosen)
        # A slope that is off by this adds about half of `tol` to a certificate, over all columns.
        l1, l2 = (
            np.ravel(part) * np.ones(len(chosen)) for part in (self.penalty.l1, self.penalty.l2)
        )
        allowed = np.maximum(tol / 3 * l1, np.sqrt(tol * value * l2 / (len(weights) * len(l2) + 1)))
        self.allowed = np.append(
            allowed, allowed.min(initial=tol) / (1 + np.abs(means).max(initial=0))
        )
        self.typical = np.append(
            np.sqrt(hessians.squares[columns] / (hessians.columns.stored[columns] + 1e-300)), 1
        )

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        """With an `accuracy`, the model's own minimum; otherwise a rough and damped one."""
        slope, start = centred(gradient[self.part], self.centre), theta[self.part]
        slope = self.penalty.levelled(slope, start)
        ridges = np.zeros_like(start) if accuracy else self._damping(slope, start)
        ridges[:-1] += self.penalty.l2
        limits = (0, PROOF_SWEEPS) if accuracy else (ROUGH / self.effort**2, SWEEPS * self.effort)
        found = self.model.minimise(
            slope, start, self.penalty, ridges, limits[0], self.allowed, int(limits[1])
        )
        if not accuracy:
            self.penalty.balance(start, found)
        step = np.zeros_like(theta)
        step[self.part] = uncentre(found, self.centre)
        level(step[-1:])
        return step

    def _damping(self, slope: Array, start: Array) -> Array:
        """A rare column whose rows are all near certainty has almost no curvature, and its Newton
        step would be wild. This holds it back, and vanishes at the optimum."""
        steepness = self.penalty.violations(start, slope)[0]
        if len(steepness):
            steepness += np.minimum(np.ravel(self.penalty.l1), np.median(steepness))
        sizes = self.model.typical_values()
        ridges = np.append(steepness, np.abs(slope[-1]).max()) * np.where(
            sizes, sizes, self.typical
        )
        return np.repeat(ridges[:, None] / REACH, start.shape[1], axis=1)
