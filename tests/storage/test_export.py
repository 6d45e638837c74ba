"""to_sklearn, directly and through ONNX."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier

X = np.random.default_rng(0).normal(size=(90, 4)).astype(np.float32)
NOISY = X[:, :3] + np.random.default_rng(1).normal(size=(90, 3))
TWO, THREE = np.where(NOISY[:, 0] > 0, "spam", "ham"), NOISY.argmax(axis=1) * 10
CASES = {
    "binary": (LogisticRegression, {}, TWO),
    "multinomial": (LogisticRegression, {}, THREE),
    "ovr": (LogisticRegression, {"multi_class": "ovr"}, THREE),
    "ovr of strings": (LogisticRegression, {"multi_class": "ovr"}, THREE.astype(str)),
    "multilabel": (LogisticRegression, {}, NOISY > 0),
    "two labels": (LogisticRegression, {}, NOISY[:, :2] > 0),
    "cv": (LogisticRegressionCV, {"Cs": [1.0], "fit_intercept": False}, TWO),
    "sgd": (SGDClassifier, {"loss": "absolute_error", "tol": None, "max_iter": 3}, THREE),
}


@pytest.mark.parametrize("case", CASES)
def test_stock_model_predicts_the_same(case):
    kind, parameters, y = CASES[case]
    frame = pd.DataFrame(X.astype(float), columns=list("abcd"))
    model = kind(**parameters).fit(frame, y)
    stock = model.to_sklearn()
    assert b"fastlogit" not in pickle.dumps(stock)
    assert list(stock.feature_names_in_) == list("abcd")
    assert_array_equal(stock.predict(frame), model.predict(frame))
    for method in ("predict_proba", "decision_function"):
        assert_allclose(getattr(stock, method)(frame), getattr(model, method)(frame), atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_onnx_predicts_the_same(case):
    kind, parameters, y = CASES[case]
    model = kind(**parameters).fit(X, y)
    stock = model.to_sklearn()
    with warnings.catch_warnings(action="ignore"):  # the converter's own deprecations
        skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # it can lag scikit-learn
        onnxruntime = pytest.importorskip("onnxruntime")
        graph = skl2onnx.to_onnx(stock, X[:1], options={"zipmap": False})
    labels, proba = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    assert_allclose(proba, model.predict_proba(X), atol=1e-5)
    assert_array_equal(labels, model.predict(X))


@pytest.mark.parametrize("threshold", [0.2, [0.9], 0, 1, -np.inf])
def test_threshold_stays_strict(threshold):
    model = LogisticRegression(threshold=threshold).fit(X, TWO)
    rows = np.vstack([X, 1e6 * X])  # some probabilities are exactly 0 or 1
    assert_array_equal(model.to_sklearn().predict(rows), model.predict(rows))


def test_export_reads_the_present_coefficients_and_shares_none():
    model = SGDClassifier().partial_fit(X, TWO, classes=["ham", "spam"])
    model.intercept_ = np.array([3.0])
    stock = model.to_sklearn()
    assert stock.intercept_ == 3
    assert not np.shares_memory(stock.coef_, model.coef_)


def test_models_with_no_equal_are_refused():
    with pytest.raises(ValueError, match=r"always cuts at 0\.5"):
        LogisticRegression(threshold=[0.5, 0.2, 0.5]).fit(X, NOISY > 0).to_sklearn()
    with pytest.raises(NotFittedError):
        SGDClassifier().to_sklearn()
