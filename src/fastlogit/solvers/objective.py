"""The function that the exact solvers minimise: weighted loss over some rows, plus a penalty.

It is kept as a sum rather than a mean, with weights that average 1.
"""

from dataclasses import dataclass

import numpy as np

from fastlogit._kernels.descent import Evaluation
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.interface import Rows
from fastlogit.data.requests import Array, Detail, Position, Precision, Targets
from fastlogit.solvers.passes import Steps

ABSENT = -1e30  # the score, while fitting, of a class with no rows: its probability is exactly 0
# The share of a pass's loss that may be rounding, for each precision. It allows for scores that
# lose several digits to an offset.
NOISE = 1e-6, 1e-9, 1e-12


@dataclass(slots=True)
class Objective:
    """One problem's objective as a function of theta: (columns + 1, scores), the intercepts last.

    Theta and the penalty cover the `columns` and `scores` that can vary; None means all of them.
    """

    rows: Rows
    targets: Targets
    penalty: Penalty
    fit_intercept: bool
    shares: bool = True  # its passes, with other objectives
    columns: Array | None = None
    scores: Array | None = None
    precision: Precision = Precision.DOUBLE
    detail: Detail = Detail.EACH

    def evaluate(self, theta: Array) -> Steps[Evaluation]:
        position = Position(self.targets, self.point(theta), self.precision, self.detail)
        extended = None
        if self.precision == Precision.EXTENDED:
            extended = self.rows.evaluate_extended(position)
            loss, curvature, total = extended[:3]
            gradient = total.high + total.low
        else:
            sums, gradient = (
                (yield self.rows, position) if self.shares else self.rows.evaluate([position])
            )
            loss, curvature = sums.item(0), sums[:, 2]
        if self.scores is not None:
            curvature = curvature[self.scores]
        there = Evaluation(
            theta, loss, self.restrict(gradient), self.penalty, NOISE[self.precision]
        )
        there.position, there.curvature, there.extended = position, curvature, extended
        if extended:
            there.grain = min(extended.grain, NOISE[0] * there.value)
        return there

    def repenalise(self, here: Evaluation, penalty: Penalty) -> Evaluation:
        """Change the penalty, and bring an evaluation up to date without a pass."""
        gradient = here.gradient.copy()
        self.penalty.add_ridge(gradient, -1, here.theta)
        self.penalty = penalty
        there = Evaluation(here.theta, here.loss, gradient, penalty, here.noise)
        there.position, there.curvature = here.position, here.curvature
        there.extended, there.grain = here.extended, here.grain
        return there

    def point(self, theta: Array) -> Array:
        """Theta with every column and score."""
        whole = self.columns is None and self.scores is None
        point = theta if whole else self.expand(theta, ABSENT)
        if self.targets.offset is not None:
            point[self.targets.offset] = 1
        return point

    def expand(self, step: Array, absent: float = 0.0) -> Array:
        """A step with every column and score."""
        if self.scores is not None:
            step, present = np.zeros((len(step), self.targets.n_scores)), step
            step[-1], step[:, self.scores] = absent, present
        if self.columns is None:
            return step
        whole = np.zeros((self.rows.layout.n_cols + 1, step.shape[1]))
        if step.shape[1] == 1:  # NumPy indexes a vector several times faster
            whole[:, 0][self.columns] = step[:-1, 0]
        else:
            whole[self.columns] = step[:-1]
        whole[-1] = step[-1]
        return whole

    def restrict(self, point: Array) -> Array:
        """The part that can vary, with 0 for intercepts that cannot. It may be `point` itself."""
        if self.scores is not None:
            point = point.take(self.scores, axis=1)
        if self.columns is not None:
            point, whole = np.empty((len(self.columns) + 1, point.shape[1])), point
            whole.take(self.columns, axis=0, out=point[:-1], mode="clip")  # "raise" would buffer
            point[-1] = whole[-1]
        point = np.ascontiguousarray(point)
        if not self.fit_intercept:
            point[-1] = 0
        return point

    def in_rows(self, chosen: Array) -> Array:
        """The rows' own numbers for some of theta's columns."""
        return chosen if self.columns is None else self.columns[chosen]
