"""Penalties that differ by column, and bounds, against SciPy's L-BFGS-B."""

import numpy as np
import pytest
from classifier_helpers import draw
from scipy import optimize, special
from solver_helpers import FORMS, rows_and_problem, run

from fastlogit._kernels.penalty import Penalty
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.result import Stop

INF = np.inf
SMOOTH = {"l2": {"l2": [0.1, 30, 1, 5, 200]}, "l2, some free": {"l2": [0, 30, 0, 5, 200]}}
KINKED = {
    "l1": {"l1": [0.5, 3, 80, 1, 10]},
    "l1, some free": {"l1": [0, 3, 80, 0, 10]},
    "l1 here, l2 there": {"l1": [0, 3, 80, 0, 10], "l2": [4, 0, 0, 1, 2]},
    "not negative": {"l2": 1.0, "lower": 0.0},
    "not negative, no penalty": {"lower": 0.0},
    "a box, no penalty": {"lower": -0.1, "upper": 0.15},
    "a box and l1": {"l1": 2.0, "lower": -0.1, "upper": 0.15},
    "bounds by column": {
        "l2": 1.0,
        "lower": [-INF, 0, -0.1, -INF, -0.05],
        "upper": [0.1, INF, 0.1, INF, 0],
    },
    "bounds that exclude 0": {
        "l1": 1.0,
        "l2": 0.5,
        "lower": [0.7, -INF, -3, 0.3, -INF],
        "upper": [INF, -0.4, -2, 0.3, INF],
    },
}
each_scheme = pytest.mark.parametrize("scheme", ["binary", "multinomial"])


def make_penalty(parts):
    return Penalty(**{k: v if np.isscalar(v) else np.c_[np.float64(v)] for k, v in parts.items()})


def loss_and_gradient(X, y, theta):
    A, k = np.c_[X, np.ones(len(y))], theta.shape[1]
    logs = special.log_softmax(np.c_[np.zeros((len(y), int(k == 1))), A @ theta], axis=1)
    truth = np.eye(logs.shape[1])[y]
    return -np.sum(truth * logs), A.T @ (np.exp(logs) - truth)[:, -k:]


def objective(X, y, penalty, theta):
    coef = theta[:-1]
    terms = penalty.l1 * abs(coef) + penalty.l2 / 2 * coef**2
    return loss_and_gradient(X, y, theta)[0] + terms.sum()


def scipy_optimum(X, y, penalty, k):
    """Each coefficient is the difference of two that are not negative, which makes L1 smooth."""
    shape = X.shape[1] + 1, k
    parts = penalty.l1, penalty.l2, penalty.lower, penalty.upper
    l1, l2, lower, upper = (
        np.vstack([np.broadcast_to(part, (X.shape[1], k)), np.full(k, of_intercept)])
        for part, of_intercept in zip(parts, (0, 0, -INF, INF), strict=True)
    )

    def value_and_gradient(x):
        plus, minus = x.reshape(2, *shape)
        theta = plus - minus
        loss, gradient = loss_and_gradient(X, y, theta)
        gradient += l2 * theta
        value = loss + np.sum(l1 * (plus + minus) + l2 / 2 * theta**2)
        return value, np.ravel([l1 + gradient, l1 - gradient])

    least, most = np.maximum(0, np.ravel([lower, -upper])), np.maximum(0, np.ravel([upper, -lower]))
    options = {"ftol": 0, "gtol": 1e-10}
    bounds = optimize.Bounds(least, most)
    found = optimize.minimize(value_and_gradient, least, jac=True, bounds=bounds, options=options)
    return np.subtract(*found.x.reshape(2, *shape))


def assert_scipys_optimum(result, X, y, penalty):
    assert result.stop is Stop.CONVERGED
    best, coef = scipy_optimum(X, y, penalty, result.theta.shape[1]), result.theta[:-1]
    assert np.all((penalty.lower <= coef) & (coef <= penalty.upper))
    value, least = (objective(X, y, penalty, theta) for theta in (result.theta, best))
    assert -1e-10 <= value / least - 1 <= result.gap + 1e-14 <= 1e-6
    return best


@each_scheme
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SMOOTH | KINKED)
def test_the_usual_plan_finds_the_optimum(name, form, scheme):
    (X, y), penalty = draw(scheme), make_penalty((SMOOTH | KINKED)[name])
    (result,) = run(*rows_and_problem(FORMS[form](X), y), [penalty])
    assert_scipys_optimum(result, X, y, penalty)


@each_scheme
@pytest.mark.parametrize("kind", [Kind.COLUMNS, Kind.WHOLE], ids=lambda kind: kind.name)
@pytest.mark.parametrize("name", KINKED)
def test_each_kind_lands_exactly_on_the_kinks(name, kind, scheme):
    (X, y), penalty = draw(scheme), make_penalty(KINKED[name])
    (result,) = run(*rows_and_problem(X, y), [penalty], kinds=(kind,))
    assert result.methods == (kind,)
    best = assert_scipys_optimum(result, X, y, penalty)[:-1]
    on_kink = (best == penalty.lower) | (best == penalty.upper) | (best == 0) & (penalty.l1 > 0)
    if scheme == "binary" or np.all(penalty.l2):  # else the classes may share any shift
        assert on_kink.any()
        np.testing.assert_array_equal(result.theta[:-1][on_kink], best[on_kink])


@each_scheme
@pytest.mark.parametrize("name", SMOOTH | KINKED)
def test_every_fit_of_a_path_finds_the_optimum(name, scheme):
    (X, y), penalty = draw(scheme), make_penalty((SMOOTH | KINKED)[name])
    penalties = [penalty.times(factor) for factor in (30, 1, 0.1)]
    for penalty, result in zip(penalties, run(*rows_and_problem(X, y), penalties), strict=True):
        assert_scipys_optimum(result, X, y, penalty)


@each_scheme
@pytest.mark.parametrize("name", SMOOTH | KINKED)
def test_the_gap_is_a_bound_after_one_step_from_outside_the_bounds(name, scheme):
    (X, y), penalty = draw(scheme), make_penalty((SMOOTH | KINKED)[name])
    start = np.random.default_rng(0).normal(size=(6, 1 if scheme == "binary" else 3)) / 3
    (result,) = run(*rows_and_problem(X, y), [penalty], start, max_iter=1)
    coef, best = result.theta[:-1], scipy_optimum(X, y, penalty, start.shape[1])
    assert np.all((penalty.lower <= coef) & (coef <= penalty.upper))
    value, least = (objective(X, y, penalty, theta) for theta in (result.theta, best))
    assert value / least - 1 <= result.gap + 1e-14


@pytest.mark.parametrize(
    ("parts", "stop"),
    [
        ({"l2": [0, 1, 1, 1, 1]}, Stop.SEPARATION),
        ({"l1": [0, 1, 1, 1, 1]}, Stop.SEPARATION),
        ({"l2": [1, 0, 0, 0, 0]}, Stop.CONVERGED),
        ({"lower": [0, -INF, -INF, -INF, -INF]}, Stop.SEPARATION),
        ({"upper": [2, INF, INF, INF, INF]}, Stop.CONVERGED),
    ],
    ids=str,
)
def test_a_column_separates_only_if_it_is_free_to_grow_that_way(parts, stop):
    X, y = draw()
    X[:, 0], y[:4] = np.arange(200) < 4, 1
    (result,) = run(*rows_and_problem(X, y), [make_penalty(parts)])
    assert result.stop is stop
    if stop is Stop.SEPARATION:
        assert (result.gap, result.separation.rows.tolist()) == (INF, [0, 1, 2, 3])
    else:
        assert_scipys_optimum(result, X, y, make_penalty(parts))
