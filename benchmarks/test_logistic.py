"""LogisticRegression against the fastest peer to the same gap, and how it scales."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from bench import Bench
from fits import check_gap, peer_fits, race_fits
from results import CUT_OFF, Row
from search import GAPS
from workloads import SPECS, load, settings

import fastlogit

TARGETS = {
    **{"spambase": 3, "credit": 5, "a9a": 4, "tall": 15, "fashion2": 10},
    **{"news2": 2, "clicks": 2, "news2_l1": 2, "wide": 2, "embeddings": 2},
    **{"small": 6, "nested_l1": 2, "delicious_l1": 2},
    **{"fashion10": 10, "news20": 4, "classes1000": 3},
    **{"yeast": 10, "fashion10_ovr": 10, "news_tags": 4, "news20_ovr": 4},
}


@pytest.mark.parametrize("goal", GAPS, ids=["loose", "default"])
@pytest.mark.parametrize("name", TARGETS)
def test_fit(bench: Bench, name: str, goal: float) -> None:
    X, y, _ = load(name)
    default = goal == min(GAPS)
    model = fastlogit.LogisticRegression(**settings(name), **({} if default else {"tol": goal}))
    models = race_fits(bench, lambda: model.fit(X, y), peer_fits(name, goal, X, y))
    if len(models) == 1:
        bench.times[CUT_OFF] = SPECS[name].patience
    case = f"LogisticRegression {name}, gap {goal:.0e}"
    bench.judge(case, TARGETS[name], headline=default, **check_gap(name, models, goal))


@pytest.mark.parametrize("estimator", ["LogisticRegression", "SGDClassifier"])
def test_ten_times_the_rows(bench: Bench, estimator: str) -> None:
    X, y, _ = load("tall")
    model, tenth = getattr(fastlogit, estimator)(), len(y) // 10
    small = {"a tenth of the rows": partial(model.fit, X[:tenth], y[:tenth])}
    race_fits(bench, partial(model.fit, X, y), small)
    bench.judge(f"{estimator} tall, ten times the rows", 1 / 12)


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("estimator", ["LogisticRegression", "SGDClassifier"])
def test_extra_memory(rows: list[Row], estimator: str) -> None:
    script = Path(__file__).with_name("peak_memory.py")
    share = float(subprocess.check_output([sys.executable, script, estimator]))
    case = f"{estimator} tall, extra memory"
    rows.append(Row(case, "under 10% of X", share < 0.1, note=f"{share:.1%} of X"))
