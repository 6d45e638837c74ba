"""What `gap_`, `converged_` and the warnings promise, for each estimator and kind of input."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from classifier_helpers import ANY_C, draw, each_scheme, exact, multi_class, point, validated
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from solver_helpers import SLACK, assert_proven, reference_for

from fastlogit import LogisticRegression, LogisticRegressionCV, load


@pytest.fixture(params=["dense", "CSR", "mapped", "Dask"])
def place(request, tmp_path):
    """Puts X in one of the places where it may live."""

    def mapped(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    def blocks(X):
        return da.from_array(X, ((len(X) // 3, 1, len(X) - len(X) // 3 - 1), -1))

    places = {"dense": np.asarray, "CSR": sparse.csr_array, "mapped": mapped, "Dask": blocks}
    return places[request.param]


def newton_optimum(X, y):
    """With no penalty: each class's coefficients against the first, and their standard errors."""
    A, truth = np.c_[X, np.ones(len(y))], np.eye(y.max() + 1)[y][:, 1:]
    theta = np.zeros((truth.shape[1], A.shape[1]))
    for _ in range(25):
        proba = softmax(np.c_[np.zeros(len(y)), A @ theta.T], axis=1)[:, 1:]
        curvature = proba[:, :, None] * (np.eye(len(theta)) - proba[:, None])
        blocks = [[A.T * weights @ A for weights in line] for line in curvature.T]
        covariance = np.linalg.inv(np.block(blocks))
        theta -= (covariance @ ((proba - truth).T @ A).ravel()).reshape(theta.shape)
    return theta, np.sqrt(covariance.diagonal()).reshape(theta.shape)


@pytest.mark.parametrize("tol", [1e-1, 1e-6])
@pytest.mark.parametrize("n_rows", [300, 30_000])
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
def test_an_unpenalised_fit_is_polished_whatever_tol_is(scheme, n_rows, tol, place):
    X, y = draw(scheme, n_rows, 20)
    X[:, 0] = np.arange(n_rows) < 40
    model = LogisticRegression(C=np.inf, tol=tol).fit(place(X), y)
    found = point(model) if scheme == "binary" else point(model)[1:] - point(model)[0]
    wanted, errors = newton_optimum(X, y)
    assert model.converged_
    assert np.max(abs(found - wanted) / np.maximum(abs(wanted), errors)) <= 1e-6


ALIASES = {
    "twin": lambda X: X[:, 1],
    "sum": lambda X: 0.3 * X[:, 0] + X[:, 1] / 7,
    "with the intercept": lambda X: 5 - X[:, 0],
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
@pytest.mark.parametrize("alias", ALIASES)
def test_a_column_that_earlier_ones_reproduce_gets_zero(alias, scheme, dtype, place):
    X, y = draw(scheme)
    X = np.insert(X, 3, ALIASES[alias](X), axis=1).astype(dtype)
    model, kept = LogisticRegression(C=np.inf).fit(place(X), y), np.arange(6) != 3
    assert model.coef_.any(axis=0).tolist() == kept.tolist()
    assert_proven(model, X, y, columns=kept)


def test_the_last_of_a_full_set_of_dummies_is_aliased_only_beside_an_intercept(place):
    X, y = draw()
    X = np.c_[np.eye(4)[np.arange(200) % 4], X]
    for fit_intercept in True, False:
        model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept).fit(place(X), y)
        assert np.flatnonzero(model.coef_ == 0).tolist() == [3] * fit_intercept
        assert_proven(model, X, y, columns=model.coef_[0] != 0)


@pytest.mark.parametrize(
    ("dtype", "distance"), [(np.float64, 1e-4), (np.float64, 1e-8), (np.float32, 1e-4)]
)
def test_a_near_twin_is_not_aliased(dtype, distance, place):
    X, y = draw()
    X[:, 4] = X[:, 0] + distance * X[:, 4]
    X = X.astype(dtype)
    model = LogisticRegression(C=np.inf).fit(place(X), y)
    assert model.coef_.all()
    assert_proven(model, X, y)


def test_twins_under_a_penalty_share_their_effect():
    X, y = draw()
    coef = LogisticRegression().fit(np.c_[X, X[:, 0]], y).coef_[0]
    assert coef[0] == pytest.approx(coef[-1]) != 0


@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
def test_separation_has_no_gap_and_names_its_rows(scheme, place):
    X, y = draw(scheme)
    rows = [3, 66, 150, 199]
    X[:, 2], y[rows] = np.isin(np.arange(200), rows), 1
    with pytest.warns(ConvergenceWarning, match=r"separation: rows \[3, 66, 150, 199\]"):
        model = LogisticRegression(C=np.inf).fit(place(X), y)
    assert (model.gap_, model.converged_) == (np.inf, False)
    assert np.isfinite(point(model)).all()


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_sentinels_are_proven_wherever_the_rows_live(l1_ratio, place):
    X, y = load_iris(return_X_y=True)
    X[[60, 140], 2] = 2**31 - 1
    assert_proven(LogisticRegression(l1_ratio=l1_ratio).fit(place(X), y), X, y)
    X, y = draw(n_rows=1_000)
    X[::50, :2] = 999_999_999
    assert_proven(LogisticRegression(l1_ratio=l1_ratio).fit(place(X), y), X, y)


@pytest.mark.parametrize(
    ("parameters", "said", "not_said"),
    [({"max_iter": 1}, "stopped short", "unproven"), ({"tol": 1e-30}, "unproven", "stopped short")],
)
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_unproven_and_stopped_short_are_told_apart(l1_ratio, parameters, said, not_said):
    X, y = draw()
    with pytest.warns(ConvergenceWarning, match=said) as caught:
        model = LogisticRegression(l1_ratio=l1_ratio, **parameters).fit(X, y)
    assert [not_said in str(warning.message) for warning in caught] == [False]
    assert not model.converged_
    true_gap = reference_for(X, y, l1_ratio=l1_ratio).gap(model)
    assert true_gap - SLACK <= model.gap_ > model.tol
    assert (true_gap < 1e-12) == (said == "unproven")


def some_classes(model, classes):
    return SimpleNamespace(coef_=model.coef_[classes], intercept_=model.intercept_[classes])


def true_gaps(model, X, y, scheme):
    if scheme in ("binary", "multinomial"):
        return [reference_for(X, y).gap(model)]
    labels = y.T if scheme == "multilabel" else y == np.arange(3)[:, None]
    return [reference_for(X, on).gap(some_classes(model, [c])) for c, on in enumerate(labels)]


@each_scheme
def test_the_gap_bounds_the_worst_problem(scheme, place):
    X, y = draw(scheme, 1_500)
    with pytest.warns(ConvergenceWarning, match="stopped short"):
        short = LogisticRegression(max_iter=2, tol=1e-10, **multi_class(scheme)).fit(place(X), y)
    assert 1e-10 < max(true_gaps(short, X, y, scheme)) <= short.gap_
    model = LogisticRegression(**multi_class(scheme)).fit(place(X), y)
    assert model.converged_
    assert max(true_gaps(model, X, y, scheme)) - SLACK <= model.gap_ <= 1e-6


def test_one_separated_label_leaves_the_whole_fit_unproven():
    X, y = draw("multilabel")
    y[:, 1] = X[:, 0] > 0
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert LogisticRegression(C=np.inf).fit(X, y).gap_ == np.inf


@pytest.mark.parametrize(("C", "l1_ratio"), [(1.0, 0.0), (1.0, 1.0), (np.inf, 0.0)])
def test_an_absent_class_does_not_enter_the_gap(C, l1_ratio, place):
    X, y = draw("multinomial")
    y[:20] = 3
    model = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(place(X), y, y != 3)
    true_gap = reference_for(X[20:], y[20:], None, C, l1_ratio).gap(some_classes(model, [0, 1, 2]))
    assert true_gap - SLACK <= model.gap_ <= 1e-6
    assert not model.coef_[3].any()
    assert model.intercept_[3] <= -30


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_constant_labels_do_not_enter_the_gap(C, place):
    X, y = draw("multilabel")
    y[:, 0], y[:, 2] = 0, 1
    model = LogisticRegression(C=C).fit(place(X), y)
    assert (
        reference_for(X, y[:, 1], C=C).gap(some_classes(model, [1])) - SLACK <= model.gap_ <= 1e-6
    )
    assert not model.coef_[[0, 2]].any()
    assert model.intercept_[[0, 2]].tolist() == [-30, 30]


@pytest.mark.parametrize("scheme", ["multinomial", "ovr"])
def test_a_class_absent_from_a_fold_does_not_enter_the_gap(scheme):
    X, y = draw(scheme)
    y[:20] = 3
    split = np.arange(20, 200), np.arange(20)
    assert validated(cv=[split], **multi_class(scheme)).fit(X, y).gap_ <= 1e-6


@pytest.mark.filterwarnings(ANY_C)
@pytest.mark.parametrize("refit", [True, False])
def test_the_gap_of_cross_validation_covers_every_fold(refit):
    (X, y), rows = draw(n_rows=2_000, n_cols=80), np.arange(2_000)
    splits = [(rows[rows % 2 == i], rows[rows % 2 != i]) for i in range(2)]
    model = LogisticRegressionCV(Cs=[0.01, 1], cv=splits, tol=1e-2, refit=refit).fit(X, y)
    gaps = [
        reference_for(X[train], y[train], C=C).gap(
            SimpleNamespace(coef_=found[:, :-1], intercept_=found[:, -1])
        )
        for (train, _), path in zip(splits, model.coefs_paths_[:, 0], strict=True)
        for C, found in zip(model.Cs_, path, strict=True)
    ]
    assert model.converged_
    assert 1e-9 < max(gaps) <= model.gap_ <= 1e-2


def test_one_separated_fold_leaves_cross_validation_unproven():
    X, y = draw()
    separated = np.flatnonzero((X[:, 0] > 0) == y)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = validated(np.inf, cv=[(separated, np.arange(200))]).fit(X, y)
    assert (model.gap_, model.converged_) == (np.inf, False)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("make", [exact, validated])
def test_the_gap_survives_saving(make, C, tmp_path):
    X = draw()[0]
    model = make(C).fit(X, X[:, 0] > 0)
    assert model.converged_ == (0 < model.gap_ < np.inf) == (np.inf > C)
    model.save(tmp_path / "model.fastlogit")
    loaded = load(tmp_path / "model.fastlogit")
    assert (loaded.gap_, loaded.converged_) == (model.gap_, model.converged_)
