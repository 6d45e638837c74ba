"""LogisticRegressionCV against a loop of separate fits."""

import numpy as np
import pandas as pd
import pytest
from classifier_helpers import ANY_C, assert_same, draw, each_scheme, exact, multi_class, point
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

from fastlogit import LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings(ANY_C)
CS, RATIOS = [1.0, 0.05, 30.0], [0.0, 0.6]
HAMMING = metrics.make_scorer(metrics.hamming_loss, greater_is_better=False)


def separate_scores(X, y, splits, scorer, weights=None, **options):
    scores = np.empty((len(splits), len(RATIOS), len(CS)))
    for fold, ratio, at in np.ndindex(scores.shape):
        train, test = splits[fold]
        model = exact(CS[at], l1_ratio=RATIOS[ratio], **options)
        model.fit(X[train], y[train], None if weights is None else weights[train])
        extra = {} if weights is None else {"sample_weight": weights[test]}
        scores[fold, ratio, at] = scorer(model, X[test], y[test], **extra)
    return scores


@pytest.mark.parametrize(
    ("scheme", "scoring"),
    [
        *[("binary", name) for name in ("neg_log_loss", "roc_auc", "f1", "neg_brier_score")],
        *[("multinomial", name) for name in ("neg_log_loss", "accuracy", "roc_auc_ovr")],
        *[("ovr", name) for name in ("neg_log_loss", "neg_hamming_loss")],
        *[("multilabel", name) for name in ("neg_hamming_loss", "f1_micro", "average_precision")],
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_those_of_separate_fits(scheme, scoring, weighted):
    X, y = draw(scheme)
    X, weights = (sparse.csr_array(X), np.arange(200) % 4) if weighted else (X, None)
    options = {"class_weight": "balanced" if weighted else None, **multi_class(scheme)}
    model = LogisticRegressionCV(Cs=CS, l1_ratios=RATIOS, cv=2, scoring=scoring, **options)
    splits = list((KFold if y.ndim == 2 else StratifiedKFold)(2).split(X, y))
    scorer = HAMMING if scoring == "neg_hamming_loss" else metrics.get_scorer(scoring)
    expected = separate_scores(X, y, splits, scorer, weights, **options)
    np.testing.assert_allclose(model.fit(X, y, weights).scores_, expected, atol=1e-7)


@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(3),
        TimeSeriesSplit(2),
        ShuffleSplit(2, train_size=0.4, test_size=0.2, random_state=0),
        [(np.arange(300) % 120, np.arange(120, 200))],
        [(np.arange(200) < 150, np.arange(200) >= 150)],
    ],
    ids=["groups", "time", "partial", "repeats", "masks"],
)
def test_any_splitter_serves(cv):
    X, y = draw()
    groups = np.arange(200) % 7 if isinstance(cv, GroupKFold) else None
    splits = cv if isinstance(cv, list) else list(cv.split(X, y, groups))
    model = LogisticRegressionCV(Cs=CS, l1_ratios=RATIOS, cv=cv).fit(
        pd.DataFrame(X), y, groups=groups
    )
    expected = separate_scores(X, y, splits, metrics.get_scorer("neg_log_loss"))
    np.testing.assert_allclose(model.scores_, expected, atol=1e-7)


@each_scheme
def test_the_refit_is_a_plain_fit_at_the_best_values(scheme):
    X, y = draw(scheme)
    model = LogisticRegressionCV(Cs=CS, l1_ratios=RATIOS, **multi_class(scheme)).fit(X, y)
    means = model.scores_.mean(axis=0)
    assert model.scores_.shape == model.n_iter_.shape == (5, 2, 3)
    assert means[RATIOS.index(model.l1_ratio_), CS.index(model.C_)] == means.max()
    plain = exact(model.C_, l1_ratio=model.l1_ratio_, **multi_class(scheme)).fit(X, y)
    np.testing.assert_allclose(point(model), point(plain), atol=1e-7)


@each_scheme
def test_without_a_refit_the_folds_best_models_are_averaged(scheme):
    model = LogisticRegressionCV(Cs=CS, cv=3, refit=False, **multi_class(scheme)).fit(*draw(scheme))
    best = model.scores_[:, 0].argmax(axis=1)
    np.testing.assert_allclose(point(model), model.coefs_paths_[range(3), 0, best].mean(axis=0))


def test_a_best_value_at_the_edge_is_reported():
    with pytest.warns(UserWarning, match="edge of the grid"):
        assert LogisticRegressionCV(Cs=[1e-5, 1e-3, 1e-4]).fit(*draw()).C_at_edge_
    assert not LogisticRegressionCV().fit(*draw()).C_at_edge_


@pytest.mark.parametrize("scheme", ["binary", "multinomial", "ovr"])
def test_a_class_may_be_missing_from_a_fold(scheme):
    X, y = draw(scheme, 20)
    y = np.r_[2, y[1:] % 2] if scheme != "binary" else np.arange(20) == 0
    model = LogisticRegressionCV(Cs=2, cv=LeaveOneOut(), **multi_class(scheme)).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert np.isfinite(model.coefs_paths_).all()
    assert not model.coefs_paths_[0, :, :, -1, :-1].any()


def test_a_scorer_that_takes_no_weights_gets_none():
    X, y = draw()
    model = LogisticRegressionCV(Cs=2, scoring=lambda model, X, y: model.score(X, y))
    with pytest.warns(UserWarning, match="sample_weight"):
        model.fit(X, y, np.ones(200))
    assert_same(model.scores_, LogisticRegressionCV(Cs=2, scoring="accuracy").fit(X, y).scores_)


def test_a_scorer_sees_the_values_being_tried():
    model = LogisticRegressionCV(Cs=CS, l1_ratios=RATIOS, cv=2)
    model.set_params(scoring=lambda model, X, y: model.C + model.l1_ratio).fit(*draw())
    assert_same(model.scores_[0], np.add.outer(RATIOS, CS))


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["accuracy", "f1"]},
        {"scoring": "best"},
        {"Cs": []},
        {"Cs": [1, -1]},
        {"l1_ratios": [2]},
        {"cv": [([0, 1, 2], [])]},
        {"cv": [(range(100), [200])]},
        {"cv": [(range(100), np.zeros(200, bool))]},
    ],
    ids=str,
)
def test_a_bad_search_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegressionCV(**options).fit(*draw())


def test_a_test_fold_of_no_weight_is_refused():
    with pytest.raises(ValueError, match="weight"):
        LogisticRegressionCV(cv=KFold(4)).fit(*draw(), np.arange(200) >= 50)


def test_each_label_is_clipped_by_itself():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, folds = (X > 0) * 1, [(np.arange(100), np.arange(100, 200))]
    X[150, 0], y[150, 0] = 3, 0
    search = LogisticRegressionCV(Cs=[1e4], cv=folds)
    alone = [search.fit(X, label).scores_ for label in y.T]
    assert search.fit(X, y).scores_ == pytest.approx(np.mean(alone))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("constant", [0, 1, 1.7e9, 1.7e12])
def test_a_column_that_varies_on_test_rows_alone_gets_no_coefficient(constant, form):
    rng = np.random.default_rng(0)
    X, train, test = rng.normal(size=(400, 4)), np.arange(200), np.arange(200, 400)
    y = X[:, 0] + rng.logistic(size=400) > 0
    X[:, 3] = constant + 86_400 * (np.arange(400) // 200)
    model = LogisticRegressionCV(Cs=[1, np.inf], cv=[(train, test)]).fit(form(X), y)
    alone = exact(C=np.inf).fit(X[train], y[train])
    np.testing.assert_allclose(model.coefs_paths_[0, 0, 1, :, :-1], alone.coef_, rtol=1e-7)
