import mpmath
import numpy as np
import pandas as pd
import pytest
from kernel_helpers import FLOATS, LAYOUTS
from numpy.testing import assert_array_equal

from fastlogit import log_sigmoid, sigmoid

both = pytest.mark.parametrize("ufunc", [sigmoid, log_sigmoid])
floats = pytest.mark.parametrize("dtype", FLOATS)


def worst_float32_error(ufunc, bits):
    """In ULP, over the finite floats among some bit patterns."""
    x = bits.astype(np.uint32).view(np.float32)
    x = x[np.isfinite(x)]
    exact = -np.logaddexp(0, -x.astype(float))
    exact = np.exp(exact) if ufunc is sigmoid else exact
    ulp = np.ldexp(1.0, np.frexp(np.maximum(abs(exact), 2.0**-126))[1] - 24)
    return np.max(abs(ufunc(x) - exact) / ulp, initial=0)


@both
def test_sampled_float32_is_within_3_ulp(ufunc):
    assert worst_float32_error(ufunc, np.arange(0, 2**32, 4099)) <= 3


@pytest.mark.slow
@both
def test_every_float32_is_within_3_ulp(ufunc):
    for first in range(0, 2**32, 2**20):
        assert worst_float32_error(ufunc, np.arange(first, first + 2**20)) <= 3, hex(first)


@both
def test_sampled_float64_is_within_3_ulp(ufunc):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [
            rng.uniform(0, 4, 1000),
            rng.uniform(0, 40, 1000),
            rng.uniform(0, 750, 500),
            rng.uniform(705, 746, 300),
            10 ** rng.uniform(-320, 3, 200),
        ]
    )
    x = np.concatenate([x, -x])
    with mpmath.workprec(120):
        for value, result in zip(x.tolist(), ufunc(x).tolist(), strict=True):
            e = mpmath.exp(-value)
            exact = 1 / (1 + e) if ufunc is sigmoid else -mpmath.log1p(e)
            assert abs(result - exact) <= 3 * float(np.spacing(abs(float(exact)))), value


def test_subnormal_results_are_kept():
    assert sigmoid(-720.0) == pytest.approx(2.0322308024e-313, rel=1e-10, abs=0)


@floats
def test_limits_are_exact_and_silent(dtype):
    top = np.finfo(dtype).max
    x = np.array([np.inf, -np.inf, np.nan, top, -top], dtype)
    with np.errstate(all="raise"):
        assert_array_equal(sigmoid(x), [1, 0, np.nan, 1, 0])
        assert_array_equal(log_sigmoid(x), [0, -np.inf, np.nan, 0, -top])


@both
@floats
@pytest.mark.parametrize("value", [-720, -95.5, -3.3, 0.1, 17.7])
def test_bits_do_not_depend_on_position(ufunc, dtype, value):
    for n in range(1, 68):
        assert ufunc(np.full(n, value, dtype)).tobytes() == ufunc(dtype(value)).tobytes() * n


@both
@floats
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0,), (1301,), (41, 19)])
def test_layout_does_not_matter(ufunc, dtype, layout, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    assert_array_equal(ufunc(LAYOUTS[layout](x)), ufunc(x), strict=True)


@both
@pytest.mark.parametrize("code", "?bBhiqQefdg")
def test_floats_keep_their_width_and_narrower_types_give_float64(ufunc, code):
    x = np.ones((), code)
    assert ufunc(x).dtype == np.dtype(code if code in "fg" else "d")
    assert ufunc(x).shape == ()


@both
@pytest.mark.parametrize("n", [100, 400_000])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(np.s_[:], np.s_[:], id="same"),
        pytest.param(np.s_[1:], np.s_[:-1], id="behind"),
        pytest.param(np.s_[:-1], np.s_[1:], id="ahead"),
        pytest.param(np.s_[::-1], np.s_[:], id="reversed"),
        pytest.param(np.s_[::2], np.s_[:], id="gathered"),
        pytest.param(np.s_[:], np.s_[::2], id="spread"),
        pytest.param(np.s_[::-2], np.s_[::-1], id="gathered backwards"),
    ],
)
def test_overlapping_out_acts_as_if_the_input_was_copied(ufunc, n, source, target):
    for _ in range(5):  # a race between threads does not show every time
        a = np.linspace(-5, 5, n)
        size = min(a[source].size, a[target].size)
        x, out = a[source][:size], a[target][:size]
        expected = ufunc(x.copy())
        assert_array_equal(ufunc(x, out=out), expected)


@both
def test_where_writes_only_the_masked_places(ufunc):
    x = np.random.default_rng(0).normal(size=(33, 21))
    out = ufunc(x, out=np.full(x.shape, 7.0), where=x > 0)
    assert_array_equal(out, np.where(x > 0, ufunc(x), 7))


def test_pandas_objects_keep_their_index():
    result = sigmoid(pd.Series([0.0], index=["a"]))
    pd.testing.assert_series_equal(result, pd.Series([0.5], index=["a"]))
