"""Counts of the positions at which sequences differ."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlogit._kernels.counts import Unit, comparable, count, count_pairs, count_rows
from fastlogit._kernels.logits import mean_absolute_error
from fastlogit.data.inputs import as_array, check_weights, is_sparse

SYMBOLS, LABELS, BITS = int(Unit.SYMBOLS), int(Unit.LABELS), int(Unit.BITS)


def hamming_distance(
    a: ArrayLike, b: ArrayLike, *, axis: int | None = None, packed: bool = False
) -> Any:
    """The exact number of positions at which two sequences differ.

    Parameters
    ----------
    a, b : array-like, str or bytes
        Of one shape, and of any symbols. As with ``!=``, NaN differs from everything.
    axis : int, optional
        Count along this axis, rather than over the whole arrays.
    packed : bool, default=False
        Count the differing bits of unsigned integers, such as `numpy.packbits` makes.

    Returns
    -------
    int, or ndarray of int64 with ``axis``

    Examples
    --------
    >>> hamming_distance("karolin", "kathrin")
    3
    >>> hamming_distance(b"\\x0f", b"\\x00", packed=True)
    4
    """
    unit = BITS if packed else SYMBOLS
    if axis is None and (distance := count(a, b, unit)) >= 0:
        return distance
    if (
        isinstance(a, str | bytes)
        and isinstance(b, str | bytes)
        and isinstance(a, str) != isinstance(b, str)
    ):
        raise ValueError("One sequence is str and the other is bytes. Encode or decode one.")
    a, b = _same_shape(_symbols(a, "a"), _symbols(b, "b"), "a and b")
    if axis is None:
        return _count(a, b, unit)
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if not packed and not (comparable(a, b, unit) and a.shape[-1] * a.itemsize >= 16):
        return np.count_nonzero(_differing(a, b), axis=-1)
    shape = math.prod(a.shape[:-1]), a.shape[-1]
    rows = _as_one_type(a.reshape(shape), b.reshape(shape), unit)
    return count_rows(*rows, unit).reshape(a.shape[:-1])[()]


def hamming_loss(y_true: Any, y_pred: Any, *, sample_weight: ArrayLike | None = None) -> float:
    """The fraction of labels that are wrong.

    Parameters
    ----------
    y_true, y_pred : array-like or sparse matrix of shape (m,) or (m, n_labels)
        Labels of any type. Probabilities are refused: threshold them first.
    sample_weight : array-like of shape (m,), optional
        A weight for each row.

    Returns
    -------
    float

    Examples
    --------
    >>> hamming_loss(["spam", "ham", "ham", "ham"], ["spam", "spam", "ham", "ham"])
    0.25
    """
    wrong = count(y_true, y_pred, LABELS) if sample_weight is None else -1
    if wrong >= 0 and y_true.size and 1 <= y_true.ndim <= 2:
        return wrong / y_true.size
    if not (is_sparse(y_true) and is_sparse(y_pred)):
        y_true, y_pred = (y.toarray() if is_sparse(y) else y for y in (y_true, y_pred))
    a, b = _same_shape(_labels(y_true, "y_true"), _labels(y_pred, "y_pred"), "y_true and y_pred")
    if a.ndim not in (1, 2) or not all(a.shape):
        raise ValueError(f"Labels must be 1-D or 2-D and not empty, but their shape is {a.shape}.")
    if _kind(a) != _kind(b):
        raise ValueError(
            f"y_true holds {_kind(a)} and y_pred holds {_kind(b)}, so no label could match. "
            "Give both the same type of label."
        )
    n_rows, size = a.shape[0], math.prod(a.shape)
    weights, total = check_weights(sample_weight, n_rows)
    if is_sparse(a):
        shares = np.asarray((a != b).sum(axis=1)).ravel() / a.shape[1]
    elif weights is None:
        return _count(a, b, SYMBOLS) / size
    else:
        shares = _differing(a, b) if a.ndim == 1 else hamming_distance(a, b, axis=1) / a.shape[1]
    return mean_absolute_error(shares, np.broadcast_to(0.0, n_rows), weights, n_rows / total)


def pairwise_hamming(
    A: ArrayLike, B: ArrayLike | None = None, *, packed: bool = False
) -> NDArray[np.int32]:
    """The Hamming distance between every row of A and every row of B.

    Parameters
    ----------
    A : array-like of shape (m, d)
    B : array-like of shape (n, d), optional
        A itself if not given.
    packed : bool, default=False
        As for `hamming_distance`.

    Returns
    -------
    ndarray of int32, of shape (m, n)

    Examples
    --------
    >>> pairwise_hamming([[0, 1, 1], [1, 1, 1]], [[1, 0, 0]]).tolist()
    [[3], [2]]
    """
    unit = BITS if packed else SYMBOLS
    A = as_array(A, "A")
    B = A if B is None else as_array(B, "B")
    if A.ndim != 2 or B.ndim != 2 or A.shape[1] != B.shape[1]:
        raise ValueError(
            "A and B must be 2-D with rows of equal length, "
            f"but have shapes {A.shape} and {B.shape}."
        )
    if A.shape[1] * (8 * A.itemsize if packed else 1) >= 2**31:
        raise ValueError("Rows of 2^31 positions overflow int32 counts. Use hamming_distance.")
    A, B = np.ascontiguousarray(A), np.ascontiguousarray(B)
    if not comparable(A, B, unit):
        A, B = _as_one_type(A, B, unit)
    if A.dtype == bool and min(len(A), len(B)) > 8:  # then packing repays itself
        A, B, unit = np.packbits(A, axis=1), np.packbits(B, axis=1), BITS
    return count_pairs(A, B, unit)


def _symbols(sequence: Any, name: str) -> NDArray[Any]:
    if isinstance(sequence, str):
        return np.frombuffer(sequence.encode("utf-32-le", "surrogatepass"), np.uint32)
    if isinstance(sequence, bytes):
        return np.frombuffer(sequence, np.uint8)
    if is_sparse(sequence):
        raise ValueError(f"{name} is sparse. Pass {name}.toarray(), or use hamming_loss.")
    return as_array(sequence, name)


def _same_shape(a: Any, b: Any, names: str) -> tuple[Any, Any]:
    if a.ndim == 1 and b.shape == (*a.shape, 1):
        return a, b[:, 0]
    if b.ndim == 1 and a.shape == (*b.shape, 1):
        return a[:, 0], b
    if a.shape != b.shape:
        raise ValueError(
            f"{names} must have the same length and shape, but have shapes {a.shape} and {b.shape}."
        )
    return a, b


def _count(a: NDArray[Any], b: NDArray[Any], unit: int) -> int:
    if a.flags.fnc and b.flags.fnc:
        a, b = a.T, b.T
    if unit == BITS or comparable(a, b, unit):
        return count(*_as_one_type(a, b, unit), unit)
    return int(np.count_nonzero(_differing(a, b)))


def _rounds(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether NumPy's common type for the two would round some of their integers."""
    kinds = a.dtype.kind + b.dtype.kind
    return kinds in ("if", "fi", "uf", "fu", "iu", "ui") and any(
        x.dtype.kind in "iu"
        and x.itemsize == 8
        and x.size
        and max(int(x.max()), -int(x.min())) > 2**53
        for x in (a, b)
    )


def _differing(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    if _rounds(a, b):
        a, b = a.astype(object), b.astype(object)
    try:
        return np.asarray(a != b, dtype=bool)
    except TypeError as error:
        raise ValueError(f"Some values are missing or cannot be compared: {error}") from None


def _as_one_type(a: NDArray[Any], b: NDArray[Any], unit: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Contiguous arrays of one numeric type, which are equal just where a and b are."""
    if unit == BITS and not (a.dtype.kind == b.dtype.kind == "u" and a.itemsize == b.itemsize):
        raise ValueError(
            f"packed=True needs unsigned integers of one width, but got {a.dtype} and {b.dtype}. "
            "numpy.packbits makes them from 0/1 values."
        )
    if all(x.dtype.kind in "biuf" and x.itemsize <= 8 for x in (a, b)) and not _rounds(a, b):
        dtype = np.result_type(a, b)
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype
        a, b = (x.astype(dtype.str, "C", copy=not x.flags.aligned).view(dtype.str) for x in (a, b))
        return a, b
    codes: dict[Any, int] = {}  # NaN, which differs even from itself, gets a new code each time
    if a.dtype.kind == b.dtype.kind and a.dtype.kind in "mM":  # tolist loses the unit, and NaT
        values = list(np.concatenate([a.ravel(), b.ravel()]))
    else:
        values = a.ravel().tolist() + b.ravel().tolist()
    try:
        coded = np.array([codes.setdefault(v if v == v else object(), len(codes)) for v in values])
    except TypeError as error:
        raise ValueError(f"Some values are missing or cannot be compared: {error}") from None
    coded = coded.astype(np.min_scalar_type(len(codes)))
    return coded[: a.size].reshape(a.shape), coded[a.size :].reshape(b.shape)


def _labels(y: Any, name: str) -> Any:
    """y as an array, having checked that it holds labels rather than scores."""
    y = y.tocsr() if is_sparse(y) else as_array(y, name)
    if y.dtype == object and not all(issubclass(t, str | bytes) for t in set(map(type, y.flat))):
        y = np.array(y.tolist()) if all(np.isreal(v) and np.isscalar(v) for v in y.flat) else y
        if y.dtype == object:
            raise ValueError(f"{name} has missing labels, or labels of mixed types.")
    values = y.data if is_sparse(y) else y
    if values.dtype.kind == "f" and count(values, values, LABELS) < 0:
        for value in values[~np.isfinite(values) | (values != np.round(values))].flat[:1]:
            raise ValueError(
                f"{name} contains {'NaN' if value != value else value}, so it holds continuous "
                "values such as probabilities, not labels. Threshold them first, as in proba > 0.5."
            )
    return y


def _kind(labels: Any) -> str:
    if labels.dtype.kind in "biuf":
        return "numbers"
    first = labels.flat[0]
    return (
        "strings"
        if isinstance(first, str)
        else "bytes"
        if isinstance(first, bytes)
        else "other values"
    )
