"""Gram matrices of some dense columns, against NumPy."""

import numpy as np
import pytest

from fastlogit._kernels import moments
from fastlogit._kernels.arrays import Matrix


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_kept", [1, 17, 139, 140])
def test_some_columns_of_some_rows(n_kept, order, dtype, float32):
    rng = np.random.default_rng(0)
    X = np.asarray(1_000 + 30 * rng.normal(size=(900, 140)), dtype, order)
    rows, columns = np.sort(rng.permutation(900)[:701]), np.sort(rng.permutation(140)[:n_kept])
    weights, centre, scale = rng.random(701), 1_000 + rng.random(n_kept), np.full(n_kept, 1 / 30)
    found = moments.gram(Matrix(X, rows), weights, centre, scale, columns, float32)
    A = np.c_[X[np.ix_(rows, columns)] - centre, np.ones(701)]
    wanted = A.T * weights @ A
    sizes = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
    assert np.max(abs(found - wanted) / sizes) < (1e-5 if float32 else 1e-13)


@pytest.mark.parametrize("columns", [[2, 1], [1, 1], [-1, 2], [0, 3]], ids=str)
def test_columns_must_rise_within_the_matrix(columns):
    X, ones = Matrix(np.ones((2, 3)), None), np.ones(2)
    with pytest.raises(ValueError, match="rising columns below 3"):
        moments.gram(X, ones, ones, ones, np.array(columns), False)
