"""Rows of results: judged against their targets, printed, and merged into results.json."""

import json
from dataclasses import asdict, dataclass

from workloads import CACHE

RESULTS = CACHE / "results.json"
OURS = "fastlogit"
CUT_OFF = "none within"  # stands for the peers if none reached the gap in time


@dataclass
class Row:
    case: str
    target: str
    met: bool | None  # None if there was nothing to compare with
    ratio: float | None = None  # above 1, fastlogit is ahead
    fastlogit: float | None = None  # this and the other times are in seconds
    numpy: float | None = None
    peer_name: str = ""
    peer: float | None = None
    limit: float | None = None
    note: str = ""
    headline: bool = False

    def cells(self) -> list[str]:
        return [
            self.case,
            duration(self.fastlogit),
            duration(self.numpy),
            f"{self.peer_name} {duration(self.peer)}".strip(),
            duration(self.limit),
            "" if self.ratio is None else f"{'>' * (self.peer_name == CUT_OFF)}{self.ratio:.2f}x",
            self.target,
            {True: "yes", False: "NO", None: "-"}[self.met],
            self.note,
        ]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = [("s", 1.0), ("ms", 1e-3), ("us", 1e-6)]
    unit, size = next((pair for pair in units if seconds >= 0.9995 * pair[1]), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}"


def table(rows: list[Row]) -> list[str]:
    header = [OURS, "NumPy", "fastest peer", "memory limit", "ratio", "target", "met", "note"]
    lines = [["case", *header], *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def save(rows: list[Row], machine: dict) -> None:
    """Replace earlier rows of the same case on the same set-up, and keep the rest."""
    earlier = json.loads(RESULTS.read_text())["rows"] if RESULTS.exists() else []
    fresh = [asdict(row) | {"setup": setup(machine)} for row in rows]
    merged = {(row["case"], row["setup"]): row for row in earlier + fresh}
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    RESULTS.write_text(json.dumps({"machine": machine, "rows": list(merged.values())}, indent=1))


def setup(machine: dict) -> str:
    return "{cpu}, {isa}, {threads} threads".format(**machine)
