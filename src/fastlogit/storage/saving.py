"""Model files: one estimator in one versioned file, with no pickle inside."""

import warnings
from collections.abc import Container, Mapping
from os import PathLike, fspath
from typing import Any, Protocol

import numpy as np

from fastlogit.data.requests import Array
from fastlogit.storage import archive, snapshot
from fastlogit.storage.values import Unstorable, decode, encode


class Estimator(Protocol):
    """What a model file needs of an estimator, beside its attributes."""

    _fitted_scheme: str | None

    def get_params(self, deep: bool) -> dict[str, Any]: ...


def write(path: str | PathLike[str], estimator: Estimator, schemes: Container[str]) -> None:
    """Write an estimator to one file, atomically, under the name of its class."""
    _check_model(estimator, schemes)
    kind = type(estimator).__name__
    arrays: dict[str, Array] = {}

    def store(array: Array) -> str:
        arrays[name := f"{len(arrays)}.npy"] = array
        return name

    state, attributes = snapshot.capture(estimator), {}
    parameters = estimator.get_params(deep=False)
    for name, value in sorted(state["attributes"].items()):
        try:
            attributes[name] = encode(value, store)
        except Unstorable as error:
            problem = f"{name} holds a value of type {error}, which only pickle can store"
            if name.endswith("_"):
                raise TypeError(f"{problem}. Use numbers or strings, or joblib.dump.") from None
            if name in parameters:  # no parameter takes this text, so fitting again fails aloud
                attributes[name] = f"<{error} not saved: set {name} again to fit>"
            warnings.warn(
                f"{problem}, so it is left out. The loaded model keeps every fitted result; set "
                f"{name} again before fitting it, or save with joblib.dump.",
                UserWarning,
                stacklevel=3,
            )
    stream = state["stream"] and {k: encode(v, store) for k, v in state["stream"].items()}
    archive.write(path, {"kind": kind, **state, "attributes": attributes, "stream": stream}, arrays)


def read(
    path: str | PathLike[str], kinds: Mapping[str, type[Estimator]], schemes: Container[str]
) -> Estimator:
    """Read what `write` wrote. The file may name only one of `kinds`, and one of `schemes`."""
    with open(path, "rb") as file:
        try:
            return _rebuild(archive.Reader(file), kinds, schemes)
        except (snapshot.NewerFormat, ImportError, MemoryError):
            raise
        except Exception as error:  # zip, JSON and NumPy each have many ways to reject bad bytes
            raise ValueError(
                f"{fspath(path)!r} is damaged, or is not a fastlogit model file "
                f"({type(error).__name__}: {error!s:.300}). Copy or save it again. "
                "A file from pickle or joblib opens with the library that wrote it."
            ) from error


def _rebuild(
    reader: archive.Reader, kinds: Mapping[str, type[Estimator]], schemes: Container[str]
) -> Estimator:
    state = reader.document()
    snapshot.check_format(state)  # first, as a newer format may differ in everything else
    kind = kinds[state["kind"]]
    for part in ("attributes", "stream"):
        if state[part] is not None:
            state[part] = {name: decode(node, reader.array) for name, node in state[part].items()}
    for name in state["attributes"]:
        if name == "_stream" or name.startswith("__") or callable(getattr(kind, name, None)):
            raise ValueError(f"It sets {name}, which is not data.")
    estimator = kind.__new__(kind)
    snapshot.restore(estimator, state)
    _check_model(estimator, schemes)
    return estimator


def _check_model(estimator: Estimator, schemes: Container[str]) -> None:
    """The attributes that are present must agree on the numbers of features and of scores."""
    given, scheme = vars(estimator), estimator._fitted_scheme
    if scheme is not None and scheme not in schemes:
        raise ValueError(f"The model is of an unknown kind, {scheme!r}.")
    features, scores = {}, {}
    if "coef_" in given:
        scores["coef_"], features["coef_"] = np.atleast_2d(np.asarray(given["coef_"], float)).shape
    elif stream := given.get("_stream"):
        scores["SGD's state"], features["SGD's state"] = stream.state.n_scores, stream.state.n_cols
    if "intercept_" in given:
        scores["intercept_"] = np.asarray(given["intercept_"], float).size
    if "classes_" in given:
        n_classes = len(given["classes_"])
        scores["classes_"] = n_classes - (n_classes == 2 and scheme != "multilabel")
    if "n_features_in_" in given:
        features["n_features_in_"] = given["n_features_in_"]
    if "feature_names_in_" in given:
        features["feature_names_in_"] = len(given["feature_names_in_"])
    for what, counts in ("features", features), ("rows of coefficients", scores):
        if len(set(counts.values())) > 1:
            raise ValueError(f"The model's attributes must agree on the number of {what}: {counts}")
