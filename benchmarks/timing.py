"""Time contenders in turn, and take medians."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
PAUSE = 0.05  # seconds, for the last contender's idle threads to stop spinning
SLOW = 10.0  # seconds: a call this long is timed once
BUDGET = 2.0  # seconds for each contender, which sets its number of rounds


class Contender:
    """A call, repeated within each round until the round is long enough to time."""

    def __init__(self, call: Call, rounds: int, batch: float, pause: float) -> None:
        self.call, self.pause, self.repeats, self.times = call, pause, 1, []
        first = self.rest_and_run()
        if first < batch:  # the first call may have paid for imports and page faults
            self.repeats = math.ceil(batch / self.run())
        self.times = [first] if first > SLOW else []
        self.rounds = 1 if first > SLOW else min(rounds, max(3, int(BUDGET / first)))

    def run(self) -> float:
        call, start = self.call, time.perf_counter()
        for _ in range(self.repeats):
            call()
        self.times.append((time.perf_counter() - start) / self.repeats)
        return self.times[-1]

    def rest_and_run(self) -> float:
        time.sleep(self.pause)
        return self.run()


def race(
    benchmark: Any,
    calls: dict[str, Call],
    rounds: int = 7,
    batch: float = 0.03,
    pause: float = PAUSE,
) -> dict[str, float]:
    """Return each call's median seconds. pytest-benchmark drives the rounds of the first."""
    contenders = {name: Contender(call, rounds, batch, pause) for name, call in calls.items()}
    first, *others = contenders.values()

    def run_others() -> None:
        for other in others:
            if len(other.times) < other.rounds:
                other.rest_and_run()
        time.sleep(pause)

    if not first.times:
        benchmark.pedantic(first.run, setup=run_others, rounds=first.rounds)
    while any(len(other.times) < other.rounds for other in others):
        run_others()
    medians = {name: statistics.median(c.times) for name, c in contenders.items()}
    benchmark.extra_info.update(calls_per_round=first.repeats, medians=medians)
    return medians
