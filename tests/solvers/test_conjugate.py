"""Newton steps from each row's likely classes lead to the optimum that other steps reach."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression as Stock

from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit._kernels.moments import N_DRAWN
from fastlogit.data.block import Block
from fastlogit.data.interface import Task
from fastlogit.data.requests import Detail, Position
from fastlogit.solvers.costs import Costs, Rung

K = 70
rng = np.random.default_rng(0)
X = rng.normal(size=(1_200, 12)).cumsum(axis=1) / 2
TRUTH = rng.normal(size=(13, K))
Y = (X @ TRUTH[:-1] / 2 + rng.gumbel(size=(len(X), K))).argmax(axis=1)
Y[:K] = range(K)
WEIGHTS = rng.integers(1, 4, len(X)) * (rng.random(len(X)) < 0.9) * (Y != 3)


@pytest.fixture
def likely(monkeypatch):
    monkeypatch.setattr(Costs, "ladder", lambda *_: [Rung.SHARED, Rung.LIKELY])


def objective(model, X, weights):
    scores = X.astype(np.float64) @ model.coef_.T + model.intercept_
    kept = np.isin(Y, model.classes_) & (weights > 0)
    proba = softmax(scores[kept], axis=1)
    chosen = proba[np.arange(len(proba)), np.searchsorted(model.classes_, Y[kept])]
    return -weights[kept] @ np.log(chosen) + np.sum(model.coef_**2) / 2


def test_the_sample_has_the_probabilities_on_average():
    rows = Block(np.tile(X[:1] / 3, (20_000, 1)), [np.zeros(20_000, np.uint8)], [None])
    drawn = rows.kept(Position(Task(K), TRUTH, True, Detail.LIKELY)).drawn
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
def test_the_optimum_is_scikit_learns(likely, form, weights, fit_intercept):
    data, kept = form(X), weights > 0
    model = LogisticRegression(fit_intercept=fit_intercept).fit(data, Y, weights)
    centred = data.astype(np.float64) - data.mean(axis=0) * fit_intercept
    stock = Stock(solver="newton-cg", tol=1e-9, fit_intercept=fit_intercept, max_iter=1000)
    stock.fit(centred[kept], Y[kept], weights[kept])
    assert model.converged_
    assert model.n_iter_[0] < 15
    assert objective(model, data, weights) <= objective(stock, centred, weights) * (1 + 1e-6)


def test_threads_change_no_bit(likely):
    many, y = np.tile(X, (4, 3)), np.tile(Y, 4)
    one, two = (LogisticRegression(n_jobs=n, tol=1e-4).fit(many, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)


def test_dask_and_a_path_of_penalties_reach_the_same_optimum(likely):
    weights, everything = np.ones(len(X)), [(np.arange(len(X)),) * 2]
    wanted = objective(LogisticRegression().fit(X, Y), X, weights)
    remote = LogisticRegression().fit(da.from_array(X, (500, -1)), Y)
    path = LogisticRegressionCV(Cs=[0.1, 1], cv=everything, refit=False).fit(X, Y)
    for model in remote, path:
        assert objective(model, X, weights) == pytest.approx(wanted, rel=1e-6)


def test_a_thousand_classes_take_these_steps_only_under_a_penalty():
    layout = Block(np.broadcast_to(np.float32(0), (50_000, 512)), [], []).layout
    assert Costs(layout, 512, 1000, False).ladder(True)[-1] == Rung.LIKELY
    assert Costs(layout, 512, 1000, False).ladder(False)[-1] == Rung.SHARED
