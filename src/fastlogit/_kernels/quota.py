"""The CPU quota of this process's container, which OpenMP does not look at."""

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest quota on this process's control groups, in whole CPUs, or None."""
    groups = {PurePosixPath("/")}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {PurePosixPath(path), *PurePosixPath(path).parents}

    quotas = []
    for group in groups:
        name = group.relative_to("/")
        version_2, version_1 = root / "sys/fs/cgroup" / name, root / "sys/fs/cgroup/cpu" / name
        for files in (
            [version_2 / "cpu.max"],
            [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"],
        ):
            with suppress(OSError, ValueError):  # no such group, or a quota of "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)
