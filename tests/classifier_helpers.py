"""Small problems, plain NumPy references and settings for the tests of the estimators."""

from functools import partial

import numpy as np
import pytest
from scipy.special import logsumexp

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier

# Unpenalised, its intercept is -ln 3 and its slope 2 ln 3.
T_X = np.repeat([[0.0], [1.0]], 4, axis=0)
T_Y = np.array([1, 0, 0, 0, 1, 1, 1, 0])
SCHEMES = ["binary", "multinomial", "ovr", "multilabel"]
ANY_C = "ignore:The best C:UserWarning"


def exact(C=1.0, n_rows=None, **parameters):
    return LogisticRegression(C=C, **parameters)


def validated(C=1.0, n_rows=None, **parameters):
    return LogisticRegressionCV(Cs=[C], **{"cv": 2, **parameters})


def stochastic(C=1.0, n_rows=200, **parameters):
    """`n_rows` is the total weight, which turns C into alpha."""
    return SGDClassifier(alpha=1 / (C * n_rows), **{"random_state": 0, **parameters})


each_estimator = pytest.mark.parametrize("make", [exact, validated, stochastic])
each_scheme = pytest.mark.parametrize("scheme", SCHEMES)
assert_same = partial(np.testing.assert_array_equal, strict=True)


def draw(scheme="binary", n_rows=200, n_cols=5, density=1.0, seed=0):
    """Rows, and noisy labels from a linear model."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_cols)) * (rng.random((n_rows, n_cols)) < density)
    scores = X @ rng.normal(size=(n_cols, 3)) * 2 / np.sqrt(n_cols * density)
    if scheme in ("multinomial", "ovr"):
        return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    on = (scores + rng.logistic(size=scores.shape) > 0.3).astype(int)
    return X, on if scheme == "multilabel" else on[:, 0]


def multi_class(scheme):
    return {"multi_class": "ovr" if scheme == "ovr" else "multinomial"}


def point(model):
    """The coefficients, with the intercepts as a last column."""
    return np.column_stack([model.coef_, model.intercept_])


def targets(y, n_scores):
    return y if y.ndim == 2 else y[:, None] if n_scores == 1 else np.eye(n_scores)[y]


def objective(model, X, y, alpha, l1_ratio=0.0, weights=None):
    coef = model.coef_
    scores, wanted = X @ coef.T + model.intercept_, targets(y, len(coef))
    if y.ndim == 1 and len(coef) > 1 and model.multi_class == "multinomial":
        losses = logsumexp(scores, axis=1) - (wanted * scores).sum(axis=1)
    else:
        losses = (np.logaddexp(0, scores) - wanted * scores).sum(axis=1)
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * np.sum(coef**2)
    return np.average(losses, weights=weights) + alpha * penalty


def assert_optimal(model, best, X, y, alpha, l1_ratio=0.0, weights=None):
    """The model's objective is as near that of `best` as its estimator promises."""
    value, least = (objective(m, X, y, alpha, l1_ratio, weights) for m in (model, best))
    assert value == pytest.approx(least, rel=0.01 if isinstance(model, SGDClassifier) else 1e-6)
