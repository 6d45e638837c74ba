"""The operations of a Hessian, against the matrix written out in NumPy."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax

from fastlogit.data.problems import label_targets
from fastlogit.data.reading import read_data
from fastlogit.data.requests import Position, Precision, Sampling, Standardisation

N, D = 613, 11
FORMS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "float32": np.float32,
    "CSR": sparse.csr_array,
    "Dask": lambda X: da.from_array(X, (250, -1)),
}
each_set_of_columns = pytest.mark.parametrize(
    "columns", [None, np.array([1, 4, 5, 10]), np.array([7])], ids=["all", "some", "one"]
)


class Case:
    """Some rows' Hessian at a point, and each row's own in its scores."""

    def __init__(self, form, k, subset):
        rng, n_classes = np.random.default_rng(0), max(2, k)
        X = np.float64(np.float32(rng.normal(size=(N, D)) * (rng.random((N, D)) < 0.6)))
        weights, self.k, self.sparse = rng.integers(4, size=N) / 2, k, form == "CSR"
        self.rows = read_data(FORMS[form](X), np.arange(N) % n_classes, weights).rows
        if subset:
            self.rows, X, weights = self.rows.with_weight(0), X[weights > 0], weights[weights > 0]
        point = rng.normal(size=(D + 1, k)) / 2
        self.position = Position(*label_targets(n_classes, False), point)
        self.A, self.weights = np.c_[X, np.ones(len(X))], weights
        self.proba = softmax(np.c_[np.zeros((len(X), n_classes - k)), self.A @ point], axis=1)
        proba = self.proba[:, -k:]
        self.curvature = (weights[:, None] * proba)[:, :, None] * (np.eye(k) - proba[:, None])
        self.rtol = 1e-6 if k == 1 else 1e-12  # a binary pass keeps its curvature in float32
        self.hessian = self.rows.hessian(Sampling(self.position))

    def matrix(self, A):
        square = np.einsum("ia,icd,ib->acbd", A, self.curvature, A, optimize=True)
        return square.reshape(A.shape[1] * self.k, -1)

    def coordinates(self, columns, float32=False):
        """With the rows in them. CSR centres only columns that every row stores."""
        X = self.A[:, :-1] if columns is None else self.A[:, columns]
        centre = np.linspace(-1, 2, X.shape[1]) * (not self.sparse)
        scale = np.linspace(0.5, 3, X.shape[1])
        return Standardisation(columns, centre, scale, float32), np.c_[X - centre, self.A[:, -1]]

    def assert_close(self, found, wanted, rtol=None):
        assert_allclose(found, wanted, rtol=0, atol=(rtol or self.rtol) * np.abs(wanted).max())


@pytest.fixture(
    scope="module",
    params=[(form, k, subset) for form in FORMS for k in (1, 3) for subset in (False, True)],
    ids=str,
)
def case(request):
    return Case(*request.param)


@each_set_of_columns
@pytest.mark.parametrize("float32", [False, True])
def test_gram(case, columns, float32):
    coordinates, A = case.coordinates(columns, float32 and not case.sparse)
    case.assert_close(case.hessian.gram(coordinates), case.matrix(A), 1e-5 * float32)


@each_set_of_columns
def test_the_triangle_is_a_root_of_the_gram_matrix(case, columns):
    coordinates = case.coordinates(columns)[0]
    upper = case.hessian.triangle(coordinates).upper
    assert not np.tril(upper, -1).any()
    case.assert_close(upper.T @ upper, case.hessian.gram(coordinates), 1e-12)


@pytest.mark.parametrize("n_directions", [1, 3])
def test_products(case, n_directions):
    directions = np.random.default_rng(1).normal(size=(n_directions, D + 1, case.k))
    products, squares, reaches, _ = case.hessian.product(np.hstack(directions))
    wanted = (directions.reshape(n_directions, -1) @ case.matrix(case.A)).reshape(directions.shape)
    case.assert_close(products, np.hstack(wanted))
    case.assert_close(squares, np.sum(wanted * directions, axis=(1, 2)))
    changes = (case.A @ directions)[:, case.weights > 0]
    if case.k > 1:
        changes -= np.sum(changes * case.proba[case.weights > 0], axis=2, keepdims=True)
    assert max(reaches) == pytest.approx(np.max(changes if case.k > 1 else abs(changes)), rel=1e-6)


def test_an_extended_product_has_all_the_digits_of_float64(case):
    position = Position(case.position.targets, case.position.point, Precision.EXTENDED)
    direction = np.random.default_rng(1).normal(size=(D + 1, case.k))
    total, square, reaches, _ = case.rows.hessian(Sampling(position)).extended_product(direction)
    wanted = (case.matrix(case.A) @ direction.ravel()).reshape(direction.shape)
    case.assert_close(total.rounded(N)[0], wanted, 1e-13)
    assert square == pytest.approx(np.vdot(wanted, direction), rel=1e-13)
    assert max(reaches) == pytest.approx(max(case.hessian.product(direction)[2]), rel=1e-6)


def test_an_unscaled_sample_has_part_of_the_curvature_in_every_direction(case):
    sample = case.rows.hessian(Sampling(case.position, 0.3, scaled=False))
    coordinates = Standardisation(None, np.zeros(D), np.ones(D))
    part, whole = sample.gram(coordinates), case.matrix(case.A)
    assert 0.2 < np.trace(part) / np.trace(whole) < 0.7
    assert np.linalg.eigvalsh(whole - part).min() > -1e-9
    direction = np.random.default_rng(1).normal(size=(D + 1, case.k))
    case.assert_close(sample.product(direction)[0].ravel(), part @ direction.ravel(), 1e-12)


def test_the_triangle_keeps_a_difference_that_the_gram_matrix_rounds_away():
    u, v = np.random.default_rng(0).normal(size=(2, N))
    rows = read_data(np.c_[u, u + 1e-10 * v], np.arange(N) % 2, None).rows
    hessian = rows.hessian(Sampling(Position(*label_targets(2, False), np.zeros((3, 1)))))
    upper = hessian.triangle(Standardisation(None, np.zeros(2), np.ones(2))).upper
    wanted = np.linalg.norm(v - u * (u @ v) / (u @ u)) / 2
    assert 1e10 * abs(upper[1, 1]) == pytest.approx(wanted, rel=1e-4)
