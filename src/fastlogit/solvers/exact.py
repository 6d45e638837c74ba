"""The exact optimum of one problem: which method to hand it to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastlogit.data.block import Block
from fastlogit.data.interface import Rows, Task
from fastlogit.data.requests import UnusualRows
from fastlogit.objective import Array, Evaluation, Objective, Penalty, Steps
from fastlogit.solvers import dual, working_set
from fastlogit.solvers.columns import Columns, Surveyor, fits_float32
from fastlogit.solvers.descent import Descent
from fastlogit.solvers.preconditioners import level
from fastlogit.solvers.proximal import MAX_PROXIMAL
from fastlogit.solvers.result import Result, Stop
from fastlogit.solvers.starts import Null, Thinning, best_start, settle_absent

SMALL = 1e7  # rows * parameters^2 up to which a problem is polished to rounding
POLISHED = 1e-22  # the relative gap that small problems aim for
MAX_UNCHECKED = 10  # iterations that a fit may take before its rows are surveyed after all

Outcome = tuple[Result, Descent | None]  # with the descent, if it can go on under another penalty


@dataclass
class Solver:
    """Solves problems on the same rows, which share what is known of the columns."""

    rows: Rows
    fit_intercept: bool
    tol: float
    max_iter: int
    report: Callable[[], object]
    _shared: dict[Any, Any] = field(default_factory=dict)

    def solve(
        self,
        task: Task,
        totals: Array,
        penalties: Sequence[Penalty],
        start: Array | None = None,
        report_fit: Callable[[], object] = lambda: None,
    ) -> Steps[list[Result]]:
        """The optimum under each of some ever weaker penalties, each found from the one before.

        `totals` is each class's weight. The start and the results are (d + 1, k) points.
        """
        results: list[Result] = []
        descent = None
        for penalty in penalties:
            if descent is not None and descent.can_follow(penalty):
                here = descent.change_penalty(penalty)
                result = yield from self._minimise(descent, here, self.max_iter)
            else:
                objective = Objective(self.rows, task, penalty, self.fit_intercept)
                objective.shared = self._shared
                result, descent = yield from self._solve(objective, totals, start)
            start = settle_absent(result.theta, totals)
            if penalty.l1 and task.n_scores > 1:
                start = self._level_intercepts(start, task, totals > 0)
            results.append(result._replace(theta=start))
            report_fit()
        return results

    def _level_intercepts(self, point: Array, task: Task, present: Array) -> Array:
        """Make them add up to 0. An L1 penalty does not do that for the scores, as L2 does, so an
        absent class has to be put below the others' mean score on every row."""
        point = point.copy()
        point[-1, present] -= point[-1, present].mean()
        if not present.all():
            lowest = self.rows.sum(Block.lowest_score, point[:, present].mean(axis=1), task.weight)
            point[-1, ~present] += min(0, *lowest)
        return point

    def _solve(self, objective: Objective, totals: Array, start: Array | None) -> Steps[Outcome]:
        """Try the short cut that suits the shape, if any, and then the method that always works."""
        null, n_scores = Null.of(totals, self.fit_intercept), objective.task.n_scores
        starts, values = [] if start is None else [start], []
        present = totals.nonzero()[0]
        if len(present) == len(totals) and (
            first := (yield from self._short_cut(objective, null, starts))
        ):
            if first.stop == Stop.CONVERGED:
                return first, None
            if np.isfinite(first.theta).all():
                starts.append(first.theta)
                values = first.values[: self.max_iter - 1]

        columns = self._surveyor.survey_for(objective.task.weight)  # this checks X, for any labels
        objective.columns = columns.varying(self.fit_intercept)
        objective.scores = present if len(present) < n_scores else None
        if len(present) == 1:
            point = np.zeros((self.rows.layout.n_cols + 1, n_scores))
            return Result(point, Stop.CONVERGED, [null.value]), None
        if objective.columns is not None and not len(objective.columns):
            return Result(objective.expand(null.theta(0)), Stop.CONVERGED, [null.value]), None
        budget = self.max_iter - len(values)
        result, descent = yield from self._descend(objective, columns, null, starts, budget)
        return result._replace(values=values + result.values), descent

    def _short_cut(
        self, objective: Objective, null: Null, starts: list[Array]
    ) -> Steps[Result | None]:
        if objective.penalty.l1 or not objective.penalty.l2:
            return None
        if self._suits_dual:
            settings = *self._row_norms, self.tol, self.max_iter, self.report
            return (yield from dual.ascend(objective, null.intercepts, *settings))
        if starts or (glance := self._surveyor.glance_for(objective.task.weight)) is None:
            return None
        unchecked, budget = replace(objective, unchecked=True), min(self.max_iter, MAX_UNCHECKED)
        try:
            return (yield from self._descend(unchecked, glance, null, [], budget))[0]
        except UnusualRows:
            return None

    def _descend(
        self, objective: Objective, columns: Columns, null: Null, starts: list[Array], budget: int
    ) -> Steps[Outcome]:
        layout, l1 = self.rows.layout, objective.penalty.l1
        origin = null.theta(layout.n_cols if objective.columns is None else len(objective.columns))
        small = self._is_small(origin)
        float32 = layout.narrow and self.tol >= 1e-8 and not small
        objective.precise = not (float32 and fits_float32(columns.mean, np.sqrt(columns.variance)))
        starts = [objective.restrict(start).copy() for start in starts]
        for start in starts:
            start[-1] *= self.fit_intercept
            level(start[-1:] if l1 else start)
        wide = not small and len(origin) - 1 > max(200, layout.n_rows / 2)  # many will be 0
        values: list[float] = []
        if l1 and (origin.size > MAX_PROXIMAL or wide):
            here = yield from best_start(objective, starts, origin, null.value)
            result = yield from working_set.minimise(
                objective, columns, here, self.tol, budget, self.report
            )
            if result.stop != Stop.HAND_OVER:
                return result._replace(theta=objective.expand(result.theta)), None
            starts, values = [result.theta], result.values
        if not (starts or small):
            starts = yield from self._thinning.start(objective, columns, origin, null.rarest)
        descent = Descent(objective, columns, origin.shape, null.value)
        here = yield from best_start(objective, starts, origin, null.value)
        result = yield from self._minimise(descent, here, budget - len(values))
        return result._replace(values=values + result.values), descent

    def _minimise(self, descent: Descent, here: Evaluation, budget: int) -> Steps[Result]:
        aim = min(self.tol, POLISHED) if self._is_small(here.theta) else self.tol
        result = yield from descent.minimise(here, self.tol, aim, budget, self.report)
        return result._replace(theta=descent.objective.expand(result.theta))

    def _is_small(self, theta: Array) -> bool:
        return self.rows.layout.n_rows * theta.size**2 <= SMALL

    @cached_property
    def _suits_dual(self) -> bool:
        layout = self.rows.layout
        wide = layout.n_cols >= max(1000, 2 * layout.n_rows)
        large = layout.n_rows * layout.n_cols**2 > SMALL
        local = not layout.latency
        return wide and large and local and self.tol >= 1e-12 and 0 < self._row_norms[1] < 1e100

    @cached_property
    def _thinning(self) -> Thinning:
        return Thinning(self.rows)

    @cached_property
    def _surveyor(self) -> Surveyor:
        return Surveyor(self.rows)

    @cached_property
    def _row_norms(self) -> tuple[Array | None, float]:
        """The centre for dense rows, and about the mean squared norm of a row."""
        layout = self.rows.layout
        if layout.sparse:
            return None, self.rows.sum(Block.mean_square) * layout.n_values / layout.n_rows
        columns = self._surveyor.survey()
        centre = columns.mean * self.fit_intercept
        return centre, float(np.sum(columns.variance + (columns.mean - centre) ** 2))
