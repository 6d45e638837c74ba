"""L1 fits reach the optimum in few steps, whichever method their shape calls for."""

import numpy as np
import pytest
from generated import Reference, hard_problem
from scipy import sparse, special

from fastlogit import LogisticRegression
from fastlogit._kernels.arrays import Matrix
from fastlogit._kernels.cholesky import Factor
from fastlogit._kernels.transpose import gather_lines
from fastlogit.solvers import exact, working_set
from fastlogit.solvers.proximal import minimise_model


def correlated(n_rows, n_cols, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_cols + 2))
    X = (X[:, 2:] + X[:, 1:-1] + X[:, :-2]) * (rng.random((n_rows, n_cols)) < density)
    scores = X @ rng.normal(size=n_cols) * 3 / np.sqrt(n_cols * density)
    return X, (rng.random(n_rows) < special.expit(scores)).astype(int)


def assert_optimal_soon(X, y, C, n_steps):
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    assert model.converged_
    assert model.n_iter_[0] == len(model.loss_curve_) <= n_steps
    assert Reference(X, y, np.ones(len(y)), C, 1).gap(model) <= 1e-6


@pytest.mark.parametrize("C", [1, 100])
@pytest.mark.parametrize("density", [0.03, 1])
@pytest.mark.parametrize("shape", [(150, 400), (500, 300), (900, 300)], ids=str)
def test_about_as_many_columns_as_rows(shape, density, C):
    assert_optimal_soon(*correlated(*shape, density), C, 30)


def test_tall_rows_go_on_to_the_whole_hessian(monkeypatch):
    for module in exact, working_set:
        monkeypatch.setattr(module, "MAX_PROXIMAL", 100)
    assert_optimal_soon(*correlated(3_000, 150), 1, 10)


@pytest.mark.parametrize("seed", [33, 72])
def test_a_crawling_working_set_goes_on_to_the_whole_hessian(seed):
    X, y, weights, C = hard_problem(seed, 150, 300)
    model = LogisticRegression(C=C, l1_ratio=0.5 if seed == 33 else 1).fit(X, y, weights)
    assert model.converged_
    assert Reference(X, y, weights, C, model.l1_ratio).gap(model) <= 1e-6


def test_faint_rows_are_left_out_of_the_model(monkeypatch):
    seen, share = [], working_set._sample_share
    monkeypatch.setattr(
        working_set, "_sample_share", lambda *args: seen.append(share(*args)) or seen[-1]
    )
    monkeypatch.setattr(exact, "MAX_PROXIMAL", 0)
    X, y = correlated(2_400, 300, 0.1)
    assert_optimal_soon(sparse.csr_array(X), y, 3, 25)
    assert any(skimped for _, skimped in seen)


@pytest.mark.parametrize("rank", [10, 40])
@pytest.mark.parametrize("seed", range(5))
def test_the_quadratic_model_is_minimised(seed, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rank, 30)) + 10 * rng.normal(size=(rank, 1))
    hessian, start, weights = root.T @ root, rng.normal(size=30), rng.random(30)
    gradient = root.T @ rng.normal(size=rank)
    x = minimise_model(hessian, gradient, start, weights)
    slope = gradient + hessian @ (x - start)
    np.testing.assert_allclose(slope[x != 0], -(weights * np.sign(x))[x != 0], atol=1e-5)
    assert np.all(np.abs(slope[x == 0]) <= weights[x == 0] + 1e-5)


def test_a_factor_without_some_coordinates_solves_the_rest():
    rng = np.random.default_rng(0)
    root, right, kept = rng.normal(size=(20, 9)), rng.normal(size=9), list(range(9))
    matrix = root.T @ root
    factor = Factor(matrix, None, None, False)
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


@pytest.mark.parametrize("shape", [(200, 600), (300, 20)], ids=str)
def test_duplicate_entries_count_as_their_sum(shape):
    X, y = correlated(*shape, 0.2)
    X = sparse.csr_array(X)
    halves = np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr
    clean, split = (
        LogisticRegression(l1_ratio=1).fit(rows, y) for rows in (X, sparse.csr_array(halves, shape))
    )
    np.testing.assert_allclose(split.coef_, clean.coef_, atol=1e-9)


def test_one_small_step_does_not_end_a_crawl():
    X, y, weights, C = hard_problem(46, 150, 300, 3)
    model, tight = (
        LogisticRegression(C=C, l1_ratio=1, tol=tol).fit(X, y, weights) for tol in (1e-6, 1e-10)
    )
    reference = Reference(X, y, weights, C, 1)
    value, least = (reference.value(reference.point(fit)) for fit in (model, tight))
    assert value <= least * (1 + 1e-6)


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
