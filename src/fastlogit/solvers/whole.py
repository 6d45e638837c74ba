"""Quadratic models that hold the whole Hessian on some columns, as a matrix or as its root.

They work with the origin moved to the middle of the rows. That separates the intercept from the
coefficients, and takes away the largest eigenvalue of uncentred data.
"""

import math

import numpy as np
from scipy.linalg import blas

from fastlogit._kernels import active_set
from fastlogit._kernels.centring import centred, level, uncentre
from fastlogit._kernels.cholesky import TINY, Factor
from fastlogit.data.requests import EPSILON, Array
from fastlogit.solvers.objective import Objective

TIES = 1e-6  # of the L1 strength: the slope that damping adds as a coefficient moves by its size


class Whole:
    """The loss's Hessian on the `chosen` columns of theta (None: all) and the intercepts.

    It is given for every score, as a square in the order of a point's values or, if `is_root`, an
    A with A'A that square. `centre` is its origin, and `means` the middle of the rows by curvature.
    """

    roughness = 1e-8  # under kinks: the share of a step's gain that its last sweep may make

    def __init__(
        self,
        objective: Objective,
        chosen: Array | None,
        of_loss: Array,
        centre: Array,
        means: Array,
        is_root: bool = False,
        float32: bool = False,
    ) -> None:
        self.objective, self.chosen, self.of_loss = objective, chosen, of_loss
        self.centre, self.means, self.is_root, self.float32 = centre, means, is_root, float32
        self.penalty = objective.penalty.on(chosen)
        self.part = slice(None) if chosen is None else np.append(chosen, -1)
        size, k = len(centre) + 1, objective.targets.n_scores
        if objective.scores is None:
            matrix = of_loss.copy()
        else:
            present = (np.arange(0, size * k, k)[:, None] + objective.scores).ravel()
            matrix = of_loss.take(present, 1) if is_root else of_loss[np.ix_(present, present)]
            k = len(objective.scores)
        if is_root:
            matrix[:, -k:] *= objective.fit_intercept
            ridge = np.zeros((size * k, size * k))
            self.penalty.add_curvature(ridge, k, objective.fit_intercept)
            matrix = np.vstack([matrix, np.sqrt(ridge)])
        else:
            self.penalty.add_curvature(matrix, k, objective.fit_intercept)
        self.matrix = matrix
        self._factor: Factor | None = None
        if k > 1:
            self._add_level(size, k)

    def _add_level(self, size: int, k: int) -> None:
        """Adding the same to every class costs no loss, and steps do not go that way unless the
        penalty has kinks. So it gets the mean curvature, and the matrix stays well conditioned."""
        mean, lines = self.diagonal().reshape(size, k).sum(axis=1) / k**2, np.arange(size)
        mean[:-1, None] *= np.logical_not(self.penalty.kinked)
        if self.is_root:
            self.matrix = np.vstack([self.matrix, np.diag(np.sqrt(mean)).repeat(k, axis=1)])
        else:
            self.matrix.reshape(size, k, size, k)[lines, :, lines] += mean[:, None, None]

    def diagonal(self) -> Array:
        return (
            np.einsum("ij,ij->j", self.matrix, self.matrix)
            if self.is_root
            else self.matrix.diagonal()
        )

    def repenalised(self) -> "Whole":
        """Under the objective's present penalty."""
        parts = self.of_loss, self.centre, self.means, self.is_root, self.float32
        return Whole(self.objective, self.chosen, *parts)

    @property
    def factor(self) -> Factor:
        self._factor = self._factor or Factor(self.matrix, self.float32, self.is_root)
        return self._factor

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        """The step to subtract from theta. With an `accuracy`, it is as exact as may be."""
        slope = centred(gradient if self.chosen is None else gradient[self.part], self.centre)
        if self.penalty.smooth:
            step = uncentre(level(self.factor.solve(slope)), self.centre)
        else:
            step = self._minimise_with_kinks(slope, theta[self.part], accuracy is not None)
            level(uncentre(step, self.centre)[-1:])
        if self.chosen is None:
            return step
        whole = np.zeros_like(theta)
        whole[self.part] = step
        return whole

    def _minimise_with_kinks(self, slope: Array, start: Array, exact: bool) -> Array:
        square = self.matrix.T @ self.matrix if self.is_root else self.matrix.copy()
        # Ties, as between twin columns, leave directions that nothing curves. A slight damping
        # keeps rounding from sliding along them, while a real slope still reaches the next kink.
        scale = np.maximum(
            np.abs(start).max(axis=1, keepdims=True),
            1 / np.sqrt(square.diagonal().reshape(start.shape) + TINY),
        )
        damping = np.zeros_like(start)
        damping[:-1] = TIES * self.penalty.l1 / scale[:-1]
        square.ravel()[:: start.size + 1] += damping.ravel()
        root = np.vstack([self.matrix, np.diag(np.sqrt(damping.ravel()))]) if self.is_root else None
        slope = self.penalty.levelled(slope, start)
        step = active_set.minimise(
            square, root, slope, start, self.penalty, 0 if exact or self.is_root else self.roughness
        )
        if not exact:
            self.penalty.balance(start, step)
        return step

    def longest_step(self, slope: Array, errors: Array, face: Array, rate: float) -> float:
        """A bound on sqrt(g' H^-1 g) on a face, for any g within each column's error of a slope.

        The arrays cover this model's part of theta.

        It is infinite unless the factor is known to show at least half of H in every direction,
        when a sum in the Gram matrix is wrong by up to `rate` of its terms.
        """
        at = np.flatnonzero(face)
        if len(at) == self.matrix.shape[1]:
            factor = self.factor
        else:
            square = self.matrix[:, at] if self.is_root else self.matrix.take(at, 0).take(at, 1)
            factor = Factor(square, False, self.is_root)
        blur = factor.jitter + len(at) * ((8 * EPSILON) ** 2 if self.is_root else rate)
        if self.float32 or blur > factor.unexplained:
            return math.inf
        inverse = factor.inverse()
        squares = np.einsum("ij,ij->j", inverse, inverse)
        if not blur * squares.sum() <= (0.08 if self.is_root else 0.5):
            return math.inf
        errors = np.append(errors[:-1] + np.abs(self.centre[:, 0]) * errors[-1], errors[-1])
        known = inverse @ (centred(slope, self.centre).ravel()[at] * factor.scale)
        unknown = np.zeros(face.shape)
        unknown[face] = np.sqrt(squares) * (errors[at // face.shape[1]] * factor.scale)
        return math.sqrt(2) * (blas.dnrm2(known) + float(np.hypot.reduce(unknown, axis=1).sum()))
