from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastlogit import best_threshold

Y = np.array([0, 0, 1, 0, 1, 1])
PROBA = np.array([1, 2, 3, 4, 5, 6]) / 8
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def exact_cost(y, predicted, weights, costs):
    rows = zip(y, predicted, weights, strict=True)
    return sum(Fraction(costs[label]) * weight for label, guess, weight in rows if label != guess)


@pytest.mark.parametrize("width", [16, 32, 64])
@seeded
@given(data=st.data(), costs=st.sampled_from([(1, 1), (1, 5), (2.5, 0.25), (0, 1), (1, 0)]))
def test_no_cut_is_cheaper(width, data, costs):
    score = st.floats(width=width, allow_nan=False, allow_infinity=False) | st.sampled_from(
        [0.0, -0.0, 0.5, 1.0]
    )
    row = st.tuples(st.integers(0, 1), score, st.integers(0, 4))
    y, scores, weights = zip(*data.draw(st.lists(row, min_size=1, max_size=12)), strict=True)
    scores = np.array(scores, dtype=f"float{width}")
    weighted = any(weights) and data.draw(st.booleans())
    cut = best_threshold(y, scores, sample_weight=weights if weighted else None, costs=costs)
    weights = weights if weighted else [1] * len(y)
    least = min(exact_cost(y, scores > t, weights, costs) for t in [-np.inf, *scores])
    assert exact_cost(y, scores > cut, weights, costs) == least
    assert np.array_equal(scores > cut, scores.astype(float) > cut)


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.integers(0, 3)), max_size=20))
def test_weights_repeat_and_drop_rows_in_any_order(rows):
    y, scores, weights = np.array([*rows, (1, 5, 1)]).T
    repeated = best_threshold(y.repeat(weights)[::-1], scores.repeat(weights)[::-1])
    assert best_threshold(y, scores, sample_weight=weights) == repeated


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("start", [0.0, 0.3, 1.0, -0.3])
def test_neighbouring_floats_are_separated(dtype, start):
    low = dtype(start)
    for _ in range(3):
        scores = np.array([low, np.nextafter(low, dtype(2))])
        cut = best_threshold([0, 1], scores)
        assert (scores > cut).tolist() == (scores.astype(float) > cut).tolist() == [False, True]
        low = scores[1]


@pytest.mark.parametrize(
    ("y", "scores", "cut"),
    [
        (Y, PROBA, 2.5 / 8),
        ([1, 1], [0.2, 0.7], 0.0),
        ([1, 1], [0.0, 0.7], -np.inf),
        ([0, 0], [0.2, 0.7], 1.0),
        ([-1, -1], [-3, 4], 4.0),
        ([1, 0, 0], [0.5, 0.5, 0.5], 1.0),
    ],
)
def test_the_cut_is_the_documented_float(y, scores, cut):
    found = best_threshold(y, scores)
    assert type(found) is float
    assert found == cut


def test_small_costs_count_beside_huge_ones():
    assert best_threshold(Y, PROBA, costs=(1e30, 1)) == 4.5 / 8
    assert best_threshold(Y, PROBA, costs=(1, 1e30)) == 2.5 / 8


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i8"])
def test_weights_do_not_add_up_in_their_own_type(dtype):
    scores = np.arange(5000)
    weights = np.full(5000, 1, dtype=dtype)
    assert best_threshold(scores > 2500, scores, sample_weight=weights) == 2500.5


@pytest.mark.parametrize(
    "y",
    [
        Y.astype(bool),
        (Y * 200).astype(np.uint8).view(bool),
        Y.astype(">f4"),
        2 * Y - 1,
        Y + 1,
        Y[:, None],
        np.where(Y, "spam", "ham"),
        np.where(Y, b"spam", b"ham"),
        pd.Series(np.where(Y, "spam", "ham"), dtype="category"),
        pd.Series(Y, dtype="boolean"),
        pl.Series(np.where(Y, "spam", "ham")),
    ],
)
def test_the_greater_label_is_positive(y):
    assert best_threshold(y, PROBA) == best_threshold(Y, PROBA[:, None].astype(">f8")) == 2.5 / 8


def test_pos_label_names_the_positive_label():
    assert best_threshold(np.where(Y, "a", "b"), PROBA, pos_label="a") == 2.5 / 8
    assert best_threshold(Y == 0, PROBA, pos_label=False) == 2.5 / 8
    assert best_threshold(["ham"], [0.5], pos_label="spam") == 1
    assert best_threshold(["spam"], [0.5], pos_label="spam") == 0


@pytest.mark.parametrize("container", [np.asfortranarray, pd.DataFrame, sparse.csr_array])
def test_each_label_gets_its_own_cut(container):
    rng = np.random.default_rng(0)
    proba = rng.random((50, 4), dtype=np.float32)
    y = (rng.random((50, 4)) < proba * [1, 1, 0, 1e9]).astype(int)
    options = {"sample_weight": rng.integers(0, 3, 50), "costs": (1, 2)}
    cuts = best_threshold(container(y), proba, **options)
    assert cuts.dtype == np.float32
    assert cuts.tolist() == [best_threshold(y[:, j], proba[:, j], **options) for j in range(4)]


def test_arguments_are_not_written_to():
    arrays = Y.astype(bool), PROBA[::-1].copy(), np.full(6, 2.0)
    for array in arrays:
        array.flags.writeable = False
    assert best_threshold(*arrays[:2], sample_weight=arrays[2], costs=(2, 3)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [], "proba": []}, "non-empty"),
        ({"y": 1, "proba": 0.5}, "shape"),
        ({"proba": [0.1, 0.2]}, r"\(3,\) and \(2,\)"),
        ({"proba": np.ones((3, 2))}, r"proba\[:, 1\]"),
        ({"proba": [0.1, np.nan, 0.3]}, "finite.*nan"),
        ({"proba": [0.1, -np.inf, 0.3]}, "finite.*-inf"),
        ({"proba": ["0", "1", "1"]}, "real numbers"),
        ({"proba": [0, 1j, 1]}, "real numbers"),
        ({"y": [0, 1, 2]}, "two labels.*0, 1, 2"),
        ({"y": [1, np.nan, 1]}, "missing.*nan"),
        ({"y": [np.nan] * 3}, "missing.*nan"),
        ({"y": ["a", None, "a"]}, "missing.*None"),
        ({"y": pd.array([True, None, False])}, "missing.*<NA>"),
        ({"y": ["a"] * 3}, "pos_label"),
        ({"pos_label": 2}, r"\[0, 1\].*2"),
        ({"y": [1, 1, 1], "pos_label": "1"}, "pos_label"),
        ({"sample_weight": [1, -1, 1]}, "weight"),
        *[
            ({"costs": costs}, "costs must")
            for costs in [1, (1, 2, 3), (-1, 2), (0, 0), (1, np.nan), (np.inf, 1), "12"]
        ],
    ],
)
def test_errors_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        best_threshold(**{"y": [0, 1, 1], "proba": [0.1, 0.2, 0.3], **change})
