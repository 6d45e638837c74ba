"""The estimators inside scikit-learn's tools, and the parameters that they share."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn
from classifier_helpers import (
    ANY_C,
    assert_same,
    draw,
    each_estimator,
    each_scheme,
    exact,
    multi_class,
    objective,
    point,
    stochastic,
)
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier


def expected_failures(estimator):
    if not isinstance(estimator, SGDClassifier):
        return {}
    name = "check_sample_weight_equivalence_on_{}_data"
    return {name.format(form): "a weight of 2 is one step, not two" for form in ("dense", "sparse")}


@pytest.mark.filterwarnings(ANY_C)
@parametrize_with_checks(
    [LogisticRegression(), LogisticRegressionCV(Cs=3, cv=3), SGDClassifier()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks_pass(estimator, check):
    with warnings.catch_warnings():
        if isinstance(estimator, SGDClassifier) and "class_weight_classifiers" in repr(check):
            # This check caps the epochs, and weighs one class 1e7 times the others.
            warnings.simplefilter("ignore", ConvergenceWarning)
        check(estimator)


@each_estimator
def test_grid_search_tunes_a_pipeline(make):
    X, y = draw()
    pipeline = make_pipeline(StandardScaler(), make())
    name = f"{pipeline.steps[-1][0]}__threshold"
    assert GridSearchCV(pipeline, {name: [0.01, 0.5]}, cv=2).fit(X, y).best_params_ == {name: 0.5}


@each_estimator
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
def test_calibration_keeps_the_accuracy(make, scheme):
    X, y = draw(scheme)
    calibrated = CalibratedClassifierCV(make(), cv=2).fit(X, y)
    assert calibrated.score(X, y) > make().fit(X, y).score(X, y) - 0.05


@each_estimator
def test_a_clone_is_unfitted_and_a_pickle_is_not(make):
    X, y = draw()
    model = make(class_weight={0: 2}).fit(X, y)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert_same(point(clone(model).fit(X, y)), point(model))
    assert_same(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


@each_estimator
def test_routed_weights_arrive(make):
    X, y = draw()
    weights = np.arange(200) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(make().set_fit_request(sample_weight=True))
        routed.fit(X, y, sample_weight=weights)
    assert_same(point(routed[-1]), point(make().fit(X, y, weights)))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", "neg_hamming_loss", None])
def test_routed_groups_arrive(scoring):
    X, y = draw()
    extra = {"groups": np.arange(200) % 7, "sample_weight": np.arange(200) % 3}
    model = LogisticRegressionCV(Cs=2, cv=GroupKFold(3), scoring=scoring)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(model).set_fit_request(groups=True, sample_weight=True))
        routed.fit(X, y, **extra)
    assert_same(routed[-1].scores_, model.fit(X, y, **extra).scores_)


@each_estimator
@each_scheme
def test_predictions_follow_from_the_coefficients(make, scheme):
    X, y = draw(scheme)
    model = make(**multi_class(scheme)).fit(X.astype(np.float32), y)
    model.coef_ *= 2
    model.intercept_ = model.intercept_ + 0.25
    assert model.coef_.dtype == np.float64
    assert model.coef_.shape == (1 if scheme == "binary" else 3, 5)
    scores = X @ model.coef_.T + model.intercept_
    proba = {
        "binary": expit(np.hstack([-scores, scores])),
        "multinomial": softmax(scores, axis=1),
        "ovr": expit(scores) / expit(scores).sum(axis=1, keepdims=True),
        "multilabel": expit(scores),
    }[scheme]
    np.testing.assert_allclose(model.decision_function(X), scores.squeeze(), atol=1e-13)
    np.testing.assert_allclose(model.predict_proba(X), proba, rtol=1e-12)
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(proba), atol=1e-12)
    assert np.array_equal(model.predict(X), proba > 0.5 if y.ndim == 2 else proba.argmax(axis=1))
    assert model.predict_proba(X.astype(np.float32)).dtype == np.float64


@each_estimator
def test_the_threshold_is_strict_and_read_at_prediction(make):
    X, y = draw()
    model = make().fit(X, y)
    proba = model.predict_proba(X)[:, 1]
    assert np.array_equal(model.set_params(threshold=proba[0]).predict(X), proba > proba[0])


@each_estimator
def test_each_label_may_have_its_own_threshold(make):
    X, y = draw("multilabel")
    model = make(threshold=[0.1, 0.5, 0.8]).fit(X, y)
    assert np.array_equal(model.predict(X), model.predict_proba(X) > [0.1, 0.5, 0.8])
    with pytest.raises(ValueError, match="threshold"):
        model.set_params(threshold=[0.1, 0.2]).predict(X)


@each_estimator
def test_a_threshold_is_refused_for_many_classes(make):
    with pytest.raises(ValueError, match="threshold"):
        make(threshold=0.3).fit(*draw("multinomial"))


@each_estimator
def test_progress_and_a_cap_on_threads_change_nothing(make, capsys):
    X, y = draw()
    quiet = make().fit(X, y)
    assert capsys.readouterr() == ("", "")
    assert_same(point(make(verbose=True, n_jobs=1).fit(X, y)), point(quiet))
    assert type(quiet).__name__ in capsys.readouterr().err
    assert_same(make(n_jobs=-1).fit(X, y).predict_proba(X), quiet.predict_proba(X))


@each_estimator
def test_stopping_short_warns(make):
    X, y = draw()
    assert make().fit(X, y).converged_
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not make(max_iter=1).fit(X, y).converged_


@each_scheme
def test_a_warm_start_begins_at_the_coefficients(scheme):
    X, y = draw(scheme)
    model = exact(warm_start=True, **multi_class(scheme)).fit(X, y)
    first, cold = point(model), model.n_iter_.max()
    assert model.fit(X, y).n_iter_.max() < cold
    np.testing.assert_allclose(point(model), first, atol=1e-8)
    warm = stochastic(warm_start=True, max_iter=1, tol=None, **multi_class(scheme)).fit(X, y)
    from_zero = objective(warm, X, y, 1 / 200)
    warm.coef_, warm.intercept_ = model.coef_.copy(), model.intercept_.copy()
    assert objective(warm.fit(X, y), X, y, 1 / 200) < from_zero
    with pytest.raises(ValueError, match="warm_start"):
        warm.fit(X[:, :2], y)


@each_estimator
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("penalty", "l3"),
        ("tol", -1),
        ("max_iter", 0),
        ("n_jobs", 0),
        ("threshold", np.nan),
        ("threshold", [[0.1], [0.2, 0.3]]),
        ("multi_class", "auto"),
        ("fit_intercept", "no"),
        ("class_weight", [1, 2]),
        ("class_weight", {0: -1}),
        ("class_weight", {"spam": 2}),
        ("class_weight", {0: "heavy"}),
        ("class_weight", {0: [1, 2]}),
    ],
)
def test_a_bad_parameter_is_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value}).fit(*draw())


def test_the_hinge_loss_points_elsewhere():
    with pytest.raises(ValueError, match="LinearSVC"):
        SGDClassifier("hinge").fit(*draw())


def test_scikit_learns_solver_names_mean_auto():
    X, y = draw()
    assert_same(point(exact(solver="saga").fit(X, y)), point(exact().fit(X, y)))
