"""Passes whose sums of products have twice the digits of float64, for columns that cancel.

They go a slab of rows at a time. Here a binary problem has two classes, the first with a score of
0, and `shares` gives the labels of some rows as a (classes, rows) array of probabilities.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add

import numpy as np

from fastlogit._kernels import compensated
from fastlogit._kernels.arrays import Matrix
from fastlogit.data.requests import EPSILON, Array
from fastlogit.data.sums import LongSum

SLAB = 2**19  # values in each of a slab's arrays: 4 MB
MIN_SLAB = 256  # rows, which LAPACK needs to work in blocks
CLEAR = 1e3  # a margin rises only if it passes its rounding by this factor

Shares = Callable[[slice], Array]


def slabs(matrix: Matrix, width: int) -> Iterator[tuple[slice, Matrix]]:
    """Runs of rows that are short enough to have `width` values each."""
    n_rows, step = matrix.shape[0], max(MIN_SLAB, SLAB // width)
    for first in range(0, n_rows, step):
        at = slice(first, min(first + step, n_rows))
        index = np.arange(first, at.stop) if matrix.index is None else matrix.index[at]
        yield at, Matrix(matrix.source, index)


def probabilities(matrix: Matrix, point: Array) -> Array:
    """Of shape (classes, rows)."""
    return np.exp(_log_softmax(_scores(matrix, point)[0]))


def evaluate(
    matrix: Matrix, point: Array, shares: Shares, weights: Array
) -> tuple[float, Array, LongSum, float]:
    """See `Rows.evaluate_extended`."""
    k, loss, blur = point.shape[1], 0.0, 0.0
    curvature, gradient = np.zeros(k), LongSum(*np.zeros((3, *point.T.shape)))
    for at, rows in slabs(matrix, k + 1):
        (scores, sizes), y, weight = _scores(rows, point), shares(at), weights[at]
        logs = _log_softmax(scores)
        proba = np.exp(logs)
        residuals = _balanced(weight * (proba - y), y.argmax(axis=0))[-k:]
        parts = compensated.combine_rows(rows, np.ascontiguousarray(residuals))
        gradient = reduce(add, (LongSum(*part) for part in parts), gradient)
        loss -= float(weight @ (y * logs).sum(axis=0))
        curvature += (proba * (1 - proba))[-k:] @ weight
        # An error e in a score's lead over the top one adds at most p * e^2 to the divergence,
        # where p is the most that its probability could be.
        errors = EPSILON * np.abs(scores) + (len(point) * EPSILON) ** 2 * sizes
        top = scores.argmax(axis=0), np.arange(len(weight))
        errors += errors[top]
        errors[top] = 0
        most = np.exp(np.minimum(0, scores - scores[top] + errors))
        blur += float(weight @ (most * errors * errors).sum(axis=0))
    return loss, curvature, LongSum(gradient.high.T, gradient.low.T, gradient.size.T), blur


def misfits(matrix: Matrix, directions: Array, counted: Array, resolution: float) -> Array:
    """See `Rows.misfits`."""
    counts = np.zeros(directions.shape[1], np.int64)
    for at, rows in slabs(matrix, len(counts)):
        scores, sizes = compensated.logits(rows, directions)
        counts += np.count_nonzero((np.abs(scores) > resolution * sizes) & counted[at], axis=1)
    return counts


def margins(
    matrix: Matrix, direction: Array, shares: Shares, counted: Array, resolution: float
) -> tuple[int, Array]:
    """See `Rows.margins`. A margin is the lead of a class that a row has over any other."""
    n_lowered, raised = 0, np.zeros(len(counted), bool)
    for at, rows in slabs(matrix, direction.shape[1] + 1):
        (scores, sizes), own = _scores(rows, direction), shares(at) > 0
        slack = resolution * sizes
        lowest = np.where(own, scores + slack, np.inf).min(axis=0)
        n_lowered += np.count_nonzero(~((scores - slack).max(axis=0) <= lowest) & counted[at])
        lowest = np.where(own, scores - CLEAR * slack, np.inf).min(axis=0)
        raised[at] = ((scores + CLEAR * slack) < lowest).any(axis=0) & counted[at]
    return n_lowered, raised


def _scores(matrix: Matrix, point: Array) -> tuple[Array, Array]:
    scores, sizes = compensated.logits(matrix, point)
    if len(scores) > 1:
        return scores, sizes
    return np.vstack([np.zeros_like(scores), scores]), np.vstack([np.zeros_like(sizes), sizes])


def _log_softmax(scores: Array) -> Array:
    """The top class is left out of the sum, which would round a confident row's loss away."""
    top = scores.argmax(axis=0), np.arange(scores.shape[1])
    shifted = scores - scores[top]
    others = np.exp(shifted)
    others[top] = 0
    return shifted - np.log1p(others.sum(axis=0))


def _balanced(residuals: Array, label: Array) -> Array:
    """Make each row's add up to exactly 0, by a change to that of its label.

    The others are first rounded to a grid on which their sum has no error.
    """
    own = label, np.arange(len(label))
    residuals[own] = 0
    if len(residuals) > 2:
        coarse = np.ldexp(6.0, np.frexp(np.abs(residuals).sum(axis=0))[1]) * residuals.any(axis=0)
        residuals = (residuals + coarse) - coarse
    residuals[own] = -residuals.sum(axis=0)
    return residuals
