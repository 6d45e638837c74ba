"""Draw the headline ratios of results.json: ``python benchmarks/chart.py [picture.png]``."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from results import CUT_OFF, RESULTS, setup

PICTURE = Path(__file__).parents[1] / "docs" / "ratios.png"


def draw(results: dict) -> Figure:
    latest = setup(results["machine"])
    rows = [r for r in results["rows"] if r["headline"] and r["ratio"] and r["setup"] == latest]
    if not rows:
        sys.exit("No headline rows yet: run `python -m pytest benchmarks` first.")
    rows.sort(key=lambda row: row["case"].lower(), reverse=True)
    ratios = [row["ratio"] for row in rows]
    figure = Figure(figsize=(10, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for met, colour, label in [
        (True, "#2b6cb0", "target met"),
        (False, "#dd8452", "target missed"),
    ]:
        if places := [i for i, row in enumerate(rows) if row["met"] == met]:
            axes.barh(places, [ratios[i] - 1 for i in places], left=1, color=colour, label=label)
    for place, row in enumerate(rows):
        text = f"{row['ratio']:.1f}x {row['peer_name']}"
        if row["peer_name"] == CUT_OFF:
            text = f"over {row['ratio']:.1f}x any peer"
        axes.text(1.05 * max(row["ratio"], 1), place, text, va="center", fontsize=8)
    axes.set_yticks(range(len(rows)), [row["case"] for row in rows], fontsize=9)
    axes.set(xscale="log", xlim=(0.9 * min(1, *ratios), 4 * max(1, *ratios)))
    axes.set(ylim=(-0.7, len(rows) - 0.3), xlabel=f"Speed relative to the peer named\n{latest}")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    if not RESULTS.exists():
        sys.exit(f"{RESULTS} is missing: run `python -m pytest benchmarks` first.")
    draw(json.loads(RESULTS.read_text())).savefig(next(iter(sys.argv[1:]), PICTURE), dpi=130)
