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
from fastlogit.data.sums import Extended, LongSum

SLAB = 2**19  # values in each of a slab's arrays: 4 MB
MIN_SLAB = 256  # rows, which LAPACK needs to work in blocks
NEAR = 1e4  # odds against a label, up to which its chi-squared distance is of use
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


def evaluate(matrix: Matrix, point: Array, shares: Shares, weights: Array) -> Extended:
    k = point.shape[1]
    sums = (_evaluate(rows, point, shares(at), weights[at]) for at, rows in slabs(matrix, k + 1))
    return reduce(lambda left, right: Extended(*map(add, left, right)), sums)


def _evaluate(matrix: Matrix, point: Array, y: Array, weights: Array) -> Extended:
    k, (scores, sizes) = point.shape[1], _scores(matrix, point)
    logs = _log_softmax(scores)
    proba, losses = np.exp(logs), -(y * logs).sum(axis=0)
    # An error e in a score's lead over the top one adds at most p * e^2 to the divergence, where p
    # is the most that its probability could be.
    errors = EPSILON * np.abs(scores) + (len(point) * EPSILON) ** 2 * sizes
    top = scores.argmax(axis=0), np.arange(len(weights))
    errors += errors[top]
    errors[top] = 0
    most = np.exp(np.minimum(0, scores - scores[top] + errors))
    distances = ((y - proba) ** 2 / (proba + 1e-100)).sum(axis=0)
    near = distances < NEAR
    return Extended(
        float(weights @ losses),
        (proba * (1 - proba))[-k:] @ weights,
        _combine(matrix, weights * (proba - y), y.argmax(axis=0), k),
        float(weights @ (most * errors * errors).sum(axis=0)),
        float(weights @ (proba * (1 - proba) * (EPSILON * sizes) ** 2).sum(axis=0)),
        float(weights @ (distances * near)),
        float(weights @ (losses * ~near)),
    )


def product(matrix: Matrix, weights: Array, direction: Array) -> tuple[LongSum, float, float]:
    """What csrc/hessian.h finds: the product, its dot product with the direction, and the reach."""
    k, total = len(weights), LongSum(*np.zeros((3, *direction.shape)))
    square = reach = 0.0
    for at, rows in slabs(matrix, k):
        q, (high, low, _) = weights[:, at], compensated.logits(rows, direction)
        top, change = q.argmax(axis=0), high + low
        if k > 1:
            change = (high - high[top, np.arange(len(top))]) + (low - low[top, np.arange(len(top))])
            change -= (q * change).sum(axis=0) / (q.sum(axis=0) + 1e-300)
        change *= q > 0
        total += _combine(rows, q * change, top, k)
        square += float(np.vdot(q * change, change))
        reach = max(reach, float((change if k > 1 else np.abs(change)).max()))
    return total, square, reach


def misfits(matrix: Matrix, directions: Array, counted: Array, resolution: float) -> Array:
    """See `Rows.misfits`."""
    counts = np.zeros(directions.shape[1], np.int64)
    constants = np.abs(directions[-1, :, None])  # which the rounding of X has not touched
    for at, rows in slabs(matrix, len(counts)):
        high, low, sizes = compensated.logits(rows, directions)
        slack = resolution * (sizes - constants) + EPSILON * constants
        counts += np.count_nonzero((np.abs(high + low) > slack) & counted[at], axis=1)
    return counts


def margins(
    matrix: Matrix, direction: Array, shares: Shares, counted: Array, resolution: float
) -> tuple[int, Array]:
    """See `Rows.margins`. A margin is the lead of a class that a row has over any other."""
    n_lowered, raised = 0, np.zeros(len(counted), bool)
    for at, rows in slabs(matrix, direction.shape[1] + 1):
        (scores, sizes), own = _scores(rows, direction), shares(at) > 0
        slack = resolution * sizes + EPSILON * np.abs(scores)
        lowest = np.where(own, scores + slack, np.inf).min(axis=0)
        n_lowered += int(np.sum(~((scores - slack).max(axis=0) <= lowest) & counted[at]))
        lowest = np.where(own, scores - CLEAR * slack, np.inf).min(axis=0)
        raised[at] = ((scores + CLEAR * slack) < lowest).any(axis=0) & counted[at]
    return n_lowered, raised


def _scores(matrix: Matrix, point: Array) -> tuple[Array, Array]:
    """And their sizes. A softmax's are taken from the top one, before they are rounded."""
    high, low, sizes = compensated.logits(matrix, point)
    if len(high) == 1:
        return np.vstack([np.zeros_like(high), high + low]), np.vstack([0 * sizes, sizes])
    top = (high + low).argmax(axis=0), np.arange(high.shape[1])
    return (high - high[top]) + (low - low[top]), sizes


def _log_softmax(scores: Array) -> Array:
    """The top class is left out of the sum, which would round a confident row's loss away."""
    top = scores.argmax(axis=0), np.arange(scores.shape[1])
    shifted = scores - scores[top]
    others = np.exp(shifted)
    others[top] = 0
    return shifted - np.log1p(others.sum(axis=0))


def _combine(matrix: Matrix, factors: Array, own: Array, k: int) -> LongSum:
    """The rows times their last k factors. Over the classes, a row's must add up to exactly 0, so
    that of its `own` class is replaced by the others' sum, in two parts."""
    parts, at = [factors], (own, np.arange(len(own)))
    if len(factors) > 1:
        factors[at], nothing = 0, np.zeros(len(own))
        others = reduce(add, (LongSum(line, nothing, nothing) for line in factors))
        parts += [np.zeros_like(factors)] * (k > 1)
        parts[-1][at], factors[at] = -others.low, -others.high
    chunks = (compensated.combine_rows(matrix, np.ascontiguousarray(part[-k:])) for part in parts)
    return reduce(add, (LongSum(*chunk.swapaxes(1, 2)) for some in chunks for chunk in some))
