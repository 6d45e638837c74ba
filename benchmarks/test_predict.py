"""Prediction, for one row and for many."""

from functools import partial

import limits
import pytest
from bench import Bench
from inputs import FLOATS, problem
from sklearn.linear_model import LogisticRegression

import fastlogit


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n_rows", [1, 10**6], ids=["one_row", "many_rows"])
def test_predict_proba(bench: Bench, n_rows: int, dtype: str) -> None:
    X, y = problem(max(n_rows, 1000), 100, dtype)
    models = fastlogit.LogisticRegression(), LogisticRegression()
    ours, theirs = (partial(m.fit(X[:1000], y[:1000]).predict_proba, X[:n_rows]) for m in models)
    if n_rows == 1:
        bench.race(ours, {"scikit-learn": theirs})
        bench.judge(f"predict_proba, one row {dtype}", 20, headline=dtype == "float64")
    else:
        bench.race(ours, {"scikit-learn": theirs} | limits.read(X))
        bench.judge(f"predict_proba 1e6x100 {dtype}", of_limit=0.8)
