"""Approximations of the Hessian that can be inverted.

Each works with the origin moved to the middle of the rows. That separates the intercept from the
coefficients, and takes away the largest eigenvalue of uncentred data.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.cholesky import Factor
from fastlogit._kernels.vectors import add, dot
from fastlogit.objective import Array


def centred(gradient: Array, means: Array) -> Array:
    """The gradient when the intercepts follow the coefficients to keep the score of `means`."""
    result = gradient.copy()
    if gradient.shape[1] == 1:
        add(result[:-1], -gradient.item(-1), means)
    else:
        result[:-1] -= means * gradient[-1]
    return result


def uncentre(step: Array, means: Array) -> Array:
    """Turn a step in those coordinates into one in the user's, in place."""
    if step.shape[1] == 1:
        step[-1, 0] -= dot(step[:-1], means)
    else:
        step[-1] -= np.einsum("jc,jc->c", np.broadcast_to(means, step[:-1].shape), step[:-1])
    return step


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
    limit = max(1, 2 * np.median(sizes))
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
        step = self.factor.solve(centred(gradient, self.origin).ravel("F"))
        return level(
            uncentre(np.ascontiguousarray(step.reshape(gradient.shape, order="F")), self.origin)
        )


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
