"""How the kernels were built, and how they will run."""

from typing import Any

from fastlogit._kernels import runtime
from fastlogit._version import __version__


def show_config() -> dict[str, Any]:
    """Describe the build and what it uses on this machine.

    Returns
    -------
    dict
        ``version``; ``isa``, the instruction set in use (``"baseline"``, ``"avx2"`` or
        ``"avx512"``); ``threads``, the most that a call from this thread would use; ``openmp``,
        whether the build has threads at all; and ``compiler``.

    Examples
    --------
    >>> sorted(show_config())
    ['compiler', 'isa', 'openmp', 'threads', 'version']
    """
    return {
        "version": __version__,
        "isa": runtime.LEVEL,
        "threads": runtime.max_threads(),
        "openmp": runtime.OPENMP,
        "compiler": runtime.COMPILED_BY,
    }
