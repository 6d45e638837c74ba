"""Fitted models as stock scikit-learn estimators, for ONNX and for serving without fastlogit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from fastlogit.data.requests import Array


def to_sklearn(
    scheme: str, point: Array, classes: Array, threshold: Array, names: ArrayLike | None
) -> Any:
    """The stock model with these (d + 1, k) coefficients, whose last row is the intercepts."""

    def fitted(estimator: Any, **attributes: Any) -> Any:
        vars(estimator).update(attributes, n_features_in_=len(point) - 1)
        if names is not None:
            estimator.feature_names_in_ = np.array(names, object)
        return estimator

    def linear(part: Array, labels: Array) -> LogisticRegression:
        coef, intercept, n_iter = part[:-1].T.copy(), part[-1].copy(), np.zeros(1, np.int32)
        stock = LogisticRegression()
        return fitted(stock, coef_=coef, intercept_=intercept, classes_=labels, n_iter_=n_iter)

    if scheme in ("binary", "multinomial"):
        stock = linear(point, classes)
        if np.all(threshold == 0.5):
            return stock
        cut = float(np.nextafter(threshold[0], np.inf))  # scikit-learn's test is >=, and ours is >
        wrapper = FixedThresholdClassifier(stock, threshold=cut, response_method="predict_proba")
        return fitted(wrapper, estimator_=stock)

    if np.any(threshold != 0.5):
        raise ValueError(
            f"This multilabel model has threshold={threshold.tolist()}, but scikit-learn's "
            "OneVsRestClassifier always cuts at 0.5. Export it with threshold=0.5, and compare "
            "the probabilities with your thresholds."
        )
    indices = np.arange(len(classes))
    targets = np.eye(2, len(classes), dtype=int) if scheme == "multilabel" else indices
    binarizer = LabelBinarizer(sparse_output=True).fit(targets)
    binarizer.classes_ = classes
    return fitted(
        OneVsRestClassifier(LogisticRegression()),
        estimators_=[linear(point[:, [index]], np.arange(2)) for index in indices],
        label_binarizer_=binarizer,
        classes_=classes,
    )
