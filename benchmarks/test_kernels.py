"""Kernels against their fastest peers and the speed of memory."""

from functools import partial

import kernels
import limits
import numpy as np
import pytest
from bench import Bench
from inputs import FLOATS, normal, symbols, uniform

import fastlogit

SIZES = {"1e5": 10**5, "1e7": 10**7}
each_float = pytest.mark.parametrize("dtype", FLOATS)
each_size = pytest.mark.parametrize("size", SIZES)


def beyond_cache(size: str, limit: kernels.Calls) -> kernels.Calls:
    """In the cache a limit is no target, and its extra threads would disturb the next contender."""
    return {} if size == "1e5" else limit


@each_float
@each_size
def test_sigmoid(bench: Bench, size: str, dtype: str) -> None:
    x, case = normal(SIZES[size], dtype), f"sigmoid {size} {dtype}"
    in_cache = size == "1e5"
    bench.race(
        lambda: fastlogit.sigmoid(x), kernels.sigmoid(x) | beyond_cache(size, limits.copy(x))
    )
    if in_cache:
        bench.judge(case, 1.2, against="PyTorch", headline=dtype == "float32")
    else:
        bench.judge(case, of_limit=0.9)
    bench.judge(f"{case}, SciPy", 8, against="SciPy")


@each_float
@each_size
@pytest.mark.parametrize(
    ("name", "width"), [("log_sigmoid", 0), ("softmax", 10), ("softmax", 1000)]
)
def test_log_sigmoid_and_softmax(
    bench: Bench, name: str, width: int, size: str, dtype: str
) -> None:
    x = normal((SIZES[size] // width, width) if width else SIZES[size], dtype)
    case = f"{name} {size} {dtype}" + f", {width} classes" * bool(width)
    bench.race(
        partial(getattr(fastlogit, name), x),
        getattr(kernels, name)(x) | beyond_cache(size, limits.copy(x)),
    )
    bench.judge(case, 1.2, against="PyTorch")
    bench.judge(f"{case}, SciPy", 5, against="SciPy")


@each_float
@each_size
def test_cross_entropy_grad(bench: Bench, size: str, dtype: str) -> None:
    y, z = symbols(SIZES[size], dtype), normal(SIZES[size], dtype)
    peers = kernels.cross_entropy(y, z, gradient=True)
    bench.race(lambda: fastlogit.cross_entropy_grad(y, z), peers)
    case = f"cross_entropy_grad {size} {dtype}"
    bench.judge(case, 3, headline=(size, dtype) == ("1e5", "float32"))
    bench.judge(f"{case}, NumPy", 20, against="NumPy")


@each_float
@pytest.mark.parametrize("shape", ["1e6x16", "1e6x100", "1e5x1e3", "1e4x1e4"])
def test_loss_and_grad(bench: Bench, shape: str, dtype: str) -> None:
    n_rows, width = (int(float(size)) for size in shape.split("x"))
    X, y = normal((n_rows, width), dtype, 1.0), symbols(n_rows, dtype)
    coef = normal(width, dtype, width**-0.5)
    peers = kernels.loss_and_grad(X, y, coef) | limits.read(X)
    bench.race(lambda: fastlogit.loss_and_grad(X, y, coef), peers)
    headline = (shape, dtype) == ("1e6x100", "float32")
    bench.judge(f"loss_and_grad {shape} {dtype}", 3, of_limit=0.85, headline=headline)


@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "int64", *FLOATS])
@each_size
def test_hamming_distance(bench: Bench, size: str, dtype: str) -> None:
    a, b = (symbols(SIZES[size], dtype, seed=seed) for seed in (1, 2))
    peers = kernels.hamming_distance(a, b) | beyond_cache(size, limits.read(a, b))
    bench.race(lambda: fastlogit.hamming_distance(a, b), peers)
    bench.judge(f"hamming_distance {size} {dtype}", 3 if dtype == "bool" else 1.5)


@pytest.mark.parametrize("dtype", ["bool", "int64", *FLOATS])
@pytest.mark.parametrize("size", ["1e5", "1e6"])
def test_hamming_loss(bench: Bench, size: str, dtype: str) -> None:
    a, b = (symbols(int(float(size)), dtype, seed=seed) for seed in (1, 2))
    peers = kernels.hamming_loss(a, b) | kernels.hamming_distance(a, b)
    bench.race(lambda: fastlogit.hamming_loss(a, b), peers)
    bench.judge(f"hamming_loss {size} {dtype}", 100, against="scikit-learn")


def test_pairwise_hamming(bench: Bench) -> None:
    pytest.importorskip("faiss")
    A, B = (symbols((n_rows, 32), "uint8", 256, n_rows) for n_rows in (2_000, 20_000))
    peers = kernels.pairwise_hamming(A, B)
    bench.race(lambda: fastlogit.pairwise_hamming(A, B, packed=True), peers)
    bench.judge("pairwise_hamming 2,000 x 20,000 x 256 bits", 1.2, against="faiss")


def sixteen_values(dtype: str) -> dict[str, tuple[tuple, kernels.Calls]]:
    """Return each kernel's arguments and its peers."""
    y, z, p = symbols(16, dtype), normal(16, dtype), uniform(16, dtype)
    other, X, labels = y[::-1].copy(), z.reshape(4, 4), y.reshape(4, 4)
    pairs = {"NumPy": lambda: (labels[:, None] != labels).sum(axis=2)}
    fused = X, y[:4], z[:4]
    return {
        "sigmoid": ((z,), kernels.sigmoid(z)),
        "log_sigmoid": ((z,), kernels.log_sigmoid(z)),
        "softmax": ((z,), kernels.softmax(z)),
        "cross_entropy": ((y, z), kernels.cross_entropy(y, z)),
        "cross_entropy_grad": ((y, z), kernels.cross_entropy(y, z, gradient=True)),
        "loss_and_grad": (fused, kernels.loss_and_grad(*fused)),
        "absolute_error": ((y, p), kernels.absolute_error(y, p)),
        "hamming_distance": ((y, other), kernels.hamming_distance(y, other)),
        "hamming_loss": ((y, other), {"NumPy": lambda: np.mean(y != other)}),
        "pairwise_hamming": ((labels,), pairs),
    }


@each_float
@pytest.mark.parametrize("name", sixteen_values("float64"))
def test_sixteen_values(bench: Bench, name: str, dtype: str) -> None:
    arguments, peers = sixteen_values(dtype)[name]
    call = partial(getattr(fastlogit, name), *arguments)
    bench.race(call, {"NumPy": peers["NumPy"]}, batch=0.005, pause=0)
    bench.judge(f"{name} 16 values {dtype}", 1, against="NumPy")
