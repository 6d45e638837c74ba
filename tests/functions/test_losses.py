import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_helpers import (
    FLOATS,
    TASKS,
    assert_close,
    draw_labels,
    draw_weights,
    generators,
    layouts,
    lengths,
    plain_cross_entropy,
    plain_softmax,
)
from numpy.testing import assert_allclose, assert_array_equal

import fastlogit as fl

floats = pytest.mark.parametrize("dtype", FLOATS)
means = pytest.mark.parametrize("mean", [fl.cross_entropy, fl.absolute_error])


@floats
@pytest.mark.parametrize("axis", [0, 1, -1, None])
@given(rng=generators, n=lengths, k=st.integers(1, 70), layout=layouts)
def test_softmax_equals_numpy(dtype, axis, rng, n, k, layout):
    z = rng.normal(0, 5, [(n, k), (k, n), (2, k, n % 19 + 1)][rng.integers(3)]).astype(dtype)
    proba = fl.softmax(layout(z), axis=axis)
    assert proba.dtype == dtype
    assert_close(proba, plain_softmax(z, axis), dtype, scale=0)


@floats
@pytest.mark.parametrize("k", [3, 100])
def test_softmax_survives_extreme_scores(dtype, k):
    z = np.full((2, k), -np.inf, dtype)
    z[:, :2] = [-900, -901], [np.nan, 0]
    proba = fl.softmax(z)
    assert_allclose(proba[0], [0.7311, 0.2689] + [0] * (k - 2), rtol=2e-4)
    assert np.isnan(proba[1]).all()


def test_softmax_takes_scalars_and_empty_arrays():
    assert fl.softmax(3) == 1
    assert fl.softmax(np.empty((0, 3))).shape == (0, 3)


@floats
@pytest.mark.parametrize("task", TASKS)
@given(rng=generators, n=lengths, k=st.integers(2, 40), layout=layouts, weighted=st.booleans())
def test_cross_entropy_equals_numpy(dtype, task, rng, n, k, layout, weighted):
    y, shape = draw_labels(rng, task, n, k)
    z = rng.normal(0, 5, shape).astype(dtype)
    weights = layout(draw_weights(rng, n)) if weighted else None
    loss, gradient = fl.cross_entropy_grad(layout(y), layout(z), sample_weight=weights)
    expected = plain_cross_entropy(y, z, weights)
    assert (type(loss), gradient.dtype) == (float, dtype)
    assert loss == fl.cross_entropy(layout(y), layout(z), sample_weight=weights)
    assert_close(loss, expected[0], dtype)
    assert_close(gradient, expected[1], dtype, scale=1 / y.size)


@pytest.mark.parametrize("n", [1, 64, 67])
def test_confident_losses_are_accurate_and_mirror_each_other(n):
    loss, gradient = fl.cross_entropy_grad(np.ones(n), np.full(n, 45.0))
    mirrored = fl.cross_entropy_grad(np.zeros(n), np.full(n, -45.0))
    assert_allclose([loss, mirrored[0], -gradient.sum()], 2.8625185805493937e-20, rtol=1e-14)
    assert_array_equal(gradient, -mirrored[1])


@floats
@pytest.mark.parametrize(
    ("y", "z", "loss", "slope"),
    [
        (1, np.inf, 0, 0),
        (0, -np.inf, 0, 0),
        (1, -2500, 2500, -1),
        (0, np.inf, np.inf, 1),
        (1, np.nan, np.nan, np.nan),
    ],
)
@pytest.mark.parametrize("n", [1, 64])
def test_extreme_logits_give_the_limits(dtype, y, z, loss, slope, n):
    result = fl.cross_entropy_grad(np.full(n, y), np.full(n, z, dtype))
    assert_array_equal(result[0], loss)
    assert_array_equal(result[1], slope / n)


def test_error_of_a_sum_does_not_grow_with_its_length():
    y, z = np.zeros(20_000_000, bool), np.zeros(20_000_000, np.float32)
    assert_allclose(fl.cross_entropy(y, z), np.log(2), rtol=3e-7)
    assert_allclose(fl.absolute_error(y, np.broadcast_to(np.float32(0.1), y.shape)), 0.1, rtol=3e-7)


@floats
def test_gradient_bits_do_not_depend_on_position(dtype):
    for n in range(1, 68):
        assert len(set(fl.cross_entropy_grad(np.ones(n), np.full(n, 0.3, dtype))[1])) == 1


def test_labels_that_are_all_one_are_not_recoded():
    assert_allclose(fl.cross_entropy([1, 1], [2, 2]), np.log1p(np.exp(-2)))


@means
def test_columns_and_vectors_never_broadcast(mean):
    y, z = np.array([0, 1, 1]), np.array([0.1, 0.5, 0.7])
    assert mean(y[:, None], z) == mean(y, z[:, None]) == mean(y, z)
    assert mean(1, 0.5) == mean([1], [0.5])


@pytest.mark.parametrize("start", [0, 1, 2, 3000])
def test_out_may_overlap_the_logits(start):
    a = np.linspace(-4, 4, 6000)
    z, out = a[1:3000], a[start : start + 2999]
    y = np.arange(2999) % 2
    expected = fl.cross_entropy_grad(y, z.copy())
    loss, gradient = fl.cross_entropy_grad(y, z, out=out)
    assert gradient is out
    assert loss == expected[0]
    assert_array_equal(out, expected[1])


@floats
@given(rng=generators, n=lengths, layout=layouts, weighted=st.booleans())
def test_absolute_error_equals_numpy(dtype, rng, n, layout, weighted):
    y, proba = rng.random(n).round(rng.integers(2)), rng.random(n).astype(dtype)
    weights = draw_weights(rng, n) if weighted else None
    error = fl.absolute_error(layout(y), layout(proba), sample_weight=weights)
    assert_close(error, np.average(abs(proba - y), weights=weights), dtype)


@means
@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([0, 2], None, "2 at row 1"),
        ([-1, 1], None, "-1 at row 0"),
        ([0, np.nan], None, "NaN at row 1"),
        ([0, 1, 1], None, "shape"),
        (["a", "b"], None, "real"),
        ([0, 1], [1, -1], "negative"),
        ([0, 1], [0, 0], "zero"),
        ([0, 1], [1, np.inf], "infinity"),
        ([0, 1], [1, 1, 1], "shape"),
    ],
)
def test_bad_labels_and_weights_are_named(mean, y, weights, message):
    with pytest.raises(ValueError, match=message):
        mean(y, [0.5, 0.5], sample_weight=weights)


@means
def test_mean_of_nothing_is_refused(mean):
    with pytest.raises(ValueError, match="empty"):
        mean([], [])


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan])
def test_bad_class_indices_are_refused(label):
    with pytest.raises(ValueError, match="class indices"):
        fl.cross_entropy([0, label], np.zeros((2, 3)))
