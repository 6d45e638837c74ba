"""Approximations of the Hessian, from the diagonal up to the whole, each of which can be inverted.

All first move the origin to the columns' curvature-weighted means. That separates the intercept
from the coefficients, and takes away the largest eigenvalue of uncentred data.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlogit.objective import Array

TINY = 1e-280  # keeps a Hessian invertible when all curvature has underflowed


class Factor:
    """The Cholesky factor of a matrix scaled to a unit diagonal, with a ridge of rounding size."""

    def __init__(self, matrix: Array, float32: bool) -> None:
        size = len(matrix)
        self.diagonal = np.maximum(matrix.diagonal(), TINY)
        self.scale = self.diagonal[:, None] ** -0.5
        matrix *= self.scale
        unit = np.multiply(matrix, self.scale.T, out=np.empty_like(matrix, np.float32) if float32 else matrix, casting="same_kind")
        factorise, self._solve = (lapack.spotrf, lapack.spotrs) if float32 else (lapack.dpotrf, lapack.dpotrs)
        ridge, failed = (1e-6 if float32 else 1e-15 * size), True
        while failed:
            unit.flat[:: size + 1] = 1 + ridge
            self.lower, failed = factorise(unit.T, lower=True, clean=False)
            ridge *= 30
        # The share of each column's curvature that the columns before it do not explain.
        self.unexplained = self.lower.diagonal().astype(np.float64) ** 2

    def solve_unit(self, right: Array) -> Array:
        if self.lower.dtype == np.float64:
            return self._solve(self.lower, right, lower=True)[0]
        size = np.abs(right).max() + TINY
        return self._solve(self.lower, right / size, lower=True)[0] * size

    def solve(self, right: Array) -> Array:
        return self.scale * self.solve_unit(self.scale * right)


class Preconditioner(NamedTuple):
    """For each score, a diagonal; and on the `head` columns, if any, a dense block in its place.

    There is a factor for each score, or one for all that the diagonal rescales, or with `joint`
    one over all scores and their intercepts.
    """

    means: Array  # (columns, scores), or a single column for all scores
    totals: Array  # the intercepts' curvature
    inverse: Any  # of the diagonal
    head: Any = slice(None)
    factors: tuple[Factor, ...] = ()
    joint: bool = False

    @property
    def pivots(self) -> Array:
        return np.concatenate([factor.unexplained * factor.diagonal for factor in self.factors])

    def centred(self, gradient: Array) -> Array:
        """The gradient by the coefficients, if the intercepts follow to keep the mean score."""
        centred = np.multiply(self.means, -gradient[-1], out=np.empty_like(gradient[:-1]))
        centred += gradient[:-1]
        return centred

    def solve(self, gradient: Array) -> Array:
        centred, step = self.centred(gradient), np.empty_like(gradient)
        coef, n_scores = step[:-1], gradient.shape[1]
        step[-1] = gradient[-1] / self.totals
        if self.inverse is not None:
            np.multiply(centred, self.inverse, out=coef)
        if self.joint:
            stacked = np.vstack([centred, gradient[-1]]).T.reshape(-1, 1)
            step[:] = self.factors[0].solve(stacked).reshape(n_scores, -1).T
        elif len(self.factors) == n_scores:
            for score, factor in enumerate(self.factors):
                coef[self.head, score : score + 1] = factor.solve(centred[self.head, score : score + 1])
        elif self.factors:
            root = np.sqrt(self.inverse[self.head])
            coef[self.head] = root * self.factors[0].solve_unit(root * centred[self.head])
        step[-1] -= (self.means.T @ coef)[0] if self.means.shape[1] == 1 else np.einsum("jc,jc->c", self.means, coef)
        if n_scores > 1:  # adding the same to every class changes no probability
            step -= (step @ np.full(n_scores, 1 / n_scores))[:, None]
        return step
