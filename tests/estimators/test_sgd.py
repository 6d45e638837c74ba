"""SGDClassifier: the textbook rule, the tuning-free one, and streams."""

import copy

import numpy as np
import pandas as pd
import pytest
from classifier_helpers import (
    SCHEMES,
    assert_optimal,
    assert_same,
    draw,
    each_scheme,
    exact,
    multi_class,
    objective,
    point,
    stochastic,
    targets,
)
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import DataConversionWarning

from fastlogit import SGDClassifier

each_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
each_rate = pytest.mark.parametrize("learning_rate", ["auto", "constant"])
TEXTBOOK = {"learning_rate": "constant", "eta0": 0.05, "alpha": 0.02, "shuffle": False, "tol": None}


def textbook(X, y, scheme, epochs=1, batch=1, weights=None, l1_ratio=0, absolute=False, start=None):
    """A gradient step on the loss and the L2 penalty, then a proximal step on the L1 penalty."""
    eta, alpha, k = TEXTBOOK["eta0"], TEXTBOOK["alpha"], 1 if scheme == "binary" else 3
    start = np.zeros((k, X.shape[1] + 1)) if start is None else start
    coef, intercept, wanted = start[:, :-1], start[:, -1], targets(y, k)
    weights = np.ones(len(X)) if weights is None else weights
    for first in list(range(0, len(X), batch)) * epochs:
        rows = slice(first, first + batch)
        scores = X[rows] @ coef.T + intercept
        proba = softmax(scores, axis=1) if scheme == "multinomial" else expit(scores)
        residual = proba - wanted[rows]
        if absolute:
            residual = np.sign(residual) * proba * (1 - proba)
        residual = residual * weights[rows, None] / len(residual)
        coef = coef - eta * (residual.T @ X[rows] + alpha * (1 - l1_ratio) * coef)
        coef = np.sign(coef) * np.maximum(np.abs(coef) - eta * alpha * l1_ratio, 0)
        intercept = intercept - eta * residual.sum(axis=0)
    return np.column_stack([coef, intercept])


def assert_equals_loop(model, expected):
    np.testing.assert_allclose(point(model), expected, rtol=0, atol=1e-11)


def stream(model, X, y, size, form=np.asarray, weights=None):
    classes = None if y.ndim == 2 else np.unique(y)
    for first in range(0, len(y), size):
        rows = slice(first, first + size)
        model.partial_fit(
            form(X[rows]), y[rows], classes, None if weights is None else weights[rows]
        )
    return model


@each_scheme
@each_form
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
def test_a_constant_rate_is_the_textbook_loop(scheme, form, batch, l1_ratio):
    X, y = draw(scheme, 100, 19, 0.2)
    model = SGDClassifier(penalty="elasticnet", l1_ratio=l1_ratio, max_iter=3, **TEXTBOOK)
    model.set_params(batch_size="auto" if batch == 1 else batch, **multi_class(scheme))
    assert_equals_loop(model.fit(form(X), y), textbook(X, y, scheme, 3, batch, None, l1_ratio))
    assert model.n_iter_ == len(model.loss_curve_) == 3


@each_form
@pytest.mark.parametrize("loss", ["log_loss", "absolute_error"])
def test_the_textbook_loop_takes_weights_over_their_mean(form, loss):
    X, y = draw("binary", 100, 19, 0.2)
    weights = np.arange(100) % 4 * 10.0
    product = weights * np.where(y, 3, 1)
    model = SGDClassifier(loss, max_iter=4, class_weight={1: 3}, **TEXTBOOK).fit(
        form(X), y, weights
    )
    expected = textbook(X, y, "binary", 4, 1, product / product.mean(), 0, loss != "log_loss")
    assert_equals_loop(model, expected)


@each_scheme
@each_form
@pytest.mark.parametrize("size", [1, 30])
def test_a_stream_is_the_textbook_loop(scheme, form, size):
    X, y = draw(scheme, 100, 19, 0.2)
    model = SGDClassifier(penalty="elasticnet", **multi_class(scheme), **TEXTBOOK)
    assert_equals_loop(stream(model, X, y, size, form), textbook(X, y, scheme, l1_ratio=0.15))


@each_scheme
def test_a_streams_weights_are_over_their_running_mean(scheme):
    X, y = draw(scheme, 50)
    weights = 1.0 + np.arange(50) % 4
    model = stream(SGDClassifier(**multi_class(scheme), **TEXTBOOK), X, y, 1, weights=weights)
    running = weights.cumsum() / np.arange(1, 51)
    assert_equals_loop(model, textbook(X, y, scheme, weights=weights / running))


@each_scheme
@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
@pytest.mark.parametrize("edit", ["none", "in place", "assigned", "intercept"])
def test_training_goes_on_from_the_users_coefficients(scheme, begin, edit):
    X, y = draw(scheme, 40)
    model = SGDClassifier(max_iter=1, **multi_class(scheme), **TEXTBOOK)
    model = model.fit(X, y) if begin == "fit" else stream(model, X, y, 40)
    if edit == "in place":
        model.coef_[0, 1] = 3
    elif edit == "assigned":
        model.coef_ = np.ones((1 if scheme == "binary" else 3, 5))
    elif edit == "intercept":
        model.intercept_ = model.intercept_ + 1
    start = point(copy.deepcopy(model))
    assert_equals_loop(model.partial_fit(X, y), textbook(X, y, scheme, start=start))


def test_a_stream_may_begin_from_assigned_coefficients():
    X, y = draw()
    model = SGDClassifier(**TEXTBOOK)
    model.coef_, model.intercept_ = np.ones((1, 5)), np.ones(1)
    assert_equals_loop(stream(model, X, y, 50), textbook(X, y, "binary", start=np.ones((1, 6))))


def test_a_stream_keeps_assigned_classes_of_any_order():
    X, y = draw("multinomial")
    model = SGDClassifier(**TEXTBOOK)
    model.coef_, model.intercept_, model.classes_ = (
        np.zeros((3, 5)),
        np.zeros(3),
        np.array([2, 1, 0]),
    )
    assert_equals_loop(model.partial_fit(X, 2 - y), textbook(X, y, "multinomial"))


def test_adaptive_steps_go_on_from_the_users_coefficients():
    X, y = draw(n_rows=2000)
    model = stochastic().fit(X + 5, y)
    model.coef_ = edited = -model.coef_
    np.testing.assert_allclose(model.partial_fit(X[:1] + 5, y[:1]).coef_, edited, atol=0.05)


def test_a_stream_goes_on_from_the_epoch_that_early_stopping_kept():
    X, y = draw(n_rows=100, n_cols=60)
    model = SGDClassifier(max_iter=30, early_stopping=True, random_state=0, **TEXTBOOK).fit(X, y)
    start = point(model)
    model.set_params(early_stopping=False).partial_fit(X, y)
    assert_equals_loop(model, textbook(X, y, "binary", start=start))


@each_form
@pytest.mark.parametrize(
    ("scheme", "size"), [("binary", 1), ("multinomial", 1), *[(scheme, 500) for scheme in SCHEMES]]
)
def test_one_pass_over_an_unscaled_stream_comes_close(scheme, form, size):
    X, y = draw(scheme, 3000, 6, 0.5)
    X *= np.logspace(-1, 4, 6)
    model = stream(stochastic(n_rows=3000, **multi_class(scheme)), X, y, size, form)
    best = exact(**multi_class(scheme)).fit(X, y)
    assert objective(model, X, y, 1 / 3000) < 1.05 * objective(best, X, y, 1 / 3000)


@pytest.mark.parametrize("forms", ["dense", "sparse", "mixed"])
def test_a_column_that_appears_late_is_learnt(forms):
    X, _ = draw(n_rows=6000, n_cols=3)
    X[:1000, 2] = 0
    y = (X @ [1, -1, 2] + np.random.default_rng(1).logistic(size=6000) > 0).astype(int)
    X = X * [1, 1, 1000] + [50, 0, 0]
    model = stochastic(n_rows=6000)
    for number, rows in enumerate(np.split(np.arange(6000), 120)):
        dense = forms == "dense" or (forms == "mixed" and number % 2)
        model.partial_fit(X[rows] if dense else sparse.csr_array(X[rows]), y[rows], [0, 1])
        assert (model.coef_[0, 2] == 0) == (number < 20)
    assert objective(model, X, y, 1 / 6000) < 1.05 * objective(exact().fit(X, y), X, y, 1 / 6000)


@each_rate
@pytest.mark.parametrize("classes", [["ham", "spam"], ["spam", "eggs", "ham"]])
def test_a_batch_of_one_class_is_not_recoded(learning_rate, classes):
    X = draw()[0]
    for label in classes:
        model = SGDClassifier(learning_rate=learning_rate, random_state=0)
        assert model.partial_fit(X, [label] * 200, classes).predict(0 * X[:1]).tolist() == [label]
        assert model.classes_.tolist() == sorted(classes)


@each_rate
@each_form
def test_a_stream_may_open_with_a_class_of_no_weight(learning_rate, form):
    X, y = draw("multinomial")
    model = stochastic(class_weight={y[0]: 0}, learning_rate=learning_rate)
    stream(model, X, y, 1, form)
    assert np.isfinite(point(model)).all()
    assert model.score(X[y != y[0]], y[y != y[0]]) > 0.65


@each_rate
@pytest.mark.parametrize("n_before", [0, 100])
@pytest.mark.parametrize(
    "fault", ["nan", "sparse inf", "huge", "label", "weight", "length", "index"]
)
def test_a_bad_batch_loses_nothing(learning_rate, n_before, fault):
    X, y = draw()
    bad_X, bad_y, weights = X[:9] + 3, y[:9].copy(), np.full(9, 5.0)
    if fault in ("nan", "sparse inf", "huge"):
        bad_X[8, 4] = {"nan": np.nan, "sparse inf": np.inf, "huge": 1e200}[fault]
    if fault in ("sparse inf", "index"):
        bad_X = sparse.csr_array(bad_X)
        bad_X.indices[-1] += fault == "index"
    bad_y[8] += 7 * (fault == "label")
    weights[8] -= 9 * (fault == "weight")
    models = [
        stream(stochastic(learning_rate=learning_rate), X[:n_before], y[:n_before], 50)
        for _ in "ab"
    ]
    with pytest.raises(ValueError, match=r"row 8|too large|inconsistent|CSR"):
        models[0].partial_fit(bad_X, bad_y[fault == "length" :], [0, 1], weights)
    assert hasattr(models[0], "classes_") == bool(n_before)
    assert_same(*(point(stream(model, X[100:], y[100:], 50)) for model in models))


def test_a_stream_refuses_what_it_cannot_do():
    X, y = draw()
    with pytest.raises(ValueError, match="classes must be passed"):
        SGDClassifier().partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        SGDClassifier(class_weight="balanced").partial_fit(X, y, [0, 1])
    with pytest.raises(ValueError, match="threshold"):
        SGDClassifier(threshold=0.3).partial_fit(X, y, [0, 1, 2])
    with pytest.raises(ValueError, match="at least 2 classes"):
        SGDClassifier().partial_fit(X, y, [])
    model = SGDClassifier().partial_fit(X, y, {1, 0})
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, [0, 1, 2])
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.partial_fit(X[:, :4], y)
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(alpha=-1).partial_fit(X, y)
    with pytest.warns(DataConversionWarning) as caught:
        model.set_params(alpha=1).partial_fit(X, y[:, None])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("classes", [np.array([0, 1], "M8[D]"), np.array(["a", "b"], object)])
def test_a_stream_takes_labels_stored_unlike_its_classes(size, classes):
    X, y = draw()
    labels = classes.astype("M8[ns]" if classes.dtype.kind == "M" else str)[y]
    model = stochastic().partial_fit(X[:size], labels[:size], classes)
    assert_same(point(model), point(stochastic().partial_fit(X[:size], y[:size], [0, 1])))


def test_a_batch_may_be_larger_than_the_data():
    X, y = draw()
    model = SGDClassifier(batch_size=10**30, max_iter=2, **TEXTBOOK).fit(X, y)
    assert_equals_loop(model, textbook(X, y, "binary", epochs=2, batch=200))


def test_fit_forgets_the_stream():
    X, y = draw()
    assert_same(point(stream(stochastic(), -X, y, 50).fit(X, y)), point(stochastic().fit(X, y)))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_overflow_is_an_error_and_never_a_nan_model(method):
    X, y = draw()
    model = SGDClassifier(penalty=None, learning_rate="constant", max_iter=2, tol=None).fit(X, y)
    before = point(model)
    with pytest.raises(ValueError, match="eta0"):
        getattr(model.set_params(eta0=1e300), method)(X * 1e30, y)
    assert_same(point(model), before)


def test_the_seed_decides_the_order():
    X, y = draw()
    seeds = 1, 1, 2, np.random.RandomState(0)
    a, b, *others = (point(stochastic(random_state=seed).fit(X, y)) for seed in seeds)
    assert_same(a, b)
    assert not any(np.array_equal(a, other) for other in others)


@each_scheme
@each_form
def test_the_loss_curve_ends_at_the_objective(scheme, form):
    X, y = draw(scheme)
    model = stochastic(**multi_class(scheme)).fit(form(X), y)
    assert len(model.loss_curve_) == model.n_iter_
    assert model.loss_curve_[-1] == pytest.approx(objective(model, X, y, 1 / 200))


@pytest.mark.parametrize("scheme", ["binary", "multinomial", "multilabel"])
def test_early_stopping_overfits_less(scheme):
    X, y = draw(scheme, 2300, 60)
    full, early = (
        stochastic(C=10, early_stopping=stop, **multi_class(scheme)).fit(X[:150], y[:150])
        for stop in (False, True)
    )
    assert early.converged_
    assert early.n_iter_ < full.n_iter_
    assert objective(early, X[300:], y[300:], 0) < objective(full, X[300:], y[300:], 0)


@each_form
def test_the_absolute_error_tolerates_wrong_labels(form):
    X = draw(n_rows=4000)[0]
    truth = X[:, 0] > 0
    y = truth & (X[:, 0] + X[:, 1] < 2)  # the wrong labels lie far from the boundary
    robust, plain = (
        SGDClassifier(loss, random_state=0).fit(form(X), y)
        for loss in ("absolute_error", "log_loss")
    )
    assert 1 - robust.score(X, truth) < (1 - plain.score(X, truth)) / 2


@pytest.mark.parametrize("scheme", ["binary", "multilabel"])
@pytest.mark.parametrize("streamed", [False, True])
def test_the_absolute_error_stays_off_the_flat_regions(scheme, streamed):
    X = draw(n_rows=6000)[0]
    y = (X[:, :3] + X[:, 1:4] > 2.3)[:, 0 if scheme == "binary" else slice(3)]  # 5% are on
    X = X * np.logspace(0, 5, 5) + 1000
    model = SGDClassifier("absolute_error", random_state=0)
    model = stream(model, X, y, 100) if streamed else model.fit(X, y)
    assert model.predict(X)[y].mean() > 0.7


def test_the_absolute_error_takes_many_classes():
    X, y = draw("multinomial", 1000)
    robust = SGDClassifier("absolute_error", random_state=0).fit(X * 1000, y)
    assert robust.score(X * 1000, y) > exact().fit(X, y).score(X, y) - 0.05


@each_scheme
def test_a_warm_start_is_the_textbook_loop_from_the_coefficients(scheme):
    X, y = draw(scheme, 40)
    model = SGDClassifier(max_iter=1, warm_start=True, **multi_class(scheme), **TEXTBOOK)
    assert_equals_loop(model.fit(X, y).fit(X, y), textbook(X, y, scheme, epochs=2))


@pytest.mark.parametrize(
    ("name", "label", "dropped"), [("spambase.csv", -1, []), ("credit_default.csv.gz", "Y", ["ID"])]
)
@pytest.mark.parametrize("seed", [0, 1])
def test_defaults_come_within_a_percent_on_raw_data(data, name, label, dropped, seed):
    table = pd.read_csv(data / name).drop(columns=dropped)
    y = table.pop(table.columns[-1] if label == -1 else label).to_numpy()
    X = table.to_numpy(float)
    model = stochastic(n_rows=len(y), random_state=seed).fit(X, y)
    assert_optimal(model, exact().fit(X, y), X, y, 1 / len(y))


@pytest.mark.parametrize("density", [0.1, 0.3, 1.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_rows_reach_the_optimum_however_well_filled(density, dtype):
    X, y = draw("binary", 3000, 10, density)
    X = (X * np.logspace(-1, 4, 10)).astype(dtype)
    model = stochastic(n_rows=3000).fit(sparse.csr_array(X), y)
    assert_optimal(model, exact().fit(X, y), X, y, 1 / 3000)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_coefficients_of_the_wrong_shape_are_refused(method):
    X, y = draw()
    model = stochastic(warm_start=True).fit(X, y)
    model.coef_ = np.ones((1, 4))
    with pytest.raises(ValueError, match="shape"):
        getattr(model, method)(X, y)
