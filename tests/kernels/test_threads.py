"""When the kernels use threads, and that their results do not depend on it."""

import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from threaded_calls import outcomes
from threaded_teams import assert_same_bits_in_teams, needs_openmp, run_in_teams
from threadpoolctl import threadpool_limits

pytestmark = needs_openmp

ALL_CALLS = "import threaded_calls; print(json.dumps(threaded_calls.outcomes()))"


@pytest.fixture(scope="module")
def serial():
    with threadpool_limits(1, "openmp"):
        return outcomes()


@pytest.mark.parametrize(("asked", "granted"), [(2, 2), (5, 5), (5, 3)])
def test_bits_do_not_depend_on_the_number_of_threads(serial, asked, granted):
    assert_same_bits_in_teams(run_in_teams(ALL_CALLS, asked, OMP_THREAD_LIMIT=str(granted)), serial)


def test_a_team_of_one_is_not_taken_for_threads(serial):
    alone = run_in_teams(ALL_CALLS, 5, OMP_THREAD_LIMIT="1")
    assert alone == {name: [digest, False] for name, (digest, _) in serial.items()}
    with pytest.raises(AssertionError, match="ran on one thread"):
        assert_same_bits_in_teams(alone, serial)


AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from threaded_calls import outcomes
with ThreadPoolExecutor(4) as pool:
    print(json.dumps(list(pool.map(lambda _: outcomes(), range(4)))))
"""


def test_python_threads_do_not_disturb_each_other(serial):
    for result in run_in_teams(AT_ONCE, 2):
        assert_same_bits_in_teams(result, serial)


# The call is long enough for threads if a core is idle. It comes once our own threads are asleep.
SHORT_CALLS = """
import time, numpy as np
from threaded_teams import runtime, watch
X, y, shared = np.ones((200_000, 100), np.float32), np.ones(200_000), []
for forced in [False] * 5 + [True]:
    runtime.force_teams(forced)
    time.sleep(0.15)
    shared.append(watch(fastlogit.loss_and_grad, X, y, X[:1])[1])
print(json.dumps(shared))
"""


@pytest.mark.resources
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc builds read the load")
@pytest.mark.skipif(not 2 <= (os.cpu_count() or 1) <= 32, reason="keeps 2 to 32 cores busy")
def test_short_calls_stay_serial_while_no_core_is_idle():
    spin = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"
    with ExitStack() as stack:
        for _ in range(os.cpu_count()):
            child = subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE)
            stack.enter_context(child)
            stack.callback(child.kill)
            child.stdout.readline()
        if int(Path("/proc/loadavg").read_text().split()[3].split("/")[0]) < os.cpu_count():
            pytest.skip("this system does not count its running threads")
        assert run_in_teams(SHORT_CALLS, 2) == [False] * 5 + [True]
