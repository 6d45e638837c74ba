"""Dual ascent on wide rows: its optimum, its warm start and its hand-over."""

import numpy as np
import pytest
from scipy import sparse
from solver_helpers import (
    as_model,
    elastic_net,
    reference_for,
    rows_and_problem,
    run,
    solve,
    solve_proven,
)

from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.dual import Method
from fastlogit.solvers.result import Stop

BY_DUAL_ASCENT = Stop.CONVERGED, (Method.DUAL_ASCENT,)
each_form = pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_array.toarray])


def wide(n_classes=2):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 1_200), density=0.03, format="csr", random_state=rng)
    return X, rng.permutation(300) % n_classes


def assert_within_its_gap(result, X, y, C):
    best, reference = solve(X, y, C=C, tol=1e-11, dual=False), reference_for(X, y, C=C)
    value, least = (reference.objective(as_model(r.theta)) for r in (result, best))
    assert value / least - 1 <= result.gap <= 1e-6


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_wide_fortran_rows_sorted_by_label_take_dual_sweeps(dtype, n_classes):
    rng = np.random.default_rng(0)
    X = np.asfortranarray((10 * rng.normal(size=(131, 1_003))).astype(dtype))
    y, weights = np.sort(rng.integers(n_classes, size=131)), rng.integers(3, size=131)
    best = LogisticRegression(C=1e-3, tol=1e-13).fit(X, y, weights)
    result = solve(X, y, weights, 1e-3, tol=1e-10)
    assert (result.stop, result.methods) == BY_DUAL_ASCENT
    scores = X @ result.theta[:-1] + result.theta[-1]
    np.testing.assert_allclose(scores.squeeze(), best.decision_function(X), atol=4e-4)


@pytest.mark.parametrize("n_classes", [3, 11, 20])
def test_labels_that_share_dual_sweeps_equal_separate_fits(n_classes):
    X, y = wide(n_classes)
    together = LogisticRegression(multi_class="ovr", tol=1e-10).fit(X, y)
    for label in range(n_classes):
        alone = solve(X, y == label, tol=1e-10)
        assert alone.methods[0] is Method.DUAL_ASCENT
        np.testing.assert_allclose(together.coef_[label], alone.theta[:-1, 0], atol=1e-4)


def test_overlapping_rows_hand_over_to_descent():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20)).cumsum(axis=1)
    result = solve_proven(X, X[:, 3] + rng.logistic(size=200) > 0, C=100, dual=True)
    assert result.methods[0] is Method.DUAL_ASCENT
    assert isinstance(result.methods[-1], Kind)


@each_form
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C_before", [0.9, 1.0])
def test_a_warm_start_saves_sweeps(C_before, n_classes, form):
    X, y = wide(n_classes)
    X = form(X)
    cold, warm = solve(X, y), solve(X, y, start=solve(X, y, C=C_before).theta)
    assert (cold.stop, cold.methods) == (warm.stop, warm.methods) == BY_DUAL_ASCENT
    assert len(warm.values) < len(cold.values)
    assert_within_its_gap(warm, X, y, 1.0)


@each_form
def test_a_useless_start_does_no_harm(form):
    X, y = wide()
    result = solve(form(X), y, start=np.random.default_rng(0).normal(size=(1_201, 1)))
    assert (result.stop, result.methods) == BY_DUAL_ASCENT
    assert_within_its_gap(result, X, y, 1.0)


def test_the_estimator_passes_its_warm_start_on():
    model = LogisticRegression(warm_start=True)
    cold = model.fit(*wide()).n_iter_[0]
    assert model.fit(*wide()).converged_
    assert model.n_iter_[0] <= cold / 2


@each_form
def test_each_fit_of_a_path_starts_from_the_last(form):
    (X, y), Cs = wide(), np.geomspace(0.5, 1, 6)
    X, everything = form(X), [(np.arange(300),) * 2]
    path = run(*rows_and_problem(X, y), [elastic_net(C) for C in Cs])
    assert {(result.stop, result.methods) for result in path} == {BY_DUAL_ASCENT}
    assert_within_its_gap(path[-1], X, y, 1.0)
    warm, cold = [len(r.values) for r in path], [len(solve(X, y, C=C).values) for C in Cs]
    assert np.less(warm[1:], cold[1:]).all()
    with pytest.warns(UserWarning, match="The best C"):
        model = LogisticRegressionCV(Cs=Cs, cv=everything).fit(X, y)
    assert model.converged_
    assert model.n_iter_.ravel().tolist() == warm
