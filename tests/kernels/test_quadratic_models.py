"""The kernels that gather, factor and minimise a quadratic model."""

import numpy as np
import pytest

from fastlogit._kernels import active_set
from fastlogit._kernels.arrays import Matrix
from fastlogit._kernels.cholesky import Factor
from fastlogit._kernels.penalty import Penalty
from fastlogit._kernels.transpose import gather_lines


@pytest.mark.parametrize("rank", [10, 40])
@pytest.mark.parametrize("seed", range(5))
def test_the_quadratic_model_is_minimised(seed, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rank, 30)) + 10 * rng.normal(size=(rank, 1))
    hessian, start, weights = root.T @ root, rng.normal(size=30), rng.random(30)
    gradient = root.T @ rng.normal(size=rank)
    weights[-1] = 0  # the intercept's
    penalty = Penalty(weights[:-1, None])
    step = active_set.minimise(hessian, None, gradient[:, None], start[:, None], penalty, 0)
    x = start - step[:, 0]
    slope = gradient + hessian @ (x - start)
    np.testing.assert_allclose(slope[x != 0], -(weights * np.sign(x))[x != 0], atol=1e-5)
    assert np.all(np.abs(slope[x == 0]) <= weights[x == 0] + 1e-5)


def test_a_factor_without_some_coordinates_solves_the_rest():
    rng = np.random.default_rng(0)
    root, right, kept = rng.normal(size=(20, 9)), rng.normal(size=9), list(range(9))
    matrix = root.T @ root
    factor = Factor(matrix)
    for j in 4, 0, 8, 5:
        factor.drop(j)
        kept.remove(j)
        expected = np.linalg.solve(matrix[np.ix_(kept, kept)], right[kept])
        np.testing.assert_allclose(factor.solve(right)[kept], expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_rows", [0, 1, 17, 3_000])
def test_dense_columns_are_gathered(n_rows, order, dtype):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.integers(-99, 99, (4_000, 37)), dtype, order)
    rows, columns = np.sort(rng.permutation(4_000)[:n_rows]), np.array([0, 3, 4, 36])
    lines = gather_lines(Matrix(X, rows), columns)
    np.testing.assert_array_equal(lines, X[np.ix_(rows, columns)].T)
