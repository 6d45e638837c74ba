"""Typed Cython over the C core: threads, chunks and their sums, and the SGD epoch."""

import os
import sys

from fastlogit._kernels.quota import cpu_quota

# libgomp reads this once, as it loads. By default an idle thread spins for milliseconds, which
# stalls its whole team whenever two of them have to share a core.
_spin = {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}.isdisjoint(os.environ)
if _spin:
    os.environ["GOMP_SPINCOUNT"] = "15000"
try:
    from fastlogit._kernels.runtime import cap_process
finally:
    if _spin:
        del os.environ["GOMP_SPINCOUNT"]

if not os.environ.get("OMP_NUM_THREADS") and (quota := cpu_quota()):
    cap_process(quota)
if sys.platform != "win32":
    # libgomp's threads do not survive a fork, and the child would wait for them forever.
    os.register_at_fork(after_in_child=lambda: cap_process(1))
