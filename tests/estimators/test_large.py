"""Memory maps and narrow types are read in place."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlogit import LogisticRegression, SGDClassifier

MODELS = [LogisticRegression(tol=1e-10), SGDClassifier(max_iter=3, tol=None, random_state=0)]
each_model = pytest.mark.parametrize("model", MODELS, ids=["exact", "sgd"])


def table(dtype, n_rows, n_cols):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2 if dtype is bool else 10, (n_rows, n_cols), np.uint8).astype(dtype)
    return X, 1.0 * X[:, 0] - X[:, 1] + 2 * rng.logistic(size=n_rows) > 0


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@each_model
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float16])
def test_narrow_types_give_the_model_of_floats(model, dtype):
    X, y = table(dtype, 3000, 7)
    wanted = model.fit(X.astype(np.float64), y).predict_proba(X.astype(np.float64))
    assert_allclose(model.fit(X, y).predict_proba(X), wanted, atol=1e-4)


@each_model
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memory_map_gives_the_model_of_an_array(model, order, tmp_path):
    X, y = table(np.float32, 50_000, 7)
    wanted = model.fit(X, y).predict_proba(X)
    X = mapped(np.asarray(X, order=order), tmp_path)
    tolerance = 0.02 if isinstance(model, SGDClassifier) else 1e-5  # SGD shuffles in longer runs
    assert_allclose(model.fit(X, y).predict_proba(X), wanted, atol=tolerance)


@each_model
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32])
def test_x_is_never_converted_whole(model, dtype, tmp_path):
    X, y = table(dtype, 100_000, 128)
    X = mapped(X, tmp_path)
    tracemalloc.start()
    try:
        model.fit(X, y).predict_proba(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.size * 0.6


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file with holes")
def test_a_row_past_2_to_the_31_elements_is_scored_right(tmp_path):
    shape = 2**21 + 2, 1024
    whole = np.memmap(tmp_path / "X", np.uint8, "w+", shape=shape)
    whole[-1] = np.arange(1024) % 251
    model = LogisticRegression()
    model.coef_, model.intercept_ = np.linspace(-1, 2, 1024)[None], np.array([0.5])
    model.classes_ = np.array([0, 1])
    scores = model.decision_function(whole)
    assert scores[-1] == pytest.approx(whole[-1] @ model.coef_[0] + 0.5)
    assert np.all(scores[:-1] == 0.5)


FIT_AND_WATCH = """
import re, sys, threading, time
from pathlib import Path
import numpy as np
from fastlogit import LogisticRegression, SGDClassifier

def watch():
    while True:
        status = Path("/proc/self/status").read_text()
        sizes.append(int(re.search(r"RssAnon:\\s*(\\d+)", status)[1]))
        time.sleep(0.002)

sizes = []
threading.Thread(target=watch, daemon=True).start()
X, y = np.memmap(sys.argv[1], np.float32, "r").reshape(-1, 100), np.load(sys.argv[2])
for model in LogisticRegression(), SGDClassifier(max_iter=2, tol=None):
    sizes.clear()
    print(model.fit(X, y).coef_[0, 0], max(sizes) * 1024 / 1e6)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_4_gb_fit_takes_under_400_mb(tmp_path):
    rng = np.random.default_rng(0)
    block, files = (
        rng.standard_normal((100_000, 100), np.float32),
        (tmp_path / "X", tmp_path / "y.npy"),
    )
    try:
        with files[0].open("wb") as file:
            for _ in range(100):
                block.tofile(file)
        np.save(files[1], np.tile(block[:, 0], 100) + rng.logistic(size=10**7) > 0)
        output = subprocess.check_output([sys.executable, "-c", FIT_AND_WATCH, *files], text=True)
    finally:
        files[0].unlink()
    print(output)
    slopes, megabytes = np.loadtxt(output.splitlines()).T
    assert_allclose(slopes, 1, atol=0.02)
    assert megabytes.max() < 400
