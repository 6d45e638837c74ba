"""Prediction and scoring on Dask collections, block by block."""

from copy import copy
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from sklearn.metrics import accuracy_score

from fastlogit.data.collections import Table, example_row, renumbered, row_blocks
from fastlogit.data.requests import Array
from fastlogit.data.tables import as_features, feature_names


def predict_dask(estimator: Any, method: str, X: Any) -> da.Array:
    """A lazy array with the blocks of X, from the model as it is now."""
    model, example = _snapshot(estimator, method, X)
    graph, keys = row_blocks(X, "X")
    lengths = X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * len(keys)
    name = f"{method}-{uuid4().hex}"
    tasks: dict[Any, Task] = {}
    for i, (key, first) in enumerate(zip(keys, np.cumsum([0, *lengths]), strict=False)):
        place = (name, i, 0)[: 1 + example.ndim]
        call = partial(_predict, model, method, example, i, first)
        tasks[place] = Task(place, call, TaskRef(key))
    graph = HighLevelGraph(
        {**graph.layers, name: tasks}, {**graph.dependencies, name: set(graph.layers)}
    )
    return da.Array(graph, name, (lengths, *((n,) for n in example.shape[1:])), meta=example)


def score_dask(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """The weighted accuracy, from two numbers for each block."""
    model, example = _snapshot(estimator, "predict", X)
    table = Table(X, y, sample_weight, estimator.n_jobs)
    tasks = table.tasks(partial(_score, model, example))
    right, total = np.sum(table.pool.run(tasks, [task.key for task in tasks]), axis=0)
    return float(right / total)


def _snapshot(estimator: Any, method: str, X: Any) -> tuple[Any, Array]:
    """A copy of the model for workers, and its output for no rows. Misuse raises here, at once."""
    row = example_row(X, getattr(estimator, "n_features_in_", 1))
    example = getattr(estimator, method)(row)[:0]
    model = copy(estimator)
    for name in ("coef_", "intercept_", "classes_", "threshold"):
        setattr(model, name, copy(getattr(estimator, name)))
    vars(model).pop("_stream", None)
    if feature_names(row) is None:  # any mismatch has had its warning
        vars(model).pop("feature_names_in_", None)
    if getattr(X, "npartitions", 1) > 1:  # Dask runs a block on each core
        model.n_jobs = 1
    return model, example


# What follows runs on the workers.


def _predict(model: Any, method: str, example: Array, block: int, first: float, X: Any) -> Array:
    if not X.shape[0]:
        return example
    try:
        return getattr(model, method)(X if hasattr(model, "feature_names_in_") else as_features(X))
    except ValueError as error:
        raise renumbered(error, first, block) from None


def _score(
    model: Any, example: Array, first: int, X: Any, y: Array, weights: Array | None
) -> tuple[float, float]:
    predicted = _predict(model, "predict", example, 0, first, X)
    total = len(y) if weights is None else float(weights.sum(dtype=np.float64))
    if y.dtype == object:  # scikit-learn takes objects only if they are strings
        y = np.array(y.tolist())
    return total and total * accuracy_score(y, predicted, sample_weight=weights), total
