"""Where an exact solver starts: the model with no coefficients, or a rough fit to a few rows."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastlogit.data import derive
from fastlogit.data.interface import Rows
from fastlogit.objective import Array, Evaluation, Objective, Penalty, Steps
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.descent import Descent

THINNING = 8  # each rough fit has this many times the rows of the one that starts it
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

    def __init__(self, rows: Rows) -> None:
        self.rows, self._thinned = rows, dict[int, Rows]()

    def start(
        self, objective: Objective, columns: Columns, null: Array, rarest: float, step: int = 0
    ) -> Steps[list[Array]]:
        """A rough fit to one row in `step`, if they are enough to come close to the optimum."""
        layout, n_columns = self.rows.layout, len(null) - 1
        fetchable = int(layout.n_values // derive.MAX_FETCHED) if layout.latency else 0
        step = step or max(THINNING, fetchable)
        enough = layout.n_rows / step >= 12 * n_columns and rarest / step >= 3 * n_columns + 20
        if not enough or layout.n_values / step < 4e4:  # on so few, overhead outweighs a pass
            return []
        if step not in self._thinned:
            self._thinned[step] = self._thin(step)
        # More than its share of the L2 penalty keeps a column that is rare here from running away.
        penalty = Penalty(objective.penalty.l1 / step, objective.penalty.l2 / step**0.5)
        thinned = replace(objective, rows=self._thinned[step], penalty=penalty)
        starts = yield from self.start(objective, columns, null, rarest, step * THINNING)
        descent = Descent(thinned, columns, null.shape)
        here = yield from thinned.evaluate(starts[0] if starts else null)
        noise = 0.5 * null.size / (layout.n_rows / step)  # how far its own optimum is from ours
        return [(yield from descent.roughly(here, noise))]

    def _thin(self, step: int) -> Rows:
        if self.rows.layout.latency and step // THINNING in self._thinned:
            return self._thinned[step // THINNING].map(derive.thinned, THINNING)
        return derive.nearby_sample(self.rows, step)


def best_start(
    objective: Objective, starts: Sequence[Array], null: Array, null_value: float
) -> Steps[Evaluation]:
    best = None
    for start in starts:
        here = yield from objective.evaluate(start)
        if here.value <= (null_value if best is None else best.value):
            best = here
    return best or (yield from objective.evaluate(null))


def others(totals: Sequence[float]) -> list[float]:
    """For each class, the total of the rest. Taking it from the whole could cancel to 0."""
    before, after = (list(accumulate(side[:-1], initial=0.0)) for side in (totals, totals[::-1]))
    return list(map(operator.add, before, reversed(after)))


def settle_absent(point: Array, totals: Array) -> Array:
    """Give a class with no weight zero coefficients and a finite intercept, in place."""
    if all(totals.tolist()):
        return point
    if point.shape[1] > 1:
        point[:-1, totals == 0], point[-1, totals == 0] = 0, -CERTAIN
    else:
        point[:-1], point[-1] = 0, math.copysign(CERTAIN, totals[1] - totals[0])
    return point
