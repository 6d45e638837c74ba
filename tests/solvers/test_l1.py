"""L1 fits reach the optimum in few steps, whichever method their shape calls for."""

import numpy as np
import pytest
from generated import hard_problem
from scipy import sparse, special
from solver_helpers import fit_proven, solve_proven

from fastlogit import LogisticRegression
from fastlogit.solvers.costs import Kind


def correlated(n_rows, n_cols, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_cols + 2))
    X = (X[:, 2:] + X[:, 1:-1] + X[:, :-2]) * (rng.random((n_rows, n_cols)) < density)
    scores = X @ rng.normal(size=n_cols) * 3 / np.sqrt(n_cols * density)
    return X, (rng.random(n_rows) < special.expit(scores)).astype(int)


def assert_optimal_soon(X, y, C, n_steps):
    model = fit_proven(X, y, C=C, l1_ratio=1)
    assert model.n_iter_[0] == len(model.loss_curve_) <= n_steps


@pytest.mark.parametrize("C", [1, 100])
@pytest.mark.parametrize("density", [0.03, 1])
@pytest.mark.parametrize("shape", [(150, 400), (500, 300), (900, 300)], ids=str)
def test_about_as_many_columns_as_rows(shape, density, C):
    assert_optimal_soon(*correlated(*shape, density), C, 30)


def test_tall_rows_take_few_steps_on_the_whole_hessian():
    result = solve_proven(*correlated(3_000, 150), l1_ratio=1)
    assert result.methods[-1] is Kind.WHOLE
    assert len(result.values) <= 10


@pytest.mark.parametrize(("seed", "l1_ratio"), [(33, 0.5), (72, 1.0)])
def test_more_badly_scaled_columns_than_rows(seed, l1_ratio):
    fit_proven(*hard_problem(seed, 150, 300), l1_ratio=l1_ratio)


def test_coordinate_descent_on_a_sample_of_the_rows_reaches_the_optimum():
    X, y = correlated(2_500, 300, 0.1)
    result = solve_proven(sparse.csr_array(X), y, C=3, l1_ratio=1, kinds=(Kind.COLUMNS,))
    assert result.methods == (Kind.COLUMNS,)
    assert len(result.values) <= 25


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_coordinate_descent_finds_the_zeros_of_the_whole_hessian(form, n_classes):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(600, 40)) * (rng.random((600, 40)) < rng.random(40))
    y = (X[:, :n_classes] + rng.gumbel(size=(600, n_classes))).argmax(axis=1)
    whole, by_columns = (
        solve_proven(form(X), y, C=0.05, l1_ratio=0.9, tol=1e-9, kinds=(kind,))
        for kind in (Kind.WHOLE, Kind.COLUMNS)
    )
    assert whole.methods + by_columns.methods == (Kind.WHOLE, Kind.COLUMNS)
    assert 0 < np.count_nonzero(whole.theta[:-1]) < whole.theta[:-1].size
    np.testing.assert_array_equal(by_columns.theta == 0, whole.theta == 0)


@pytest.mark.parametrize("shape", [(200, 600), (300, 20)], ids=str)
def test_duplicate_entries_count_as_their_sum(shape):
    X, y = correlated(*shape, 0.2)
    X = sparse.csr_array(X)
    halves = np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr
    clean, split = (
        LogisticRegression(l1_ratio=1).fit(rows, y) for rows in (X, sparse.csr_array(halves, shape))
    )
    np.testing.assert_allclose(split.coef_, clean.coef_, atol=1e-9)


def test_one_small_step_does_not_end_slow_convergence():
    fit_proven(*hard_problem(46, 150, 300, 3), l1_ratio=1)


def three_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    return X, (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("offset", [-100, 0, 100])
def test_a_class_without_rows_stays_below_the_others(offset, fit_intercept):
    X, y = three_classes()
    X += offset
    X[240:], y[240:] = X[240:] + 100, 3
    model = LogisticRegression(l1_ratio=1, fit_intercept=fit_intercept)
    expected = model.fit(X[:240], y[:240]).predict_proba(X[:240])
    proba = model.fit(X, y, y != 3).predict_proba(X[:240])
    np.testing.assert_allclose(proba[:, :3], expected, atol=1e-6)
    assert proba[:, 3].max() < 1e-13
    assert not model.coef_[3].any()


def test_intercepts_add_up_to_zero():
    X, y = three_classes()
    assert abs(LogisticRegression(l1_ratio=1).fit(X + 5, y).intercept_.sum()) < 1e-12
