"""summary, against published tables and a plain NumPy reference."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastlogit import LogisticRegression


def sample(n=300, d=3, k=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ np.cos(np.arange(d * k)).reshape(d, k) / d**0.5
    return X, np.argmax(scores + rng.gumbel(size=(n, k)), axis=1)


def fit(X, y, weights=None, **parameters):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression(C=np.inf, **parameters).fit(X, y, weights)


def summary(X, y, weights=None, **parameters):
    return fit(X, y, weights, **parameters).summary(X, y, weights)


def std_err(design, coef):
    p = expit(design @ coef)
    R = np.linalg.qr(design * np.sqrt(p * (1 - p))[:, None], mode="r")
    return np.linalg.norm(np.linalg.inv(R), axis=1)


def test_heart_disease_table(data):
    frame = pd.read_csv(data / "saheart.csv").assign(famhist=lambda f: f.famhist == "Present")
    names = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    table = summary(frame[names], frame.chd)
    coef = [-4.1295997, 0.0057607, 0.0795256, 0.1847793, 0.9391855, -0.0345434, 6.065e-4, 0.0425412]
    errors = [0.9641558, 0.0056326, 0.026215, 0.0574115, 0.2248691, 0.0291053, 0.004455, 0.0101749]
    assert table.names == ["intercept", *names]
    assert table.coef.round(7).tolist() == coef
    assert_allclose(table.std_err, errors, rtol=1e-4)  # R's come from its last but one iterate


def test_admissions_table(data):
    frame = pd.read_csv(data / "ucla_admissions.csv")
    X = pd.get_dummies(frame.drop(columns="admit"), columns=["rank"], drop_first=True)
    table = summary(X, frame.admit)
    coef = [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464]
    errors = [1.139951, 0.001094, 0.331819, 0.316490, 0.345306, 0.417832]
    assert table.coef.round(6).tolist() == coef
    assert_allclose(table.std_err, errors, rtol=1e-4)
    assert (round(table.deviance, 2), round(table.aic, 2)) == (458.52, 470.52)


def test_two_by_two_table_has_its_closed_form():
    table = summary([[0], [0], [1], [1]], [0, 1, 0, 1], [3, 1, 1, 3])
    slope, error = 2 * np.log(3), np.sqrt(8 / 3)
    assert_allclose([table.odds_ratio[1], table.z[1]], [9, slope / error], rtol=1e-6)
    assert_allclose(table.conf_int[1], slope + 1.959964 * error * np.array([-1, 1]), rtol=1e-6)
    assert_allclose(table.p_value[1], 0.178457, rtol=1e-5)
    assert_allclose(table.aic, 4 - 4 * np.log(0.25 * 0.75**3))


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_errors_match_the_reference(form, fit_intercept):
    X, y = sample()
    X[X[:, 0] < 0, 0] = 0
    X[:, 1] += 50
    table = summary(form(X), y, fit_intercept=fit_intercept)
    design = np.column_stack([np.ones(len(X))] * fit_intercept + [X])
    assert len(table.names) == design.shape[1]
    assert_allclose(table.std_err, std_err(design, table.coef), rtol=1e-5)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_offsets_and_scales_leave_z_alone(form):
    X, y = sample()
    moved = X * [1, 1e-30, 1e30] + [1.7e9, 1e-24, 0]
    assert_allclose(summary(form(moved), y).z[1:], summary(X, y).z[1:], rtol=1e-4)


def test_a_column_of_ones_is_an_intercept():
    X, y = sample()
    X[:, 0] += 1e4
    own = summary(np.column_stack([np.ones(len(X)), X]), y, fit_intercept=False)
    assert_allclose(own.std_err, summary(X, y).std_err, rtol=1e-5)


def test_an_outlier_is_not_separation():
    X, y = sample()
    clean = summary(X[1:], y[1:])
    X[0, 0] = 1e7 * np.sign(clean.coef[1]) * (2 * y[0] - 1)
    assert_allclose(summary(X, y).std_err, clean.std_err, rtol=1e-4)


@pytest.mark.parametrize("k", [2, 3])
def test_weights_count_as_rows(k):
    X, y = sample(k=k)
    counts = np.arange(len(y)) % 4
    weighted, repeated = summary(X, y, counts), summary(X.repeat(counts, 0), y.repeat(counts))
    for name in ("coef", "std_err", "aic", "n_obs"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_multinomial_compares_with_the_first_class(fit_intercept):
    X, y = sample(k=3)
    table = summary(X, np.array(list("abc"))[y], fit_intercept=fit_intercept)
    design = np.column_stack([np.ones(len(X))] * fit_intercept + [X])
    proba = softmax(np.column_stack([np.zeros(len(X)), design @ table.coef.T]), axis=1)
    hessian = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x))
        for p, x in zip(proba[:, 1:], design, strict=True)
    )
    assert table.outcomes == ["b against a", "c against a"]
    assert_allclose(table.std_err.ravel(), np.sqrt(np.linalg.inv(hessian).diagonal()))
    assert_allclose(table.aic, 2 * len(hessian) - 2 * np.log(proba[np.arange(len(y)), y]).sum())


@pytest.mark.parametrize("multilabel", [False, True])
def test_independent_problems_have_their_own_tables(multilabel):
    X, y = sample(k=3)
    table = summary(X, np.eye(3)[y] if multilabel else y, multi_class="ovr")
    for label in range(3):
        alone = summary(X, y == label)
        assert_allclose(table.conf_int[label], alone.conf_int, rtol=1e-6)
        assert_allclose(table.aic[label], alone.aic)
    assert str(table).count("AIC") == table._repr_html_().count("<table>") == 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_default_fit_is_accepted_without_copying_X(dtype):
    X, y = sample(40_000, 50)
    X = X.astype(dtype)
    model = fit(X, y)
    tracemalloc.start()
    model.summary(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes * 0.75  # vectors of rows, and each chunk's Gram matrix


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "unpenalised.*C=np.inf"),
        ({"penalty": "l1"}, "unpenalised"),
        ({"penalty": None, "class_weight": "balanced"}, "class_weight=None"),
    ],
)
def test_fits_with_no_valid_errors_are_refused(parameters, message):
    X, y = sample()
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**parameters).fit(X, y).summary(X, y)


def test_unfitted_and_unfinished_fits_are_refused():
    X, y = sample()
    with pytest.raises(NotFittedError):
        LogisticRegression(C=np.inf).summary(X, y)
    with pytest.raises(ValueError, match="did not converge"):
        summary(X, X[:, 0] + y > 0.5, max_iter=1)


def test_other_data_is_refused_but_other_order_is_not():
    X, y = sample()
    model = fit(X, y)
    others = [sample(seed=1), (X[1:], y[1:]), (X, y + 1), (X[:, ::-1], y), (X, y, np.full(300, 2))]
    for other in others:
        with pytest.raises(ValueError, match="not fitted to this data"):
            model.summary(*other)
    assert_allclose(model.summary(X[::-1], y[::-1]).z, model.summary(X, y).z)
    with pytest.raises(ValueError, match="not fitted to this data"):
        LogisticRegression(C=0.1).fit(X, y).set_params(C=np.inf).summary(X, y)
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5"):
        model.summary(X, y)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_collinear_columns_are_named(k, form):
    X, y = sample(k=k)
    for extra, names in [
        (X[:, 0] * 1e6 - X[:, 2], "'x0'.*'x3'"),
        (X[:, 0] + X[:, 2] + 7, "'x0', 'x2', 'x3'"),
        (np.full(300, 0.1), "'x3'"),
        (np.zeros(300), "'x3'"),
        (np.eye(2)[np.arange(300) % 2], "'x3', 'x4'"),
    ]:
        with pytest.raises(ValueError, match=rf"\[{names}\] are collinear"):
            summary(form(np.column_stack([X, extra])), y)


@pytest.mark.parametrize(("n", "k"), [(300, 2), (300, 3), (30_000, 2)])
def test_separating_columns_are_named(n, k):
    X, y = sample(n, k=k)
    rare = np.isin(np.arange(n), np.flatnonzero(y == 1)[:2])
    for column in (rare, (y == 1) + X[:, 0] ** 2 / 100):
        with pytest.raises(ValueError, match=r"separation: columns \['leak'\]"):
            summary(pd.DataFrame(X, columns=list("abc")).assign(leak=column), y)


@pytest.mark.parametrize("k", [2, 3])
def test_separation_is_found_where_the_solver_stopped_short_of_it(k):
    X, y = sample(3000, k=k)
    X = np.column_stack([X, np.arange(3000) == np.argmax(y == 1)])
    base, model = fit(X[:, :3], y), LogisticRegression(C=np.inf, tol=1e-3)
    model.coef_ = np.column_stack([base.coef_, [6] if k == 2 else [0, 6, 0]])
    model.intercept_, model.classes_, model.converged_ = base.intercept_, base.classes_, True
    with pytest.raises(ValueError, match=r"separation: columns \['x3'\]"):
        model.summary(X, y)


def test_names_are_escaped():
    X, y = sample()
    frame = pd.DataFrame(X, columns=["<script>", "a&b", "two\nlines\x1b"])
    table = summary(frame, np.array(["<i>", "<b>"])[y])
    html = table._repr_html_()
    assert "&lt;script&gt;" in html
    assert not any(raw in html for raw in ("<script>", "a&b", "<i>", "<b>"))
    assert len(str(table).splitlines()) == 6
    assert r"two\nlines\x1b" in str(table)
