"""From labelled rows and class weights to the problems that solvers take."""

import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastlogit.data.interface import Rows
from fastlogit.data.requests import Array, Targets


class Data(NamedTuple):
    rows: Rows  # weighted by sample_weight alone
    classes: Array
    multilabel: bool
    names: Array | None

    def scheme(self, multi_class: str) -> str:
        return (
            "multilabel" if self.multilabel else "binary" if len(self.classes) == 2 else multi_class
        )


class Problem(NamedTuple):
    targets: Targets
    totals: Array  # each class's weight, with weights that average 1 over all rows
    unit: float  # the mean weight, as the user gave it


def label_targets(n_classes: int, multilabel: bool, weight: int = 0) -> list[Targets]:
    """For each vector of labels."""
    if multilabel:
        return [Targets(1, label, -1, weight) for label in range(n_classes)]
    return [Targets(1 if n_classes == 2 else n_classes, 0, -1, weight)]


def split_classes(targets: Targets) -> list[Targets]:
    """One-vs-rest: a binary problem for each class of a softmax."""
    return [targets._replace(n_scores=1, positive=c) for c in range(targets.n_scores)]


def others(totals: Sequence[float]) -> list[float]:
    """For each class, the total of the rest. Taking it from the whole could cancel to 0."""
    before, after = (list(accumulate(side[:-1], initial=0.0)) for side in (totals, totals[::-1]))
    return list(map(operator.add, before, reversed(after)))


def class_factors(class_weight: Any, classes: Sequence[Any], totals: Array) -> Array:
    """The weight of each class, given the total sample weight of each."""
    if class_weight is None:
        return np.ones(len(totals))
    if class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.ones(len(totals)), where=totals > 0)
    unknown = [label for label in class_weight if label not in classes]
    if unknown and any(label not in class_weight for label in classes):
        raise ValueError(f"class_weight names {unknown}, but the classes are {list(classes)[:20]}.")
    factors = np.array([class_weight.get(label, 1) for label in classes], np.float64)
    if not np.all((factors >= 0) & (factors < np.inf)):  # a stream's dict may change between calls
        raise ValueError(f"class_weight must be finite and not negative, but it is {class_weight}.")
    return factors


def build_problems(
    data: Data, class_weight: Any, multi_class: str, n_weights: int = 1, strict: bool = True
) -> tuple[Rows, list[list[Problem]]]:
    """Apply class weights, and list the problems for each of the rows' vectors of weights.

    Unless `strict`, weights may leave a single class, as in a fold.
    """
    rows, layout = data.rows, data.rows.layout
    classes = [0, 1] if data.multilabel else data.classes.tolist()
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least 2 classes, but y has only one class: {classes[0]!r}."
        )
    n_needed, weighted = 2 if strict and not data.multilabel else 1, layout.weighted
    weighted |= class_weight is not None
    reweighting: list[tuple[Targets, Array]] = []
    problems: list[list[Problem]] = []
    for weight in range(n_weights):
        by_label = label_targets(len(data.classes), data.multilabel, weight)
        problems.append([])
        for targets, totals in zip(by_label, rows.class_totals(by_label), strict=True):
            unit = 1.0
            if weighted:
                factors = class_factors(class_weight, classes, totals)
                unit = _mean_weight(factors, totals, layout.n_rows, n_needed)
                if targets.label == 0 or class_weight is not None:  # else labels share weights
                    reweighting.append((targets, factors / unit))
                targets = targets._replace(weight=len(reweighting) - 1)
                totals = totals * factors / unit
            if data.scheme(multi_class) == "ovr":
                sides = np.column_stack([others(totals.tolist()), totals])
                pairs = zip(split_classes(targets), sides, strict=True)
                problems[-1] += [Problem(*pair, unit) for pair in pairs]
            else:
                problems[-1].append(Problem(targets, totals, unit))
    return rows.reweighted(reweighting) if weighted else rows, problems


def _mean_weight(factors: Array, totals: Array, n_rows: int, n_needed: int) -> float:
    with np.errstate(over="ignore"):
        unit = float(factors @ totals) / n_rows
    if unit == np.inf or 0 < unit < 1e-300:
        raise ValueError(
            f"sample_weight times class_weight averages {unit:g}, "
            "beyond what float64 can use. Rescale them."
        )
    if not unit > 0 or np.count_nonzero(factors * totals) < n_needed:
        raise ValueError(
            "A classifier needs at least 2 classes, but weights of zero leave one class or none."
        )
    return unit
