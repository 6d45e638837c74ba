"""Fits large enough to be threaded, for fresh interpreters to repeat."""

import hashlib
from functools import cache

import numpy as np
from scipy import sparse
from threaded_teams import watch

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier


@cache
def problems():
    """Made without BLAS, whose threads could change the data."""
    rng = np.random.default_rng(0)
    tall = rng.standard_normal((60_000, 100), np.float32)
    columns = rng.zipf(1.2, 8000 * 80) % 40_000
    wide = sparse.coo_array(
        (rng.random(len(columns)) / 8, (np.arange(len(columns)) // 80, columns))
    )
    wide = wide.tocsr()
    tall_scores = tall[:, :8].sum(axis=1) + rng.logistic(size=60_000)
    wide_scores = wide @ rng.normal(size=wide.shape[1]) * 4 + rng.logistic(size=8000)
    return {
        "tall": (tall, tall_scores > 0),
        "classes": (tall[:20_000], np.digitize(tall_scores[:20_000], [-2, 0, 2])),
        "wide": (wide, wide_scores > np.median(wide_scores)),
        "topics": (wide, wide_scores.argsort().argsort() % 5),
    }


SGD = {"max_iter": 2, "tol": None, "random_state": 0}
FITS = {
    "tall": (LogisticRegression(), "tall"),
    "wide": (LogisticRegression(), "wide"),
    "multinomial": (LogisticRegression(), "classes"),
    "ovr": (LogisticRegression(multi_class="ovr"), "classes"),
    "wide ovr": (LogisticRegression(multi_class="ovr"), "topics"),
    "tall L1": (LogisticRegression("l1", C=0.01), "tall"),
    "wide L1": (LogisticRegression("l1"), "wide"),
    "CV": (LogisticRegressionCV(Cs=[0.01, 1], cv=2), "tall"),
    "tall SGD": (SGDClassifier(**SGD), "tall"),
    "wide SGD": (SGDClassifier(**SGD), "wide"),
    "multinomial SGD": (SGDClassifier(**SGD), "classes"),
}


def outcome(name):
    """A hash of a model's bits, and whether threads shared both its fit and its prediction."""
    template, problem = FITS[name]
    X, y = problems()[problem]
    model, shared_fit = watch(type(template)(**template.get_params()).fit, X, y)
    proba, shared_prediction = watch(model.predict_proba, X)
    results = model.coef_, model.intercept_, proba, np.array(model.loss_curve_)
    digest = hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
    return digest, shared_fit and shared_prediction


def outcomes(names=FITS):
    return {name: outcome(name) for name in names}
