"""`converged_` means that the gap is within `tol`, on problems made to break that."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from classifier_helpers import assert_optimal
from generated import Reference, hard_problem
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit.data.block import Block
from fastlogit.solvers import column_model, descent, exact
from fastlogit.solvers.columns import Surveyor
from fastlogit.solvers.costs import Costs, Rung


def assert_within_tol(problem, tol=1e-6, l1_ratio=0.0):
    X, y, weights, C = problem
    model = LogisticRegression(C=C, tol=tol, l1_ratio=l1_ratio).fit(X, y, weights)
    assert model.converged_
    assert Reference(X, y, weights, C, l1_ratio).gap(model) <= tol
    return model


# The last seeds have rows with huge values, which stall a plain backtracking search or hide the
# distance left from the Newton decrement.
@pytest.mark.parametrize("seed", [*range(40), 42, 76, 119, 252])
def test_two_classes(seed):
    assert_within_tol(hard_problem(seed))


@pytest.mark.parametrize("seed", range(10))
def test_loose_tol(seed):
    assert_within_tol(hard_problem(seed, 20_000, 25), tol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_many_classes(seed):
    assert_within_tol(hard_problem(seed, 1_000, 7, n_classes=3))


@pytest.mark.parametrize("l1_ratio", [0.3, 1.0])
@pytest.mark.parametrize("seed", range(12))
def test_l1(seed, l1_ratio):
    assert_within_tol(hard_problem(seed, 2_000), l1_ratio=l1_ratio)


@pytest.mark.parametrize("filled", [0, column_model.MAX_FILLED], ids=["by column", "by matrix"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_working_set_finds_the_zeros_of_the_whole_hessian(form, n_classes, filled, monkeypatch):
    monkeypatch.setattr(column_model, "MAX_FILLED", filled)
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(600, 40)) * (rng.random((600, 40)) < rng.random(40))
    y = (X[:, :n_classes] + rng.gumbel(size=(600, n_classes))).argmax(axis=1)
    problem = form(X), y, np.ones(600), 0.05
    whole = assert_within_tol(problem, 1e-9, l1_ratio=0.9)
    monkeypatch.setattr(exact, "MAX_PROXIMAL", 0)
    by_columns = assert_within_tol(problem, 1e-9, l1_ratio=0.9)
    assert 0 < np.count_nonzero(whole.coef_) < whole.coef_.size
    np.testing.assert_array_equal(by_columns.coef_ == 0, whole.coef_ == 0)


@pytest.mark.parametrize("C", [0.1, 1e4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_more_columns_than_rows(form, C):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(150, 1_000)) * (rng.random((150, 1_000)) < 0.05)
    assert_within_tol((form(X), rng.integers(2, size=150), rng.lognormal(size=150), C))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_wide_fortran_rows_sorted_by_label_take_dual_sweeps(dtype, n_classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.asfortranarray((10 * rng.normal(size=(131, 1_003))).astype(dtype))
    y, weights = np.sort(rng.integers(n_classes, size=131)), rng.integers(3, size=131)
    best = LogisticRegression(C=1e-3, tol=1e-13).fit(X, y, weights)
    monkeypatch.delattr(exact, "Descent")
    model = LogisticRegression(C=1e-3, tol=1e-10).fit(X, y, weights)
    np.testing.assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=1e-4)


def test_rare_classes_do_not_hold_the_line_search_back(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_000, 60))
    scores = X @ rng.normal(size=(60, 60)) / 2 - np.linspace(0, 9, 60)
    y, passes, evaluate = (
        (scores + rng.gumbel(size=scores.shape)).argmax(axis=1),
        [],
        Block.evaluate,
    )
    monkeypatch.setattr(Block, "evaluate", lambda *args: passes.append(1) or evaluate(*args))
    counts = []
    for far in descent.FAR, np.inf:
        monkeypatch.setattr(descent, "FAR", far)
        assert LogisticRegression().fit(X, y).converged_
        counts.append(len(passes))
        passes.clear()
    assert counts[0] < 0.8 * counts[1]


def test_one_positive_in_ten_thousand():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 5)).astype(np.float32)
    y = np.zeros(len(X), int)
    y[np.argsort(X[:, 0] + rng.normal(size=len(X)))[-10:]] = 1
    assert_within_tol((X, y, np.ones(len(X)), 1e3))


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
    assert_within_tol((X, y, np.ones(len(y)), np.inf))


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
    model = LogisticRegression(C=np.inf).fit(X, y, weights)
    assert Reference(X, y, weights, np.inf).gap(model) <= 1e-6


@pytest.mark.parametrize("weight", [1e-100, 1e-250])
def test_a_class_too_light_to_compute_with_warns(weight):
    X, y = ordinary_rows(np.float64)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        LogisticRegression(C=np.inf).fit(X[:300], y[:300], np.where(y[:300], 1, weight))


@pytest.mark.parametrize("seed", [0, 6, 9])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_duality_gap_below_its_own_rounding_is_not_believed(form, seed):
    X = np.random.default_rng(seed).normal(size=(20, 1_001)) * 1e6
    assert_within_tol((form(X), np.arange(20) % 2, np.ones(20), 1.0))


@pytest.mark.parametrize(("seed", "l1_ratio"), [(17, 0.5), (19, 0.5), (23, 0.5), (96, 1.0)])
def test_a_crawl_of_coordinate_descent_is_not_taken_for_the_optimum(seed, l1_ratio):
    assert_within_tol(hard_problem(seed, 50, 1_300), l1_ratio=l1_ratio)


def test_one_vs_rest_keeps_the_rest_beside_a_class_of_huge_weight():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 3
    weights = np.where(y == 0, 1e18, 1)
    model = LogisticRegression(multi_class="ovr").fit(X, y, weights)
    alone = LogisticRegression().fit(X, y == 0, weights)
    np.testing.assert_allclose(model.coef_[0], alone.coef_[0], rtol=1e-6)


def test_separation_under_a_penalty_too_weak_to_matter_warns():
    X = np.random.default_rng(0).normal(size=(40, 2)) * 1e80
    with pytest.warns(ConvergenceWarning, match="separation"):
        LogisticRegression().fit(X, X[:, 0] > 0)


def test_a_stall_is_confirmed_by_the_whole_hessian_where_that_is_cheap():
    assert_within_tol(hard_problem(4, 150, 1_000))


def test_l1_classes_find_the_shift_that_only_the_penalty_sees():
    assert_within_tol(hard_problem(6, n_classes=3), l1_ratio=0.5)


@pytest.mark.parametrize("rung", [Rung.DIAGONAL, Rung.SHARED])
def test_a_slow_tail_is_not_taken_for_a_stall(rung, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 40)).cumsum(axis=1) / 3
    y = (X @ rng.normal(size=(40, 40)) / 2 + rng.gumbel(size=(1_500, 40))).argmax(axis=1)
    best = LogisticRegression(tol=1e-10).fit(X, y)
    monkeypatch.setattr(Costs, "ladder", lambda *_: [rung])
    monkeypatch.setattr(Costs, "hessian", lambda costs, *_: costs.step)
    model = LogisticRegression().fit(X, y)
    assert model.converged_
    assert_optimal(model, best, X, y, 1 / len(y))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rung", [Rung.BLOCKS, Rung.LIKELY])
def test_an_outliers_fading_curvature_is_not_taken_for_a_stall(rung, monkeypatch):
    X, y, weights, C = hard_problem(169, 600, 3, 66)
    X = X.toarray() if sparse.issparse(X) else X
    monkeypatch.setattr(Costs, "ladder", lambda *_: [Rung.SHARED, rung])
    model = LogisticRegression(C=C, max_iter=300).fit(X, y, weights)
    assert not model.converged_ or Reference(X, y, weights, C).gap(model) <= 1e-6


def test_many_classes_take_a_sentinel_value():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 12))
    y = (X @ rng.normal(size=(12, 30)) / 3 + rng.gumbel(size=(1_500, 30))).argmax(axis=1)
    X[7, 0] = 999_999_999
    assert_within_tol((X, y, np.ones(len(y)), 1.0))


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
        assert Reference(X, y, weights, C, l1_ratio).gap(fit) <= 1e-6


def ordinary_rows(dtype):
    """So many that the solver judges the columns from a few, which leave out row 1000."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 6)).astype(dtype)
    return X, (X[:, 0] + rng.logistic(size=len(X)) > 0).astype(int)


@pytest.mark.parametrize("order", "CF")
def test_ordinary_rows_need_no_survey(order, monkeypatch):
    monkeypatch.delattr(Surveyor, "survey")
    X, y = ordinary_rows(np.float32)
    assert_within_tol((X.copy(order), y, np.ones(len(y)), 1.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("value", [300, -1e4, 1e4, -1e8, 1e8, 1e30])
def test_an_outlier_among_ordinary_rows_counts(value, column, dtype):
    X, y = ordinary_rows(dtype)
    X[1000, column] = value
    assert_within_tol((X, y, np.ones(len(y)), 1.0))


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("row", [0, 256, 1000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_among_ordinary_rows_is_found(value, row, weight):
    X, y = ordinary_rows(np.float32)
    X[row, 0], weights = value, np.where(np.arange(len(y)) == row, weight, 1)
    with pytest.raises(ValueError, match=f"at row {row}, column 0"):
        LogisticRegression().fit(X, y, weights)


@pytest.mark.parametrize("n_classes", [3, 11, 20])
def test_labels_that_share_dual_sweeps_equal_separate_fits(n_classes):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 1_200), density=0.03, format="csr", random_state=rng)
    y = rng.permutation(300) % n_classes
    together = LogisticRegression(multi_class="ovr", tol=1e-10).fit(X, y)
    for label in range(n_classes):
        alone = LogisticRegression(tol=1e-10).fit(X, y == label)
        np.testing.assert_allclose(together.coef_[label], alone.coef_[0], atol=1e-4)


@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_l1_on_nearly_collinear_columns(factor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3_000, 25))
    y = (X @ rng.normal(size=25) / 3 + rng.logistic(size=3_000) > 0).astype(int)
    X[:, :9] += factor * rng.normal(size=(3_000, 1))
    assert assert_within_tol((X, y, np.ones(3_000), 1.0), l1_ratio=1.0).n_iter_ < 20


def test_l1_with_many_classes_and_an_outlier():
    rng = np.random.default_rng(11)
    X = rng.normal(size=(100, 3))
    y = (X @ rng.normal(size=(3, 3)) + rng.gumbel(size=(100, 3))).argmax(axis=1)
    X[0, 0] = 1e5
    assert_within_tol((X, y, np.ones(100), 1.0), l1_ratio=1.0)


def test_a_float32_hessian_is_not_trusted_beside_one_huge_direction():
    rng = np.random.default_rng(8)
    X, y = rng.normal(size=(90, 1_050)), (rng.random(90) < 0.5).astype(int)
    assert_within_tol((X + 1e4 * rng.normal(size=(90, 1)), y, np.ones(90), 1.0))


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
    assert model.loss_curve_[-1] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_settling_the_zeros_stays_within_max_iter():
    rng = np.random.default_rng(45)
    X = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = X[:, 0] + rng.logistic(size=200) > 0
    assert LogisticRegression(l1_ratio=1, C=0.1, tol=1e-2, max_iter=1).fit(X, y).n_iter_ == 1
