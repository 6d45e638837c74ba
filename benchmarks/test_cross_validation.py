"""LogisticRegressionCV over 10 values and 5 folds, against scikit-learn's."""

from functools import partial
from typing import Any

import numpy as np
import pytest
from bench import Bench
from fits import race_fits
from machine import THREADS
from peers import MAX_ITER, fit_in_parallel
from results import OURS
from search import GAPS, standings
from sklearn.linear_model import LogisticRegressionCV
from workloads import cached, load, objective, tight_fit

import fastlogit

GRID = {"Cs": 10, "cv": 5, "l1_ratios": (0.0,), "scoring": "neg_log_loss"}
SCORE_TOLERANCE = 1e-3  # a gap of 1e-6 moves held-out loss by up to its square root


def scikit_learn(X: Any, y: np.ndarray, **options: Any) -> LogisticRegressionCV:
    model = LogisticRegressionCV(**GRID, max_iter=MAX_ITER, use_legacy_attributes=False, **options)
    return fit_in_parallel(model, X, y)


@pytest.mark.parametrize("name", ["spambase", "credit", "a9a", "tall"])
def test_cross_validation(bench: Bench, name: str) -> None:
    X, y, _ = load(name)
    goal = min(GAPS)
    best = next(e for e in standings(name)[goal] if e.peer.package == "scikit-learn")
    fit = partial(scikit_learn, X, y, tol=best.tol, **best.peer.fit.keywords)
    peers = {f"{best.peer.name}, n_jobs={n}": partial(fit, n_jobs=n) for n in {1, THREADS}}
    ours = race_fits(bench, partial(fastlogit.LogisticRegressionCV(**GRID).fit, X, y), peers)[OURS]

    def exact_scores() -> np.ndarray:
        return scikit_learn(X.astype(np.float64), y, solver="newton-cholesky", tol=1e-10).scores_

    error = np.abs(ours.scores_ / cached(f"scores/{name}", exact_scores) - 1).max()
    C = float(ours.C_)
    lowest = cached(f"minima/{name} C={C:.9g}", lambda: objective(name, tight_fit(name, C), C))
    gap = objective(name, ours, C) / lowest - 1
    bench.judge(
        f"LogisticRegressionCV {name}",
        10,
        valid=bool(gap <= goal and error <= SCORE_TOLERANCE),
        note=f"refit gap {gap:.1e}, scores within {error:.1e}",
        headline=name == "a9a",
    )
