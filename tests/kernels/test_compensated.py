"""Products with twice the digits of float64, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from fastlogit._kernels import compensated
from fastlogit._kernels.arrays import Matrix

EPSILON = np.finfo(float).eps
fractions = np.frompyfunc(Fraction, 1, 1)
each_layout = pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
each_type = pytest.mark.parametrize("dtype", [np.float64, np.float32])
each_subset = pytest.mark.parametrize("subset", [False, True])
each_shape = pytest.mark.parametrize("shape", [(3, 2), (37, 19), (300, 6)], ids=str)


def matrix_and_rows(shape, form, dtype, subset):
    """The rows end in a 1. Their first and last columns are huge twins."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.7)
    X[:, 0] = X[:, -1] = 1e11 * rng.normal(size=len(X))
    X, index = X.astype(dtype), np.arange(len(X))[::-2].copy() if subset else None
    rows = X[index] if subset else X
    return Matrix(form(X), index), np.c_[rows, np.ones(len(rows))]


@each_layout
@each_type
@each_subset
@each_shape
def test_logits_that_cancel_are_right_to_the_last_digit(shape, subset, dtype, form):
    matrix, A = matrix_and_rows(shape, form, dtype, subset)
    point = np.random.default_rng(1).normal(size=(A.shape[1], 3))
    point[-2] = -point[0]
    high, low, sizes = compensated.logits(matrix, point)
    scores = high + low
    exact = (fractions(A) @ fractions(point)).T
    allowed = EPSILON * abs(scores) + (A.shape[1] * EPSILON) ** 2 * sizes
    assert np.all(abs(fractions(scores) - exact) <= allowed)
    plain = sum(np.outer(line, column) for line, column in zip(point, A.T, strict=True))
    assert shape[1] == 2 or not np.all(abs(fractions(plain) - exact) <= allowed)
    np.testing.assert_allclose(sizes, (abs(A) @ abs(point)).T, rtol=1e-13)


@each_layout
@each_type
@each_subset
@each_shape
def test_combined_rows_have_twice_the_digits(shape, subset, dtype, form):
    matrix, A = matrix_and_rows(shape, form, dtype, subset)
    factors = np.random.default_rng(1).normal(size=(3, len(A)))
    factors[1, ::2] = 0
    parts = compensated.combine_rows(matrix, factors)
    sizes, exact = parts[:, 2].sum(axis=0), fractions(factors) @ fractions(A)
    allowed = (len(A) * EPSILON) ** 2 * sizes
    assert np.all(abs(fractions(parts[:, :2]).sum(axis=(0, 1)) - exact) <= allowed)
    assert not np.all(abs(fractions(parts[:, 0]).sum(axis=0) - exact) <= allowed)
    np.testing.assert_allclose(sizes, abs(factors) @ abs(A), rtol=1e-13)
