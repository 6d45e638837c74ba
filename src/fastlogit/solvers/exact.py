"""The exact optimum of one problem: where to start, and which method to hand it to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastlogit.objective import Array, Objective, Penalty, Steps
from fastlogit.rows.block import Block
from fastlogit.rows.interface import Rows, Task
from fastlogit.solvers import lbfgs
from fastlogit.solvers.columns import Columns, fits_float32, survey_columns
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.result import Result, Stop

SMALL = 1e7  # rows * parameters^2 up to which a problem is polished to rounding
THINNING = 8
CERTAIN = 30.0  # the size of the intercept of a class with no rows, or with all of them


@dataclass
class Solver:
    """Solves problems on the same rows, which share what is known of the columns."""

    rows: Rows
    fit_intercept: bool
    tol: float
    max_iter: int
    report: Callable[[], object]
    _thinned: dict[int, Rows] = field(default_factory=dict)

    @cached_property
    def columns(self) -> Columns:
        return survey_columns(self.rows)

    @cached_property
    def varying(self) -> Array | None:
        return self.columns.varying(self.fit_intercept)

    @cached_property
    def precise(self) -> bool:
        narrow = self.rows.layout.narrow and self.tol >= 1e-8
        return not (narrow and fits_float32(self.columns.mean, np.sqrt(self.columns.variance)))

    def solve(self, task: Task, totals: Array, penalty: Penalty, start: Array | None = None) -> Steps[Result]:
        """`totals` is each class's weight. The start and the result are (d + 1, k) points."""
        varying = self.varying  # this checks X, whatever the labels are
        present = np.flatnonzero(totals)
        if len(present) == 1:
            point = np.zeros((self.rows.layout.n_cols + 1, task.n_scores))
            return Result(settle_absent(point, totals), Stop.CONVERGED, [0.0])

        scores = present if len(present) < task.n_scores else None
        objective = Objective(self.rows, task, penalty, self.fit_intercept, varying, scores)
        theta = self._null_model(objective, totals[present])
        small = self.rows.layout.n_rows * theta.size**2 <= SMALL
        objective.precise = self.precise or small
        if start is not None:
            start = objective.restrict(start).copy()
            start[-1] *= self.fit_intercept
            if start.shape[1] > 1 and not penalty.l1:
                start -= start.mean(axis=1, keepdims=True)
        elif not small:
            start = yield from self._start_on_thinned(objective, theta, totals[present], 1)

        shares = totals[present] / totals.sum() if self.fit_intercept else 1 / len(present)
        null_value = -float(np.sum(totals[present] * np.log(shares)))
        aim = min(self.tol, 1e-22) if small else self.tol
        result = yield from self._minimise(objective, theta, start, null_value, self.tol, aim, self.max_iter)
        return result._replace(theta=settle_absent(objective.expand(result.theta), totals))

    def _null_model(self, objective: Objective, totals: Array) -> Array:
        """The optimum with all coefficients at 0."""
        n_columns = self.rows.layout.n_cols if self.varying is None else len(self.varying)
        logs = np.log(totals) * self.fit_intercept
        intercepts = logs[1:] - logs[0] if objective.task.n_scores == 1 else logs - logs.mean()
        theta = np.zeros((n_columns + 1, len(intercepts)))
        theta[-1] = intercepts
        return theta

    def _minimise(
        self, objective: Objective, null: Array, start: Array | None, null_value: float, tol: float, aim: float, max_iter: int
    ) -> Steps[Result]:
        if len(null) == 1:
            return Result(null, Stop.CONVERGED, [null_value])
        curvature = Curvature(objective, self.columns, len(null) - 1, null.shape[1])
        here = None if start is None else (yield from objective.evaluate(start))
        if here is None or not here.value <= null_value:
            here = yield from objective.evaluate(null)
        if objective.penalty.l1:
            from fastlogit.solvers import proximal_newton
            return (yield from proximal_newton.minimise(objective, self.columns, here, tol, aim, max_iter, self.report))
        return (yield from lbfgs.minimise(objective, curvature, here, tol, aim, max_iter, self.report))

    def _start_on_thinned(self, objective: Objective, null: Array, totals: Array, step: int) -> Steps[Array | None]:
        """A rough fit to an eighth of the rows, if they are enough to come close to the optimum."""
        step *= THINNING
        layout, n_columns = self.rows.layout, len(null) - 1
        enough = layout.n_rows / step >= 8 * n_columns and totals.min() / step >= n_columns / 2 + 20
        if not enough or layout.n_values / step < 4e4:
            return None
        if step not in self._thinned:
            self._thinned[step] = self.rows.map(Block.thinned, step)
        # A ridge worth a few rows keeps a column that is rare here from running away.
        penalty = objective.penalty._replace(l1=objective.penalty.l1 / step, l2=objective.penalty.l2 / step**SH[0])
        thinned = replace(objective, rows=self._thinned[step], penalty=penalty)
        start = yield from self._start_on_thinned(objective, null, totals, step)
        noise = SH[1] * null.size / (layout.n_rows / step)  # how far its own optimum is from ours
        return (yield from lbfgs.rough(thinned, self.columns, null if start is None else start, noise))

SH = [0.5, 0.5]

def settle_absent(point: Array, totals: Array) -> Array:
    """Give a class with no weight zero coefficients and a finite intercept, in place."""
    if point.shape[1] > 1 and np.count_nonzero(totals) == 1:
        point[:] = 0
    if point.shape[1] > 1:
        point[:-1, totals == 0], point[-1, totals == 0] = 0, -CERTAIN
    elif not totals.all():
        point[:-1], point[-1] = 0, math.copysign(CERTAIN, totals[1] - totals[0])
    return point
