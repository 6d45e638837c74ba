"""Newton steps from each row's sampled classes lead to the optimum that other steps reach."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression as Stock
from solver_helpers import as_model, elastic_net, rows_and_problem, run, solve

from fastlogit import LogisticRegression
from fastlogit._kernels.moments import N_DRAWN
from fastlogit._kernels.runtime import limit_threads
from fastlogit.data.block import Block
from fastlogit.data.requests import Detail, Position, Targets
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.result import Stop

KINDS = Kind.SHARED, Kind.CLASS_SAMPLED
K = 70
rng = np.random.default_rng(0)
X = rng.normal(size=(1_200, 12)).cumsum(axis=1) / 2
TRUTH = rng.normal(size=(13, K))
Y = (X @ TRUTH[:-1] / 2 + rng.gumbel(size=(len(X), K))).argmax(axis=1)
Y[:K] = range(K)
WEIGHTS = rng.integers(1, 4, len(X)) * (rng.random(len(X)) < 0.9) * (Y != 3)


def assert_converged_by_samples(result):
    assert result.stop is Stop.CONVERGED
    assert result.methods[-1] is Kind.CLASS_SAMPLED


def objective(model, X, weights):
    scores = X.astype(np.float64) @ model.coef_.T + model.intercept_
    kept = weights > 0
    present = np.unique(Y[kept])
    proba = softmax(scores[kept][:, present] if scores.shape[1] == K else scores[kept], axis=1)
    chosen = proba[np.arange(len(proba)), np.searchsorted(present, Y[kept])]
    return -weights[kept] @ np.log(chosen) + np.sum(model.coef_**2) / 2


def test_the_sample_has_the_probabilities_on_average():
    rows = Block(np.tile(X[:1] / 3, (20_000, 1)), [np.zeros(20_000, np.uint8)], [None])
    rows.evaluate([position := Position(Targets(K), TRUTH, detail=Detail.DRAWN)])
    drawn = position.kept[1]
    weights, classes = drawn[:N_DRAWN].ravel(), drawn[N_DRAWN:].ravel().astype(int)
    wanted = softmax(X[0] / 3 @ TRUTH[:-1] + TRUTH[-1])
    standard_errors = np.sqrt(np.bincount(classes, weights**2, K)) / 20_000
    assert np.all(abs(np.bincount(classes, weights, K) / 20_000 - wanted) < 4 * standard_errors)


@pytest.mark.parametrize(
    ("form", "weights", "fit_intercept"),
    [
        (np.asarray, np.ones(len(X)), True),
        (np.float32, WEIGHTS, True),
        (np.asfortranarray, WEIGHTS, False),
        (lambda X: np.column_stack([X + 1e6, np.ones(len(X))]), np.ones(len(X)), True),
        (lambda X: X * np.logspace(-6, 1, 12), WEIGHTS, True),
    ],
    ids=["plain", "float32", "no intercept", "offset", "scales"],
)
def test_the_optimum_is_scikit_learns(form, weights, fit_intercept):
    data, kept = form(X), weights > 0
    result = solve(data, Y, weights, fit_intercept=fit_intercept, kinds=KINDS[1:])
    centred = data.astype(np.float64) - data.mean(axis=0) * fit_intercept
    stock = Stock(solver="newton-cg", tol=1e-9, fit_intercept=fit_intercept, max_iter=1000)
    stock.fit(centred[kept], Y[kept], weights[kept])
    assert_converged_by_samples(result)
    assert len(result.values) < 15
    model = as_model(result.theta)
    assert objective(model, data, weights) <= objective(stock, centred, weights) * (1 + 1e-6)


def test_threads_change_no_bit():
    many, y, results = np.tile(X, (4, 3)), np.tile(Y, 4), []
    for n_threads in 1, 2:
        with limit_threads(n_threads):
            results.append(solve(many, y, tol=1e-4, kinds=KINDS))
        assert_converged_by_samples(results[-1])
    assert_array_equal(results[0].theta, results[1].theta)


def test_dask_and_a_path_of_penalties_reach_the_same_optimum():
    weights = np.ones(len(X))
    wanted = objective(LogisticRegression(tol=1e-9).fit(X, Y), X, weights)
    remote = solve(da.from_array(X, (500, -1)), Y, kinds=KINDS[1:])
    path = run(*rows_and_problem(X, Y), [elastic_net(0.1), elastic_net(1)], kinds=KINDS)
    for result in remote, path[-1]:
        assert_converged_by_samples(result)
        assert objective(as_model(result.theta), X, weights) == pytest.approx(wanted, rel=1e-6)
