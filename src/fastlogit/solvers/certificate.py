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
from fastlogit._kernels.vectors import dot
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import EPSILON, Array, Precision
from fastlogit.data.sums import Extended, LongSum
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.whole import Whole

MARGIN = 1.001  # for the rounding of the bound itself, and of curvature that is kept in float32


class Sizes(NamedTuple):
    """Upper bounds, from which the allowance for rounding follows."""

    norms: Array  # of theta's columns
    heaviest: float  # a row's weight
    offset: float = 0.0  # its norm


class Certificate:
    """A dual point for an evaluation in float64 or better, and the gap that it proves.

    `slope` is v plus the L2 part's gradient, to within each column's `errors`, as a norm over the
    classes. `blur` bounds the divergence between the probabilities of the rounded scores and those
    of the true ones.
    """

    def __init__(self, objective: Objective, here: Evaluation, sizes: Sizes) -> None:
        assert here.position.precision >= Precision.DOUBLE
        self.objective, self.here, self.penalty = objective, here, objective.penalty
        n_rows, n_cols, _, sparse, *_ = objective.rows.layout
        norms = np.empty(len(here.theta))
        norms[:-1], norms[-1] = sizes.norms, math.sqrt(n_rows)
        # A sum of n terms is wrong by at most n eps of their magnitudes. Dense passes add their
        # rows in runs of a few hundred, and 32 covers an exponential and a softmax.
        self.rate = EPSILON * (32 + (n_rows if sparse else min(n_rows, 1024 + n_rows / 256)))
        # By Cauchy and Schwarz, as a squared residual is at most twice its weight times its loss.
        residual = 2 * (n_rows * sizes.heaviest if objective.targets.soft else here.loss)
        self.rounding = norms * (self.rate * math.sqrt(residual * sizes.heaviest))
        self.extended: Extended | None = here.extended
        self.slope = here.gradient
        if self.extended:
            self.blur = self.extended.blur
            self._round(self.extended.gradient)
        else:
            theta, binary = here.theta, here.theta.shape[1] == 1
            lengths = np.abs(theta) if binary else np.sqrt(np.einsum("jc,jc->j", theta, theta))
            terms = dot(lengths, norms) + sizes.offset
            self.errors = self.rounding
            self.blur = sizes.heaviest / 2 * ((n_cols + 2) * EPSILON * terms) ** 2
        self.spreads = norms * math.sqrt(sizes.heaviest / 2)  # at least sqrt(H_jj)
        self.moved: Array | None = None  # the sum of the steps, which may be too small for `point`
        self.length = self.reach = 0.0  # summed over the corrections: sqrt(step' H step), and reach
        self.least = math.inf  # curvature, on the rows that were corrected
        self.last_length = 0.0  # the longest that a last correction has been, since the one before
        self.unexplained = 0.0  # what the last gap owes to the corrections and kinks on its block

    @property
    def point(self) -> Array:
        return self.here.theta if self.moved is None else self.here.theta - self.moved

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
            length = math.sqrt(square)
            self._round(self.total + LongSum(-total.high, -total.low, total.size))
        else:
            product, squares, reaches, least = hessian.product(self.objective.expand(step))
            length = math.sqrt(squares.item())
            change = self.objective.restrict(product)
            self.slope = np.subtract(self.slope, change, out=change)
            self.errors = self.errors + 2 * self.rate * length * self.spreads
        self.moved = step if self.moved is None else self.moved + step
        self.length, self.reach = self.length + length, self.reach + max(reaches)
        self.least, self.last_length = min(least), 0.0

    def gap_by_intercept(self, exact: bool = False) -> float:
        """With one intercept or none, all rows can take the last correction unread.

        Here and below, `exact` leaves out the allowance: it shows whether more digits would help.
        """
        left = abs(self.slope.item(-1)) + (0 if exact else self.errors.item(-1))
        left *= self.objective.fit_intercept
        curvature = self.here.curvature.item(0) + 1e-300
        length = min(left / math.sqrt(curvature), 1e100)
        rest = self.penalty.fenchel_gaps(self.here.theta, self.slope, self._errors(length, exact))
        return self._gap(length, left / curvature, rest, 0, 0, exact)

    def gap_by(self, block: Whole, exact: bool = False) -> float:
        """The last correction is on a block's coefficients that are off their kinks."""
        part, penalty, theta = block.part, block.penalty, self.here.theta[block.part]
        moved = np.zeros_like(theta) if self.moved is None else self.moved[part].copy()
        point, k = theta - moved, theta.shape[1]
        face, l1_slopes = penalty.face(point)
        implied = np.zeros((len(point), 1), bool)
        if k > 1:
            # A column's v adds up to 0 over the classes. If the penalty is smooth, it must then
            # remove what they share. If not, the other classes may settle the v of the last one.
            moved[:-1] += point[:-1].mean(axis=1, keepdims=True) * np.logical_not(penalty.kinked)
            implied[:-1] = (face[:-1].sum(axis=1, keepdims=True) >= k - 1) & penalty.kinked
            last = implied & (np.arange(k) == face.argmin(axis=1)[:, None])
            face &= ~last
        moved *= face
        wanted = -l1_slopes * face  # the slope that the last correction is to leave
        penalty.add_ridge(wanted, 1, moved)
        errors = self.errors[part] * (not exact)
        errors[-1] *= self.objective.fit_intercept
        length = block.longest_step(self.slope[part] - wanted, errors, face, self.rate)
        if not length < 1e100:
            self.unexplained = self.length**2 / 2
            return math.inf
        self.last_length = max(self.last_length, length)
        ridge, kinks = float(np.vdot(penalty.l2 * moved[:-1], moved[:-1])), 0.0
        if not penalty.smooth:  # for those that have changed sides
            kinks = float(
                np.vdot((penalty.l1 * np.abs(theta[:-1]) - (l1_slopes * theta)[:-1]), face[:-1])
            )
        slope, errors, skipped = self.slope, self._errors(length, exact), face
        if block.chosen is not None:
            skipped = np.zeros(slope.shape, bool)
            skipped[part] = face
        if implied.any():
            l2, slope = np.append(penalty.l2 + 0 * point[:-1, :1], 0), slope.copy()
            rest = (l2[:, None] * theta - wanted).sum(axis=1, keepdims=True)
            slope[part] = np.where(last, rest, slope[part])
            rounding = k * EPSILON * np.abs(wanted).max(axis=1)
            errors[part] = np.where(
                implied[:, 0], np.sqrt(k * l2) * length + rounding, errors[part]
            )
        rest = self.penalty.fenchel_gaps(self.here.theta, slope, errors, skipped)
        return self._gap(length, length / math.sqrt(self.least), rest, ridge, kinks, exact)

    def gap_to_rounding(self) -> float:
        """With no factor of the free columns, their v must be 0 to the rounding of a pass."""
        skipped = self.penalty.face(self.point)[0]
        skipped[:-1] &= self.penalty.free
        left = (np.abs(self.slope) * skipped).max(axis=1)
        moving = skipped.any(axis=1)
        if np.any(left > self.rounding) or not self.spreads[moving].all():
            return math.inf
        length = np.linalg.norm(((left + self.errors) / (self.spreads + 1e-300))[moving])
        errors = self._errors(float(length), False)
        rest = self.penalty.fenchel_gaps(self.here.theta, self.slope, errors, skipped)
        return self._gap(float(length), 0, rest, 0, 0, False)

    def _errors(self, length: float, exact: bool) -> Array:
        """Those of v, after a last correction that changes it by at most sqrt(H_jj) * length."""
        return length * self.spreads + (0 if exact else self.errors)

    def _round(self, total: LongSum) -> None:
        """v is kept with all its digits, so that its error shrinks along with it."""
        self.total, n_rows = total, self.objective.rows.layout.n_rows
        self.slope, errors = map(self.objective.restrict, total.rounded(n_rows))
        self.penalty.add_ridge(self.slope, 1, self.here.theta)
        self.errors = np.hypot.reduce(errors + EPSILON * np.abs(self.slope), axis=1)

    def _gap(
        self,
        length: float,
        reach: float,
        others: tuple[float, float],
        ridge: float,
        kinks: float,
        exact: bool,
    ) -> float:
        """Given the last correction's length and reach, the Fenchel gaps of the coefficients off
        its block, and the terms of those on it."""
        here, blur, reach = self.here, 0 if exact else self.blur, reach + self.reach
        self.unexplained = (self.length**2 + ridge) / 2 + kinks
        if not (reach < 1 and length + self.length < 1e100):
            return math.inf
        rest, shrink = others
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
