"""Holds BLAS and LAPACK to one thread while any solver runs.

Their threads and OpenMP's both spin while idle and slow each other, and a threaded Cholesky gives
other bits. The limit is process-wide, so it is counted: the last solver out restores it.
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

_lock = threading.Lock()
_holders = 0
_limits_before: list[int] = []


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_limits(limits: list[int]) -> None:
    for library, limit in zip(_libraries(), limits, strict=False):
        library.set_num_threads(limit)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _holders
    with _lock:
        if _holders == 0:
            _limits_before[:] = [library.get_num_threads() for library in _libraries()]
        _set_limits([1] * len(_limits_before))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders = max(0, _holders - 1)
            if _holders == 0:
                _set_limits(_limits_before)


def _release_in_child() -> None:
    """A fork copies neither the threads that hold the limit nor the one that holds the lock."""
    global _lock, _holders
    if _holders:
        _set_limits(_limits_before)
    _lock, _holders = threading.Lock(), 0


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_in_child)
