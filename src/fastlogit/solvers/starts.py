"""Where an exact solver starts: the model with no coefficients, or a rough fit to a few rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.descent import Evaluation
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.interface import Rows
from fastlogit.data.problems import others
from fastlogit.data.requests import Array
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.descent import descend_roughly
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.passes import Steps
from fastlogit.solvers.plan import Plan, Shape

CERTAIN = 30.0  # the size of the intercept of a class with no rows, or with all of them


class Null(NamedTuple):
    """The optimum with no coefficients, over the classes that have weight."""

    intercepts: Array
    value: float
    rarest: float  # the least weight of those classes

    @classmethod
    def of(cls, totals: Array, fit_intercept: bool) -> "Null":
        present = [total for total in totals.tolist() if total > 0]
        logs = [math.log(total) * fit_intercept for total in present]
        value = sum(
            total * math.log1p(rest / total if fit_intercept else len(present) - 1)
            for total, rest in zip(present, others(present), strict=True)
        )
        if len(totals) == 2:  # one score: the log odds of the second class
            intercepts = np.array(logs[1:]) - logs[0]
        else:
            intercepts = np.array(logs) - sum(logs) / len(logs)
        return cls(intercepts, value, min(present))

    def theta(self, n_columns: int) -> Array:
        theta = np.zeros((n_columns + 1, len(self.intercepts)))
        theta[-1] = self.intercepts
        return theta


class Thinning:
    """Rough fits to ever more of some rows. Problems on the same rows share their passes."""

    def __init__(self, rows: Rows, planner: Callable[[Shape], Plan]) -> None:
        self.rows, self.planner, self._thinned = rows, planner, dict[int, Rows]()

    def start(
        self, objective: Objective, columns: Columns, shape: Shape, start: Array
    ) -> Steps[Array]:
        steps, penalty = self.planner(shape).thinning, objective.penalty
        for finer, step in zip((1, *steps[::-1]), steps[::-1], strict=False):
            if step not in self._thinned:  # remote rows are fetched once, and thinned further here
                source = self._thinned.get(finer, self.rows)
                self._thinned[step] = source.thinned(step // finer, nearby=True)
        for step in steps:
            rows = self._thinned[step]
            # More than its share of the L2 part keeps a column that is rare here from running away.
            own = Penalty(penalty.l1 / step, penalty.l2 / step**0.5, penalty.lower, penalty.upper)
            plan = self.planner(shape._replace(layout=rows.layout))
            # Its own optimum is about size / 2n from ours. A Newton step goes 95% of the way there.
            noise = (10 if plan.kinds[0] >= Kind.COLUMNS else 0.5) * start.size / rows.layout.n_rows
            thinned = replace(objective, rows=rows, penalty=own)
            start = yield from descend_roughly(thinned, columns, plan, start, noise)
            penalty.clip(start)
        return start


def best_start(
    objective: Objective, starts: Sequence[Array], null: Array, null_value: float
) -> Steps[Evaluation]:
    best = None
    for start in starts:
        here = yield from objective.evaluate(start)
        if here.value <= (null_value if best is None else best.value):
            best = here
    return best or (yield from objective.evaluate(null))


def settle_absent(point: Array, totals: Array) -> Array:
    """Give a class with no weight zero coefficients and a finite intercept, in place."""
    if all(totals.tolist()):
        return point
    if point.shape[1] > 1:
        point[:-1, totals == 0], point[-1, totals == 0] = 0, -CERTAIN
    else:
        point[:-1], point[-1] = 0, math.copysign(CERTAIN, totals[1] - totals[0])
    return point
