import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.metrics import hamming_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier, best_threshold, plot
from fastlogit.features import MessageFeatures

NAMES = ["_hidden", r"$\nonsense$", "a$b$c"]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(150, 3)), columns=NAMES)
LOGITS = X.to_numpy() @ [3.0, -1.5, 0.2] + rng.logistic(size=150)
Y = (LOGITS > 0).astype(int)
CLASSES = np.array(NAMES)[np.digitize(LOGITS, [-1, 1])]
PROBA = rng.random(150).round(1) * 0.6 + 0.3 * Y


@pytest.fixture
def ax():
    """Axes that must still render after the test, which fails if a name is read as mathtext."""
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def texts(labels):
    return [label.get_text() for label in labels]


def with_coef(coef):
    model = LogisticRegression().fit(X.to_numpy(), Y)
    model.coef_, model.classes_ = coef, np.arange(max(2, len(coef)))
    return model


def test_loss_curve_has_a_point_an_epoch(ax):
    model = make_pipeline(StandardScaler(), SGDClassifier(max_iter=4, tol=None)).fit(X, Y)
    assert plot.loss_curve(model, ax=ax) is ax
    assert ax.lines[0].get_xdata().tolist() == [1, 2, 3, 4]
    assert ax.lines[0].get_ydata().tolist() == list(model[-1].loss_curve_)


def test_bars_are_the_largest_coefficients_under_plain_names(ax):
    model = LogisticRegression().fit(X, np.where(Y, r"$\spam$", "$"))
    assert plot.coefficients(model, top=2, ax=ax) is ax
    assert texts(ax.get_yticklabels()) == NAMES[:2]
    assert [bar.get_width() for bar in ax.patches] == model.coef_[0, :2].tolist()
    assert r"$\spam$" in ax.get_xlabel()


def test_heat_map_cells_match_their_names(ax):
    model = LogisticRegression().fit(X, CLASSES)
    plot.coefficients(model, ax=ax)
    table = pd.DataFrame(model.coef_.T, NAMES, model.classes_)
    expected = table.loc[texts(ax.get_yticklabels()), texts(ax.get_xticklabels())]
    assert np.array_equal(ax.images[0].get_array(), expected)


def test_every_class_shows_its_largest_coefficient(ax):
    plot.coefficients(with_coef(np.array([[9, 8, 7, 0, 0], *np.eye(5)[3:]])), top=3, ax=ax)
    assert texts(ax.get_yticklabels()) == ["x0", "x3", "x4"]


def test_large_models_are_cut_down_and_say_so(ax):
    names = [f"{'long' * 30}\n{j}" for j in range(1000)]
    coef = np.random.default_rng(0).normal(size=(60, 1000))
    plot.coefficients(with_coef(coef), feature_names=names, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("25 of 60 classes", "20 of 1,000 features")
    labels = texts(ax.get_yticklabels())
    assert len(set(labels)) == 20
    assert max(map(len, labels)) <= 36


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (StandardScaler(), ["length", "n_links", "n_wordlist_hits"]),
        ("passthrough", ["length", "n_links", "n_wordlist_hits"]),
        (FunctionTransformer(np.log1p), ["x0", "x1", "x2"]),
    ],
)
def test_pipelines_give_the_names_they_know(ax, step, names):
    model = make_pipeline(MessageFeatures(["free"]), make_pipeline(step, LogisticRegression()))
    plot.coefficients(model.fit(["free", "hi", "a.com", "hello"], [1, 0, 1, 0]), ax=ax)
    assert sorted(texts(ax.get_yticklabels())) == names


def test_threshold_curve_is_the_hamming_loss_with_the_best_cut_marked(ax):
    weights = np.arange(150) % 4
    assert plot.threshold_curve(Y, PROBA, sample_weight=weights, ax=ax) is ax
    total, dot, false_positives, false_negatives = ax.lines
    cuts, losses = total.get_data()
    assert losses == pytest.approx(
        [hamming_loss(Y, t < PROBA, sample_weight=weights) for t in cuts]
    )
    assert false_positives.get_ydata() + false_negatives.get_ydata() == pytest.approx(losses)
    assert false_negatives.get_ydata()[0] == 0
    best = best_threshold(Y, PROBA, sample_weight=weights)
    assert dot.get_xydata().tolist() == [[best, losses.min()]]


def test_each_label_gets_a_named_threshold_curve(ax):
    plot.threshold_curve(X > 0, X, costs=(1, 2), ax=ax)
    assert texts(ax.get_legend().get_texts()) == NAMES
    assert ax.get_ylabel() == "Mean cost"


@pytest.mark.filterwarnings("ignore:The best C:UserWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_paths_are_the_folds_mean_at_the_chosen_ratio(ax, fit_intercept):
    model = LogisticRegressionCV(Cs=3, cv=2, l1_ratios=(0.0, 1.0), fit_intercept=fit_intercept)
    assert plot.regularization_path(model.fit(X, Y), ax=ax) is ax
    assert texts(ax.get_legend().get_texts())[1:] == NAMES
    order = np.argsort(model.Cs_)
    expected = model.coefs_paths_[:, int(model.l1_ratio_), order, 0, 1].mean(axis=0)
    assert ax.lines[1].get_ydata() == pytest.approx(expected)
    assert ax.lines[-1].get_xdata()[0] == model.C_


def test_multiclass_paths_name_the_class(ax):
    plot.regularization_path(LogisticRegressionCV(Cs=3, cv=2).fit(X, CLASSES), top=2, ax=ax)
    assert set(texts(ax.get_legend().get_texts())[1:]) == {"_hidden (_hidden)", "_hidden (a$b$c)"}


def test_scores_get_a_curve_a_ratio(ax):
    model = LogisticRegressionCV(Cs=3, cv=2, l1_ratios=(0.0, 1.0)).fit(X, Y)
    plot.regularization_path(model, kind="score", ax=ax)
    expected = model.scores_[:, 1, np.argsort(model.Cs_)].mean(axis=0)
    assert ax.lines[1].get_ydata() == pytest.approx(expected)


def test_without_axes_each_call_gets_a_new_figure():
    pyplot.switch_backend("agg")
    first, second = (plot.threshold_curve(Y, PROBA).figure for _ in range(2))
    assert first is not second
    pyplot.close("all")


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"fastlogit\[plot\]"):
        plot.threshold_curve(Y, PROBA)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda _: plot.loss_curve(SGDClassifier()), "calling its fit"),
        (lambda _: plot.coefficients(make_pipeline(LogisticRegression())), "calling its fit"),
        (lambda model: plot.regularization_path(model), "LogisticRegressionCV"),
        (lambda model: plot.regularization_path(model, kind="loss"), "'coef' or 'score'"),
        (lambda model: plot.coefficients(model, top=0), "positive integer, got 0"),
        (lambda model: plot.coefficients(model, feature_names=["a"]), "3 features"),
    ],
)
def test_errors_name_the_cause(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(LogisticRegression().fit(X, Y))
