"""Users' labels, as the class indices that the kernels read."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastlogit._kernels.logits import sum_and_range
from fastlogit.data.inputs import as_array, as_real, describe, is_sparse
from fastlogit.data.requests import Array

FEW_LABELS = 16  # up to here, a dict is quicker than NumPy's calls
SAMPLE = 1024  # labels that are sorted to guess the classes; the rest are only looked up


def as_labels(y: Any, n_rows: int, stacklevel: int = 4) -> Array:
    """A vector of labels, or a bool matrix with a column for each of two or more labels."""
    if type(y) is not np.ndarray:
        if y is None:
            raise ValueError("This classifier requires y to be passed, but the target y is None.")
        given, y = y, as_array(y.toarray() if is_sparse(y) else y, "y")
        if y.dtype.kind == "U" and isinstance(given, list | tuple) and y.ndim == 1:
            _distinct_objects(given)  # NumPy would turn NaN or 1 into text
    if y.ndim == 2 and y.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples, ), for example using ravel().",
            DataConversionWarning,
            stacklevel=stacklevel,
        )
        y = y[:, 0]
    if not (y.ndim == 1 or (y.ndim == 2 and y.shape[1])) or y.dtype.kind == "c":
        raise ValueError(
            "y should be a 1d array of labels or a 0/1 matrix, "
            f"but it is {y.dtype} of shape {y.shape}."
        )
    if len(y) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows and y has {len(y)}."
        )
    return y if y.ndim == 1 or y.dtype == bool else _as_indicators(y)


def find_classes(y: Array) -> Array:
    """The sorted distinct labels of a vector."""
    if y.dtype == object:
        labels = sorted(_distinct_objects(y.tolist()))
        if labels and _type_name(labels[0]) == "number":
            numbers = np.array(labels)
            if numbers.dtype != object:
                return find_classes(numbers)
        return np.fromiter(labels, object)
    if len(y) and (pair := _neighbours(y)) is not None:
        return pair
    if len(y) < SAMPLE:
        classes = np.unique(y)
    else:
        classes = np.unique(y[:: len(y) // SAMPLE])
        classes = np.union1d(classes, y[~_look_up(y, classes)[1]])
    if y.dtype.kind in "fmM" and not np.isfinite(classes).all():
        row = np.argmin(np.isfinite(y))
        raise ValueError(
            f"Input y contains {describe(y[row])} at row {row}. Drop rows with no label."
        )
    if y.dtype.kind == "f" and (fractional := classes[classes != np.round(classes)]).size:
        raise ValueError(
            f"Unknown label type: continuous. y holds values such as {fractional[0]}, "
            "but a classifier needs classes."
        )
    return classes


def encode(y: Array, classes: Array) -> list[Array]:
    """Vectors of class indices: one, or one for each label."""
    if y.ndim == 2:
        return list(np.ascontiguousarray(y.T != 0).view(np.uint8))
    dtype = np.uint8 if len(classes) <= 256 else np.int32
    if len(y) == 1 and (label := y.item()) in (listed := classes.tolist()):
        return [np.array([listed.index(label)], dtype)]
    kind, other = y.dtype.kind, classes.dtype.kind
    if kind == other and kind in "mM":  # as Python objects, dates in two units are unequal
        by_dict = False
    else:
        comparable = kind == other or (kind in "biuf" and other in "biuf")
        by_dict = len(y) <= FEW_LABELS or kind == "O" or not comparable
    if by_dict:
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
    raise ValueError(
        f"y contains {y.item(row)!r} at row {row}, "
        f"which is not among the classes {classes[:20].tolist()}."
    )


def _as_indicators(y: Array) -> Array:
    y = as_real(y, "A y of several columns")
    on = y == 1
    if (wrong := y != on).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"y contains {describe(y[row, column])} at row {row}, column {column}. "
            "A y of several columns is multilabel, and holds only 0 and 1."
        )
    return on


def _neighbours(y: Array) -> Array | None:
    """The classes, if they are two neighbouring integers such as 0 and 1."""
    if y.dtype.kind not in "biuf":
        return None
    _, low, high = sum_and_range(as_real(y, "y"))
    if not (high - low == 1 and abs(low) < 2**52 and low == int(low)):
        return None
    pair = np.array([low, high]).astype(y.dtype)
    return pair if y.dtype.kind != "f" or _look_up(y, pair)[1].all() else None


def _look_up(y: Array, classes: Array) -> tuple[Array, Array]:
    """Each label's index among the classes, and whether it is one of them at all."""
    if len(classes) == 2:
        second = y == classes[1]
        return second.view(np.uint8), second | (y == classes[0])
    order = classes.argsort()  # classes that a user assigned may be in any order
    indices = order.take(classes[order].searchsorted(y), mode="clip")
    return indices, classes[indices] == y


def _distinct_objects(y: Any) -> set[Any]:
    """The distinct labels among Python objects, which must be of one type with none missing."""
    try:
        distinct = set(y)
    except TypeError as error:
        raise ValueError(
            f"Unknown label type ({error}). For several labels a row, use MultiLabelBinarizer."
        ) from None
    if any(map(_is_missing, distinct)):
        row = next(row for row, label in enumerate(y) if _is_missing(label))
        raise ValueError(
            f"Input y contains NaN or another missing value at row {row}. Drop rows with no label."
        )
    if len(names := set(map(_type_name, distinct))) > 1:
        raise ValueError(f"y mixes labels of types {sorted(names)}. Give them all one type.")
    return distinct


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ in ("NAType", "NaTType") or label != label


def _type_name(label: Any) -> str:
    if isinstance(label, Real | np.bool_):
        return "number"
    return "str" if isinstance(label, str) else type(label).__name__
