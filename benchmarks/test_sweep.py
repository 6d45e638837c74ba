"""Every public call beside its peer, on shapes and forms that nothing was tuned for.

Estimators meet scikit-learn's with default settings, so its fits may stop at a wider gap.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import kernels
import numpy as np
import pytest
from bench import Bench
from inputs import FLOATS, normal, problem, stored_as, symbols, uniform
from sklearn import linear_model, metrics
from timing import Call

import fastlogit

VALUES = {"tiny": 300, "middling": 60_000, "large": 2_000_000}
WIDTHS = [1, 3, 17, 130, 1001]
LAYOUTS = ["fortran", "strided"]
STORAGE = [*LAYOUTS, "csr", "csc", "pandas", "polars"]
FITS = [*STORAGE, "weights", "strings", "classes"]


class Case(NamedTuple):
    size: str
    width: int
    dtype: str
    form: str

    def __str__(self) -> str:
        return f"{self.size}-{self.width}-{self.dtype}-{self.form}"

    @property
    def n_rows(self) -> int:
        return max(VALUES[self.size] // self.width, 40)

    @property
    def n_classes(self) -> int:
        return 5 if self.form == "classes" else 2

    @property
    def weight(self) -> np.ndarray | None:
        return uniform(self.n_rows, self.dtype) if self.form == "weights" else None

    def data(self) -> tuple[Any, np.ndarray]:
        X, y = problem(self.n_rows, self.width, self.dtype, self.n_classes)
        return stored_as(self.form, X), np.array(["ham", "spam"])[
            y
        ] if self.form == "strings" else y


def cases(widths: list[int], forms: list[str], sizes: tuple[str, ...] = tuple(VALUES)) -> Any:
    """Each width plain and each form once, at every size, with the float types taking turns."""

    def generate() -> Iterator[Case]:
        variants = [*product(widths, ["plain"]), *product([widths[len(widths) // 2]], forms)]
        for (i, size), (j, (width, form)) in product(enumerate(sizes), enumerate(variants)):
            yield Case(size, width, FLOATS[(i + j) % 2], form)

    return pytest.mark.parametrize("case", list(generate()), ids=str)


def compare(bench: Bench, name: str, case: Case, ours: Call, peers: kernels.Calls) -> None:
    bench.race(ours, peers, rounds=3, batch=0.002, pause=0.002 if case.size == "tiny" else 0.015)
    bench.judge(f"sweep {name} {case}", 1)


@cases([1], ["strided", "pandas"])
@pytest.mark.parametrize("name", ["sigmoid", "log_sigmoid"])
def test_ufunc(bench: Bench, name: str, case: Case) -> None:
    x = stored_as(case.form, normal(case.n_rows, case.dtype))
    compare(bench, name, case, partial(getattr(fastlogit, name), x), getattr(kernels, name)(x))


@cases(WIDTHS, LAYOUTS)
def test_softmax(bench: Bench, case: Case) -> None:
    z, _ = case.data()
    compare(bench, "softmax", case, lambda: fastlogit.softmax(z), kernels.softmax(z))


@pytest.mark.parametrize("name", ["cross_entropy", "cross_entropy_grad"])
class TestLoss:
    def check(self, bench: Bench, name: str, case: Case, y: np.ndarray, z: np.ndarray) -> None:
        ours = partial(getattr(fastlogit, name), y, z, sample_weight=case.weight)
        peers = kernels.cross_entropy(y, z, case.weight, gradient=name.endswith("grad"))
        compare(bench, name, case, ours, peers)

    @cases([1], ["strided", "weights"])
    def test_binary(self, bench: Bench, name: str, case: Case) -> None:
        z = stored_as(case.form, normal(case.n_rows, case.dtype))
        self.check(bench, name, case, symbols(case.n_rows, case.dtype), z)

    @cases(WIDTHS[1:], [*LAYOUTS, "weights"])
    def test_multiclass(self, bench: Bench, name: str, case: Case) -> None:
        self.check(bench, name, case, symbols(case.n_rows, "int64", case.width), case.data()[0])


@cases(WIDTHS, [*LAYOUTS, "csr", "csc", "weights", "classes"])
def test_loss_and_grad(bench: Bench, case: Case) -> None:
    X, y = case.data()
    if case.n_classes == 2:
        y, coef = y.astype(case.dtype), normal(case.width, case.dtype, 0.1)
    else:
        coef = normal((case.n_classes, case.width), case.dtype, 0.1)
    ours = partial(fastlogit.loss_and_grad, X, y, coef, sample_weight=case.weight)
    compare(bench, "loss_and_grad", case, ours, kernels.loss_and_grad(X, y, coef, case.weight))


@cases([1], ["strided", "pandas", "weights"])
@pytest.mark.parametrize("name", ["absolute_error", "best_threshold"])
def test_probabilities(bench: Bench, name: str, case: Case) -> None:
    y = symbols(case.n_rows, case.dtype)
    proba = stored_as(case.form, uniform(case.n_rows, case.dtype))
    ours = partial(getattr(fastlogit, name), y, proba, sample_weight=case.weight)
    curve = {"roc_curve": partial(metrics.roc_curve, y, proba, sample_weight=case.weight)}
    peers = curve if name == "best_threshold" else kernels.absolute_error(y, proba, case.weight)
    compare(bench, name, case, ours, peers)


def label_pair(case: Case) -> list[Any]:
    shape = case.n_rows if case.width == 1 else (case.n_rows, case.width)
    dtype = "U4" if case.form == "strings" else case.dtype
    return [stored_as(case.form, symbols(shape, dtype, seed=seed)) for seed in (1, 2)]


@cases([1, 17], [*LAYOUTS, "strings"])
def test_hamming_distance(bench: Bench, case: Case) -> None:
    a, b = label_pair(case)
    ours = partial(fastlogit.hamming_distance, a, b)
    compare(bench, "hamming_distance", case, ours, kernels.hamming_distance(a, b))


@cases([17, 1], ["strided", "pandas", "weights", "strings"], ("tiny", "middling"))
def test_hamming_loss(bench: Bench, case: Case) -> None:
    a, b = label_pair(case)
    ours = partial(fastlogit.hamming_loss, a, b, sample_weight=case.weight)
    compare(bench, "hamming_loss", case, ours, kernels.hamming_loss(a, b, case.weight))


@cases(WIDTHS, LAYOUTS)
def test_pairwise_hamming(bench: Bench, case: Case) -> None:
    case = case._replace(dtype="uint8")
    A = stored_as(case.form, symbols((int(case.n_rows**0.5), case.width), case.dtype, 256))
    ours = partial(fastlogit.pairwise_hamming, A, A, packed=True)
    compare(bench, "pairwise_hamming", case, ours, kernels.pairwise_hamming(A, A))


def estimators(name: str) -> list[Any]:
    """Return fastlogit's estimator and scikit-learn's."""
    options = {
        "SGDClassifier": {"loss": "log_loss", "max_iter": 2, "tol": None, "random_state": 0},
        "LogisticRegressionCV": {"Cs": 3, "cv": 3, "scoring": "neg_log_loss"},
    }.get(name, {})
    return [getattr(library, name)(**options) for library in (fastlogit, linear_model)]


def compare_method(bench: Bench, case: Case, models: list, method: str, *data: Any, **more) -> None:
    ours, theirs = (partial(getattr(model, method), *data, **more) for model in models)
    compare(bench, f"{type(models[0]).__name__}.{method}", case, ours, {"scikit-learn": theirs})


@cases(WIDTHS, FITS)
@pytest.mark.parametrize("name", ["LogisticRegression", "SGDClassifier"])
def test_fit(bench: Bench, name: str, case: Case) -> None:
    compare_method(bench, case, estimators(name), "fit", *case.data(), sample_weight=case.weight)


@cases([3, 17, 130], ["fortran", "csc", "pandas", "weights", "strings"], ("tiny", "middling"))
def test_cross_validation(bench: Bench, case: Case) -> None:
    models = estimators("LogisticRegressionCV")
    compare_method(bench, case, models, "fit", *case.data(), sample_weight=case.weight)


@cases(WIDTHS, FITS, ("tiny", "middling"))
def test_partial_fit(bench: Bench, case: Case) -> None:
    X, y = case.data()
    models = [model.partial_fit(X, y, np.unique(y)) for model in estimators("SGDClassifier")]
    compare_method(bench, case, models, "partial_fit", X, y, sample_weight=case.weight)


def fitted(case: Case) -> list[Any]:
    X, y = case._replace(size="middling").data()
    return [model.fit(X, y) for model in estimators("LogisticRegression")]


@cases(WIDTHS, [*STORAGE, "classes"])
def test_predict_proba(bench: Bench, case: Case) -> None:
    compare_method(bench, case, fitted(case), "predict_proba", case.data()[0])


@cases([17], ["strings", "classes"])
@pytest.mark.parametrize("method", ["predict", "predict_log_proba", "decision_function", "score"])
def test_other_predictions(bench: Bench, method: str, case: Case) -> None:
    X, y = case.data()
    compare_method(bench, case, fitted(case), method, *((X, y) if method == "score" else (X,)))


@cases([3, 130], ["classes"], ("middling",))
def test_save_and_load(bench: Bench, case: Case, tmp_path: Path) -> None:
    (model, peer), path = fitted(case), tmp_path / "model"

    def ours() -> Any:
        model.save(path)
        return fastlogit.load(path)

    peers = {"joblib": lambda: joblib.load(joblib.dump(peer, tmp_path / "peer")[0])}
    compare(bench, "save and load", case, ours, peers)
