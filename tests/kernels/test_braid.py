"""Long passes visit rows out of order, and give each row's results back in its own place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlogit._kernels.arrays import Matrix, NotFinite, Problems
from fastlogit._kernels.passes import Link, evaluate, predict


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def model(request):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((70_003, 37), request.param)[:, :33]
    return X, rng.normal(size=(1, 33)) / 6, np.array([0.5])


@pytest.mark.parametrize("link", [Link.SCORES, Link.BINARY])
def test_predictions_have_the_bits_of_short_calls(model, link):
    X, *line = model
    parts = [predict(Matrix(part), *line, link) for part in np.array_split(X, 20)]
    assert_array_equal(predict(Matrix(X), *line, link), np.concatenate(parts))


def test_the_last_row_is_checked(model):
    X, *line = model
    X = X.copy()
    X[-1, -1] = np.nan
    with pytest.raises(NotFinite):
        predict(Matrix(X), *line, Link.BINARY)


def test_labels_weights_and_curvatures_stay_with_their_rows(model):
    X, coef, intercept = model
    rng = np.random.default_rng(1)
    y, weights, curvature = rng.random(len(X)) < 0.5, rng.random(len(X)), np.empty(len(X), "f")
    problems = Problems([(1, y, -1, weights, 1.0, (curvature, None))], Matrix(X))
    sums, gradient = evaluate(Matrix(X), problems, coef, intercept, False)
    logits = X @ coef[0] + intercept
    proba = 1 / (1 + np.exp(-logits))
    assert_allclose(sums[0, 0], weights @ (np.logaddexp(0, logits) - y * logits))
    assert_allclose(gradient[:-1, 0], weights * (proba - y) @ X)
    assert_allclose(curvature, weights * proba * (1 - proba), rtol=1e-6)
