"""SGD on enough sparse rows that rare columns step less often than frequent ones."""

import pickle

import numpy as np
import pytest
from classifier_helpers import assert_optimal, assert_same, exact, stochastic
from scipy import sparse

from fastlogit.solvers import sgd

N_ROWS, C = 6_000, 0.1


def words(n_classes=2):
    """Zipf-distributed columns, some never used, beside a timestamp and a constant."""
    rng = np.random.default_rng(0)
    rows, columns = np.arange(N_ROWS * 15) // 15, rng.zipf(1.3, N_ROWS * 15) % 5_000
    X = sparse.csr_array((rng.random(len(rows)), (rows, columns)), (N_ROWS, 5_000))
    time = rng.normal(size=(N_ROWS, 1))
    scores = X @ rng.normal(size=(5_000, n_classes)) / 2 + time * np.arange(n_classes)
    X = sparse.hstack([X, 1e6 + time, np.full((N_ROWS, 1), 0.1)], format="csr")
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("order", ["mixed", "sorted"])
@pytest.mark.parametrize("weighted", [False, True])
def test_buckets_reach_the_optimum(weighted, order, n_classes):
    X, y = words(n_classes)
    rows = np.argsort(y) if order == "sorted" else np.arange(N_ROWS)
    X, y, weights = X[rows], y[rows], rows % 3 if weighted else np.ones(N_ROWS)
    model = stochastic(C, N_ROWS).fit(X, y, weights)
    assert_optimal(model, exact(C).fit(X, y, weights), X, y, 1 / (C * N_ROWS), weights=weights)
    assert not model.coef_[:, -1].any()
    assert not model.coef_[:, abs(X).T @ weights == 0].any()


@pytest.mark.parametrize("shuffle", [True, False])
def test_buckets_serve_shuffled_rows_alone(shuffle, monkeypatch):
    """In their own order, rows may bring all of a rare column within one of its steps."""
    model = stochastic(C, N_ROWS, max_iter=1, tol=None, shuffle=shuffle)
    coef = model.fit(*words()).coef_
    monkeypatch.setattr(sgd, "MAX_BUCKETED", 0)
    assert np.array_equal(coef, model.fit(*words()).coef_) != shuffle


def test_buckets_give_exact_zeros():
    X, y = words()
    model = stochastic(C, N_ROWS, penalty="l1").fit(X, y)
    assert_optimal(model, exact(C, penalty="l1").fit(X, y), X, y, 1 / (C * N_ROWS), 1.0)
    assert np.count_nonzero(model.coef_) < 200


def test_the_saved_state_holds_all_that_buckets_have_learnt():
    X, y = words()
    model = stochastic(C, N_ROWS, max_iter=2, tol=None).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    for rows in slice(None), slice(10), slice(None):
        assert_same(*(m.partial_fit(X[rows], y[rows]).coef_ for m in (model, loaded)))


@pytest.mark.parametrize("column", [-1, 5_002])
def test_a_broken_index_is_refused(column):
    X, y = words()
    X.indices[50_000] = column
    with pytest.raises(ValueError, match="not a valid CSR"):
        stochastic().fit(X, y)
