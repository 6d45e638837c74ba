"""The arguments of `fit`, read once into rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastlogit._kernels.arrays import NotFinite
from fastlogit.data.block import Block
from fastlogit.data.inputs import check_weights, is_dask
from fastlogit.data.interface import Rows
from fastlogit.data.labels import as_labels, encode, find_classes
from fastlogit.data.problems import Data
from fastlogit.data.requests import Array
from fastlogit.data.tables import as_features, feature_names, not_finite_error


def read_data(X: Any, y: Any, sample_weight: Any, n_jobs: int | None = None) -> Data:
    """Check and wrap the arguments of `fit`. The values of X are checked by the first pass."""
    if is_dask(X):
        from fastlogit.data.collections import read_dask  # Dask is optional

        return read_dask(X, y, sample_weight, n_jobs)
    if is_dask(y) or is_dask(sample_weight):
        raise ValueError(
            "y or sample_weight is a Dask collection, but X is not. Call .compute() on it."
        )
    names, X = feature_names(X), as_features(X)
    y = as_labels(y, X.shape[0])
    classes = np.arange(y.shape[1]) if y.ndim == 2 else find_classes(y)
    weights, _ = check_weights(sample_weight, X.shape[0])
    return Data(Block(X, encode(y, classes), [weights]), classes, y.ndim == 2, names)


def locate_not_finite(rows: Rows, names: Array | None) -> ValueError:
    """The error that says where X is not finite."""
    first = 0
    for n_rows, found in rows.not_finite():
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
