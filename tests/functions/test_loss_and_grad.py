import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_helpers import (
    FLOATS,
    LAYOUTS,
    TASKS,
    assert_close,
    draw_labels,
    draw_weights,
    generators,
    lengths,
    plain_cross_entropy,
    read_only,
)
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

from fastlogit import loss_and_grad


def csr(X, index_type=np.int32):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    return X


FORMS = LAYOUTS | {
    "int8": lambda X: X.astype(np.int8),
    "int64": lambda X: np.asfortranarray(X, np.int64),
    "float16": lambda X: X.astype(np.float16),
    "CSR 32": csr,
    "CSR 64": lambda X: csr(X, np.int64),
    "CSC": sparse.csc_matrix,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("task", TASKS)
@given(
    rng=generators,
    n=lengths,
    d=st.integers(1, 35) | st.just(130),
    k=st.integers(2, 20),
    types=st.tuples(st.sampled_from(FLOATS), st.sampled_from(FLOATS)),
    weighted=st.booleans(),
)
def test_fused_pass_equals_numpy(form, task, rng, n, d, k, types, weighted):
    # Small whole numbers are exact in every form.
    plain = rng.integers(-3, 4, (n, d)) * (rng.random((n, d)) < 0.6)
    X = FORMS[form](plain.astype(types[0]))
    y, shape = draw_labels(rng, task, n, k)
    coef = rng.normal(0, d**-0.5, (*shape[1:], d)).astype(types[1])
    intercept = rng.normal(size=shape[1:])
    weights = draw_weights(rng, n) if weighted else None
    loss, residual = plain_cross_entropy(y, plain @ coef.T.astype(float) + intercept, weights)

    result = loss_and_grad(X, y, coef, intercept, sample_weight=weights)
    dtype = np.float32 if X.dtype.type == np.float32 else np.float64
    assert result[1].dtype == dtype
    for actual, expected in zip(result, (loss, residual.T @ plain, residual.sum(0)), strict=True):
        assert_close(actual, expected, dtype)


def test_a_column_of_coefficients_is_binary():
    X, y, coef = np.arange(9.0).reshape(3, 3), np.array([0, 1, 1]), np.array([0.5, -1, 0.25])
    loss, gradient, slope = loss_and_grad(X, y, coef)
    assert_equal(loss_and_grad(X, y[:, None], coef[:, None]), (loss, gradient[:, None], slope))


def test_duplicate_entries_add_up_and_stay_unchanged():
    X = sparse.csr_array(([1.0, 5, 3], [2, 0, 2], [0, 3]), shape=(1, 3))
    X.data, X.indices, X.indptr = map(read_only, (X.data, X.indices, X.indptr))
    coef = [0.25, 1, -0.5]
    result, expected = loss_and_grad(X, [1], coef), loss_and_grad([[5.0, 0, 4]], [1], coef)
    assert_close(np.hstack(result), np.hstack(expected), float)
    assert_array_equal([X.data, X.indices], [[1, 5, 3], [2, 0, 2]])


@pytest.mark.parametrize("form", ["CSR 32", "CSR 64", "CSC"])
@pytest.mark.parametrize("coef_shape", [3, (4, 3)])
@pytest.mark.parametrize(
    ("part", "at", "value"),
    [("indices", 4, 3), ("indices", 8, -1), ("indptr", 1, 7), ("indptr", 3, 10), ("indptr", 0, -1)],
)
def test_broken_sparse_matrices_are_refused(form, coef_shape, part, at, value):
    X = FORMS[form](np.ones((3, 3)))
    getattr(X, part)[at] = value
    with pytest.raises(ValueError, match=r"ind(ex|ices|ptr)"):
        loss_and_grad(X, [0, 1, 1], np.ones(coef_shape))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_no_column_index_fits_a_width_of_zero(index_type):
    X = sparse.csr_array((1, 0))
    X.data, X.indices, X.indptr = (
        np.ones(1),
        np.zeros(1, index_type),
        np.arange(2, dtype=index_type),
    )
    with pytest.raises(ValueError, match="CSR"):
        loss_and_grad(X, [1], np.zeros(0))


@pytest.mark.parametrize(
    ("y", "coef", "intercept", "message"),
    [
        ([0, 1], [1, 1], 0, "coef"),
        ([0], [1, 1, 1], 0, "shape"),
        ([0, 2], [1, 1, 1], 0, "row 1"),
        ([0, 1], [1, 1, 1], [0, 0], "intercept"),
    ],
)
def test_bad_arguments_are_named(y, coef, intercept, message):
    with pytest.raises(ValueError, match=message):
        loss_and_grad(np.ones((2, 3)), y, coef, intercept)


@pytest.mark.parametrize("form", ["C", "fortran", "strided", "read-only", "CSR 32", "CSR 64"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_features_are_not_copied(form, dtype):
    plain = np.ones((10_000, 100), dtype)
    X, y = FORMS[form](plain), np.arange(len(plain)) % 2
    tracemalloc.start()
    try:
        for coef in np.zeros(100), np.zeros(100, dtype), np.zeros((3, 100), dtype):
            loss_and_grad(X, y, coef)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < plain.nbytes / 8
