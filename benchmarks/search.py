"""Find each peer's loosest tolerance that reaches a gap.

``python benchmarks/search.py a9a tall`` fills the cache ahead of a run and prints what it found.
Trials are cached as objectives, not gaps, so they stay right when a minimum is lowered.
"""

import math
import sys
import timeit
from contextlib import closing
from functools import cache, partial
from typing import Any, NamedTuple

import machine
from peers import Peer, candidates
from timing import SLOW
from trial import Runner, Trial
from workloads import SPECS, cached, gap_of, minimum, store

GAPS = (1e-4, 1e-6)
TOLERANCES = [float(f"1e-{digits}") for digits in range(13)]
HALF_STEPS = [float(f"{lead}e{power}") for power in range(-12, 4) for lead in (1, 3)]
CLEARLY_SLOWER = 2.0


class Entry(NamedTuple):
    seconds: float
    tol: float
    peer: Peer


def loosest(name: str, peer: Peer, trials: dict[float, Trial], gap: float) -> Entry | None:
    reached = [tol for tol, trial in trials.items() if gap_of(name, trial.objective) <= gap]
    return Entry(trials[max(reached)].seconds, max(reached), peer) if reached else None


def trials_key(name: str, peer: Peer) -> str:
    return f"trials/{name}/{peer.name} {machine.version(peer.package)} x{machine.THREADS}"


def explore(name: str, peer: Peer, limit: float) -> dict[float, Trial]:
    """Tighten by tens until every gap is reached, then loosen by half steps while each holds."""
    key = trials_key(name, peer)
    trials = {tol: Trial(*fields) for tol, fields in cached(key, dict).items()}

    def attempt(runner: Runner, tol: float) -> Trial:
        known = trials.get(tol)
        cut_early = known and known.objective == math.inf and 0 < known.seconds < limit / 1.5
        if not known or cut_early:
            trials[tol] = runner.run(tol, limit)
            store(key, {tol: tuple(trial) for tol, trial in trials.items()})
        return trials[tol]

    with closing(Runner(name, peer)) as runner:
        gaps = []
        for tol in TOLERANCES:
            gaps.append(gap_of(name, attempt(runner, tol).objective))
            if gaps[-1] == math.inf and len(gaps) > 1 and any(g < gaps[-2] < 30 * g for g in GAPS):
                with closing(Runner(name, peer)) as again:  # it was close: half a step may do
                    attempt(again, 3 * tol)
            stalled = tol < 1e-7 and gaps[-1] > 0.99 * gaps[-3]
            if stalled or not min(GAPS) < gaps[-1] < math.inf:
                break
    with closing(Runner(name, peer)) as runner:
        for gap in GAPS:
            first = next((t for t, g in zip(TOLERANCES, gaps, strict=False) if g <= gap), None)
            for tol in [t for t in HALF_STEPS if first and t > first]:
                value = attempt(runner, tol).objective
                if value == math.inf:
                    return trials
                if gap_of(name, value) > gap:
                    break
    return trials


@cache
def standings(name: str) -> dict[float, list[Entry]]:
    """Return, for each gap, the peers that reach it, fastest first."""
    minimum(name)
    limit, explored = SPECS[name].patience, {}
    for peer in candidates(name):
        trials = explored[peer] = explore(name, peer, limit)
        for error in {trial.error for trial in trials.values()} - {""}:
            print(f"{peer.name} failed on {name}: {error}", file=sys.stderr)
        if entry := loosest(name, peer, trials, min(GAPS)):
            limit = min(limit, CLEARLY_SLOWER * entry.seconds + 0.2)
    entries = {gap: [loosest(name, *item, gap) for item in explored.items()] for gap in GAPS}
    return {gap: sorted(filter(None, entries[gap]), key=lambda e: e.seconds) for gap in GAPS}


def finalists(name: str, gap: float, X: Any, y: Any) -> list[Entry]:
    """Return the fastest peer, and the runner-up unless it is clearly slower."""

    def near_best(entries: list[Entry], factor: float) -> list[Entry]:
        return [entry for entry in entries if entry.seconds < factor * entries[0].seconds]

    def timed_again(entry: Entry) -> Entry:
        fit = partial(entry.peer.fit, X, y, SPECS[name], entry.tol)
        if entry.seconds < 0.5:
            return entry._replace(seconds=min(timeit.repeat(fit, number=1, repeat=2)))
        key = f"{trials_key(name, entry.peer)} again at {entry.tol:g}"
        return entry._replace(seconds=cached(key, partial(timeit.timeit, fit, number=1)))

    entries = near_best(standings(name)[gap], 2 * CLEARLY_SLOWER)
    if len(entries) > 1 and entries[0].seconds < SLOW:  # the search timed each only once
        entries = sorted(map(timed_again, entries), key=lambda entry: entry.seconds)
    return near_best(entries, CLEARLY_SLOWER)[:2]


if __name__ == "__main__":
    for workload in sys.argv[1:] or SPECS:
        for goal, ranked in standings(workload).items():
            found = (f"{e.peer.name} {e.seconds:.3g} s (tol {e.tol:g})" for e in ranked[:4])
            print(f"{workload} to {goal:g}:", "; ".join(found), flush=True)
