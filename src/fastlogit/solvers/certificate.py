"""The proof that a point is near the minimum, by weak duality. docs/methods.md gives it in words.

Take any probabilities q, one set a row, and let v = X' s (q - y), the intercept's column included.
With p the point's own probabilities, R a column's penalty and R* its conjugate,

    objective - minimum <= sum_i s_i KL(q_i || p_i) + sum_j [R(w_j) + R*(-v_j) + w_j v_j].

q starts at p. A correction moves it, on any rows, as a step would to first order. If no
probability loses more than the share `reach` of itself, the divergence is at most
step' H step / 2 / (1 - reach). Steps may be as rough as they like, since v is measured after each.
What is then left of v on a block of columns, its rounding included, is removed by one more
correction that is only shown to exist.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.descent import Evaluation
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import EPSILON, Array, Precision
from fastlogit.data.sums import Extended, LongSum
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.whole import Whole

MARGIN = 1.001  # for the rounding of the bound itself, and of curvature that is kept in float32


class Sizes(NamedTuple):
    """Upper bounds, from which the allowance for rounding follows."""

    norms: Array  # of theta's columns, and then of the intercept's ones
    heaviest: float  # a row's weight
    offset: float = 0.0  # its norm


class Certificate:
    """A dual point for an evaluation in float64 or better, and the gap that it proves.

    `slope` is v plus the L2 part's gradient, to within each column's `errors`. `blur` bounds the
    divergence between the probabilities of the rounded scores and those of the true ones.
    """

    def __init__(self, objective: Objective, here: Evaluation, sizes: Sizes) -> None:
        assert here.source.position.precision >= Precision.DOUBLE
        self.objective, self.here, self.penalty = objective, here, objective.penalty
        n_rows, n_cols, _, sparse, *_ = objective.rows.layout
        # A sum of n terms is wrong by at most n eps of their magnitudes. Dense passes add their
        # rows in runs of a few hundred, and 32 covers an exponential and a softmax.
        self.rate = EPSILON * (32 + (n_rows if sparse else min(n_rows, 1024 + n_rows / 256)))
        # By Cauchy and Schwarz, as a squared residual is at most twice its weight times its loss.
        residual = n_rows * sizes.heaviest if objective.targets.soft else 2 * here.loss
        self.rounding = sizes.norms * (self.rate * math.sqrt(residual * sizes.heaviest))
        self.extended: Extended | None = here.source.extended
        if self.extended:
            self.errors, self.blur = self._rounded(self.extended.gradient)[1], self.extended.blur
            self.errors += EPSILON * np.abs(here.gradient).max(axis=1)
        else:
            terms = np.abs(here.theta).max(axis=1) @ sizes.norms + sizes.offset
            self.errors = self.rounding
            self.blur = sizes.heaviest / 2 * ((n_cols + 2) * EPSILON * float(terms)) ** 2
        self.spreads = sizes.norms * math.sqrt(sizes.heaviest / 2)  # at least sqrt(H_jj)
        self.slope, self.point = here.gradient, here.theta
        self.moved: Array | None = None  # the sum of the steps, which may be too small for `point`
        self.length = self.reach = (
            0.0  # the sums of the corrections' sqrt(step' H step) and reaches
        )
        self.least = math.inf  # curvature, on the rows that were corrected
        self.unexplained = 0.0  # what the last gap owes to the corrections and kinks on its block

    def measure_spreads(self, hessian: Hessian) -> None:
        """Leave out the values of rows that have no curvature, which may be huge."""
        total, _, _, squares = hessian.moments(np.zeros(self.objective.rows.layout.n_cols))
        columns = self.objective.columns
        self.spreads = np.sqrt(np.append(squares if columns is None else squares[columns], total))

    def gradient(self) -> Array:
        """That of the corrections' quadratic model, at `point`."""
        if self.moved is None:
            return self.slope
        gradient = self.slope.copy()
        self.penalty.add_ridge(gradient, -1, self.moved)
        return gradient

    def correct(self, hessian: Hessian, step: Array) -> None:
        if self.extended:
            total, square, reaches, least = hessian.extended_product(self.objective.expand(step))
            (product, errors), length = self._rounded(total), math.sqrt(square)
        else:
            product, squares, reaches, least = hessian.product(self.objective.expand(step))
            product, length = self.objective.restrict(product), math.sqrt(squares.item())
            errors = 2 * self.rate * length * self.spreads
        self.slope, self.errors = self.slope - product, self.errors + errors
        self.moved, self.point = (
            step if self.moved is None else self.moved + step,
            self.point - step,
        )
        self.length, self.reach = self.length + length, self.reach + max(reaches)
        self.least = min(least)

    def gap_by_intercept(self, exact: bool = False) -> float:
        """With one intercept or none, all rows can take the last correction unread.

        Here and below, `exact` leaves out the allowance: it shows whether more digits would help.
        """
        left = abs(self.slope.item(-1)) + (0 if exact else self.errors.item(-1))
        left *= self.objective.fit_intercept
        curvature = self.here.source.curvature.item(0) + 1e-300
        return self._gap(left / math.sqrt(curvature), left / curvature, None, 0, 0, exact)

    def gap_by(self, block: Whole, exact: bool = False) -> float:
        """The last correction is on a block's coefficients that are off their kinks."""
        part, penalty, theta = block.part, block.penalty, self.here.theta[block.part]
        point = self.point[part]
        moved = np.zeros_like(point) if self.moved is None else self.moved[part].copy()
        if point.shape[1] > 1:  # what all classes share is the penalty's alone to remove
            moved[:-1] += point[:-1].mean(axis=1, keepdims=True) * np.logical_not(penalty.kinked)
        face, l1_slopes = penalty.face(point)
        moved *= face
        left = self.slope[part] + l1_slopes
        penalty.add_ridge(left, -1, moved)
        errors = self.errors[part] * (not exact)
        errors[-1] *= self.objective.fit_intercept
        length = block.longest_step(left, errors, face, self.rate)
        ridge = float(np.vdot(penalty.l2 * moved[:-1], moved[:-1]))
        kinks = 0.0
        if not penalty.smooth:  # for those that have changed sides
            kinks = float(
                (penalty.l1 * np.abs(theta[:-1]) - (l1_slopes * theta)[:-1])[face[:-1]].sum()
            )
        skipped = face
        if block.chosen is not None:
            skipped = np.zeros(self.point.shape, bool)
            skipped[part] = face
        return self._gap(length, length / math.sqrt(self.least), skipped, ridge, kinks, exact)

    def gap_to_rounding(self) -> float:
        """With no factor of the free columns, their v must be 0 to the rounding of a pass."""
        skipped = np.ones(self.point.shape, bool)
        skipped[:-1] = self.penalty.free
        left = (np.abs(self.slope) * skipped).max(axis=1)
        if np.any(left > self.rounding) or not self.spreads[skipped[:, 0]].all():
            return math.inf
        length = np.linalg.norm(((left + self.errors) / (self.spreads + 1e-300))[skipped[:, 0]])
        return self._gap(float(length), 0, skipped, 0, 0, False)

    def _rounded(self, total: LongSum) -> tuple[Array, Array]:
        value, errors = map(
            self.objective.restrict, total.rounded(self.objective.rows.layout.n_rows)
        )
        return value, errors.max(axis=1)

    def _gap(
        self,
        length: float,
        reach: float,
        skipped: Array | None,
        ridge: float,
        kinks: float,
        exact: bool,
    ) -> float:
        """Given the last correction's length and reach, and the terms of its block."""
        here, blur, reach = self.here, 0 if exact else self.blur, reach + self.reach
        self.unexplained = (self.length**2 + ridge) / 2 + kinks
        if not (reach < 1 and length + self.length < 1e100):
            return math.inf
        errors = length * self.spreads + (0 if exact else self.errors)
        rest, shrink = self.penalty.fenchel_gaps(here.theta, self.slope, errors, skipped)
        root = (math.sqrt(self.length**2 + ridge) + length) / math.sqrt(max(1, 2 * (1 - reach)))
        # By convexity, shrinking q towards y by a share adds at most that share of the objective.
        # But a divergence is also at most a chi-squared distance, which is of second order.
        shrunk = shrink * here.value
        if self.extended and shrink:
            further = math.sqrt(2) * root + shrink * math.sqrt(self.extended.chi_squared)
            rest_of = shrink * (here.value - here.loss + self.extended.other_loss)
            if further**2 + rest_of < root**2 + shrunk:
                root, shrunk = further, rest_of
        bound = (root + math.sqrt(blur)) ** 2 + rest + kinks + shrunk + 4 * EPSILON * here.value
        minimum = here.value - math.sqrt(8 * blur * here.loss) - blur - bound
        return MARGIN * bound / minimum if minimum > 0 else math.inf
