"""The exact optimum of some problems on the same rows: from a plan to a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastlogit._kernels.centring import level
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.interface import Rows
from fastlogit.data.problems import Problem
from fastlogit.data.requests import Array, Precision
from fastlogit.solvers import dual
from fastlogit.solvers.certificate import Sizes
from fastlogit.solvers.columns import ColumnMoments, Columns, fits_float32
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.descent import Minimiser
from fastlogit.solvers.directions import find_aliased
from fastlogit.solvers.hessians import Hessians
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.passes import Steps
from fastlogit.solvers.plan import Plan, Shape, make_plan
from fastlogit.solvers.result import Result, Stop
from fastlogit.solvers.starts import Null, Thinning, best_start, settle_absent


@dataclass
class Solver:
    """Solves `n_problems` on the same rows, which share what is known of the columns."""

    rows: Rows
    fit_intercept: bool
    tol: float
    max_iter: int
    n_problems: int = 1
    report: Callable[[], object] = lambda: None
    planner: Callable[[Shape], Plan] = make_plan

    def __post_init__(self) -> None:
        self._moments, self._thinning = ColumnMoments(self.rows), Thinning(self.rows, self.planner)
        self._aliased: dict[tuple[int, bytes], Array] = {}

    def solve(
        self,
        problem: Problem,
        penalties: Sequence[Penalty],
        start: Array | None = None,
        report_fit: Callable[[], object] = lambda: None,
    ) -> Steps[list[Result]]:
        """The optimum under each of some ever weaker multiples of a penalty, each found from the
        one before. The start and the results are (d + 1, k) points."""
        results: list[Result] = []
        minimiser = None
        for penalty in penalties:
            if minimiser is None or penalty.any_free:
                result, minimiser = yield from self._solve(problem, penalty, start)
            else:
                objective = minimiser.objective
                here = objective.repenalise(minimiser.end, penalty.on(objective.columns))
                result = yield from minimiser.run(here, self.max_iter, self.report)
                result = result._replace(theta=objective.point(result.theta))
            start = settle_absent(result.theta, problem.totals)
            if problem.targets.n_scores > 1 and not (penalty.smooth or problem.totals.all()):
                self._lower_absent(start, problem)
            results.append(result)
            report_fit()
        return results

    def _lower_absent(self, point: Array, problem: Problem) -> None:
        """L2 makes a row's scores add up to 0, but L1 does not. So an absent class has to be put
        below the others' mean score on every row."""
        present = problem.totals > 0
        lowest = self.rows.lowest_score(point[:, present].mean(axis=1), problem.targets.weight)
        point[-1, ~present] += min(0, *lowest)

    def _solve(
        self, problem: Problem, penalty: Penalty, start: Array | None
    ) -> Steps[tuple[Result, Minimiser | None]]:
        """Also returns the minimiser, if it can go on under another penalty."""
        targets, totals, unit = problem
        layout, null = self.rows.layout, Null.of(totals, self.fit_intercept)
        objective = Objective(self.rows, targets, penalty, self.fit_intercept, self.n_problems > 1)
        plain = penalty.uniform and not targets.soft and targets.offset is None
        traits = not penalty.smooth, penalty.any_free, plain, null.rarest
        shape = Shape(layout, layout.n_cols, targets.n_scores, *traits, self.n_problems, self.tol)
        heaviest = max(self.rows.weight_range(targets.weight)) if layout.weighted else 1.0
        starts, first = (
            [] if start is None else [start],
            Result(null.intercepts, Stop.ITERATIONS, []),
        )
        n_present, columns = np.count_nonzero(totals), self._moments.of_all  # this checks X
        if n_present == len(totals) and self.planner(shape).dual:
            warm = None if start is None else self._as_start(objective, start)
            sizes, limits = Sizes(columns.norms, heaviest), (self.tol, self.max_iter)
            first = yield from dual.ascend(
                objective, columns, null.intercepts, warm, sizes, limits, self.report
            )
            if first.stop is Stop.CONVERGED:
                return first, None
            starts += [first.theta] if np.isfinite(first.theta).all() else []

        columns = self._moments.of_weighted(targets.weight)
        if n_present == 1:
            point = np.zeros((layout.n_cols + 1, targets.n_scores))
            return Result(point, Stop.CONVERGED, [null.value], 0.0), None
        if n_present < targets.n_scores:
            objective.scores = np.flatnonzero(totals)
        self._choose_columns(objective, columns, shape)
        norms = columns.norms if objective.columns is None else columns.norms[objective.columns]
        origin = null.theta(len(norms))
        objective.penalty.clip(origin)
        shape = shape._replace(n_columns=max(1, len(norms)), n_scores=origin.shape[1])
        plan = self.planner(shape)
        if plan.single and fits_float32(columns.mean, np.sqrt(columns.variance)):
            objective.precision = Precision.SINGLE
        starts = [self._as_start(objective, start) for start in starts]
        if plan.thinning and not starts:
            starts = [(yield from self._thinning.start(objective, columns, shape, origin))]
        offset = 0.0 if targets.offset is None else columns.norms[targets.offset]
        sizes = Sizes(norms, heaviest, offset)
        minimiser = Minimiser(
            Curvature(objective, columns, plan), sizes, self.tol, unit, null.value
        )
        limit = null.value if plain else math.inf  # else the origin's value is not known
        here = yield from best_start(objective, starts, origin, limit)
        spent = first.values[: self.max_iter - 1]
        result = yield from minimiser.run(here, self.max_iter - len(spent), self.report)
        result = result._replace(
            theta=objective.point(result.theta),
            values=spent + result.values,
            methods=first.methods + result.methods,
        )
        return result, None if shape.free else minimiser

    def _choose_columns(self, objective: Objective, columns: Columns, shape: Shape) -> None:
        """Leave out those with a known coefficient: constant and aliased ones, and the offset."""
        penalty, varies = objective.penalty, columns.varies(self.fit_intercept)
        if shape.kinked:
            varies |= np.ravel((penalty.lower > 0) | (penalty.upper < 0))
        if objective.targets.offset is not None:
            varies[objective.targets.offset] = False
        if shape.free:
            free = np.ravel(penalty.free & np.logical_not(penalty.kinked)) & np.ones_like(varies)
            if faint := [j for j in columns.faint if free[j]]:
                raise ValueError(
                    f"Column {faint[0]} of X varies by less than 1e-100, and has no penalty. "
                    "Multiply it by a large number."
                )
            key = objective.targets.weight, (free := free & varies).tobytes()
            if key not in self._aliased and free.any():
                hessians, plan = Hessians(objective, columns, False), self.planner(shape)
                self._aliased[key] = find_aliased(hessians, np.flatnonzero(free), plan)
            varies[self._aliased.get(key, [])] = False
        if np.count_nonzero(varies) < len(varies):
            objective.columns = np.flatnonzero(varies)
            objective.penalty = penalty.on(objective.columns)

    def _as_start(self, objective: Objective, point: Array) -> Array:
        start = objective.restrict(point.copy())
        level(start if objective.penalty.smooth else start[-1:])
        objective.penalty.clip(start)
        return start
