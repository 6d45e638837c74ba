"""X as users have it: arrays, sparse matrices and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastlogit._kernels.arrays import readable
from fastlogit.data.inputs import as_array, as_matrix, describe, is_sparse
from fastlogit.data.requests import Array


def feature_names(X: Any) -> Array | None:
    """A frame's column names, if they are strings."""
    if isinstance(X, np.ndarray) or is_sparse(X):
        return None
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a LazyFrame, which holds no values yet. Call .collect() on it.")
    names = list(getattr(X, "columns", ()))
    if names and all(type(name) is str for name in names):
        return np.array(names, dtype=object)
    holder = BaseEstimator()
    validate_data(holder, X, skip_check_array=True)
    return getattr(holder, "feature_names_in_", None)


def as_features(X: Any) -> Any:
    """A 2-D array or CSR matrix with at least one row and column. A frame is converted once."""
    if not (readable(X) or is_sparse(X)):
        if hasattr(X, "columns") and hasattr(X, "dtypes"):
            X = _from_pandas(X) if hasattr(X, "iloc") else _from_polars(X)
        else:
            X = as_array(X, "X")
        if X.dtype.kind in "OSU" and X.ndim == 2:
            X = _from_columns(X.T, range(X.shape[1]), X.shape)
    if X.ndim != 2 or not all(X.shape) or X.dtype.kind == "c":
        check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X")
    return as_matrix(X)


def _from_polars(frame: Any) -> Array:
    dtypes = {str(dtype): dtype for dtype in frame.dtypes}
    plain = all(name == "Boolean" or t.is_float() or t.is_integer() for name, t in dtypes.items())
    wide = {"Int128", "UInt128"}  # NumPy has no such types
    # Polars finds the narrowest type that holds every column.
    if plain and wide.isdisjoint(dtypes) and (array := frame.to_numpy()).dtype != object:
        return array
    columns = (column.cast(float) if str(column.dtype) in wide else column for column in frame)
    return _from_columns((column.to_numpy() for column in columns), frame.columns, frame.shape)


def _from_pandas(frame: Any) -> Array:
    dtypes = set(frame.dtypes)
    if all(dtype.kind in "biuf" for dtype in dtypes):
        if len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype):
            return frame.to_numpy()
        # Nullable and sparse columns each wrap a NumPy type.
        plain = [getattr(t, "numpy_dtype", getattr(t, "subtype", t)) for t in dtypes]
        return frame.to_numpy(np.result_type(np.float32, *plain), na_value=np.nan)
    columns = (
        column.to_numpy(na_value=np.nan)
        if column.dtype.kind in "fO" and column.hasnans
        else column.to_numpy()
        for _, column in frame.items()
    )
    return _from_columns(columns, frame.columns, frame.shape)


def _from_columns(columns: Any, names: Sequence[Any], shape: tuple[int, ...]) -> Array:
    X = np.empty(shape, order="F")
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        if column.dtype.kind in "mMc":
            raise ValueError(
                f"Column {name!r} of X holds {column.dtype}. Turn it into real numbers first."
            )
        try:
            X[:, j] = column
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"Column {name!r} of X is not numeric: {error}. Encode categories with "
                "OneHotEncoder, and text with TfidfVectorizer, in a ColumnTransformer."
            ) from None
    return X


def not_finite_error(found: tuple[int, int, float] | None, names: Array | None) -> ValueError:
    """The error for a pass that gave a NaN or an infinity."""
    if found is None:
        return ValueError("X holds values too large to compute with. Rescale it to below 1e90.")
    row, column, value = found
    return ValueError(
        f"Input X contains {describe(value)} at row {row}, column "
        f"{column if names is None else repr(names[column])}. "
        "Drop such rows, or fill them in, for instance with SimpleImputer."
    )
