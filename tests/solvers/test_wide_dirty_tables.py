"""Dirt and rare columns in tables so large that Hessians are sampled, partial or out of reach."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from solver_helpers import elastic_net, fit_proven, rows_and_problem, run, solve

from fastlogit import LogisticRegression
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.result import Stop


def words(n_rows, n_words, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    places = np.arange(n_rows).repeat(12), rng.zipf(1.1, 12 * n_rows) % n_words
    X = sparse.csr_array((np.full(12 * n_rows, 0.3), places), (n_rows, n_words))
    scores = X @ rng.normal(0, 2, (n_words, n_classes)) + rng.gumbel(size=(n_rows, n_classes))
    return X, scores.argmax(axis=1), rng


def beside(X, column):
    return sparse.hstack([X, column[:, None]], "csr")


@pytest.mark.parametrize(("C", "l1_ratio"), [(1e4, 0), (100, 1), (1e3, 1)])
def test_rare_levels_of_one_class_under_a_weak_penalty(C, l1_ratio):
    """Their rows have so little curvature that a sample misses them all."""
    rng = np.random.default_rng(0)
    levels, x = rng.zipf(2.2, (2, 20_000)) % 40, rng.normal(size=20_000)
    y = x - 2 + rng.normal(0, 2, 40)[levels].sum(axis=0) + rng.logistic(size=20_000) > 0
    X = np.column_stack([*np.eye(40)[levels], x])
    assert fit_proven(X, y, C=C, l1_ratio=l1_ratio).n_iter_[0] < 40


def test_a_dense_block_on_columns_that_its_sample_misses():
    rng = np.random.default_rng(0)
    levels = rng.integers(3000, size=100_000)
    X, y = sparse.eye_array(3000, format="csr")[levels], rng.integers(2, size=100_000)
    result = solve(X, y, C=1e12, tol=1e-4, kinds=(Kind.FREQUENT,))
    assert result.stop is Stop.CONVERGED
    shares = np.bincount(levels, y) / np.bincount(levels)
    np.testing.assert_allclose(expit(result.theta[:-1, 0] + result.theta[-1]), shares, atol=0.02)


@pytest.mark.parametrize(("n_classes", "fill"), [(2, 1e20), (2, 2**31 - 1), (5, 2**31 - 1)])
def test_words_beside_a_length_with_fill_values_need_no_whole_hessian(n_classes, fill):
    X, y, rng = words(200, 100, n_classes)
    length = (50 + 10 * (y + rng.normal(size=200))).round()
    length[np.flatnonzero(y == n_classes - 1)[:2]] = length[np.argmax(y == n_classes // 2)] = fill
    X = beside(X, length)
    result = solve(X, y, kinds=(Kind.DIAGONAL,))
    assert result.stop is Stop.CONVERGED
    best = fit_proven(X, y).loss_curve_[-1] * len(y)
    assert result.values[-1] == pytest.approx(best, rel=1e-6)


def test_l1_on_twin_words_beside_a_nanosecond_timestamp():
    X, y, rng = words(600, 60, 2)
    fit_proven(
        beside(sparse.hstack([X, X]), 1.7e18 + rng.uniform(0, 3e16, 600)), y, C=10, l1_ratio=1
    )


def test_fill_values_on_rows_of_no_weight_change_nothing():
    X, y, _ = words(300, 3000, 3)
    weights, column = np.ones(300), np.zeros(300)
    weights[:2], column[:2], column[2:9] = 0, 2**31 - 1, 1
    rows, problem = rows_and_problem(X := beside(X, column), y, weights)
    (result,) = run(rows, problem, [elastic_net(1.0)])
    assert result.stop is Stop.CONVERGED
    assert Kind.BLOCKS not in result.methods
    clean = LogisticRegression(tol=1e-10).fit(X[2:], y[2:])
    found = softmax(X[2:] @ result.theta[:-1] + result.theta[-1], axis=1)
    np.testing.assert_allclose(found, clean.predict_proba(X[2:]), atol=2e-3)


def test_many_classes_with_start_and_end_in_milliseconds_and_no_penalty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3))
    y = (X @ rng.normal(size=(3, 3)) + rng.gumbel(size=(40_000, 3))).argmax(axis=1)
    start, duration = rng.uniform(0, 3e10, 40_000).round(), (1000 * np.exp(X[:, 1])).round()
    dirty = np.column_stack([1.7e12 + start, 1.7e12 + start + duration, X[:, 2]])
    clean = np.column_stack([start / 1e10, duration / 1000, X[:, 2]])
    model, plain = (LogisticRegression(C=np.inf).fit(table, y) for table in (dirty, clean))
    assert model.converged_
    assert model.loss_curve_[-1] == pytest.approx(plain.loss_curve_[-1], rel=1e-6)


def test_more_free_columns_than_rows_separate_with_no_whole_hessian():
    X, y = np.random.default_rng(0).normal(size=(50, 3000)), np.arange(50) % 2
    result = solve(X, y, C=np.inf)
    assert (result.stop, result.methods) == (Stop.SEPARATION, (Kind.DIAGONAL,))


def test_unpenalised_words_separate_with_no_qr():
    X, y, _ = words(1500, 900, 2)
    X, y = sparse.vstack([X, X[:5]], "csr"), np.append(y, 1 - y[:5])
    result = solve(X, y, C=np.inf)
    assert result.stop is Stop.SEPARATION
    assert Kind.QR not in result.methods


def test_a_week_of_float32_dates_is_no_constant():
    rng = np.random.default_rng(0)
    day = 20240100 + rng.integers(1, 8, 2000)
    X, y = np.float32(day[:, None]), day - day.mean() + rng.logistic(size=2000) > 0
    model, plain = (LogisticRegression(C=np.inf).fit(table, y) for table in (X, X - X[0]))
    np.testing.assert_allclose(model.coef_, plain.coef_, rtol=1e-6)
    assert model.coef_.item() > 0.5


def test_a_summary_names_a_column_that_float32_rounding_has_aliased():
    rng = np.random.default_rng(0)
    step = rng.integers(2, size=2000)
    X, y = np.float32(2**24 + 2 * step[:, None]), step + rng.logistic(size=2000) > 0.5
    model = LogisticRegression(C=np.inf).fit(X, y)
    with pytest.raises(ValueError, match=r"\['x0'\] are aliased"):
        model.summary(X, y)
