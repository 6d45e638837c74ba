"""Each kind of model reaches the optimum, and hands over to the next when it is too slow."""

import numpy as np
import pytest
from classifier_helpers import draw
from scipy import sparse
from solver_helpers import FORMS, as_model, reference_for, solve, solve_proven

from fastlogit import LogisticRegression
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.block import Block
from fastlogit.solvers.costs import FREQUENT, Kind
from fastlogit.solvers.result import Stop

SMOOTH = [
    *(("binary", kind) for kind in (Kind.DIAGONAL, Kind.WHOLE, Kind.QR)),
    *(("multinomial", kind) for kind in (Kind.DIAGONAL, Kind.SHARED, Kind.BLOCKS)),
    *(("multinomial", kind) for kind in (Kind.WHOLE, Kind.QR)),
]


def table(scheme):
    X, y = draw(scheme, 400, 8, 0.6)
    return X * np.logspace(-1, 1, 8), y, np.random.default_rng(0).integers(4, size=400)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("scheme", "kind"), SMOOTH, ids=lambda value: getattr(value, "name", None))
def test_a_kind_reaches_the_l2_optimum_alone(scheme, kind, form, fit_intercept):
    X, y, weights = table(scheme)
    result = solve_proven(FORMS[form](X), y, weights, fit_intercept=fit_intercept, kinds=(kind,))
    assert result.methods == (kind,)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
@pytest.mark.parametrize("kind", [Kind.COLUMNS, Kind.WHOLE, Kind.QR], ids=lambda kind: kind.name)
def test_a_kind_reaches_the_l1_optimum_alone(kind, scheme, form):
    X, y, weights = table(scheme)
    result = solve_proven(FORMS[form](X), y, weights, 0.1, 1.0, kinds=(kind,))
    assert result.methods == (kind,)


def test_sampled_classes_reach_the_optimum_alone():
    result = solve_proven(*table("multinomial"), kinds=(Kind.CLASS_SAMPLED,))
    assert result.methods == (Kind.CLASS_SAMPLED,)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_block_on_frequent_columns_reaches_the_optimum_alone(n_classes):
    rng, n_cols = np.random.default_rng(0), FREQUENT + 100
    X = sparse.csr_array(
        rng.random((800, n_cols)) < 2 / np.arange(3, n_cols + 3) ** 0.8, dtype=float
    )
    y = (X @ rng.normal(size=(n_cols, n_classes)) + rng.gumbel(size=(800, n_classes))).argmax(1)
    result, best = solve(X, y, kinds=(Kind.FREQUENT,)), solve(X, y, tol=1e-11)
    assert (result.stop, result.methods) == (Stop.CONVERGED, (Kind.FREQUENT,))
    assert Kind.FREQUENT not in best.methods
    value, least = (reference_for(X, y).objective(as_model(r.theta)) for r in (result, best))
    assert value / least - 1 <= result.gap


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_start_from_thinned_rows_saves_steps(l1_ratio):
    X, y = draw(n_rows=20_000)
    cold, thinned = (solve_proven(X, y, l1_ratio=l1_ratio, thinning=s) for s in [(), (64, 8)])
    assert thinned.values[0] < cold.values[0]
    assert len(thinned.values) < len(cold.values)


@pytest.mark.parametrize(
    "kinds",
    [(Kind.DIAGONAL, Kind.SHARED), (Kind.SHARED, Kind.BLOCKS), (Kind.BLOCKS, Kind.WHOLE)],
    ids=lambda kinds: kinds[0].name,
)
def test_a_slow_preconditioner_hands_over_to_the_next(kinds):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 10)).cumsum(axis=1)
    y = (X @ rng.normal(size=(10, 6)) + rng.gumbel(size=(500, 6))).argmax(axis=1)
    assert solve_proven(X, y, C=10, kinds=kinds).methods == kinds


@pytest.mark.parametrize(("factor", "C"), [(1, 100), (10, 1)])
def test_slow_coordinate_descent_hands_over_to_the_gram_matrix(factor, C):
    rng, kinds = np.random.default_rng(0), (Kind.COLUMNS, Kind.WHOLE)
    X = rng.normal(size=(300, 600)) + factor * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 600))
    y = X[:, :20].sum(axis=1) / factor / 4 + rng.logistic(size=300) > 0
    assert solve_proven(X, y, C=C, l1_ratio=0.5, kinds=kinds).methods[-2:] == kinds


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_cholesky_hands_over_to_qr_when_it_loses_its_digits(l1_ratio):
    X, y = draw(n_rows=1_000)
    X[::50, :2] = 999_999_999
    kinds = Kind.WHOLE, Kind.QR
    assert solve_proven(X, y, l1_ratio=l1_ratio, kinds=kinds).methods[-1] is Kind.QR
    assert solve_proven(*draw(n_rows=1_000), l1_ratio=l1_ratio, kinds=kinds).methods == kinds[:1]


def test_rounding_over_many_classes_needs_no_more_digits(monkeypatch):
    """Each column's allowance is one norm over the classes, and is not counted again for each."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 40))
    y = (X @ rng.normal(0, 0.3, (40, 300)) + rng.gumbel(size=(3000, 300))).argmax(axis=1)
    monkeypatch.delattr(Block, "evaluate_extended")
    assert LogisticRegression(tol=2e-13).fit(X, y).gap_ <= 2e-13


def test_an_error_on_a_column_counts_as_a_norm_over_its_classes():
    rng = np.random.default_rng(0)
    theta, slope, errors = rng.normal(size=(4, 5)), rng.normal(size=(4, 5)), rng.random(3)
    worst = slope[:-1] * (1 + errors / np.linalg.norm(slope[:-1], axis=1))[:, None]
    gap, _ = Penalty(0.0, 2.0).fenchel_gaps(theta, slope, errors)
    assert gap == pytest.approx(np.sum(worst**2) / 4, rel=1e-14)
