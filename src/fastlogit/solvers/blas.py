"""Holds BLAS and LAPACK to one thread while any solver runs.

Their threads and OpenMP's both spin while idle and slow each other, and a threaded Cholesky gives
other bits. Most libraries have one limit for the process, so its holders are counted, and the last
one out restores it.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

Limits = dict[Any, int]  # what to restore, for each library's controller

_lock = threading.Lock()
_holders = 0
_shared_limits: Limits = {}


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _holders
    own_limits: Limits = {}
    with _lock:
        for library in _libraries():
            if (limit := library.get_num_threads()) not in (1, None):
                (own_limits if _is_per_thread(library) else _shared_limits)[library] = limit
                _set_limit(library, 1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _restore(own_limits)
            _holders = max(0, _holders - 1)  # a fork resets the count
            if _holders == 0:
                _restore(_shared_limits)


@cache
def _libraries() -> list[Any]:
    """All but an OpenBLAS built on OpenMP, whose limit would hold the kernels too."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if not (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]


def _is_per_thread(library: Any) -> bool:
    return "MKL_Set_Num_Threads_Local" in getattr(library, "check_symbols", ())


def _set_limit(library: Any, limit: int) -> None:
    # threadpoolctl 3.8 gives OpenBLAS to the first thread that calls set_num_threads, and ignores
    # the others. A fit must neither be ignored nor become that thread, so it uses the plain setter.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(limit)


def _restore(limits: Limits) -> None:
    while limits:
        library, limit = limits.popitem()
        if library.get_num_threads() == 1:  # otherwise the user has set it since
            _set_limit(library, limit)


def _release_in_child() -> None:
    """A fork copies neither the threads that hold the limit nor the one that holds the lock."""
    global _lock, _holders
    _restore(_shared_limits)
    _lock, _holders = threading.Lock(), 0


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_in_child)
