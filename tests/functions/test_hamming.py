import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_helpers import draw_weights, generators, layouts, lengths
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import metrics

from fastlogit import hamming_distance, hamming_loss, pairwise_hamming

UNSIGNED = ["u1", "u2", "u4", "u8"]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8", "U2", "S1", "O"])
@given(rng=generators, n=st.integers(0, 40), d=st.integers(0, 70), layout=layouts)
def test_counts_equal_numpy(dtype, rng, n, d, layout):
    a, b = rng.integers(3, size=(2, n, d)).astype(dtype)
    A = a if dtype == "O" else layout(a)
    for axis in (None, 0, 1):
        assert_array_equal(hamming_distance(A, b, axis=axis), (a != b).sum(axis))
    assert_array_equal(
        pairwise_hamming(A, b[1:]), (a[:, None] != b[1:]).sum(2, np.int32), strict=True
    )
    assert_array_equal(pairwise_hamming(A), (a[:, None] != a).sum(2))


@pytest.mark.parametrize("dtype", UNSIGNED)
@given(rng=generators, n=st.integers(1, 140), d=st.integers(1, 40), layout=layouts)
def test_packed_counts_equal_numpy(dtype, rng, n, d, layout):
    a, b = rng.integers(np.iinfo(dtype).max, size=(2, n, d), dtype=dtype, endpoint=True)
    expected = np.bitwise_count(a[:, None] ^ b).sum(2)
    assert_array_equal(pairwise_hamming(layout(a), b, packed=True), expected)
    assert_array_equal(hamming_distance(layout(a), b, axis=1, packed=True), expected.diagonal())
    assert hamming_distance(layout(a), b, packed=True) == expected.trace()


@pytest.mark.parametrize("types", ["lq", "ql", "LQ", "bd", "?q", "qQ", "ef"])
def test_types_may_differ(types):
    a, b = np.array([[0, 1, 1]], types[0]), np.array([[1, 1, 0]], types[1])
    assert hamming_distance(a, b) == pairwise_hamming(a, b).item() == 2
    assert hamming_loss(a, b) == 2 / 3


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.int64([2**53]), np.int64([2**53 + 1]), 1),
        (np.float64([2**53]), np.int64([2**53 + 1]), 1),
        (np.array(["2020-01-01", "NaT"], "M8[D]"), np.array(["2020-01-01", "NaT"], "M8[ns]"), 1),
        (np.array(["NaT"], "m8[s]"), np.array(["NaT"], "m8[s]"), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 1),
        (np.float64([np.nan, 0.0]), np.float64([np.nan, -0.0]), 1),
        (np.uint8([4, 200, 0]).view(bool), np.uint8([1, 1, 0]).view(bool), 0),
    ],
)
def test_values_are_compared_exactly(a, b, expected):
    assert hamming_distance(a, b) == hamming_distance(a[::-1], b[::-1]) == expected
    assert_array_equal(pairwise_hamming(np.tile(a, (9, 1)), np.tile(b, (9, 1))), expected)


@pytest.mark.parametrize("n", [32, 2041, 100_003])
def test_tallies_do_not_overflow(n):
    a, b = np.zeros((1, n), np.uint8), np.full((1, n), 255, np.uint8)
    for packed, expected in (False, n), (True, 8 * n):
        assert hamming_distance(a, b, packed=packed) == expected
        assert pairwise_hamming(a, b, packed=packed).item() == expected


def test_texts_bytes_and_scalars_are_sequences():
    assert hamming_distance("na\u00efve\U0001f600", "naive!") == 2
    assert hamming_distance(b"ab\0", b"ac\0") == hamming_distance(1, 2) == 1
    assert hamming_distance("", "") == 0


@pytest.mark.parametrize("task", ["?", "i8", "f4", "U1", "multilabel", "sparse"])
@given(rng=generators, n=lengths, weighted=st.booleans())
def test_loss_equals_scikit_learns(task, rng, n, weighted):
    if task in ("multilabel", "sparse"):
        a, b = map(
            sparse.csr_array if task == "sparse" else np.asarray, rng.integers(2, size=(2, n, 5))
        )
    else:
        a, b = rng.integers(3, size=(2, n)).astype(task)
    weights = draw_weights(rng, n) if weighted else None
    expected = metrics.hamming_loss(a, b, sample_weight=weights)
    assert hamming_loss(a, b, sample_weight=weights) == pytest.approx(expected, rel=1e-12)


def test_a_column_never_broadcasts_against_a_vector():
    assert hamming_loss(np.array([[0], [1]]), np.array([0, 1])) == 0


@pytest.mark.parametrize(
    ("function", "a", "b", "message"),
    [
        (hamming_distance, [0, 1], [0], "length"),
        (hamming_distance, "ab", b"ab", "bytes"),
        (pairwise_hamming, [[0, pd.NA]], [[0, 1]], "missing"),
        (pairwise_hamming, [[0, 1]], [[0]], "length"),
        (hamming_loss, [0, 1], [0], "length"),
        (hamming_loss, np.ones(2), np.array([0.2, 1]), "probabilities"),
        (hamming_loss, np.ones(2), np.array([np.nan, 1]), "NaN"),
        (hamming_loss, ["0", "1"], [0, 1], "strings"),
        (hamming_loss, np.ones(0), np.ones(0), "empty"),
        (hamming_loss, np.ones((2, 2, 2)), np.ones((2, 2, 2)), "1-D or 2-D"),
    ],
)
def test_errors_name_their_cause(function, a, b, message):
    with pytest.raises(ValueError, match=message):
        function(a, b)
