import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from kernel_helpers import run_python
from threaded_calls import digests
from threadpoolctl import threadpool_limits

# A child with OMP_NUM_THREADS set gets its threads even under a container's quota.
AT_EACH_COUNT = """
import json, fastlogit, threaded_calls, threadpoolctl
results, config = [], fastlogit.show_config
for n in (1, 2, 5):
    with threadpoolctl.threadpool_limits(n, "openmp"):
        assert config()["threads"] == (n if config()["openmp"] else 1)
        results.append(threaded_calls.digests())
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def serial():
    with threadpool_limits(1, "openmp"):
        return digests()


@pytest.mark.parametrize("dynamic", ["false", "true"])
def test_bits_do_not_depend_on_the_number_of_threads(serial, dynamic):
    output = run_python("-c", AT_EACH_COUNT, OMP_NUM_THREADS="5", OMP_DYNAMIC=dynamic)
    for result in json.loads(output):
        assert result == serial


def test_python_threads_do_not_disturb_each_other(serial):
    with ThreadPoolExecutor(4) as pool:
        for result in [pool.submit(digests) for _ in range(4)]:
            assert result.result() == serial
