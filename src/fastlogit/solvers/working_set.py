"""Proximal Newton models, for penalties with kinks (after Yuan, Ho and Lin, 2012).

A model covers the columns that are off their kinks, and those that most want to be.
"""

import numpy as np

from fastlogit._kernels.centring import centred, level, uncentre
from fastlogit._kernels.coordinates import ColumnModel
from fastlogit._kernels.descent import Evaluation
from fastlogit.data.gathered import stacked
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array
from fastlogit.solvers.hessians import Hessians

MIN_ROOM = 300  # columns that may enter at once, however few are in
SLACK = 0.05  # of the L1 strength: a column this near to entering may do so as the others move
ROUGH = 1e-2  # the share of a model's gain that a step may leave
SWEEPS = 200  # the most for a step, at the least effort
PROOF_SWEEPS = 2000


def choose_columns(hessians: Hessians, here: Evaluation) -> Array:
    """Those off their kinks, and up to as many again that would gain most by leaving them."""
    steepness, chosen = hessians.objective.penalty.violations(here.theta, here.gradient, SLACK)
    wanting = np.flatnonzero((steepness > 0) & ~chosen)
    room = max(MIN_ROOM, int(np.count_nonzero(chosen)))
    if len(wanting) > room:
        gains = steepness[wanting] * hessians.scale[hessians.objective.in_rows(wanting)]
        wanting = wanting[np.argpartition(gains, -room)[-room:]]
    chosen[wanting] = True
    return np.flatnonzero(chosen)


class ByColumn:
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
        objective, self.effort, self.goal = hessians.objective, effort, (tol, value)
        columns = objective.in_rows(chosen)
        values, rows, starts, weights = stacked(hessian.columns(columns))
        weights = weights if objective.scores is None else weights[objective.scores]
        self.part, self.penalty = np.concatenate([chosen, [-1]]), objective.penalty.on(chosen)
        self.model = ColumnModel(
            values, rows, starts, weights, self.penalty, objective.fit_intercept
        )
        self.sizes = np.sqrt(
            hessians.squares[columns] / (hessians.columns.stored[columns] + 1e-300)
        )

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        """With an `accuracy`, the model's own minimum; otherwise a rough and damped one."""
        start, centre = theta.take(self.part, 0), self.model.centre
        slope = self.penalty.levelled(centred(gradient.take(self.part, 0), centre), start)
        roughness = 0 if accuracy else ROUGH / self.effort**2
        sweeps = PROOF_SWEEPS if accuracy else int(SWEEPS * self.effort)
        found = self.model.minimise(slope, start, *self.goal, roughness, sweeps, self.sizes)
        if not accuracy:
            self.penalty.balance(start, found)
        level(uncentre(found, centre)[-1:])
        step = np.zeros(theta.shape)
        step[self.part] = found
        return step
