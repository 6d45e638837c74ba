"""`converged_` means that the gap is within `tol`, on problems made to break that."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from generated import hard_problem
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from solver_helpers import (
    SLACK,
    as_model,
    elastic_net,
    fit_proven,
    reference_for,
    rows_and_problem,
    run,
    solve,
    solve_proven,
)

from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit.data.block import Block
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.result import Stop


# The last seeds have rows with huge values, which stall a plain backtracking search or hide the
# distance left from the Newton decrement.
@pytest.mark.parametrize("seed", [*range(40), 42, 76, 119, 252])
def test_two_classes(seed):
    fit_proven(*hard_problem(seed))


@pytest.mark.parametrize("seed", range(10))
def test_loose_tol(seed):
    fit_proven(*hard_problem(seed, 20_000, 25), tol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_many_classes(seed):
    fit_proven(*hard_problem(seed, 1_000, 7, n_classes=3))


@pytest.mark.parametrize("l1_ratio", [0.3, 1.0])
@pytest.mark.parametrize("seed", range(12))
def test_l1(seed, l1_ratio):
    fit_proven(*hard_problem(seed, 2_000), l1_ratio=l1_ratio)


@pytest.mark.parametrize("C", [0.1, 1e4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_more_columns_than_rows(form, C):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(150, 1_000)) * (rng.random((150, 1_000)) < 0.05)
    fit_proven(form(X), rng.integers(2, size=150), rng.lognormal(size=150), C)


class CountingBlock(Block):
    n_passes = 0

    def evaluate(self, *args, **kwargs):
        self.n_passes += 1
        return super().evaluate(*args, **kwargs)


def test_rare_classes_do_not_hold_the_line_search_back():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_000, 60))
    scores = X @ rng.normal(size=(60, 60)) / 2 - np.linspace(0, 9, 60)
    rows, problem = rows_and_problem(X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
    rows = CountingBlock(rows.X, rows.labels, rows.weights)
    (result,) = run(rows, problem, [elastic_net(1)])
    assert result.stop is Stop.CONVERGED
    assert len(result.values) <= rows.n_passes <= 1.5 * len(result.values)


def test_one_positive_in_ten_thousand():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 5)).astype(np.float32)
    y = np.zeros(len(X), int)
    y[np.argsort(X[:, 0] + rng.normal(size=len(X)))[-10:]] = 1
    fit_proven(X, y, C=1e3)


def rare_categories(form):
    """Many rows, so that Hessians are sampled, and indicators that few of them have."""
    rng = np.random.default_rng(0)
    category = rng.choice(12, 60_000, p=np.append(np.full(9, 0.111), [5e-4, 3e-4, 2e-4]))
    X = np.column_stack([rng.normal(size=len(category)), category[:, None] == np.arange(1, 12)])
    return form(X), (rng.random(len(X)) < 1 / (1 + np.exp(-X[:, 0]))).astype(int), category


FORMS = [np.asarray, np.float32, sparse.csr_array]


@pytest.mark.parametrize("form", FORMS)
def test_rare_columns_without_a_penalty(form):
    X, y, _ = rare_categories(form)
    fit_proven(X, y, C=np.inf)


@pytest.mark.parametrize("form", FORMS)
def test_one_separated_rare_column_is_named_as_separation(form):
    X, y, category = rare_categories(form)
    y[category == 11] = 0
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert not model.converged_
    assert np.abs(model.coef_).max() < 100


def test_stopping_short_warns():
    X, y, weights, C = hard_problem(0, 3_000, 25)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert not LogisticRegression(C=C, max_iter=1).fit(X, y, weights).converged_


def test_a_class_of_tiny_weight_is_not_taken_for_separation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = (X[:, 0] + rng.normal(size=200) > 0).astype(int)
    weights = np.where(y, 1e-14, 1)
    fit_proven(X, y, weights, np.inf)


@pytest.mark.parametrize("weight", [1e-100, 1e-250])
def test_making_a_light_class_far_lighter_moves_only_the_intercept(weight):
    X, y = ordinary_rows(np.float64, 300)
    light = fit_proven(X, y, np.where(y, 1, 1e-14), np.inf)
    model = LogisticRegression(C=np.inf).fit(X, y, np.where(y, 1, weight))
    assert model.converged_
    np.testing.assert_allclose(model.coef_, light.coef_, atol=1e-6)
    assert model.intercept_ - light.intercept_ == pytest.approx(np.log(1e-14 / weight))


@pytest.mark.parametrize("seed", [0, 6, 9])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_duality_gap_below_its_own_rounding_is_not_believed(form, seed):
    X = np.random.default_rng(seed).normal(size=(20, 1_001)) * 1e6
    fit_proven(form(X), np.arange(20) % 2)


@pytest.mark.parametrize(("seed", "l1_ratio"), [(17, 0.5), (19, 0.5), (23, 0.5), (96, 1.0)])
def test_slow_coordinate_descent_is_not_taken_for_the_optimum(seed, l1_ratio):
    fit_proven(*hard_problem(seed, 50, 1_300), l1_ratio=l1_ratio)


def test_one_vs_rest_keeps_the_rest_beside_a_class_of_huge_weight():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 3
    weights = np.where(y == 0, 1e18, 1)
    model = LogisticRegression(multi_class="ovr").fit(X, y, weights)
    alone = LogisticRegression().fit(X, y == 0, weights)
    np.testing.assert_allclose(model.coef_[0], alone.coef_[0], rtol=1e-6)


def test_separated_rows_have_a_minimum_under_the_faintest_penalty():
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = LogisticRegression().fit(X * 1e80, X[:, 0] > 0)
    assert model.converged_
    signed = np.c_[X, np.ones(40)] * np.sign(X[:, :1])
    pulls = expit(-signed @ np.append(model.coef_ * 1e80, model.intercept_))
    gradient = np.append(model.coef_, 0) - 1e80 * pulls @ signed
    assert abs(gradient).max() < 1e-3 * abs(model.coef_).max()


def test_a_stall_is_confirmed_by_the_whole_hessian_where_that_is_cheap():
    fit_proven(*hard_problem(4, 150, 1_000))


def test_l1_classes_find_the_shift_that_only_the_penalty_sees():
    fit_proven(*hard_problem(6, n_classes=3), l1_ratio=0.5)


@pytest.mark.parametrize("kind", [Kind.DIAGONAL, Kind.SHARED])
def test_a_slow_tail_is_not_taken_for_a_stall(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 40)).cumsum(axis=1) / 3
    y = (X @ rng.normal(size=(40, 40)) / 2 + rng.gumbel(size=(1_500, 40))).argmax(axis=1)
    best, result = LogisticRegression(tol=1e-10).fit(X, y), solve(X, y, kinds=(kind,))
    assert (result.stop, result.methods) == (Stop.CONVERGED, (kind,))
    reference = reference_for(X, y)
    assert reference.objective(as_model(result.theta)) <= reference.objective(best) * (
        1 + result.gap
    )


@pytest.mark.parametrize("kind", [Kind.BLOCKS, Kind.CLASS_SAMPLED])
@pytest.mark.parametrize("value", [1e4, 1e6, 1e9])
def test_an_outliers_vanishing_curvature_is_not_taken_for_a_stall(value, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = (X @ rng.normal(size=(3, 5)) + rng.gumbel(size=(600, 5))).argmax(axis=1)
    X[7, 0] = value
    assert solve_proven(X, y, kinds=(Kind.SHARED, kind)).methods == (Kind.SHARED, kind)


def test_66_classes_with_an_outlier_converge():
    X, y, weights, C = hard_problem(169, 600, 3, 66)
    model = LogisticRegression(C=C).fit(X, y, weights)
    assert model.converged_
    reference = reference_for(X, y, weights, C)
    rival = as_model(solve(X, y, weights, C, max_iter=60, kinds=(Kind.WHOLE,)).theta)
    assert reference.objective(model) <= reference.objective(rival) * (1 + model.gap_)


def test_many_classes_take_a_sentinel_value():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 12))
    y = (X @ rng.normal(size=(12, 30)) / 3 + rng.gumbel(size=(1_500, 30))).argmax(axis=1)
    X[7, 0] = 999_999_999
    fit_proven(X, y)


@pytest.mark.parametrize("seed", range(8))
def test_every_fit_along_a_path_is_within_tol(seed):
    X, y, weights, C = hard_problem(seed, 3_000, 25 // (1 + seed % 2), n_classes=2 + seed % 2)
    Cs, everything = C * np.array([0.01, 0.1, 0.11, 1]), [(np.arange(len(y)),) * 2]
    l1_ratio = 0.5 * (seed > 5)
    model = LogisticRegressionCV(Cs=Cs, l1_ratios=[l1_ratio], cv=everything, refit=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best C")
        model.fit(X, y, weights)
    for C, point in zip(Cs, model.coefs_paths_[0, 0], strict=True):
        fit = SimpleNamespace(coef_=point[:, :-1], intercept_=point[:, -1])
        assert reference_for(X, y, weights, C, l1_ratio).gap(fit) - SLACK <= model.gap_ <= 1e-6


def ordinary_rows(dtype, n_rows=70_000):
    """When the solver starts from one row in 8, they leave out row 1000."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 6)).astype(dtype)
    return X, (X[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("value", [300, -1e4, 1e4, -1e8, 1e8, 1e30])
def test_an_outlier_among_ordinary_rows_counts(value, column, dtype):
    X, y = ordinary_rows(dtype, 5_000)
    X[1000, column] = value
    solve_proven(X, y, thinning=(8,))


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("row", [0, 256, 1000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_among_ordinary_rows_is_found(value, row, weight):
    X, y = ordinary_rows(np.float32)
    X[row, 0], weights = value, np.where(np.arange(len(y)) == row, weight, 1)
    with pytest.raises(ValueError, match=f"at row {row}, column 0"):
        LogisticRegression().fit(X, y, weights)


@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_l1_on_nearly_collinear_columns(factor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 25))
    y = (X @ rng.normal(size=25) / 3 + rng.logistic(size=3_000) > 0).astype(int)
    X[:, :9] += factor * rng.normal(size=(3_000, 1))
    assert fit_proven(X, y, l1_ratio=1.0).n_iter_ < 20


def test_l1_with_many_classes_and_an_outlier():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(100, 3))
    y = (X @ rng.normal(size=(3, 3)) + rng.gumbel(size=(100, 3))).argmax(axis=1)
    X[0, 0] = 1e5
    fit_proven(X, y, l1_ratio=1.0)


def test_a_float32_hessian_is_not_trusted_beside_one_huge_direction():
    rng = np.random.default_rng(8)
    X, y = rng.normal(size=(90, 1_050)), (rng.random(90) < 0.5).astype(int)
    fit_proven(X + 1e4 * rng.normal(size=(90, 1)), y)


@pytest.mark.parametrize("n_rows", [200, 70_000])
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("value", [1e15, 1e30, 9.97e36])
def test_a_fill_value_on_the_right_side_changes_nothing(value, l1_ratio, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    y = X.sum(axis=1) + rng.logistic(size=n_rows) > 0
    X[101, 2], y[101] = 100, True
    wanted = LogisticRegression(l1_ratio=l1_ratio, tol=1e-12).fit(X, y).loss_curve_[-1]
    X[101, 2] = value
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    assert model.loss_curve_[-1] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_settling_the_zeros_stays_within_max_iter():
    rng = np.random.default_rng(45)
    X = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = X[:, 0] + rng.logistic(size=200) > 0
    assert LogisticRegression(l1_ratio=1, C=0.1, tol=1e-2, max_iter=1).fit(X, y).n_iter_ == 1
