"""The problems that fits race on, and how far a model is from each one's minimum.

This module imports none of its neighbours, so it also serves for tuning::

    X, y, C = load("a9a")
    gap("a9a", LogisticRegression(**settings("a9a")).fit(X, y))
"""

import gzip
import os
import tarfile
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse, special
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

CACHE = Path(os.environ.get("FASTLOGIT_BENCH_CACHE", Path(__file__).parents[1] / ".benchmarks"))
Data = tuple[Any, np.ndarray]


class MissingDataError(Exception):
    """A real data set is not in the folder that FASTLOGIT_DATA names."""


class Workload(NamedTuple):
    X: Any
    y: np.ndarray
    C: float


class Spec(NamedTuple):
    make: Callable[[], Data]
    C: float = 1.0
    task: str = "binary"  # or "multinomial", or "ovr", which includes multilabel
    l1_ratio: float = 0.0
    relabel: Callable[[np.ndarray], np.ndarray] = np.asarray
    patience: float = 12.0  # seconds after which a peer's fit is cut off


def store(key: str, value: Any) -> None:
    path = CACHE / f"{key}.joblib"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    joblib.dump(value, draft)
    draft.replace(path)


def cached(key: str, make: Callable[[], Any]) -> Any:
    path = CACHE / f"{key}.joblib"
    if not path.exists():
        store(key, make())
    return joblib.load(path)


def data_file(name: str) -> Path:
    folder = os.environ.get("FASTLOGIT_DATA")
    if not folder or not Path(folder, name).exists():
        raise MissingDataError(f"needs {name} in the folder that FASTLOGIT_DATA names")
    return Path(folder, name)


def table(name: str, first_column: int) -> Data:
    values = np.loadtxt(data_file(name), delimiter=",", skiprows=1)
    return values[:, first_column:-1].copy(), values[:, -1].astype(int)


def a9a() -> Data:
    X, y = load_svmlight_file(str(data_file("a9a.libsvm.gz")))
    return sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape), (y > 0).astype(int)


def delicious() -> Data:
    X, y = load_svmlight_file(str(data_file("delicious.libsvm.gz")), multilabel=True)
    X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)
    return X, MultiLabelBinarizer().fit_transform(y)


def fashion() -> Data:
    def read(name: str, header: int) -> np.ndarray:
        packed = data_file(f"fashion_mnist/train-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784)
    return images / np.float32(255), read("labels-idx1", 8).astype(int)


def news() -> Data:
    with tarfile.open(data_file("20news-bydate.tar.gz")) as archive:
        posts = [(m.name.split("/")[-2], archive.extractfile(m).read()) for m in archive if m.size]
    X = TfidfVectorizer(sublinear_tf=True).fit_transform(p.decode("latin-1") for _, p in posts)
    return X.sorted_indices(), np.array([topic for topic, _ in posts])


def yeast() -> Data:
    parts = [data_file(f"yeast-{part}.arff.gz") for part in ("train", "test")]
    values = np.vstack([np.loadtxt(part, delimiter=",", comments=["@", "%"]) for part in parts])
    return values[:, :-14].copy(), values[:, -14:].astype(int)


def coin_flips(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(len(logits)) < special.expit(logits)).astype(int)


def correlated(n_rows: int, n_columns: int, spread: float, n_classes: int = 2) -> Data:
    """Normal columns whose neighbours correlate 0.8; true weights are N(0, spread^2)."""
    rng = np.random.default_rng(0)
    coef = rng.normal(0, spread, (n_columns, 1 if n_classes == 2 else n_classes))
    columns = rng.standard_normal((n_columns, n_rows), np.float32)
    for j in range(1, n_columns):
        columns[j] = 0.8 * columns[j - 1] + 0.6 * columns[j]
    X = np.ascontiguousarray(columns.T)
    logits = X @ coef.astype(np.float32)
    if n_classes == 2:
        return X, coin_flips(logits[:, 0] - 1, rng)
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def small(n_rows: int = 500, n_columns: int = 10) -> Data:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, coin_flips(X @ rng.normal(size=n_columns), rng)


def nested(n_rows: int = 5000, n_towns: int = 2000, n_regions: int = 40) -> Data:
    """One-hot towns beside their one-hot regions, and two numeric columns."""
    rng = np.random.default_rng(0)
    towns, numbers = rng.integers(n_towns, size=n_rows), rng.normal(size=(n_rows, 2))
    levels = [sparse.eye(size, format="csr")[towns % size] for size in (n_towns, n_regions)]
    logits = numbers[:, 0] + rng.normal(size=n_towns)[towns]
    return sparse.csr_matrix(sparse.hstack([*levels, numbers])), coin_flips(logits, rng)


def clicks(n_rows: int = 10**6, n_columns: int = 2**20, n_fields: int = 30) -> Data:
    """Hashed one-hot fields with Zipf-distributed values; 23% of rows are positive."""
    rng = np.random.default_rng(0)
    indices = np.empty((n_rows, n_fields), np.int32)
    for j in range(n_fields):
        n_values = int(10 * 1.45**j)
        indices[:, j] = rng.integers(n_columns, size=n_values)[rng.zipf(1.3, n_rows) % n_values]
    starts = np.arange(n_rows + 1) * n_fields
    X = sparse.csr_matrix((np.ones(indices.size), indices.ravel(), starts), (n_rows, n_columns))
    X.sum_duplicates()
    logits = X @ rng.normal(0, 0.35, n_columns)
    return X, coin_flips(logits - logits.mean() - 1.85, rng)


def is_technical(topics: np.ndarray) -> np.ndarray:
    return (np.char.startswith(topics, "comp.") | np.char.startswith(topics, "sci.")).astype(int)


def class_indices(topics: np.ndarray) -> np.ndarray:
    return np.unique(topics, return_inverse=True)[1]


def topic_tags(topics: np.ndarray) -> np.ndarray:
    words = ["comp", "sci", "rec", "talk", "sport", "politics", "religion", "hardware", "misc"]
    return np.column_stack([np.char.find(topics, word) >= 0 for word in words]).astype(int)


SPECS = {
    "small": Spec(small),
    "spambase": Spec(partial(table, "spambase.csv", 0)),
    "credit": Spec(partial(table, "credit_default.csv.gz", 1)),
    "a9a": Spec(a9a),
    "tall": Spec(partial(correlated, 10**6, 100, 0.25)),
    "fashion2": Spec(fashion, relabel=lambda y: (y == 6).astype(int)),
    "news2": Spec(news, 10.0, relabel=is_technical),
    "clicks": Spec(clicks, 0.1, patience=8),
    "news2_l1": Spec(news, 10.0, l1_ratio=1.0, relabel=is_technical),
    "nested_l1": Spec(nested, l1_ratio=1.0),
    "delicious_l1": Spec(delicious, task="ovr", l1_ratio=1.0),
    "wide": Spec(partial(correlated, 2_000, 20_000, 0.02)),
    "embeddings": Spec(partial(correlated, 100_000, 768, 0.1)),
    "fashion10": Spec(fashion, task="multinomial", patience=30),
    "news20": Spec(news, 10.0, "multinomial", relabel=class_indices, patience=8),
    "classes1000": Spec(
        partial(correlated, 50_000, 512, 0.15, 1000), task="multinomial", patience=500
    ),
    "fashion10_ovr": Spec(fashion, task="ovr", patience=24),
    "news20_ovr": Spec(news, 10.0, "ovr", relabel=class_indices, patience=8),
    "yeast": Spec(yeast, task="ovr"),
    "news_tags": Spec(news, 10.0, "ovr", relabel=topic_tags),
    "cluster": Spec(partial(correlated, 4 * 10**6, 100, 0.25), patience=30),
}


@lru_cache(maxsize=1)
def load(name: str) -> Workload:
    """Return ``X, y, C``, parsed or generated only the first time."""
    spec = SPECS[name]
    owner = next(other for other in SPECS if SPECS[other].make is spec.make)
    X, y = cached(f"data/{owner}", spec.make)
    return Workload(X, spec.relabel(y), spec.C)


def settings(name: str) -> dict[str, Any]:
    """Return the arguments that pose this problem to fastlogit's LogisticRegression."""
    spec = SPECS[name]
    multi_class = "ovr" if spec.task == "ovr" else "multinomial"
    return {"C": spec.C, "l1_ratio": spec.l1_ratio, "multi_class": multi_class}


def objective(name: str, model: Any, C: float | None = None) -> float:
    """Return the penalised mean loss of a fitted model, in float64."""
    X, y, _ = load(name)
    spec = SPECS[name]
    parts = getattr(model, "estimators_", [model])
    coef = np.vstack([part.coef_ for part in parts]).astype(np.float64)
    intercept = np.hstack([part.intercept_ for part in parts]).astype(np.float64)
    total = 0.0
    step = len(y) if sparse.issparse(X) else 4096  # bounds the float64 copy of X
    for start in range(0, len(y), step):
        logits = X[start : start + step] @ coef.T + intercept
        truth = y[start : start + step].reshape(len(logits), -1)
        if truth.shape != logits.shape:
            truth = truth == np.arange(len(coef))
        if spec.task == "multinomial":
            total += (special.logsumexp(logits, axis=1) - logits[truth]).sum()
        else:
            total += np.logaddexp(0, np.where(truth, -logits, logits)).sum()
    penalty = spec.l1_ratio * np.abs(coef).sum() + (1 - spec.l1_ratio) / 2 * (coef**2).sum()
    return float(total + penalty / (C or spec.C)) / len(y)


def tight_fit(name: str, C: float | None = None) -> Any:
    """Fit in float64, far beyond any gap that is raced to."""
    X, y, _ = load(name)
    spec = SPECS[name]
    if spec.l1_ratio:  # liblinear penalises the intercept, unless its column is large
        options = {"solver": "liblinear", "intercept_scaling": 1000, "tol": 1e-7}
    elif spec.task != "multinomial" and X.shape[1] <= 1000:
        options = {"solver": "newton-cholesky", "tol": 1e-11}
    else:
        options = {"solver": "newton-cg", "tol": 1e-10 if sparse.issparse(X) else 1e-7}
    model = LogisticRegression(C=C or spec.C, l1_ratio=spec.l1_ratio, max_iter=1000, **options)
    if spec.task == "ovr":
        model = OneVsRestClassifier(model)
    return model.fit(X.astype(np.float64), y)


def minimum(name: str) -> float:
    """Return the lowest objective seen so far."""
    return cached(f"minima/{name}", lambda: objective(name, tight_fit(name)))


def gap_of(name: str, value: float) -> float:
    """Return ``value / minimum - 1``. A value below the minimum becomes the minimum."""
    if value < minimum(name):
        store(f"minima/{name}", value)
    return value / minimum(name) - 1


def gap(name: str, model: Any) -> float:
    """Return the gap of anything with ``coef_`` and ``intercept_``."""
    return gap_of(name, objective(name, model))
