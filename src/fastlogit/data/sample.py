"""The Hessian of the loss on some of a block's rows."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from fastlogit._kernels import moments, passes
from fastlogit._kernels.arrays import Matrix, Problems
from fastlogit._kernels.transpose import gather_columns, gather_lines
from fastlogit.data import extended
from fastlogit.data.gathered import Gathered
from fastlogit.data.requests import Array, Standardisation
from fastlogit.data.sums import LongSum, Triangle


class Sample:
    """Rows and their float64 weights: the `Hessian` interface for data in one process.

    With one line of weights, a row adds weight * x x'. With more, they are the weighted
    probabilities q of a softmax, and it adds (diag(q) - q q' / sum(q)) times x x'.
    """

    def __init__(self, matrix: Matrix, weights: Array) -> None:
        self.matrix, self.weights = matrix, weights

    def gram(self, coordinates: Standardisation) -> Array:
        columns, centre, scale, float32 = coordinates
        k, size = len(self.weights), len(centre) + 1
        if k == 1 and size > 1:
            return moments.gram(self.matrix, self.weights[0], centre, scale, columns, float32)
        if k == 1:
            return self.weights.sum(keepdims=True)
        # Each pair of classes takes a part from its two blocks off the diagonal, and adds it to the
        # two on it. So every weight is positive, and nothing cancels.
        proba, hessian = self._probabilities(), np.zeros((size, k, size, k))
        if size == 1:
            hessian[0, :, 0] = -(self.weights @ proba.T) * (1 - np.eye(k))
        for a, b in combinations(range(k if size > 1 else 0), 2):
            weights = self.weights[a] * proba[b]
            pair = moments.gram(self.matrix, weights, centre, scale, columns, float32)
            hessian[:, a, :, b] = hessian[:, b, :, a] = -pair
        for a in range(k):
            hessian[:, a, :, a] = -np.einsum("ijb->ij", hessian[:, a])
        return hessian.reshape(size * k, -1)

    def triangle(self, coordinates: Standardisation) -> Triangle:
        columns, centre = coordinates[:2]
        k, size = len(self.weights), len(self.weights) * (len(centre) + 1)
        triangle = Triangle(np.zeros((size, size)))
        for at, matrix in extended.slabs(self.matrix, size * k):
            part = Sample(matrix, self.weights[:, at])
            (found,) = part.columns(np.arange(len(centre)) if columns is None else columns)
            X = found.as_matrix().toarray() if matrix.sparse else found.values.T
            X = np.column_stack([X - centre, np.ones(len(X))])
            # Class c gives a row sqrt(q[c]) * (e_c - p), where 1 - p[c] is summed from the others.
            roots = np.ones((1, 1, 1))
            if k > 1:
                roots = -part._probabilities().T[:, None] * (1 - np.eye(k))
                roots -= np.eye(k) * roots.sum(axis=2, keepdims=True)
            roots = roots * np.sqrt(part.weights.T)[..., None]
            triangle = triangle.with_rows(
                (X[:, None, :, None] * roots[:, :, None]).reshape(-1, size)
            )
        return triangle

    def moments(self, centre: Array) -> tuple[float, Any, Array, Array]:
        curvature = self.weights[0]
        if len(self.weights) > 1:  # twice the sum over pairs of classes
            before = np.cumsum(self.weights[:-1], axis=0)
            curvature = 2 * np.einsum("ci,ci->i", before, self._probabilities()[1:])
        return float(curvature.sum()), *moments.column_moments(self.matrix, curvature, centre)

    def product(self, directions: Array) -> tuple[Array, Array, list[float], list[float]]:
        k, n_rows = self.weights.shape
        reach = np.empty((directions.shape[1] // k, n_rows), np.float32)
        problems = Problems.of_hessian(self.weights, len(reach), self.matrix, reach)
        sums, products = passes.evaluate(
            self.matrix, problems, directions[:-1].T, directions[-1], False
        )
        return products, sums[::k, 0], [float(reach.max(initial=0))], [self._least]

    def extended_product(self, direction: Array) -> tuple[LongSum, float, list[float], list[float]]:
        product, square, reach = extended.product(self.matrix, self.weights, direction)
        return product, square, [reach], [self._least]

    def columns(self, columns: Array) -> list[Gathered]:
        if self.matrix.sparse:
            return [Gathered(*gather_columns(self.matrix, columns), self.weights)]
        return [Gathered(gather_lines(self.matrix, columns), None, None, self.weights)]

    @cached_property
    def _least(self) -> float:
        return float(np.where(self.weights > 0, self.weights, np.inf).min(initial=np.inf))

    def _probabilities(self) -> Array:
        return self.weights / (self.weights.sum(axis=0) + 1e-300)
