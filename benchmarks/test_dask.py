"""A fit on a cluster of local processes, against dask-ml and against the fit in memory."""

from functools import partial

import pytest
from bench import Bench
from cluster import scattered
from fits import check_gap, peer_fits, race_fits
from search import GAPS, standings
from workloads import load, settings

import fastlogit


@pytest.mark.parametrize("goal", GAPS, ids=["loose", "default"])
def test_dask(bench: Bench, goal: float) -> None:
    pytest.importorskip("distributed")
    X, y, _ = load("cluster")
    standings("cluster")  # searches before this test's own cluster takes up the cores

    def fit(*data: object) -> object:
        return fastlogit.LogisticRegression(**settings("cluster"), tol=goal).fit(*data)

    with scattered(X, y) as remote:
        peers = peer_fits("cluster", goal, *remote)
        models = race_fits(bench, partial(fit, *remote), peers | {"in memory": partial(fit, X, y)})
    case, check = f"Dask 4e6x100, gap {goal:.0e}", check_gap("cluster", models, goal)
    fastest = min(peers, key=bench.times.get, default="dask-ml")
    bench.judge(case, 10, against=fastest, headline=goal == min(GAPS), **check)
    bench.judge(f"{case}, in memory", 1 / 3, against="in memory", **check)
