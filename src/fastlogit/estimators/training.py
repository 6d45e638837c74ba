"""From what `fit` is given to the problems that solvers take."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.arrays import NotFinite
from fastlogit.data import derive
from fastlogit.data.block import Block
from fastlogit.data.inputs import check_weights, is_dask
from fastlogit.data.interface import Array, Rows, Task
from fastlogit.data.labels import as_labels, encode, find_classes
from fastlogit.data.tables import as_features, feature_names, not_finite_error
from fastlogit.solvers.starts import others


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
    task: Task
    totals: Array  # each class's weight, with weights that average 1 over all rows
    unit: float  # the mean weight, as the user gave it


def load(X: Any, y: Any, sample_weight: Any, n_jobs: int | None = None) -> Data:
    """Check and wrap the arguments of `fit`. The values of X are checked by the first pass."""
    if is_dask(X):
        from fastlogit.estimators.distributed import load_dask

        return load_dask(X, y, sample_weight, n_jobs)
    if is_dask(y) or is_dask(sample_weight):
        raise ValueError(
            "y or sample_weight is a Dask collection, but X is not. Call .compute() on it."
        )
    names, X = feature_names(X), as_features(X)
    y = as_labels(y, X.shape[0])
    classes = np.arange(y.shape[1]) if y.ndim == 2 else find_classes(y)
    weights, _ = check_weights(sample_weight, X.shape[0])
    return Data(Block(X, encode(y, classes), [weights]), classes, y.ndim == 2, names)


def label_tasks(n_classes: int, multilabel: bool, weight: int = 0) -> list[Task]:
    """A task for each vector of labels."""
    if multilabel:
        return [Task(1, label, -1, weight) for label in range(n_classes)]
    return [Task(1 if n_classes == 2 else n_classes, 0, -1, weight)]


def split_classes(task: Task) -> list[Task]:
    """One-vs-rest: a binary task for each class of a softmax task."""
    return [Task(1, task.label, positive, task.weight) for positive in range(task.n_scores)]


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


def pose(
    data: Data, class_weight: Any, multi_class: str, n_weights: int = 1, strict: bool = True
) -> tuple[Rows, list[list[Problem]]]:
    """Apply class weights, and list the problems for each of the rows' vectors of weights.

    Unless `strict`, weights may leave a single class, as in a fold.
    """
    rows, n_rows = data.rows, data.rows.layout.n_rows
    classes = [0, 1] if data.multilabel else data.classes.tolist()
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs at least 2 classes, but y has only one class: {classes[0]!r}."
        )
    n_needed = 2 if strict and not data.multilabel else 1
    reweighting: list[tuple[Task, Array]] = []
    problems: list[list[Problem]] = []
    for weight in range(n_weights):
        tasks = label_tasks(len(data.classes), data.multilabel, weight)
        problems.append([])
        for task, totals in zip(tasks, rows.sum(Block.class_totals, tasks), strict=True):
            factors = class_factors(class_weight, classes, totals)
            with np.errstate(over="ignore"):
                unit = float(factors @ totals) / n_rows
            if unit == np.inf or 0 < unit < 1e-300:
                raise ValueError(
                    f"sample_weight times class_weight averages {unit:g}, "
                    "beyond what float64 can use. Rescale them."
                )
            if not unit > 0 or np.count_nonzero(factors * totals) < n_needed:
                raise ValueError(
                    "A classifier needs at least 2 classes, "
                    "but weights of zero leave one class or none."
                )
            if task.label == 0 or class_weight is not None:  # otherwise labels share their weights
                reweighting.append((task, factors / unit))
            task, totals = task._replace(weight=len(reweighting) - 1), totals * factors / unit
            if data.scheme(multi_class) == "ovr":
                sides = np.column_stack([others(totals.tolist()), totals])
                problems[-1] += [
                    Problem(*pair, unit) for pair in zip(split_classes(task), sides, strict=True)
                ]
            else:
                problems[-1].append(Problem(task, totals, unit))
    return rows.map(derive.reweighted, reweighting), problems


def locate_not_finite(rows: Rows, names: Array | None) -> ValueError:
    """The error that says where X is not finite."""
    first = 0
    for n_rows, found in rows.sum(Block.not_finite):
        if found is not None:
            return not_finite_error((first + found[0], *found[1:]), names)
        first += n_rows
    return not_finite_error(None, names)


@contextmanager
def locating_bad_values(data: Data) -> Iterator[None]:
    """Passes notice a NaN for free, but not where it is. This finds out."""
    try:
        yield
    except NotFinite:
        raise locate_not_finite(data.rows, data.names) from None
