"""The decision threshold with the least Hamming loss."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlogit.data.inputs import as_array, check_weights, is_sparse


def best_threshold(
    y: ArrayLike,
    proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    costs: tuple[float, float] = (1.0, 1.0),
) -> float | NDArray[np.floating]:
    """Return the cut ``t`` for which ``proba > t`` has the least Hamming loss.

    One sort prices every possible cut, so the result is exact.

    Parameters
    ----------
    y : array-like of shape (n_rows,) or (n_rows, n_labels)
        True labels: at most two distinct values, of any type.
    proba : array-like with the shape of `y`
        Probabilities of the positive label, or any finite scores.
    sample_weight : array-like of shape (n_rows,), optional
        A weight of 2 repeats a row, and a weight of 0 drops it.
    pos_label : optional
        The positive label. By default the greater one, which is an estimator's ``classes_[1]``.
    costs : (float, float), default=(1.0, 1.0)
        The prices of a false positive and of a false negative.

    Returns
    -------
    float, or ndarray of shape (n_labels,) for two or more columns
        The point halfway between the scores on either side of the best cut, in the scores' own
        precision. Of equally good cuts, the lowest. If every row is best called positive, 0
        (``-inf`` if a score is not above 0); if negative, 1 (or the top score, if greater).

    Examples
    --------
    >>> from fastlogit import best_threshold
    >>> y, proba = ["ham", "spam", "ham", "spam"], [0.125, 0.25, 0.5, 0.75]
    >>> best_threshold(y, proba, costs=(1, 5))
    0.1875
    >>> best_threshold(y, proba, costs=(5, 1))
    0.625
    """
    cuts = [sweep.best_cut() for sweep in sweep_labels(y, proba, sample_weight, pos_label, costs)]
    return float(cuts[0]) if len(cuts) == 1 else np.array(cuts)


class Sweep(NamedTuple):
    """One label's n sorted scores and n + 1 cuts; cut i calls ``scores[:i]`` negative."""

    scores: NDArray[np.floating]
    false_positives: NDArray[np.float64]  # At each cut, summed with weights and costs.
    false_negatives: NDArray[np.float64]
    total_weight: float

    def best_cut(self) -> np.floating:
        # NumPy rounds a Python float to the array's type before comparing, so cut in that type.
        scores, rounded = self.scores, self.scores.dtype.type
        losses = self.false_positives + self.false_negatives
        losses[1:-1][scores[1:] == scores[:-1]] = np.inf  # No cut splits a tie.
        best = int(losses.argmin())
        if best == 0:
            return rounded(0 if scores[0] > 0 else -np.inf)
        below = scores[best - 1]
        if best == len(scores):
            return max(below, rounded(1))
        middle = rounded(float(below) / 2 + float(scores[best]) / 2)
        return middle if below <= middle < scores[best] else below


def sweep_labels(
    y: ArrayLike,
    proba: ArrayLike,
    sample_weight: ArrayLike | None,
    pos_label: Any,
    costs: tuple[float, float],
) -> Iterator[Sweep]:
    """Check the arguments of `best_threshold`, and yield the sweep of each column."""
    labels, scores = _matching_columns(y, proba)
    positive = _is_positive(labels, pos_label)
    costs = _check_costs(costs)
    weights, total = check_weights(sample_weight, len(scores))
    if weights is None:
        total = len(scores)
    elif not weights.all():
        kept = (weights != 0).nonzero()[0]
        positive, scores, weights = (a.take(kept, axis=0) for a in (positive, scores, weights))
    for column in range(scores.shape[1]):
        yield Sweep(*_sweep(positive[:, column], scores[:, column], weights, costs), total)


def _sweep(
    positive: NDArray[np.bool_],
    scores: NDArray[np.floating],
    weights: NDArray[Any] | None,
    costs: tuple[float, float],
) -> tuple[NDArray[np.floating], NDArray[np.float64], NDArray[np.float64]]:
    order = scores.argsort()
    scores = scores.take(order)
    for extreme in scores.item(0), scores.item(-1):  # NaN sorts last.
        if not math.isfinite(extreme):
            raise ValueError(f"proba must be finite, but holds {extreme}. Drop or mend those rows.")
    # Each kind of error is summed from its own end. One signed sum would cancel, and lose the
    # small costs beside the large ones.
    sums = np.zeros((2, len(order) + 1))
    false_positives, false_negatives = sums[0], sums[1]
    negatives, positives = false_positives[:-1], false_negatives[1:]
    positives[:] = positive.take(order)
    row_weights: Any = 1.0
    if weights is not None:
        # Fresh pages cost as much as the sums, and take()'s default mode would buffer `out`.
        row_weights = weights.astype(float, copy=False).take(order, out=negatives, mode="wrap")
        positives *= row_weights
    np.subtract(row_weights, positives, out=negatives)
    for errors, cost in (negatives[::-1], costs[0]), (positives, costs[1]):
        np.add.accumulate(errors, out=errors)
        if cost != 1:
            errors *= cost
    return scores, false_positives, false_negatives


def _matching_columns(y: Any, proba: Any) -> tuple[NDArray[Any], NDArray[np.floating]]:
    """Return labels and floating-point scores, both of shape (n_rows, n_labels)."""
    y, proba = as_array(y.toarray() if is_sparse(y) else y, "y"), as_array(proba, "proba")
    if proba.dtype.kind != "f":
        try:
            proba = proba.astype(float, casting="unsafe" if proba.dtype == object else "same_kind")
        except (TypeError, ValueError):
            raise ValueError(
                f"proba must hold real numbers, got dtype {proba.dtype}. "
                "Pass the labels first and the scores second, with no missing values."
            ) from None
    labels = y[:, None] if y.ndim == 1 else y
    scores = proba[:, None] if proba.ndim == 1 else proba
    if labels.shape != scores.shape or scores.ndim != 2 or scores.size == 0:
        both_classes = labels.shape[1:] == (1,) and scores.shape == (len(labels), 2)
        raise ValueError(
            "y and proba must have the same non-empty shape, (n_rows,) or (n_rows, n_labels), "
            f"got {y.shape} and {proba.shape}. "
            + ("Pass proba[:, 1], the positive class." if both_classes else "Give a score a label.")
        )
    return labels, scores


def _is_positive(y: NDArray[Any], pos_label: Any) -> NDArray[np.bool_]:
    """Mark the positive labels, finding the two classes without a sort."""
    if y.dtype.kind == "b" and pos_label is None:
        return y != 0
    n_matched: int | np.integer
    try:
        first = y[0, 0]
        is_first = y == first
        second = y.flat[is_first.argmin()]
        is_second = y == second
        high = max(first, second)  # Raises for None beside a label.
        one_class = bool(first == second)
        n_matched = np.count_nonzero(is_first) + (0 if one_class else np.count_nonzero(is_second))
    except TypeError:
        n_matched = 0
    if n_matched != y.size:
        found = list(dict.fromkeys(map(repr, y.ravel().tolist())))
        raise ValueError(
            "y must hold at most two labels, of one type and none missing, got "
            f"{', '.join(found[:5])}{', ...' if len(found) > 5 else ''}. Pass the labels first "
            "and the scores second; for one class against the rest, pass y == that_class."
        )
    if pos_label is None:
        if one_class and first not in (-1, 0, 1):
            raise ValueError(f"y holds only the label {first}. Name the positive one in pos_label.")
        pos_label = 1 if one_class else high
    if pos_label == first:
        return is_first
    if pos_label == second:
        return is_second
    if one_class and isinstance(pos_label, str) == isinstance(first, str):
        return ~is_first
    raise ValueError(
        f"pos_label must be a label of y, {np.unique(y).tolist()}, but got {pos_label!r}."
    )


def _check_costs(costs: Any) -> tuple[float, float]:
    try:
        false_positive, false_negative = costs
        if min(false_positive, false_negative) >= 0 < false_positive + false_negative < math.inf:
            return float(false_positive), float(false_negative)
    except (TypeError, ValueError):
        pass
    raise ValueError(
        "costs must be the prices of a false positive and of a false negative: two finite, "
        f"non-negative numbers, not both zero, such as (1, 5). Got {costs!r}."
    )
