"""Many classes, many labels and sparse penalties, against scikit-learn and separate fits."""

import gzip

import numpy as np
import pytest
from classifier_helpers import (
    assert_optimal,
    draw,
    each_estimator,
    each_scheme,
    exact,
    multi_class,
    point,
    stochastic,
    validated,
)
from scipy import sparse
from sklearn.linear_model import LogisticRegression as Reference
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier

from fastlogit import hamming_loss

each_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


@each_form
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"class_weight": "balanced"}])
def test_the_fit_equals_scikit_learns_tight_one(form, scheme, options):
    X, y = draw(scheme)
    weights = 1 + np.arange(200) % 3
    reference = Reference(C=0.3, solver="newton-cg", tol=1e-10, **options)
    if "class_weight" in options:  # before 1.7, scikit-learn's "balanced" ignores sample weights
        totals = np.bincount(y, weights)
        reference.set_params(class_weight=dict(enumerate(totals.mean() / totals)))
    reference.fit(X + 1, y, weights)
    model = exact(C=0.3, **options).fit(form(X + 1), y, weights)
    np.testing.assert_allclose(point(model), point(reference), atol=1e-7)


@each_form
@pytest.mark.parametrize("scheme", ["ovr", "multilabel"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_one_against_the_rest_equals_separate_fits(form, scheme, l1_ratio):
    X, y = draw(scheme)
    weights, columns = np.arange(200) % 3, y.T if y.ndim == 2 else np.eye(3)[y].T
    separate = [point(exact(l1_ratio=l1_ratio).fit(X, column, weights)) for column in columns]
    model = exact(l1_ratio=l1_ratio, multi_class="ovr").fit(form(X), y, weights)
    np.testing.assert_allclose(point(model), np.vstack(separate), atol=1e-7)


def test_each_label_is_balanced_alone():
    X, y = draw("multilabel")
    separate = [point(exact(class_weight="balanced").fit(X, column)) for column in y.T]
    model = exact(class_weight="balanced").fit(X, sparse.csr_array(y))
    np.testing.assert_allclose(point(model), np.vstack(separate), atol=1e-7)


def test_yeast_equals_one_vs_rest_classifier(data):
    def read(part):
        with gzip.open(data / f"yeast-{part}.arff.gz", "rt") as lines:
            table = np.loadtxt(lines, delimiter=",", comments=["@", "%"])
        return table[:, :-14], table[:, -14:].astype(int)

    train, (X, y) = read("train"), read("test")
    reference = OneVsRestClassifier(Reference(solver="newton-cholesky", tol=1e-10)).fit(*train)
    model = exact(tol=1e-12).fit(*train)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)
    assert hamming_loss(y, model.predict(X)) == hamming_loss(y, reference.predict(X))


@each_estimator
@each_scheme
@each_form
@pytest.mark.parametrize("l1_ratio", [0.7, 1.0])
def test_l1_gives_exact_zeros(make, scheme, form, l1_ratio):
    X, y = draw(scheme, 1000, 4, 0.5)
    X = np.hstack([X, draw("binary", 1000, 26, 0.1, seed=1)[0]])
    ratio = {"l1_ratios": [l1_ratio]} if make is validated else {"l1_ratio": l1_ratio}
    model = make(0.05, 1000, penalty="elasticnet", **ratio, **multi_class(scheme)).fit(form(X), y)
    reference = exact(0.05, l1_ratio=l1_ratio, **multi_class(scheme)).fit(X, y)
    assert_optimal(model, reference, X, y, 1 / 50, l1_ratio)
    assert np.mean(model.coef_[:, 4:] == 0) > 0.95
    assert model.coef_[:, :4].any()


@pytest.mark.filterwarnings("ignore:.*penalty:FutureWarning")  # older scikit-learn needs it
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_l1_has_scikit_learns_zeros(scheme, l1_ratio):
    X, y = draw(scheme, n_cols=12)
    options = {"C": 0.1, "l1_ratio": l1_ratio, "penalty": "elasticnet"}
    model = exact(**options).fit(X, y)
    options = {name: value for name, value in options.items() if name in Reference().get_params()}
    reference = Reference(solver="saga", tol=1e-10, max_iter=10_000, random_state=0, **options)
    reference.fit(X, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert np.array_equal(model.coef_ == 0, reference.coef_ == 0)


@each_estimator
@pytest.mark.parametrize("scheme", ["multinomial", "ovr"])
def test_a_class_may_have_one_row(make, scheme):
    X, y = draw(scheme)
    y[17] = 3
    model = make(**multi_class(scheme), **({"cv": KFold(3)} if make is validated else {}))
    assert_optimal(model.fit(X, y), exact(**multi_class(scheme)).fit(X, y), X, y, 1 / 200)


@each_estimator
@pytest.mark.parametrize("scheme", ["multinomial", "ovr", "multilabel"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_with_no_rows_has_zero_coefficients(make, scheme, class_weight):
    X, y = draw(scheme)
    weights = None if scheme == "multilabel" else y != 1
    if scheme == "multilabel":
        y[:, 1] = 0
    model = make(class_weight=class_weight, **multi_class(scheme)).fit(X, y, weights)
    assert not model.coef_[1].any()
    assert np.isfinite(model.intercept_).all()
    assert model.predict_proba(X)[:, 1].max() < 1e-6


@each_estimator
def test_a_label_that_is_always_on_is_predicted(make):
    X, y = draw("multilabel")
    y[:, 0] = 1
    assert make().fit(X, y).predict(10 * X)[:, 0].all()


@pytest.mark.parametrize("scheme", ["multinomial", "ovr"])
def test_very_low_scores_keep_their_ratio(scheme):
    model = exact(**multi_class(scheme)).fit(*draw(scheme))
    model.intercept_ = np.array([-900.0, -901, -2000])
    assert model.predict_proba(np.zeros((1, 5)))[0] == pytest.approx([0.7311, 0.2689, 0], abs=5e-5)


@pytest.mark.parametrize("make", [exact, stochastic])
def test_there_may_be_more_classes_than_a_byte_holds(make):
    y = np.arange(600) % 300
    model = make(n_rows=600, tol=0.1).fit(sparse.csr_array(np.eye(300)[y]), 3 * y)
    assert np.array_equal(model.predict(np.eye(300)), 3 * np.arange(300))
