"""Users' arrays and sparse matrices, in a form that the kernels can read in place."""

from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlogit._kernels.arrays import readable
from fastlogit._kernels.logits import sum_and_range


def is_sparse(X: object) -> bool:
    """Whether X is a SciPy sparse matrix or array, found without importing SciPy."""
    return hasattr(X, "tocsr")


def is_dask(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_mapped(X: Any) -> bool:
    """Whether an array is a view of a file."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap)


def as_array(values: Any, name: str) -> NDArray[Any]:
    """np.asarray, except that it refuses to drop a mask or to gather a Dask collection."""
    if is_dask(values):
        raise ValueError(
            f"{name} is a Dask collection, and this call would gather it in one process. "
            f"Call .compute() on it if it fits, or work block by block with map_blocks."
        )
    if hasattr(values, "filled") and np.any(getattr(values, "mask", False)):
        raise ValueError(f"{name} has masked values. Fill them in, or drop their rows.")
    return np.asarray(values)


def as_real(values: Any, name: str) -> NDArray[Any]:
    """An array of real numbers, copied only if the kernels cannot read it as it is."""
    if readable(values):
        return values
    array = as_array(values, name)
    if readable(array):
        return array
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "fO":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, with none missing: {error}") from None


def as_csr(X: Any) -> Any:
    """A CSR matrix of floats. Whatever is already in that form is shared, not copied."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a 2-D real matrix, but it is {X.ndim}-D and {X.dtype}.")
    if X.format != "csr":
        if X.format == "csc":  # SciPy's conversion trusts the indices
            type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format()
        X = X.tocsr()
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    wanted = {
        "data": np.float32 if X.dtype == np.float32 else np.float64,
        "indices": index_type,
        "indptr": index_type,
    }
    for name, dtype in wanted.items():
        part = getattr(X, name)
        if part.dtype != dtype or not (part.flags.c_contiguous and part.flags.aligned):
            original, X = X, object.__new__(type(X))
            vars(X).update(vars(original), **{name: part.astype(dtype)})
    return X


def as_matrix(X: Any) -> Any:
    """A 2-D array or a CSR matrix."""
    X = as_csr(X) if is_sparse(X) else as_real(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, one row a sample, but its shape is {X.shape}.")
    return X


def as_vector(values: Any, name: str) -> NDArray[Any]:
    """A vector of real numbers. A single column counts as one."""
    array = as_real(values, name)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def check_weights(sample_weight: Any, n_rows: int) -> tuple[NDArray[Any] | None, float]:
    """Valid weights in their own type, or None, and their total. One number weighs every row."""
    if sample_weight is None:
        return None, float(n_rows)
    weights = as_vector(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n_rows)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but {n_rows} rows need shape ({n_rows},)."
        )
    total, least, _ = sum_and_range(weights)
    if least >= 0 and 1e-290 < total < np.inf:
        return weights, total
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        raise ValueError(
            f"sample_weight contains {describe(weights[bad[0]])} at row {bad[0]}. "
            "Weights must be finite and not negative."
        )
    if total == 0:
        raise ValueError(
            "sample_weight is zero for every row. At least one weight must be above zero."
        )
    raise ValueError(
        f"sample_weight adds up to {total:g}, beyond what float64 can use. Rescale it."
    )


def describe(value: Any) -> str:
    """A bad number, in the words that error messages use."""
    if np.isnan(value):
        return "NaN"
    if np.isinf(value):
        return "infinity"
    return f"the negative value {value}" if value < 0 else f"{value}"


def find_not_finite(X: Any) -> tuple[int, int, float] | None:
    """The row, column and value of the first NaN or infinity in a matrix."""
    if is_sparse(X):
        for at in np.flatnonzero(~np.isfinite(X.data[: X.indptr[-1]]))[:1]:
            return int(np.searchsorted(X.indptr, at, "right")) - 1, int(X.indices[at]), X.data[at]
        return None
    step = max(1, 2**20 // X.shape[1])
    for first in range(0, X.shape[0], step):
        for row, column in np.argwhere(~np.isfinite(X[first : first + step]))[:1]:
            return first + int(row), int(column), X[first + row, column]
    return None
