"""What the benchmarks run on. Import this before NumPy: it sets everyone's thread count."""

import os
import platform
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

THREADS = int(os.environ.setdefault("OMP_NUM_THREADS", "2"))
PEERS = [
    *["torch", "faiss-cpu", "glum", "snapml", "cyanure", "skglm"],
    *["scikit-learn-intelex", "liblinear-multicore", "dask-ml"],
]


@cache
def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def optional(module: str) -> ModuleType | None:
    try:
        return import_module(module)
    except ImportError:
        return None


def cpu() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def describe() -> dict:
    config = import_module("fastlogit").show_config()
    packages = ["numpy", "scipy", "scikit-learn", *PEERS]
    return {
        "cpu": cpu(),
        "threads": THREADS,
        "isa": config["isa"],
        "python": platform.python_version(),
        "versions": {"fastlogit": config["version"]} | {name: version(name) for name in packages},
    }
