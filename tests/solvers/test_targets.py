"""Soft labels and offsets, against problems that mean the same."""

import numpy as np
import pytest
from classifier_helpers import draw
from scipy.special import expit, softmax
from solver_helpers import FORMS, SLACK, as_model, elastic_net, reference_for, run

from fastlogit._kernels.penalty import Penalty
from fastlogit.data.block import Block
from fastlogit.data.problems import Problem
from fastlogit.data.requests import Targets
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.result import Stop

N = 200
WEIGHTS = np.arange(N) % 5 / 2  # they average 1
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_plan = pytest.mark.parametrize(
    "plan",
    [{}, {"kinds": (Kind.WHOLE,), "thinning": (2,)}, {"kinds": (Kind.QR,)}],
    ids=["usual", "thinned", "QR"],
)


def solve_targets(X, labels, weights, targets, penalty, **options):
    rows = Block(X, [labels], [weights])
    problem = Problem(targets, rows.class_totals([targets])[0], 1.0)
    (result,) = run(rows, problem, [penalty], **options)
    if "kinds" in options:
        assert result.methods == options["kinds"]
    return result


def soft_table(n_classes):
    """X and rows of probabilities, a few of them certain."""
    X, rng = draw()[0], np.random.default_rng(1)
    shares = softmax(X @ rng.normal(size=(5, n_classes)) + rng.normal(size=(N, n_classes)), axis=1)
    shares[:20] = np.eye(n_classes)[np.arange(20) % n_classes]
    return X, shares


def soft_targets(shares):
    k = shares.shape[1]
    return (shares[:, 1].copy(), Targets(soft=True)) if k == 2 else (shares, Targets(k, soft=True))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_class_totals_add_up_the_shares(n_classes, weights):
    X, shares = soft_table(n_classes)
    (labels, targets), some = soft_targets(shares), np.arange(3, N, 2)
    totals = Block(X, [labels], [weights], some).class_totals([targets])
    wanted = shares[some].sum(axis=0) if weights is None else weights[some] @ shares[some]
    np.testing.assert_allclose(totals, [wanted])


@each_form
@each_plan
@pytest.mark.parametrize(("C", "l1_ratio"), [(1.0, 0.0), (0.2, 1.0), (np.inf, 0.0)])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_soft_label_is_a_weighted_row_for_each_class(n_classes, C, l1_ratio, plan, form):
    X, shares = soft_table(n_classes)
    labels, targets = soft_targets(shares)
    result = solve_targets(form(X), labels, WEIGHTS, targets, elastic_net(C, l1_ratio), **plan)
    rows = X.repeat(n_classes, 0), np.tile(np.arange(n_classes), N), (shares.T * WEIGHTS).T.ravel()
    reference, model = reference_for(*rows, C, l1_ratio), as_model(result.theta)
    assert result.stop is Stop.CONVERGED
    assert reference.gap(model) - SLACK <= result.gap <= 1e-6
    assert result.values[-1] == pytest.approx(reference.objective(model), rel=1e-12)


def test_soft_labels_on_either_side_of_a_half_are_not_separation():
    X = draw()[0]
    result = solve_targets(X, expit(3 * X[:, 0]), None, Targets(soft=True), Penalty())
    assert result.stop is Stop.CONVERGED
    np.testing.assert_allclose(result.theta[:, 0], [3, 0, 0, 0, 0, 0], atol=1e-6)


def newton_with_offset(X, y, offset, l2, fit_intercept):
    """The optimum, whose coefficient `offset` is 1, and the objective as a function."""
    A, theta = np.c_[X, np.ones(N)], np.eye(X.shape[1] + 1)[offset]
    ridge = l2 * np.append(1 - theta[:-1], 0)
    at = np.flatnonzero(np.append(1 - theta[:-1], fit_intercept))

    def objective(theta):
        return WEIGHTS @ (np.logaddexp(0, A @ theta) - y * (A @ theta)) + ridge @ theta**2 / 2

    for _ in range(100):
        proba = expit(A @ theta)
        hessian = A.T * (WEIGHTS * proba * (1 - proba)) @ A + np.diag(ridge)
        gradient = A.T @ (WEIGHTS * (proba - y)) + ridge * theta
        step = np.linalg.solve(hessian[np.ix_(at, at)], gradient[at])
        theta[at] -= step / max(1, abs(step).max())
    return theta, objective


@each_form
@each_plan
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l2", [0.0, 5.0])
@pytest.mark.parametrize(("offset", "shift"), [(0, 0), (4, 3)])
def test_an_offset_keeps_a_coefficient_of_one(offset, shift, l2, fit_intercept, plan, form):
    X, y = draw()
    X[:, offset] += shift
    targets, options = Targets(offset=offset), {"fit_intercept": fit_intercept, **plan}
    result = solve_targets(form(X), np.uint8(y), WEIGHTS, targets, Penalty(l2=l2), **options)
    (best, objective), theta = (
        newton_with_offset(X, y, offset, l2, fit_intercept),
        result.theta[:, 0],
    )
    assert (result.stop, theta[offset]) == (Stop.CONVERGED, 1)
    assert -1e-14 <= objective(theta) / objective(best) - 1 <= result.gap + 1e-14
    if not l2 and Kind.WHOLE in plan.get("kinds", Kind):  # such a plan can afford to polish
        np.testing.assert_allclose(theta, best, atol=1e-6)


@pytest.mark.parametrize("column", ["constant", "twin"])
def test_an_offset_is_neither_dropped_nor_aliased(column):
    X, y = draw()
    X[:, 0] = 2 if column == "constant" else X[:, 1]
    result = solve_targets(X, np.uint8(y), WEIGHTS, Targets(offset=0), Penalty())
    assert (result.stop, result.theta[0, 0]) == (Stop.CONVERGED, 1)
    np.testing.assert_allclose(
        result.theta[:, 0], newton_with_offset(X, y, 0, 0, True)[0], atol=1e-6
    )


@pytest.mark.parametrize("kind", [Kind.COLUMNS, Kind.WHOLE], ids=lambda kind: kind.name)
def test_l1_and_bounds_leave_the_offset_alone(kind):
    X, y = draw()
    penalty, options = Penalty(l1=5.0, upper=0.5), {"kinds": (kind,), "tol": 1e-12}
    result = solve_targets(X, np.uint8(y), None, Targets(offset=2), penalty, **options)
    coef, intercept = result.theta[:-1, 0], result.theta[-1, 0]
    assert (result.stop, coef[2]) == (Stop.CONVERGED, 1)
    moved = coef - X.T @ (expit(X @ coef + intercept) - y)
    settled = np.minimum(moved - np.clip(moved, -5, 5), 0.5)
    np.testing.assert_allclose(np.delete(settled, 2), np.delete(coef, 2), atol=1e-3)
