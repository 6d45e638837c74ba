"""The estimators among threads, forks, signals and other libraries."""

import ctypes
import gc
import importlib.util
import os
import platform
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from classifier_helpers import draw, each_estimator, exact, stochastic
from kernel_helpers import run_python
from scipy import sparse
from threaded_fits import FITS, outcomes, problems
from threaded_teams import assert_same_bits_in_teams, needs_openmp, run_in_teams
from threadpoolctl import threadpool_info, threadpool_limits

from fastlogit import LogisticRegression, SGDClassifier
from fastlogit.solvers.blas import single_threaded_blas

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run_script(code, threads=2, **environment):
    # Waiting threads sleep, since there may be more of them than cores.
    return run_python(
        "-c", code, OMP_NUM_THREADS=str(threads), OMP_WAIT_POLICY="passive", **environment
    )


@pytest.fixture(scope="module")
def serial():
    with threadpool_limits(1):
        return outcomes()


@needs_openmp
@pytest.mark.parametrize(("asked", "granted"), [(2, 2), (5, 5), (5, 3)])
def test_bits_do_not_depend_on_the_number_of_threads(serial, asked, granted):
    names = list(FITS) if asked == granted else ["tall", "tall SGD", "wide SGD"]
    code = f"from threaded_fits import outcomes; print(json.dumps(outcomes({names})))"
    limits = {"OMP_THREAD_LIMIT": str(granted), "OPENBLAS_NUM_THREADS": str(granted)}
    assert_same_bits_in_teams(run_in_teams(code, asked, **limits), serial)


AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from threaded_fits import FITS, outcome
from threadpoolctl import threadpool_info, threadpool_limits
with threadpool_limits(2, "blas"), ThreadPoolExecutor(8) as pool:
    limits = threadpool_info()
    print(json.dumps([dict(zip(FITS, pool.map(outcome, FITS))), threadpool_info() == limits]))
"""


@needs_openmp
def test_eight_python_threads_fit_and_predict_at_once(serial):
    found, limits_kept = run_in_teams(AT_ONCE, 2)
    assert_same_bits_in_teams(found, serial)
    assert limits_kept


@pytest.mark.parametrize("method", ["predict_proba", "partial_fit"])
def test_the_gil_is_released(method):
    X, y = problems()["tall"]
    model = stochastic().partial_fit(X, y, [False, True])
    arguments = (X, y) if method == "partial_fit" else (X,)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so the other thread runs only if this one lets go
    try:
        other.start()
        go.set()
        assert any(getattr(model, method)(*arguments) is not None and ran for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


FORK = """
import os, signal, warnings
from threaded_fits import outcomes
warnings.simplefilter("ignore", DeprecationWarning)
names = "tall", "wide SGD"
before = outcomes(names)
if (child := os.fork()) == 0:
    signal.alarm(120)
    os._exit(outcomes(names) != {name: (before[name][0], False) for name in names})
print(json.dumps([before, os.waitpid(child, 0)[1], outcomes(names)]))
"""


@posix
@needs_openmp
def test_a_child_forked_after_threads_have_run_can_fit(serial):
    before, child_status, after = run_in_teams(FORK, 2)
    assert_same_bits_in_teams(before, serial)
    assert_same_bits_in_teams(after, serial)
    assert child_status == 0


INTERRUPT = """
import os, signal, threading
import numpy as np
from fastlogit import LogisticRegressionCV, SGDClassifier
from threaded_fits import problems
from threadpoolctl import threadpool_info
X, y = problems()["tall"]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(120)
limits = threadpool_info()
for model in SGDClassifier(max_iter=10**9, tol=None), LogisticRegressionCV(Cs=10**5):
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        model.set_params(n_jobs=1).fit(X, y)
    except KeyboardInterrupt:
        print(hasattr(model, "coef_"), threadpool_info() == limits)
"""


@posix
def test_ctrl_c_ends_an_endless_fit_and_leaves_nothing_behind():
    assert run_script(INTERRUPT).split() == ["False", "True"] * 2


ONE_CPU = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
os.environ.pop("OMP_NUM_THREADS")
import fastlogit
print(fastlogit.show_config()["threads"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_one_cpu_gets_one_thread():
    assert run_script(ONE_CPU) == "1"


CAPPED = """
import os
from fastlogit import LogisticRegression, SGDClassifier
from threaded_fits import problems
X, y = problems()["tall"]
counts = [len(os.listdir("/proc/self/task"))]
for n_jobs in 1, 2:
    LogisticRegression(n_jobs=n_jobs).fit(X, y).predict(X)
    SGDClassifier(n_jobs=n_jobs, max_iter=1, tol=None).fit(X, y).partial_fit(X, y).predict(X)
    counts.append(len(os.listdir("/proc/self/task")))
print([count - counts[0] for count in counts[1:]])
"""


@needs_openmp
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_one_job_starts_no_threads_and_two_start_one():
    assert run_in_teams(CAPPED, 5) == [0, 1]


@each_estimator
def test_subnormal_numbers_survive_a_fit(make):
    make().fit(*draw())
    assert (np.array([1e-310]) * 1).view(np.int64)[0] != 0


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="has no AVX to lack")
def test_the_baseline_instruction_set_reaches_the_same_optimum():
    code = """
import fastlogit
from threaded_fits import FITS, problems
print(fastlogit.show_config()["isa"])
for name in "tall", "wide L1", "tall SGD":
    model, problem = FITS[name]
    print(model.fit(*problems()[problem]).loss_curve_[-1])
"""
    isa, *values = run_script(code, 1, FASTLOGIT_ISA="baseline").split()
    assert isa == "baseline"
    for name, value in zip(["tall", "wide L1", "tall SGD"], values, strict=True):
        model, problem = FITS[name]
        assert float(value) == pytest.approx(model.fit(*problems()[problem]).loss_curve_[-1], 2e-6)


@needs_openmp
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("imports", ["torch, threaded_fits", "threaded_fits, torch"])
def test_pytorch_changes_nothing(serial, imports):
    code = "torch.ones(10**6).sum(); print(json.dumps(threaded_fits.outcomes(['tall'])))"
    assert_same_bits_in_teams(run_in_teams(code, 2, imports), serial)


LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
sees_malloc = pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="needs glibc 2.33 or later")
LEAKED_BYTES = 16  # a call: half of the smallest chunk that malloc hands out
LEAKED_OBJECTS = 0.5


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            "arena", "ordblks", "smblks", "hblks", "hblkhd",
            "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost",
        )
    )  # fmt: skip


def malloc_bytes():
    """The bytes in use, in every thread's arena and in chunks that have their own mapping."""
    LIBC.mallinfo2.restype = MallocInfo
    info = LIBC.mallinfo2()
    return info.uordblks + info.hblkhd


def growth_per_call(function, measure, n_rounds=7, n_calls=60):
    """The median over some rounds: a leak grows in all of them, and a cache only as it fills."""
    levels = np.zeros(n_rounds + 1)
    for index in range(n_rounds + 1):
        for _ in range(n_calls):
            function()
        gc.collect()
        levels[index] = measure()
    return np.median(np.diff(levels)) / n_calls


SGD = partial(SGDClassifier, max_iter=1, tol=None, random_state=0)
TALL, WIDE = {"n_rows": 60, "n_cols": 3}, {"n_rows": 30, "n_cols": 600}
SPARSE = {"n_rows": 100, "n_cols": 20, "density": 0.1}
SMALL_FITS = {
    "L2": (LogisticRegression, TALL),
    "L1": (partial(LogisticRegression, "l1"), TALL),
    "unpenalised": (partial(LogisticRegression, C=np.inf), TALL),
    "multinomial": (LogisticRegression, TALL | {"scheme": "multinomial"}),
    "sparse": (LogisticRegression, SPARSE),
    "sparse L1": (partial(LogisticRegression, "l1"), SPARSE),
    "wide": (LogisticRegression, WIDE),
    "wide sparse": (LogisticRegression, {"n_rows": 300, "n_cols": 3000, "density": 0.003}),
    "SGD": (SGD, TALL),
    "sparse SGD": (SGD, SPARSE),
    "SGD in frequency buckets": (SGD, SPARSE | {"n_rows": 1100}),
}


def small_fit(name):
    """A function that fits a new model and predicts with it."""
    make, shape = SMALL_FITS[name]
    X, y = draw(**shape)
    X = sparse.csr_array(X) if "density" in shape else X
    return lambda: make().fit(X, y).predict(X)


@pytest.mark.parametrize("name", SMALL_FITS)
def test_fits_leak_no_objects(name):
    assert growth_per_call(small_fit(name), sys.getallocatedblocks) < LEAKED_OBJECTS


def test_a_leak_of_one_object_a_fit_is_seen():
    fit, kept = small_fit("L2"), []
    growth = growth_per_call(lambda: kept.append(float(fit().sum())), sys.getallocatedblocks)
    assert growth > LEAKED_OBJECTS or not sys.getallocatedblocks()  # PYTHONMALLOC can turn it off


@pytest.mark.resources
@sees_malloc
@pytest.mark.parametrize("name", SMALL_FITS)
def test_fits_leak_nothing_from_malloc(name):
    assert growth_per_call(small_fit(name), malloc_bytes) < LEAKED_BYTES


@pytest.mark.resources
@sees_malloc
def test_a_leak_of_one_byte_a_fit_from_malloc_is_seen():
    fit = small_fit("L2")
    assert growth_per_call(lambda: (fit(), LIBC.malloc(1)), malloc_bytes) > LEAKED_BYTES


@pytest.mark.parametrize("make", [exact, stochastic])
def test_a_fit_frees_its_arrays_without_the_cycle_collector(make):
    X, y = draw(n_rows=20_000)
    gc.disable()
    tracemalloc.start()
    try:
        make().fit(X, y, np.arange(20_000.0))
        before = tracemalloc.get_traced_memory()[0]
        make().fit(X, y, np.arange(20_000.0))
        assert tracemalloc.get_traced_memory()[0] - before < 20_000
    finally:
        tracemalloc.stop()
        gc.enable()


def blas_limits():
    """The limits of the BLAS libraries that have one for the whole process."""
    return {
        library["num_threads"]
        for library in threadpool_info()
        if library["internal_api"] == "openblas" and library["threading_layer"] == "pthreads"
    }


shared_blas = pytest.mark.skipif(not blas_limits(), reason="no BLAS here has a process-wide limit")


@shared_blas
def test_blas_is_held_until_the_last_of_overlapping_fits_ends():
    first, second = single_threaded_blas(), single_threaded_blas()
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        a.submit(first.__enter__).result()
        seen = [blas_limits()]
        b.submit(second.__enter__).result()
        a.submit(first.__exit__, None, None, None).result()
        seen.append(blas_limits())
        b.submit(second.__exit__, None, None, None).result()
        assert [*seen, blas_limits()] == [{1}, {1}, {3}]


@shared_blas
def test_a_fit_in_one_thread_leaves_others_free_to_set_limits():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(exact().fit, *draw()).result()
        with threadpool_limits(3, "blas"):
            assert blas_limits() == {3}


@shared_blas
def test_a_limit_that_the_user_lifts_during_a_fit_stays_lifted():
    with threadpool_limits(4, "blas"):
        inner = threadpool_limits(3, "blas")
        with single_threaded_blas():
            inner.restore_original_limits()
        assert blas_limits() == {4}


@shared_blas
def test_blas_is_restored_after_an_error():
    with threadpool_limits(3, "blas"):
        with pytest.raises(ValueError, match="NaN"):
            exact().fit([[np.nan], [1]], [0, 1])
        assert blas_limits() == {3}
