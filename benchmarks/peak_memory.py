"""Print the peak memory that one estimator's fit on tall adds, as a share of X. Linux only.

This runs as its own process, where no earlier work has left freed memory to reuse.
"""

import re
import sys
from pathlib import Path

from workloads import load

import fastlogit


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    X, y, _ = load("tall")
    model = getattr(fastlogit, sys.argv[1])()
    model.fit(X[:1000], y[:1000])  # loads the libraries
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_bytes("VmRSS")
    model.fit(X, y)
    print((resident_bytes("VmHWM") - before) / X.nbytes)
