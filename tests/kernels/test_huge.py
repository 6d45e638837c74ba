"""More than 2^31 elements. Pages of np.zeros that are never written take no memory."""

import numpy as np
import pytest

import fastlogit as fl

N_ROWS, N_COLS = 2**16 + 1, 2**15


@pytest.fixture(scope="module")
def huge():
    """Zeros, except for the last three values."""
    X = np.zeros((N_ROWS, N_COLS), np.uint8)
    X[-1, -3:] = 1
    return X


def test_hamming_reaches_the_last_row(huge):
    zeros = np.zeros(huge.shape, np.uint8)
    assert fl.hamming_distance(huge, zeros) == 3
    counts = fl.hamming_distance(huge, zeros, axis=1)
    assert counts[-1] == counts.sum() == 3


def test_a_count_can_pass_two_to_the_31():
    a = np.full(2**28 + 1, 255, np.uint8)
    assert fl.hamming_distance(a, np.zeros(a.size, np.uint8), packed=True) == 2**31 + 8


def test_gradient_reaches_the_last_row(huge):
    loss, gradient, _ = fl.loss_and_grad(huge, np.zeros(N_ROWS), np.zeros(N_COLS))
    assert loss == pytest.approx(np.log(2), rel=1e-12)
    np.testing.assert_allclose(gradient, huge[-1] * 0.5 / N_ROWS)
