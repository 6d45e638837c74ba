"""Race fits, keeping their models so that gaps can be checked outside the timed calls."""

from functools import partial
from typing import Any

from bench import Bench
from results import OURS
from search import finalists
from timing import Call
from workloads import SPECS, gap_of, objective

FIT_PAUSE = 0.15  # seconds: OpenBLAS's idle threads spin for about 0.1 s


def race_fits(bench: Bench, ours: Call, peers: dict[str, Call]) -> dict[str, Any]:
    """Return each contender's last model."""
    models = {}

    def keep(name: str, fit: Call) -> None:
        models[name] = fit()

    calls = {name: partial(keep, name, fit) for name, fit in peers.items()}
    bench.race(partial(keep, OURS, ours), calls, rounds=5, pause=FIT_PAUSE)
    return models


def peer_fits(name: str, goal: float, X: Any, y: Any) -> dict[str, Call]:
    entries = finalists(name, goal, X, y)
    return {e.peer.name: partial(e.peer.fit, X, y, SPECS[name], e.tol) for e in entries}


def check_gap(name: str, models: dict[str, Any], goal: float) -> dict[str, Any]:
    """Return the `valid` and `note` of a row, once every model has had its say on the minimum."""
    values = {who: objective(name, model) for who, model in models.items()}
    gap_of(name, min(values.values()))
    gaps = {who: gap_of(name, value) for who, value in values.items()}
    ours = gaps.pop(OURS)
    short = [f"{who} {value:.1e}" for who, value in gaps.items() if not value <= goal]
    return {"valid": ours <= goal, "note": ", ".join([f"gap {ours:.1e}", *short])}
