"""Frames, and X left as it is."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from classifier_helpers import assert_same, draw, each_estimator, exact, point, stochastic
from scipy import sparse

from fastlogit.data.tables import as_features

X, Y = draw(n_cols=2)
each_library = pytest.mark.parametrize("library", [pd, pl])


def frame(library, **more):
    return library.DataFrame({"u": X[:, 0], "v": X[:, 1], **more})


@each_estimator
@each_library
def test_a_frame_fits_as_its_values_and_its_order_is_checked(make, library):
    model = make().fit(frame(library), library.Series(Y))
    assert model.feature_names_in_.tolist() == ["u", "v"]
    np.testing.assert_allclose(point(model), point(make().fit(np.asfortranarray(X), Y)))
    with pytest.raises(ValueError, match=r"'v', 'u'"):
        model.predict(frame(library)[["v", "u"]])
    with pytest.raises(ValueError, match="- w"):
        model.predict(frame(library, w=Y))
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@each_library
@pytest.mark.parametrize("other", [np.float32, np.int8, bool])
def test_float32_frames_stay_float32(library, other):
    table = library.DataFrame({"u": np.float32(X[:, 0]), "v": Y.astype(other)})
    assert_same(as_features(table), np.float32(np.column_stack([X[:, 0], Y])))


@each_library
def test_large_integers_are_not_rounded_to_float32(library):
    table = library.DataFrame({"u": np.float32(X[:, 0]), "v": np.int32(Y + 2**30)})
    assert np.array_equal(as_features(table)[:, 1], Y + 2**30)


@pytest.mark.parametrize(
    ("library", "dtype"),
    [(pd, t) for t in ["Int64", "Float32", "boolean", "int32[pyarrow]", "category", object]]
    + [(pd, pd.SparseDtype(float, 0))]
    + [(pl, t) for t in [pl.Int64, pl.Float32, pl.Boolean, pl.Int128, pl.Decimal(5, 2)]],
    ids=str,
)
def test_nullable_columns_are_numbers_and_a_null_is_located(library, dtype):
    def column(values):
        return pd.Series(values, dtype=dtype) if library is pd else pl.Series(values).cast(dtype)

    values = [0, 1, 1, 0] * 50
    model = exact().fit(frame(library, w=column(values)), Y)
    np.testing.assert_allclose(point(model), point(exact().fit(np.column_stack([X, values]), Y)))
    values[17] = None
    for call in model.predict, lambda table: model.fit(table, Y):
        with pytest.raises(ValueError, match="NaN at row 17, column 'w'"):
            call(frame(library, w=column(values)))


def test_a_lazy_frame_is_refused():
    with pytest.raises(ValueError, match="collect"):
        exact().fit(frame(pl).lazy(), Y)


WORDS = ["red", "blue"] * 100
DAYS = np.datetime64("2020-01-01") + np.arange(200).astype("m8[D]")


@each_estimator
@pytest.mark.parametrize(
    ("library", "column"),
    [(pd, pd.Series(WORDS, dtype=dtype)) for dtype in (object, "string", "category")]
    + [(pd, pd.Series([None, *WORDS[1:]], dtype="string"))]
    + [(pl, pl.Series(WORDS, dtype=dtype)) for dtype in (pl.String, pl.Categorical)],
)
def test_a_text_column_is_named(make, library, column):
    with pytest.raises(ValueError, match=r"'colour'.*could not convert string.*OneHotEncoder"):
        make().fit(frame(library, colour=column), Y)


@pytest.mark.parametrize(
    ("library", "column"),
    [
        (pd, DAYS),
        (pd, DAYS - DAYS[0]),
        (pd, pd.Series(DAYS).dt.tz_localize("UTC")),
        (pd, DAYS.tolist()),
        (pl, DAYS),
        (pl, pl.Series(DAYS).cast(pl.Datetime)),
    ],
)
def test_a_date_column_is_named(library, column):
    with pytest.raises((TypeError, ValueError), match="'day'"):
        exact().fit(frame(library, day=column), Y)


@each_estimator
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["C", "F", "mapped", "csr", "pandas"])
def test_float_input_is_neither_copied_nor_changed(make, dtype, form, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((15_000, 100), dtype)
    y = values[:, 0] + rng.logistic(size=len(values)) > 0
    values = np.asarray(values, order="F" if form == "F" else "C")
    given = values
    if form == "mapped":
        np.save(tmp_path / "X.npy", values)
        given = values = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif form == "csr":
        given = sparse.csr_array(values)
        values = given.data
    elif form == "pandas":
        given = pd.DataFrame(values, copy=False)
    before = values.copy()
    model = make(**({"max_iter": 2, "tol": None} if make is stochastic else {}))
    tracemalloc.start()
    try:
        model.fit(given, y).predict_proba(given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes
    assert np.array_equal(values, before)
