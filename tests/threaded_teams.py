"""Fresh interpreters in which jobs are shared among threads, and proof that they were."""

import json

import pytest
from kernel_helpers import run_python

from fastlogit._kernels import runtime

needs_openmp = pytest.mark.skipif(not runtime.OPENMP, reason="this build has no OpenMP")


def watch(function, *arguments, **options):
    """The result of a call, and whether several threads did the tasks of one of its jobs."""
    before = runtime.shared_jobs()
    return function(*arguments, **options), runtime.shared_jobs() > before


def run_in_teams(code, threads, imports="fastlogit", **environment):
    """The JSON that some code prints, when no job stays serial for being short.

    With OMP_NUM_THREADS set, it gets its threads even on one core or under a container's quota.
    They sleep as they wait, since there may be more of them than cores.
    """
    code = (
        f"import {imports}, json, fastlogit\nfastlogit._kernels.runtime.force_teams(True)\n{code}"
    )
    environment = {"OMP_WAIT_POLICY": "passive", "OMP_DYNAMIC": "false", **environment}
    return json.loads(run_python("-c", code, OMP_NUM_THREADS=str(threads), **environment))


def assert_same_bits_in_teams(outcomes, serial):
    """Both map a name to its digest and whether threads shared the work."""
    assert outcomes
    assert not [name for name in outcomes if serial[name][1]], "these were not serial"
    assert not [name for name in outcomes if not outcomes[name][1]], "these ran on one thread"
    assert not [name for name in outcomes if outcomes[name][0] != serial[name][0]], "these differ"
