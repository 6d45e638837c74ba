"""Users' labels, as the class indices that the kernels read."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastlogit._kernels.logits import summarise
from fastlogit.objective import Array
from fastlogit.rows.inputs import as_array, as_real, describe, is_sparse


def as_labels(y: Any, n_rows: int) -> Array:
    """A vector of labels, or a bool matrix with a column for each of two or more labels."""
    if type(y) is not np.ndarray:
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        given, y = y, as_array(y.toarray() if is_sparse(y) else y, "y")
        if y.dtype.kind == "U" and isinstance(given, list | tuple) and y.ndim == 1:
            _check_objects(given, set(given))  # NumPy would turn NaN or 1 into text
    if y.ndim == 2 and y.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples, ), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        y = y[:, 0]
    if y.ndim not in (1, 2) or y.dtype.kind == "c":
        raise ValueError(f"y should be a 1d array of labels or a 0/1 matrix, but it is {y.dtype} of shape {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}.")
    if y.ndim == 1 or y.dtype == bool:
        return y
    y = as_real(y, "A y of several columns")
    on = y == 1
    for row, column in np.argwhere(y != on)[:1]:
        raise ValueError(
            f"y contains {describe(y[row, column])} at row {row}, column {column}. "
            "A y of several columns is multilabel, and holds only 0 and 1."
        )
    return on


def find_classes(y: Array) -> Array:
    """The sorted distinct labels of a vector."""
    if y.dtype == object:
        distinct = set(y.tolist())
        _check_objects(y, distinct)
        classes = np.array(sorted(distinct), dtype=object)
        return find_classes(np.array(classes.tolist())) if isinstance(classes[0], Real | np.bool_) else classes
    if y.dtype.kind in "biuf" and len(y) > 256:
        _, low, high = summarise(as_real(y, "y"))
        if high - low == 1 and abs(low) < 2**52 and low == int(low) and (y.dtype.kind != "f" or np.all((y == low) | (y == high))):
            return np.array([low, high]).astype(y.dtype)
    classes = np.unique(y[:: len(y) // 1024 + 1])  # looking up is quicker than sorting all
    if len(y) >= 1024:
        classes = np.union1d(classes, y[~_look_up(y, classes)[1]])
    if y.dtype.kind in "fmM":
        for row in np.flatnonzero(~np.isfinite(y))[:1] if not np.isfinite(classes).all() else ():
            raise ValueError(f"Input y contains {describe(y[row])} at row {row}. Drop rows with no label.")
    if y.dtype.kind == "f" and np.any(classes != np.round(classes)):
        raise ValueError(
            f"Unknown label type: continuous. y holds values such as "
            f"{classes[classes != np.round(classes)][0]}, but a classifier needs classes."
        )
    return classes


def encode(y: Array, classes: Array) -> list[Array]:
    """Vectors of class indices: one, or one for each label."""
    if y.ndim == 2:
        return list(np.ascontiguousarray(y.T != 0).view(np.uint8))
    dtype = np.uint8 if len(classes) <= 256 else np.int32
    if y.dtype == object or len(y) <= 16 or (y.dtype.kind in "biuf") != (classes.dtype.kind in "biuf"):
        codes = {label: code for code, label in enumerate(classes.tolist())}
        try:
            return [np.fromiter(map(codes.__getitem__, y.tolist()), dtype, len(y))]
        except KeyError:
            known = np.array([label in codes for label in y.tolist()])
    else:
        indices, known = _look_up(y, classes)
        if known.all():
            return [indices.astype(dtype, copy=False)]
    row = int(np.argmin(known))
    raise ValueError(f"y contains {y[row : row + 1].tolist()[0]!r} at row {row}, which is not among the classes {classes.tolist()[:20]}.")


def _look_up(y: Array, classes: Array) -> tuple[Array, Array]:
    """Each label's index among sorted classes, and whether it is one of them at all."""
    if len(classes) == 2:
        second = y == classes[1]
        return second.view(np.uint8), second | (y == classes[0])
    indices = np.minimum(classes.searchsorted(y), len(classes) - 1)
    return indices, classes[indices] == y


def _check_objects(y: Any, distinct: set[Any]) -> None:
    def missing(label: Any) -> bool:
        return label is None or type(label).__name__ in ("NAType", "NaTType") or label != label

    if any(map(missing, distinct)):
        row = next(row for row, label in enumerate(y) if missing(label))
        raise ValueError(f"Input y contains NaN or another missing value at row {row}. Drop rows with no label.")
    kinds = {"number" if isinstance(label, Real | np.bool_) else "str" if isinstance(label, str) else type(label).__name__ for label in distinct}
    if len(kinds) > 1:
        raise ValueError(f"y mixes labels of types {sorted(kinds)}. Give them all one type.")
