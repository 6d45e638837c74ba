"""SGDClassifier against scikit-learn's, on the same objective."""

from functools import partial
from typing import Any

import pytest
from bench import Bench
from fits import check_gap, race_fits
from inputs import problem
from sklearn.linear_model import SGDClassifier
from workloads import SPECS, load

import fastlogit

TWO_CLASS = ["spambase", "credit", "a9a", "news2", "tall", "fashion2", "clicks"]
LARGE = {"tall": 10, "fashion2": 10, "clicks": 4}  # with the target for five epochs


def pair(name: str, **options: Any) -> tuple[Any, Any]:
    """Return fastlogit's estimator and scikit-learn's."""
    _, y, C = load(name)
    options |= {"loss": "log_loss", "alpha": 1 / (C * len(y)), "random_state": 0}
    return fastlogit.SGDClassifier(**options), SGDClassifier(**options)


def race_pair(bench: Bench, name: str, **options: Any) -> dict[str, Any]:
    X, y, _ = load(name)
    ours, theirs = (partial(model.fit, X, y) for model in pair(name, **options))
    # scikit-learn's SGD has no multinomial loss.
    return race_fits(bench, ours, {"scikit-learn": theirs} if SPECS[name].task == "binary" else {})


@pytest.mark.parametrize("name", LARGE)
def test_five_epochs(bench: Bench, name: str) -> None:
    race_pair(bench, name, max_iter=5, tol=None)
    bench.judge(f"SGDClassifier {name}, five epochs", LARGE[name], headline=True)


@pytest.mark.parametrize("name", [*TWO_CLASS, "fashion10", "news20"])
def test_default_gap(bench: Bench, name: str) -> None:
    goal = 0.01 if name in TWO_CLASS else 0.03
    check = check_gap(name, race_pair(bench, name), goal)
    bench.judge(f"SGDClassifier {name}, defaults", 5 if name in LARGE else None, gap=goal, **check)


def test_partial_fit_one_row(bench: Bench) -> None:
    X, y = problem(100, 100, "float64")
    models = fastlogit.SGDClassifier(), SGDClassifier(loss="log_loss")
    started = [model.partial_fit(X, y, classes=[0, 1]) for model in models]
    ours, theirs = (partial(model.partial_fit, X[:1], y[:1]) for model in started)
    bench.race(ours, {"scikit-learn": theirs})
    bench.judge("SGDClassifier.partial_fit, one row", 20, headline=True)
