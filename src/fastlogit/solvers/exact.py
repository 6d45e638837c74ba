"""The exact optimum of one problem: where to start, and which method to hand it to."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastlogit.objective import Array, Evaluation, Objective, Penalty, Steps
from fastlogit.rows import derive
from fastlogit.rows.block import Block
from fastlogit.rows.interface import Rows, Task
from fastlogit.solvers import dual, working_set
from fastlogit.solvers.columns import Columns, fits_float32, survey_columns
from fastlogit.solvers.descent import Descent
from fastlogit.solvers.preconditioners import level
from fastlogit.solvers.result import Result, Stop

SMALL = 1e7  # rows * parameters^2 up to which a problem is polished to rounding
MAX_PROXIMAL = 1200  # parameters up to which an L1 problem gets the whole Hessian
THINNING = 8  # each rough fit has this many times the rows of the one that starts it
POLISHED = 1e-22  # the relative gap that small problems aim for
CERTAIN = 30.0  # the size of the intercept of a class with no rows, or with all of them
MAX_FETCHED = 2**21  # values in a sample of remote rows


@dataclass
class Solver:
    """Solves problems on the same rows, which share what is known of the columns."""

    rows: Rows
    fit_intercept: bool
    tol: float
    max_iter: int
    report: Callable[[], object]
    _thinned: dict[int, Rows] = field(default_factory=dict)
    _shared: dict[Any, Any] = field(default_factory=dict)

    def solve(
        self,
        task: Task,
        totals: Array,
        penalties: Iterable[Penalty],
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
                result = yield from self._minimise(descent, here)
                result = result._replace(theta=descent.objective.expand(result.theta))
            else:
                objective = Objective(self.rows, task, penalty, self.fit_intercept, shared=self._shared)
                result, descent = yield from self._solve_afresh(objective, totals, start)
            start = settle_absent(result.theta, totals)
            results.append(result)
            report_fit()
        return results

    def _solve_afresh(
        self, objective: Objective, totals: Array, start: Array | None
    ) -> Steps[tuple[Result, Descent | None]]:
        """Also gives the descent that found the result, if one did."""
        present, task = np.flatnonzero(totals), objective.task
        starts = [] if start is None else [start]
        logs = np.log(totals[present]) * self.fit_intercept
        intercepts = logs[1:] - logs[0] if task.n_scores == 1 else logs - logs.mean()
        if len(present) == len(totals) and self._suits_dual(objective):
            result = yield from dual.ascend(
                objective, intercepts, *self._row_norms, self.tol, self.max_iter, self.report
            )
            if result.stop == Stop.CONVERGED:
                return result, None
            if np.isfinite(result.theta).all():
                starts.append(result.theta)

        objective.columns = self._varying  # this checks X, whatever the labels are
        objective.scores = present if len(present) < task.n_scores else None
        n_columns = self.rows.layout.n_cols if self._varying is None else len(self._varying)
        null = np.zeros((n_columns + 1, len(intercepts)))  # the optimum with no coefficients
        null[-1] = intercepts
        odds = others(totals[present]) / totals[present] if self.fit_intercept else len(present) - 1
        null_value = float((totals[present] * np.log1p(odds)).sum())
        if len(present) == 1:
            point = np.zeros((self.rows.layout.n_cols + 1, task.n_scores))
            return Result(point, Stop.CONVERGED, [null_value]), None
        if n_columns == 0:
            return Result(objective.expand(null), Stop.CONVERGED, [null_value]), None
        result, descent = yield from self._descend(
            objective, null, null_value, starts, totals[present].min()
        )
        return result._replace(theta=objective.expand(result.theta)), descent

    def _descend(
        self,
        objective: Objective,
        null: Array,
        null_value: float,
        starts: list[Array],
        rarest: float,
    ) -> Steps[tuple[Result, Descent | None]]:
        small = self._is_small(null)
        objective.precise = small or self._needs_float64
        starts = [objective.restrict(start).copy() for start in starts]
        for start in starts:
            start[-1] *= self.fit_intercept
            level(start[-1:] if objective.penalty.l1 else start)
        if objective.penalty.l1 and null.size > MAX_PROXIMAL:
            here = yield from _best_start(objective, starts, null, null_value)
            result = yield from working_set.minimise(
                objective, self._columns, here, self.tol, self.max_iter, self.report
            )
            return result, None
        if not (starts or small):
            layout = self.rows.layout
            step = max(THINNING, int(layout.n_values // MAX_FETCHED) if layout.latency else 0)
            starts = yield from self._start_on_thinned(objective, null, rarest, step)
        descent = Descent(objective, self._columns, null.shape, null_value)
        here = yield from _best_start(objective, starts, null, null_value)
        return (yield from self._minimise(descent, here)), descent

    def _minimise(self, descent: Descent, here: Evaluation) -> Steps[Result]:
        aim = min(self.tol, POLISHED) if self._is_small(here.theta) else self.tol
        return descent.minimise(here, self.tol, aim, self.max_iter, self.report)

    def _is_small(self, theta: Array) -> bool:
        return self.rows.layout.n_rows * theta.size**2 <= SMALL

    def _start_on_thinned(
        self, objective: Objective, null: Array, rarest: float, step: int
    ) -> Steps[list[Array]]:
        """A rough fit to one row in `step`, if they are enough to come close to the optimum."""
        layout, n_columns = self.rows.layout, len(null) - 1
        enough = layout.n_rows / step >= 12 * n_columns and rarest / step >= 3 * n_columns + 20
        if not enough or layout.n_values / step < 4e4:  # on so few, overhead outweighs a pass
            return []
        if step not in self._thinned:
            self._thinned[step] = self._thin(step)
        # More than its share of the L2 penalty keeps a column that is rare here from running away.
        penalty = Penalty(objective.penalty.l1 / step, objective.penalty.l2 / step**0.5)
        thinned = replace(objective, rows=self._thinned[step], penalty=penalty)
        starts = yield from self._start_on_thinned(objective, null, rarest, step * THINNING)
        descent = Descent(thinned, self._columns, null.shape)
        here = yield from thinned.evaluate(starts[0] if starts else null)
        noise = 0.5 * null.size / (layout.n_rows / step)  # how far its own optimum is from ours
        return [(yield from descent.roughly(here, noise))]

    def _thin(self, step: int) -> Rows:
        """Remote rows are sampled once and fitted here, which saves a round for every step."""
        if not self.rows.layout.latency:
            return self.rows.map(derive.thinned, step)
        if step // THINNING in self._thinned:
            return self._thinned[step // THINNING].map(derive.thinned, THINNING)
        return derive.joined(self.rows.sum(derive.copied, step))

    def _suits_dual(self, objective: Objective) -> bool:
        (n_rows, n_cols, *_), (l1, l2) = self.rows.layout, objective.penalty
        wide = n_cols >= max(1000, 2 * n_rows) and n_rows * n_cols**2 > SMALL
        wide = wide and not self.rows.layout.by_column  # single rows would be slow to read
        if l1 or not (l2 and wide and self.tol >= 1e-12 and isinstance(self.rows, Block)):
            return False
        return 0 < self._row_norms[1] < 1e100

    @cached_property
    def _columns(self) -> Columns:
        return survey_columns(self.rows)

    @cached_property
    def _varying(self) -> Array | None:
        return self._columns.varying(self.fit_intercept)

    @cached_property
    def _needs_float64(self) -> bool:
        narrow = self.rows.layout.narrow and self.tol >= 1e-8
        return not (narrow and fits_float32(self._columns.mean, np.sqrt(self._columns.variance)))

    @cached_property
    def _row_norms(self) -> tuple[Array | None, float]:
        """The centre for dense rows, and about the mean squared norm of a row."""
        layout = self.rows.layout
        if layout.sparse:
            return None, self.rows.sum(Block.mean_square) * layout.n_values / layout.n_rows
        centre = self._columns.mean * self.fit_intercept
        return centre, float(np.sum(self._columns.variance + (self._columns.mean - centre) ** 2))


def _best_start(
    objective: Objective, starts: list[Array], null: Array, null_value: float
) -> Steps[Evaluation]:
    best = None
    for start in starts:
        here = yield from objective.evaluate(start)
        if here.value <= (null_value if best is None else best.value):
            best = here
    return best or (yield from objective.evaluate(null))


def others(totals: Array) -> Array:
    """For each class, the total of the rest. Taking it from the whole could cancel to 0."""
    before, after = np.zeros((2, len(totals)))
    before[1:], after[:-1] = totals[:-1].cumsum(), totals[:0:-1].cumsum()[::-1]
    return before + after


def settle_absent(point: Array, totals: Array) -> Array:
    """Give a class with no weight zero coefficients and a finite intercept, in place."""
    if totals.all():
        return point
    if point.shape[1] > 1:
        point[:-1, totals == 0], point[-1, totals == 0] = 0, -CERTAIN
    else:
        point[:-1], point[-1] = 0, math.copysign(CERTAIN, totals[1] - totals[0])
    return point
