"""What a benchmark does: race some calls, then judge the times against a target."""

from typing import Any

from limits import LIMIT
from results import OURS, Row
from timing import Call, race

from fastlogit import show_config

THREADS_AT_START = show_config()["threads"]


class Bench:
    def __init__(self, benchmark: Any, rows: list[Row]) -> None:
        self.benchmark, self.rows = benchmark, rows
        self.times: dict[str, float] = {}

    def race(self, ours: Call, others: dict[str, Call], **pace: Any) -> None:
        self.times = race(self.benchmark, {OURS: ours} | others, **pace)
        assert show_config()["threads"] == THREADS_AT_START, "A peer changed the thread count."

    def judge(
        self,
        case: str,
        speedup: float | None = None,
        *,
        against: str | None = None,
        of_limit: float | None = None,
        gap: float | None = None,
        valid: bool = True,
        note: str = "",
        headline: bool = False,
    ) -> None:
        """Add a row, met at `speedup` times a peer or at the share `of_limit` of memory speed.

        The peer is the fastest one, NumPy included, unless `against` names another.
        `valid` says whether fastlogit's result was good enough for its time to count;
        `gap` shows that demand as part of the target.
        """
        ours = self.times[OURS]
        limits = {name: time for name, time in self.times.items() if name.startswith(LIMIT)}
        peers = {n: t for n, t in self.times.items() if n not in {OURS, *limits}}
        name = against or min(peers, key=peers.get, default="no peer")
        peer, limit = peers.get(name), min(limits.values(), default=None)

        targets, checks = [], []
        if speedup:
            targets.append(f"{speedup:.3g}x {against or ''}".strip())
            checks += [peer / ours >= speedup] if peer else []
        if of_limit:
            targets.append(f"{of_limit:.0%} of limit")
            checks.append(limit / ours >= of_limit)
            note = f"{limit / ours:.0%} of limit {note}".strip()
        met = valid and (any(checks) if checks else None if targets else True)
        target = ", ".join(filter(None, [" or ".join(targets), gap and f"gap {gap:g}"]))
        reference = limit if of_limit and not speedup else peer
        ratio = reference and reference / ours
        times = ours, peers.get("NumPy"), name, peer, limit
        self.rows.append(Row(case, target, met, ratio, *times, note, headline))
