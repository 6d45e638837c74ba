"""Softmax, cross-entropy and absolute error."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, NDArray

from fastlogit._kernels import logits as kernels
from fastlogit._kernels.arrays import Matrix, Problems
from fastlogit._kernels.passes import Link, combine_rows, evaluate, predict
from fastlogit.data.inputs import as_csr, as_matrix, as_real, as_vector, check_weights

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def softmax(z: ArrayLike, axis: int | None = -1) -> NDArray[np.floating]:
    """Turn scores into probabilities along an axis, without overflow.

    Parameters
    ----------
    z : array-like
        Scores. ``-inf`` gives probability 0.
    axis : int or None, default=-1
        The axis whose probabilities add up to 1. None means the whole array.

    Returns
    -------
    ndarray
        Shaped like ``z``: float32 if ``z`` is, and otherwise float64.

    Examples
    --------
    >>> softmax([-900, -901]).round(4)
    array([0.7311, 0.2689])
    """
    z = as_real(z, "z")
    if axis is None or z.ndim == 0:
        return softmax(z.reshape(-1)).reshape(z.shape)
    axis = normalize_axis_index(axis, z.ndim)
    if z.ndim > 1 and z.flags.fnc:
        return softmax(z.T, z.ndim - 1 - axis).T
    if (
        z.shape[axis] > 2**14 and axis < z.ndim - 1
    ):  # a tile of such columns would outgrow the cache
        return np.moveaxis(
            kernels.softmax(
                np.ascontiguousarray(np.moveaxis(z, axis, -1), _result_type(z)), z.ndim - 1
            ),
            -1,
            axis,
        )
    return kernels.softmax(np.ascontiguousarray(z, _result_type(z)), axis)


def cross_entropy(
    y: ArrayLike, logits: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The weighted mean cross-entropy of logits, accurate however large they are.

    Parameters
    ----------
    y : array-like
        With the shape of ``logits``: 0/1, bool or soft labels in [0, 1]. With shape (m,) beside
        (m, k) logits: class indices, for softmax cross-entropy.
    logits : array-like
        Scores before the sigmoid or softmax. A single column counts as a vector.
    sample_weight : array-like of shape (m,), optional
        A weight for each row.

    Returns
    -------
    float
        The mean loss. It is NaN if a logit is.

    Examples
    --------
    >>> round(cross_entropy([1, 0], [0.0, -2500.0]), 4)
    0.3466
    """
    return _mean_loss(y, as_real(logits, "logits"), sample_weight, None)


def cross_entropy_grad(
    y: ArrayLike,
    logits: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    out: NDArray[np.floating] | None = None,
) -> tuple[float, NDArray[np.floating]]:
    """The mean cross-entropy and its gradient by the logits, from one pass.

    Parameters
    ----------
    y, logits, sample_weight
        As for `cross_entropy`.
    out : ndarray, optional
        Receives the gradient. It may overlap the inputs.

    Returns
    -------
    loss : float
    gradient : ndarray
        Shaped like ``logits``: float32 if they are, and otherwise float64.

    Examples
    --------
    >>> cross_entropy_grad([1, 0], [0.0, 0.0])[1]
    array([-0.25,  0.25])
    """
    logits = as_real(logits, "logits")
    dtype = _result_type(logits)
    if out is not None:
        if not (isinstance(out, np.ndarray) and out.dtype.kind == "f" and out.flags.writeable):
            raise ValueError("out must be a writeable NumPy array of floats.")
        if _squeezed(out).shape != _squeezed(logits).shape:
            raise ValueError(f"out has shape {out.shape}, but logits have shape {logits.shape}.")
        overlaps = any(np.may_share_memory(out, a) for a in (y, logits, sample_weight))
        if out.dtype == dtype and out.flags.carray and not overlaps:
            return _mean_loss(y, logits, sample_weight, out), out
    gradient = np.empty(logits.shape, dtype)
    loss = _mean_loss(y, logits, sample_weight, gradient)
    if out is None:
        return loss, gradient
    out[...] = gradient.reshape(out.shape)
    return loss, out


def loss_and_grad(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
) -> tuple[float, NDArray[np.floating], Any]:
    """The mean cross-entropy of a linear model and its gradient, from one read of X.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, d)
        Arrays in any layout and CSR matrices are read in place.
    y : array-like
        As for `cross_entropy`, with logits ``X @ coef.T + intercept``.
    coef : array-like of shape (d,), (d, 1) or (k, d)
        If it and a dense ``X`` are float32, so is the arithmetic, unless large terms would cancel.
    intercept : float or array-like of shape (k,), default=0.0
    sample_weight : array-like of shape (m,), optional

    Returns
    -------
    loss : float
        With no penalty.
    grad_coef : ndarray
        Shaped like ``coef``: float32 if ``X`` is, and otherwise float64.
    grad_intercept : float, or ndarray of shape (k,) if k > 1

    Examples
    --------
    >>> loss, grad_coef, grad_intercept = loss_and_grad([[1.0], [3.0]], [0, 1], [0.0])
    >>> grad_coef, grad_intercept
    (array([-0.5]), 0.0)
    """
    by_column = getattr(X, "format", None) == "csc"
    X, y, coef = X if by_column else as_matrix(X), as_vector(y, "y"), as_real(coef, "coef")
    n_rows, n_cols = X.shape
    lines = coef.reshape(1, n_cols) if coef.shape in ((n_cols,), (n_cols, 1)) else coef
    if lines.ndim != 2 or lines.shape[1] != n_cols or not len(lines):
        raise ValueError(
            f"coef has shape {coef.shape}, but X has {n_cols} columns, "
            f"so it needs shape ({n_cols},) or (n_classes, {n_cols})."
        )
    k = len(lines)
    offsets = np.empty(k)
    try:
        offsets[:] = (
            intercept
            if isinstance(intercept, float)
            else as_real([] if intercept is None else intercept, "intercept")
        )
    except ValueError:
        raise ValueError(f"intercept must be one number or {k}, but it is {intercept!r}.") from None
    if y.shape not in ((n_rows,), (n_rows, k)) or not n_rows:
        raise _mismatch(y, "X", X.shape)

    loss, gradient = (_by_columns if by_column else _by_rows)(X, y, lines, offsets, sample_weight)
    dtype = _result_type(X)
    grad_coef = np.ascontiguousarray(gradient[:-1].T, dtype).reshape(coef.shape)
    return loss, grad_coef, gradient.item(-1) if k == 1 else gradient[-1].astype(dtype)


def absolute_error(
    y: ArrayLike, proba: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The weighted mean of ``abs(proba - y)``: the Hamming loss, made smooth.

    Parameters
    ----------
    y, proba : array-like
        Labels and probabilities in [0, 1], of one shape.
    sample_weight : array-like of shape (m,), optional
        A weight for each row.

    Returns
    -------
    float

    Examples
    --------
    >>> absolute_error([1, 0], [0.75, 0.25])
    0.25
    """
    y, proba = as_vector(y, "y"), as_vector(proba, "proba")
    if y.shape != proba.shape or not y.size:
        raise _mismatch(y, "proba", proba.shape)
    weights, scale = _entry_weights(sample_weight, y)
    error = kernels.mean_absolute_error(y.reshape(-1), proba.reshape(-1), weights, scale)
    if error != error:
        _check_labels(y, 1)
        _check_labels(np.where(np.isnan(proba), 0, proba), 1, "proba")
    return error


def _by_rows(
    X: Any, y: NDArray[Any], coef: NDArray[Any], offsets: NDArray[Any], sample_weight: Any
) -> tuple[float, NDArray[Any]]:
    """The mean loss at (k, d) coefficients, and its (d + 1, k) gradient, in one fused pass."""
    n_rows = len(y)
    weights, total = check_weights(sample_weight, n_rows)
    scale, matrix = n_rows / total, Matrix(X)
    if y.ndim == 1:
        problems = [(len(coef), y, -1, weights, scale, None)]
    else:
        problems = [(1, column, -1, weights, scale, None) for column in y.T]
    # A column with a large offset gives a large term in every row, which cancels in float32.
    float32 = X.dtype == FLOAT32 == coef.dtype and not matrix.sparse and X.size > 2**14
    float32 = float32 and np.abs(coef * X[n_rows // 2]).max() < 64
    sums, gradient = evaluate(matrix, Problems(problems, matrix), coef, offsets, float32)
    loss = (sums.item(0) if y.ndim == 1 else float(sums[:, 0].sum())) / y.size
    if loss != loss:
        _check_labels(y, len(coef) if y.ndim == 1 else 1)
    gradient /= y.size
    return loss, gradient


def _by_columns(
    X: Any, y: NDArray[Any], coef: NDArray[Any], offsets: NDArray[Any], sample_weight: Any
) -> tuple[float, NDArray[Any]]:
    """The same for CSC. Reading it twice, as the CSR rows of X.T, is quicker than converting it."""
    try:
        columns = Matrix(as_csr(X.T))
        logits = combine_rows(columns, np.ascontiguousarray(coef.T, np.float64))
        logits += offsets
        loss, residuals = cross_entropy_grad(y, logits, sample_weight=sample_weight)
        gradient = np.empty((X.shape[1] + 1, len(coef)))
        gradient[:-1] = predict(columns, residuals.T, np.zeros(len(coef)), Link.SCORES)
    except ValueError:  # whatever is wrong, such as a NaN, gets the same answer as in any other X
        return _by_rows(as_matrix(X), y, coef, offsets, sample_weight)
    gradient[-1] = np.einsum("ic->c", residuals)
    return loss, gradient


def _mean_loss(y: Any, logits: NDArray[Any], sample_weight: Any, gradient: Any) -> float:
    y, logits = as_vector(y, "y"), _squeezed(logits)
    if y.size and y.shape == logits.shape:
        logits = logits.reshape(-1, 1)
    elif logits.size and logits.ndim == 2 and y.shape == logits.shape[:1]:
        logits = np.ascontiguousarray(logits, _result_type(logits))
    else:
        raise _mismatch(y, "logits", logits.shape)
    weights, scale = _entry_weights(sample_weight, y)
    loss = kernels.mean_loss(logits, y.reshape(-1), weights, scale, gradient)
    if loss != loss:
        _check_labels(y, logits.shape[1])
    return loss


def _entry_weights(sample_weight: Any, y: NDArray[Any]) -> tuple[NDArray[Any] | None, float]:
    """A weight for each entry of y, and the factor that makes their mean 1."""
    if sample_weight is None:
        return None, 1.0
    n_rows = len(y) if y.ndim else 1
    weights, total = check_weights(sample_weight, n_rows)
    if weights is not None and y.ndim > 1:
        weights = np.repeat(weights, y.size // n_rows)
    return weights, n_rows / total


def _result_type(array: Any) -> np.dtype[Any]:
    return FLOAT32 if array.dtype == FLOAT32 else FLOAT64


def _squeezed(array: NDArray[Any]) -> NDArray[Any]:
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _mismatch(y: NDArray[Any], name: str, shape: tuple[int, ...]) -> ValueError:
    if not y.size and not all(shape):
        return ValueError(f"y and {name} are empty, and a mean needs at least one row.")
    return ValueError(f"y has shape {y.shape}, which does not go with {name} of shape {shape}.")


def _check_labels(y: NDArray[Any], n_scores: int, name: str = "y") -> None:
    """The kernels answer a label out of range with NaN. This names the label, if there is one."""
    if n_scores == 1:
        valid, needed = (y >= 0) & (y <= 1), "lie in [0, 1]"
    else:
        valid, needed = np.isin(y, range(n_scores)), f"be class indices from 0 to {n_scores - 1}"
    for at in np.argwhere(~np.atleast_1d(valid))[:1]:
        value = np.atleast_1d(y)[tuple(at)]
        raise ValueError(
            f"{name} contains {'NaN' if value != value else value} at row {at[0]}, "
            f"but its values must {needed}."
        )
