"""Approximations of the Hessian that can be inverted.

Each works with the origin moved to the middle of the rows. That separates the intercept from the
coefficients, and takes away the largest eigenvalue of uncentred data.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import Factor
from fastlogit.data.interface import Array


def level(step: Array) -> Array:
    """Take away, in place, what a step adds to all classes alike: it changes no probability."""
    if step.shape[1] > 1:
        step -= (step @ np.full(step.shape[1], 1 / step.shape[1]))[:, None]
    return step


def rein_in(step: Array, means: Array, variances: Array) -> Array:
    """Shorten the step of any class whose scores would move much further than the others'.

    A rare class can lose nearly all its curvature, and would then hold the line search back.
    """
    coef = step[:-1]
    sizes = np.sqrt((means @ coef + step[-1]) ** 2 + np.einsum("j,jc,jc->c", variances, coef, coef))
    limit = max(1, 2 * np.sort(sizes)[len(sizes) // 2])
    return level(step * (limit / np.maximum(sizes, limit))) if sizes.max() > limit else step


class Whole(NamedTuple):
    """One factor over all coefficients and intercepts, score after score."""

    origin: Array  # of the factor's coordinates, as a column
    means: Array
    factor: Factor

    @property
    def is_singular(self) -> bool:
        return bool(self.factor.unexplained < 1e-9 or self.factor.equilibration.max() > 1e7)

    def solve(self, gradient: Array) -> Array:
        return level(uncentre(self.factor.solve(centred(gradient, self.origin)), self.origin))


class ByScore(NamedTuple):
    """For each score, a diagonal; and on the `head` columns, if there are factors, a dense block.

    There is a factor for each score, or one for all, which the diagonal then rescales.
    """

    means: Array  # (columns, scores), or a single column for all scores
    inverse: Array  # of the diagonal, the intercepts last
    head: Any
    factors: list[Factor]

    def solve(self, gradient: Array) -> Array:
        step = centred(gradient, self.means)
        head = step[self.head].copy() if self.factors else step
        step *= self.inverse
        if len(self.factors) == step.shape[1]:
            for score, factor in enumerate(self.factors):
                step[self.head, score] = factor.solve(head[:, score])
        elif self.factors:
            root = np.sqrt(self.inverse[self.head])
            step[self.head] = root * self.factors[0].solve_unit(root * head)
        return level(uncentre(step, self.means))
