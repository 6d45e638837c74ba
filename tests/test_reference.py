"""The oracle finds known minima, rejects wrong answers, and says when it has no proof."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from generated import dirty_problem
from reference import Reference, Separated, Unverified
from scipy import sparse
from sklearn.datasets import load_iris


def model(coef, intercept):
    return SimpleNamespace(coef_=np.atleast_2d(coef), intercept_=np.atleast_1d(intercept))


def noisy(n_rows=200, n_cols=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_cols))
    return X, (X[:, 0] + rng.logistic(size=n_rows) > 0).astype(int), np.ones(n_rows)


def test_iris_with_two_fill_values():
    X, y = load_iris(return_X_y=True)
    X[[60, 140], 2] = 2**31 - 1
    assert Reference(X, y, np.ones(150), 1).minimum() == pytest.approx(36.8465, abs=5e-5)


def test_l1_with_fill_values_shared_by_two_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    y = X @ [1.5, -1.5, 0.5, -0.5, 0.3] + rng.logistic(size=1000) > 0
    X[rng.random(1000) < 0.02, :2] = 999_999_999
    assert Reference(X, y, np.ones(1000), 1, 1).minimum() == pytest.approx(450.48981, abs=5e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("C", "l1_ratio"), [(10, 0), (10, 0.5), (10, 1), (np.inf, 0)])
def test_agrees_with_mpmath_on_timestamps(C, l1_ratio, fit_intercept):
    X, y, _ = noisy(20)
    X, weights = 1.7e12 + 3 * X, np.arange(20.0)
    with mpmath.workdps(80):
        A = mpmath.matrix(np.c_[X, np.ones(20)][:, : 2 + fit_intercept].tolist())
        l1, l2 = mpmath.mpf(l1_ratio / C), mpmath.mpf((1 - l1_ratio) / C)
        penalised = mpmath.diag([1, 1, 0][: A.cols])

        def objective(w):
            margins = zip(weights, 1 - 2 * y, A * w, strict=True)
            loss = sum(v * mpmath.log1p(mpmath.exp(int(sign) * s)) for v, sign, s in margins)
            return loss + sum(l1 * abs(c) + l2 / 2 * c**2 for c in w[:2])

        w, signs = mpmath.zeros(A.cols, 1), mpmath.zeros(A.cols, 1)
        for _ in range(15):
            p = np.array([mpmath.sigmoid(s) for s in A * w])
            slope = A.T * mpmath.matrix(weights * (p - y)) + penalised * (l2 * w + l1 * signs)
            w -= (A.T * mpmath.diag(weights * p * (1 - p)) * A + l2 * penalised) ** -1 * slope
            signs = w.apply(mpmath.sign)
        assert mpmath.norm(slope) < 1e-30
        rounded = [float(c) for c in w]
        least, value = float(objective(w)), float(objective(mpmath.matrix(rounded)))

    reference = Reference(X, y, weights, C, l1_ratio, fit_intercept)
    assert reference.minimum() == pytest.approx(least, rel=1e-13)
    fit = model(rounded[:2], sum(rounded[2:]))
    assert reference.objective(fit) == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize("error", [0, 1e-5, 1e-2, 3])
def test_a_perturbed_model_has_its_known_gap(error):
    """Two groups with odds of 1/3 and 3, so the best coefficient is log 3."""
    reference = Reference([[-1], [-1], [1], [1]], [0, 1, 0, 1], [3, 1, 1, 3], np.inf)
    best, wrong = np.log(3), np.log(3) + error
    least, value = (3 * np.logaddexp(0, -w) + np.logaddexp(0, w) for w in (best, wrong))
    assert reference.gap(model(wrong, 0)) == pytest.approx(value / least - 1, abs=1e-13)
    assert reference.least_gap(model(wrong, 0)) == pytest.approx(value / least - 1, abs=1e-13)


@pytest.mark.parametrize("fill", [1e20, 9.97e36])
def test_a_huge_cell_frees_or_forbids_its_column(fill):
    X, y, weights = noisy()
    X[0, 0] = fill
    for label, columns in (1, [0, 1]), (0, [1]):
        y[0] = label
        expected = Reference(X[1:, columns], y[1:], weights[1:], 1).minimum()
        assert Reference(X, y, weights, 1).minimum() == pytest.approx(expected, rel=2e-13)


def test_a_repeated_column_changes_nothing_under_l1():
    X, y, weights = noisy()
    X[:, 0] += 1.7e9
    once, twice = (
        Reference(rows, y, weights, 100, 1, fit_intercept=False).minimum()
        for rows in (X, sparse.csr_array(X[:, [0, 1, 0]]))
    )
    assert twice == pytest.approx(once, rel=2e-13)


def test_too_few_iterations_give_no_proof():
    X, y, weights = noisy()
    hurried, zero = Reference(X, y, weights, 1, max_iter=2), model([0, 0], 0)
    with pytest.raises(Unverified, match="only known to lie in"):
        hurried.gap(zero)
    assert 0 < hurried.least_gap(zero) < Reference(X, y, weights, 1).gap(zero)


def test_separation_is_raised_unless_its_column_is_left_out():
    X, y, weights = noisy()
    with pytest.raises(Separated, match="all the rows"):
        Reference(X, X[:, 0] > 0, weights, np.inf).minimum()
    rare = np.c_[X, y * (np.arange(200) < 10)]
    with pytest.raises(Separated, match="some of the rows"):
        Reference(rare, y, weights, np.inf).minimum()
    assert Reference(rare, y, weights, np.inf).least_gap(model([0, 0, 0], 0)) > 0
    without = Reference(rare, y, weights, np.inf, columns=[True, True, False]).minimum()
    assert without == pytest.approx(Reference(X, y, weights, np.inf).minimum(), rel=2e-13)


def test_rows_that_are_only_far_apart_are_not_separated():
    X, y, weights = noisy()
    X = np.c_[X, np.arange(200) < 2]
    X[:2, 0], y[:2] = [500, -500], [1, 0]
    expected = Reference(X[2:, :2], y[2:], weights[2:], np.inf).minimum()
    assert Reference(X, y, weights, np.inf).minimum() == pytest.approx(expected, rel=2e-13)


@pytest.mark.parametrize("seed", range(20, 40))
def test_dirty_problems_are_proven(seed):
    reference = Reference(*dirty_problem(seed)[:6])
    assert reference.minimum() == pytest.approx(reference.bound, rel=1e-13)
