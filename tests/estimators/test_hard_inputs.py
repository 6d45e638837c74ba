"""Inputs that broke other libraries."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from classifier_helpers import (
    T_X,
    T_Y,
    assert_optimal,
    assert_same,
    draw,
    each_estimator,
    each_scheme,
    exact,
    multi_class,
    point,
    stochastic,
    validated,
)
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from fastlogit import SGDClassifier

LN3 = np.log(3)


def unpenalised(make):
    """For T, whose halves are separable: so the one fold is all of it."""
    return make(C=np.inf, **({"cv": [(np.arange(8),) * 2]} if make is validated else {}))


def near(make, expected):
    """A gap of 1% allows SGD an error of about 0.05 in a probability."""
    return pytest.approx(expected, abs=0.05 if make is stochastic else 1e-7)


@each_estimator
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "X",
    [T_X, T_X * 1e6, T_X * 1e-6, T_X + 1.7e9, np.float32(T_X + 1e6)],
    ids=["plain", "large", "small", "timestamp", "float32-offset"],
)
def test_units_and_offsets_do_not_matter(make, form, X):
    proba = unpenalised(make).fit(form(X), T_Y).predict_proba(form(X))
    assert proba[[0, -1], 1] == near(make, [0.25, 0.75])


@each_estimator
@pytest.mark.parametrize("X", [T_X * 1e150, np.float32(T_X * 1e-25)], ids=["1e150", "1e-25"])
def test_extreme_scales_fit_or_are_refused(make, X):
    try:
        proba = unpenalised(make).fit(X, T_Y).predict_proba(X)
    except ValueError as error:
        message = str(error)
    else:
        assert proba[[0, -1], 1] == near(make, [0.25, 0.75])
        return
    assert "Rescale" in message


@each_estimator
def test_twin_columns_share_the_slope(make):
    model = unpenalised(make).fit(np.hstack([T_X, T_X]), T_Y)
    assert expit(model.coef_.sum()) == near(make, expit(2 * LN3))


@each_estimator
@pytest.mark.parametrize("value", [0, 7.3])
def test_a_constant_column_changes_nothing(make, value):
    X = np.column_stack([T_X, np.full(8, value)])
    assert unpenalised(make).fit(X, T_Y).predict_proba(X)[[0, -1], 1] == near(make, [0.25, 0.75])


@each_estimator
def test_separation_is_named_and_finite(make):
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = make(C=np.inf, max_iter=500).fit([[-3], [-1], [1], [3]], [0, 0, 1, 1])
    assert np.isfinite(point(model)).all()
    assert not model.converged_
    assert model.predict([[-1], [1]]).tolist() == [0, 1]


@each_estimator
def test_the_intercept_is_not_penalised(make):
    model = make(C=1e-12).fit(draw()[0], np.arange(200) % 10 > 0)
    assert expit(model.intercept_) == near(make, [0.9])


@each_estimator
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("class_weight", "intercept"), [(None, LN3), ("balanced", 0)])
def test_weights_alone_set_the_intercept(make, form, class_weight, intercept):
    model = make(
        class_weight=class_weight, **({"cv": [([0, 1],) * 2]} if make is validated else {})
    )
    model.fit(form(np.zeros((2, 1))), [0, 1], [1, 3])
    assert expit(model.intercept_) == near(make, [expit(intercept)])


@each_estimator
@each_scheme
def test_weights_drop_and_repeat_rows(make, scheme):
    X, y = draw(scheme)
    counts = np.arange(200) % 2 * 2
    repeated = exact(**multi_class(scheme)).fit(X.repeat(counts, 0), y.repeat(counts, 0))
    model = make(**multi_class(scheme)).fit(X, y, counts)
    assert_optimal(model, repeated, X, y, 1 / 200, weights=counts)


@each_estimator
def test_class_weights_multiply_sample_weights(make):
    X, y = draw("multinomial")
    weights = 1 + np.arange(200) % 3
    product = weights * np.array([5, 1, 0.5])[y]
    model = make(n_rows=product.sum(), class_weight={0: 5, 2: 0.5}).fit(X, y, weights)
    assert_optimal(model, exact().fit(X, y, product), X, y, 1 / product.sum(), weights=product)


@each_estimator
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scheme", ["binary", "multinomial"])
def test_rows_sorted_by_label_fit_as_well(make, form, scheme):
    X, y = draw(scheme, 20_000, 20, 0.2)
    order = np.argsort(y)
    model = make(n_rows=20_000).fit(form(X[order]), y[order])
    assert_optimal(model, exact().fit(X, y), X, y, 1 / 20_000)


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@each_estimator
@each_scheme
@pytest.mark.parametrize(
    "form", [np.asfortranarray, sparse.csr_matrix, sparse.csc_array, sparse.coo_array, wide_indices]
)
def test_every_form_of_the_data_has_the_same_optimum(make, scheme, form):
    X, y = draw(scheme, n_cols=20, density=0.2)
    model = make(**multi_class(scheme)).fit(form(X), y)
    assert_optimal(model, exact(**multi_class(scheme)).fit(X, y), X, y, 1 / 200)
    np.testing.assert_allclose(model.predict_proba(form(X)), model.predict_proba(X), rtol=1e-12)


def csr(values, indices, indptr):
    """Three columns, read-only, and unchecked by SciPy."""
    X = sparse.csr_array((len(indptr) - 1, 3))
    X.data, X.indices, X.indptr = np.float64(values), np.int32(indices), np.int32(indptr)
    for part in X.data, X.indices, X.indptr:
        part.flags.writeable = False
    return X


@each_estimator
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_duplicate_entries_add_up(make, penalty):
    values, indices = [1, 5, 3, 1, 2] * 4, [2, 0, 2, 1, 0] * 4
    X, y = csr(values, indices, [0, 3, 5, 8, 10, 13, 15, 18, 20]), np.array([1, 0] * 3 + [0, 1])
    dense = np.array([[5.0, 0, 4], [2, 1, 0]] * 4)
    model = make(n_rows=8, penalty=penalty).fit(X, y)
    assert_optimal(model, exact(penalty=penalty).fit(dense, y), dense, y, 1 / 8, penalty == "l1")
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(dense))
    assert (X.data.tolist(), X.indices.tolist()) == (values, indices)


@each_estimator
@pytest.mark.parametrize(
    ("indices", "indptr"),
    [
        ([0, 1, 2, 3], [0, 1, 2, 3, 4]),
        ([0, -1, 2, 1], [0, 1, 2, 3, 4]),
        ([0, 1, 2, 1], [0, 3, 1, 3, 4]),
        ([0, 1, 2, 1], [0, 1, 2, 3, 400]),
        ([0, 1, 2, 1], [0, 1, 10**9, 3, 4]),
        ([0, 1, 2, 1], [-5, 1, 2, 3, 4]),
    ],
)
def test_a_broken_csr_matrix_is_refused(make, indices, indptr):
    X, y = csr([1, 2, 3, 4], indices, indptr), [0, 1, 0, 1]
    model = make().fit(*draw(n_cols=3))
    calls = [lambda: model.fit(X, y), lambda: model.predict(X)]
    for call in calls + [lambda: model.partial_fit(X, y)] * (make is stochastic):
        with pytest.raises(ValueError, match=r"CSR|ind"):
            call()


def spoil(array, value):
    array = np.array(array, float)
    array[(17, 3)[: array.ndim]] = value
    return array


X, Y = draw()
ONES = np.ones(200)
BAD_FITS = {
    "NaN at row 17, column 3": (spoil(X, np.nan), Y),
    "infinity at row 17, column 3": (sparse.csr_array(spoil(X, -np.inf)), Y),
    "X contains NaN at row 17": (spoil(X, np.nan), Y, spoil(ONES, 0)),
    "y contains NaN at row 17": (X, spoil(Y, np.nan)),
    "y contains infinity at row 17": (X, spoil(Y, np.inf)),
    "y contains NaN.* at row 1": (X, ["a", None] * 100),
    "missing value at row 1": (X, pd.array([True, None] * 100)),
    "missing value at row 3": (X, pl.Series(["a", "b", "a", None] * 50)),
    "y contains 2.* at row 17, column 3": (X, spoil(np.ones((200, 4)), 2)),
    "y mixes": (X, ["a", 1] * 100),
    "Unknown label type": (X, pd.Series([[0], [0, 1]] * 100)),
    "y should be": (X, np.ones((200, 0))),
    "continuous": (X, X[:, 0]),
    "sample_weight contains NaN at row 17": (X, Y, spoil(ONES, np.nan)),
    "sample_weight contains infinity at row 17": (X, Y, spoil(ONES, np.inf)),
    "sample_weight contains the negative .* at row 17": (X, Y, spoil(ONES, -1)),
    "sample_weight is zero": (X, Y, 0 * ONES),
    "only one class": (X, ONES),
    "leave one class": (X, Y, Y),
    "0 sample": (X[:0], Y[:0]),
    "inconsistent": (X, Y[1:]),
}


@each_estimator
@pytest.mark.parametrize("message", BAD_FITS)
def test_bad_data_is_located_and_the_earlier_fit_survives(make, message):
    model = make().fit(X[:, :2], np.array(["no", "yes"])[Y])
    before = model.predict_proba(X[:, :2]), model.predict(X[:, :2])
    with pytest.raises(ValueError, match=message):
        model.fit(*BAD_FITS[message])
    assert_same(model.predict_proba(X[:, :2]), before[0])
    assert_same(model.predict(X[:, :2]), before[1])


@each_estimator
def test_prediction_locates_a_nan_even_under_a_zero_coefficient(make):
    model = make().fit(X, Y)
    model.coef_[0, 3] = 0
    with pytest.raises(ValueError, match="NaN at row 17, column 3"):
        model.predict(spoil(X, np.nan))


@each_estimator
def test_weights_whose_product_overflows_are_refused(make):
    with pytest.raises(ValueError, match="Rescale"):
        make(class_weight={0: 1e300}).fit(X, Y, ONES * 1e300)


LABELS = {
    "strings": lambda y: np.array(["ham", "spam"])[y],
    "list": lambda y: [["ham", "spam"][i] for i in y],
    "bytes": lambda y: np.array([b"ham", b"spam"])[y],
    "string-dtype": lambda y: np.array(["ham", "spam"], np.dtypes.StringDType())[y],
    "signs": lambda y: 2 * y - 1,
    "floats": lambda y: np.float32(y + 4),
    "bools": lambda y: y == 1,
    "beyond-2^53": lambda y: y + 2**62,
    "beyond-2^64": lambda y: np.array([2**70, 2**70 + 1])[y],
    "fractions": lambda y: np.array([Fraction(1), Fraction(2)])[y],
    "big-endian": lambda y: y.astype(">i4"),
    "dates": lambda y: np.datetime64("2020-01-01", "ns") + y.astype("timedelta64[ns]"),
    "nullable": lambda y: pd.Series(y == 1, dtype="boolean"),
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(y + 1, ["unused", "a", "b"])),
    "polars": lambda y: pl.Series(np.array(["ham", "spam"])[y], dtype=pl.Categorical),
}


@each_estimator
@pytest.mark.parametrize("n_rows", [12, 1500])
@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_give_the_same_fit_and_come_back(make, kind, n_rows):
    X, y = draw(n_rows=n_rows)
    plain, model = make().fit(X, y), make().fit(X, LABELS[kind](y))
    assert_same(point(model), point(plain))
    assert model.predict(X).tolist() == np.asarray(LABELS[kind](plain.predict(X))).tolist()


@each_estimator
def test_a_column_of_labels_warns_at_the_caller(make):
    with pytest.warns(DataConversionWarning) as caught:
        model = make().fit(X, Y[:, None])
    assert caught[0].filename == __file__
    assert_same(point(model), point(make().fit(X, Y)))


@pytest.mark.parametrize("learning_rate", ["auto", "constant"])
def test_millions_of_steps_under_a_strong_penalty_leave_no_subnormals(learning_rate):
    rng = np.random.default_rng(0)
    columns = np.r_[2, rng.integers(2, size=199_999)]  # the third column is met once an epoch
    X = sparse.csr_array((np.ones(200_000), columns, np.arange(200_001)), shape=(200_000, 40))
    model = SGDClassifier(alpha=10, learning_rate=learning_rate, batch_size=1, shuffle=False)
    model.set_params(tol=None, max_iter=10).fit(X, columns == 1)
    sizes = np.abs(model.coef_[0])
    assert np.all((sizes == 0) | (sizes >= np.finfo(float).tiny))
    assert model.coef_[0, 0] < 0 < model.coef_[0, 1] < 0.1
