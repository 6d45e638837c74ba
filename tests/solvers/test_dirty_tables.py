"""Tables on which a stop by small steps ends far from the minimum, or never."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from classifier_helpers import draw
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_iris, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from solver_helpers import FORMS, fit_proven, reference_for

from fastlogit import LogisticRegression

each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@each_form
def test_iris_with_two_sentinels(form):
    X, y = load_iris(return_X_y=True)
    X[[60, 140], 2] = 2**31 - 1
    assert reference_for(X, y).objective(fit_proven(form(X), y)) == pytest.approx(36.8465, abs=1e-4)


@each_form
def test_three_classes_with_sentinels(form):
    rng = np.random.default_rng(7)
    u = rng.normal(size=(200, 3))
    y = (u @ rng.normal(size=(3, 3)) + rng.gumbel(size=(200, 3))).argmax(axis=1)
    X = (40 + 10 * u).round()
    X[:2, 0] = 99_999_999
    fit_proven(form(X), y)


@each_form
def test_l1_with_a_sentinel_that_two_columns_share(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 5))
    y = X @ [1.5, -1.5, 0.5, -0.5, 0.3] + rng.logistic(size=1_000) > 0
    X[rng.random(1_000) < 0.02, :2] = 999_999_999
    value = reference_for(X, y, l1_ratio=1).objective(fit_proven(form(X), y, l1_ratio=1))
    assert value == pytest.approx(450.48981, rel=1e-6)


@each_form
def test_l1_on_huge_offsets_with_no_intercept(form):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(500, 3))
    y = u[:, 0] - u[:, 1] + rng.logistic(size=500) > 0
    fit_proven(form(1.7e9 + 3 * u), y, l1_ratio=1, fit_intercept=False)


def newton_step(X, y, model, l2):
    """The step from a binary model, with the intercept last; the Hessian; and the objective."""
    stack = sparse.hstack if sparse.issparse(X) else np.hstack
    A, theta = stack([X, np.ones((len(y), 1))]), np.append(model.coef_, model.intercept_)
    scores, ridge = A @ theta, np.append(np.full(X.shape[1], l2), 0)
    proba = expit(scores)
    hessian = A.T @ (sparse.diags_array(proba * (1 - proba)) @ A) + np.diag(ridge)
    value = np.sum(np.logaddexp(0, scores) - y * scores) + ridge @ theta**2 / 2
    return np.linalg.solve(hessian, A.T @ (proba - y) + ridge * theta), hessian, value


def test_many_levels_beside_a_price_a_tax_and_their_total():
    rng, share = np.random.default_rng(5), 1 / np.arange(1, 1_501)
    level, u = rng.choice(1_500, 20_000, p=share / share.sum()), rng.normal(size=(20_000, 2))
    y = u @ [0.5, -0.5] + rng.normal(size=1_500)[level] + rng.logistic(size=20_000) > 0
    money = np.exp(4 + u)
    columns = [sparse.eye_array(1_500, format="csr")[level], np.c_[money, money.sum(1)].round(2)]
    X = sparse.hstack(columns, "csr")
    model = LogisticRegression().fit(X, y)
    step, hessian, value = newton_step(X, y, model, 1.0)
    assert model.converged_
    assert 0.99 * step @ hessian @ step / 2 / value <= model.gap_ <= 1e-6


def test_rare_dummies_in_a_million_rows_have_all_their_digits():
    rng, n = np.random.default_rng(1), 10**6
    X = np.c_[rng.normal(size=(n, 10)), rng.random((n, 10)) < np.logspace(-1, -3.7, 10)]
    y = rng.random(n) < 1 / (1 + np.exp(1 - X @ np.repeat([0.2, 0.15], 10)))
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.converged_
    assert model.coef_[0, 18] == pytest.approx(-0.048944, abs=1e-6)
    step, hessian, _ = newton_step(X, y, model, 0.0)
    errors = np.sqrt(np.linalg.inv(hessian).diagonal())
    assert np.all(
        abs(step) <= 1e-6 * np.maximum(abs(np.append(model.coef_, model.intercept_)), errors)
    )


def test_a_level_of_credit_with_no_defaults_is_named_as_separation(data):
    table = pd.read_csv(data / "credit_default.csv.gz").drop(columns="ID")
    rows = np.flatnonzero(table["X3"] == 0).tolist()
    y, X = table.pop("Y"), pd.get_dummies(table, columns=["X3"], drop_first=True, dtype=float)
    assert (len(rows), y[rows].sum()) == (14, 0)
    named = f"separation.* rows {re.escape(str(rows))} "
    with pytest.warns(ConvergenceWarning, match=named):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert (model.converged_, model.gap_) == (False, np.inf)
    with pytest.raises(ValueError, match=named):
        model.summary(X, y)


def test_multinomial_l1_on_r8_ends_at_a_tol_near_rounding(data):
    X, y = load_svmlight_file(str(data / "r8.libsvm.gz"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LogisticRegression(l1_ratio=1, tol=1e-12).fit(X, y)
    assert ["rounding" in str(w.message) for w in caught] == [True] * (not model.converged_)
    assert model.gap_ <= 1e-6
    assert model.n_iter_[0] < 200


def test_l1_on_levels_nested_in_groups():
    rng = np.random.default_rng(3)
    level, u = rng.integers(2_000, size=5_000), rng.normal(size=(5_000, 2))
    y = u[:, 0] + rng.normal(size=2_000)[level] + rng.logistic(size=5_000) > 0
    levels, groups = (sparse.eye_array(n, format="csr")[level % n] for n in (2_000, 40))
    assert (
        LogisticRegression(l1_ratio=1).fit(sparse.hstack([levels, groups, u], "csr"), y).converged_
    )


@each_form
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_column_with_one_tiny_value_gets_zero(l1_ratio, form):
    X, y = draw()
    X[:, 2] = 0
    without = fit_proven(X, y, l1_ratio=l1_ratio)
    X[7, 2] = 2.5e-208
    model = LogisticRegression(l1_ratio=l1_ratio).fit(form(X), y)
    assert model.converged_
    assert model.coef_[0, 2] == 0
    np.testing.assert_allclose(model.coef_, without.coef_, atol=1e-6)
