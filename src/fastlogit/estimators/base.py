"""What all estimators share: prediction, and the attributes of a fitted model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlogit._kernels.arrays import Matrix, NotFinite, readable
from fastlogit._kernels.passes import Link, predict
from fastlogit._kernels.runtime import limit_threads
from fastlogit.data.inputs import as_array, find_not_finite, is_dask, is_sparse
from fastlogit.data.problems import Data
from fastlogit.data.requests import Array
from fastlogit.data.tables import as_features, feature_names, not_finite_error
from fastlogit.estimators.parameters import RULES, check_parameter
from fastlogit.functions.hamming import hamming_loss
from fastlogit.storage import export, saving, snapshot

SCORES, ARGMAX = int(Link.SCORES), int(Link.ARGMAX)
LINKS = {
    "binary": int(Link.BINARY),
    "multinomial": int(Link.SOFTMAX),
    "ovr": int(Link.NORMALISED),
    "multilabel": int(Link.EACH),
}


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A linear model over classes. Predictions read `coef_` and `intercept_` at every call."""

    coef_: Array
    intercept_: Array
    classes_: Array
    multi_class: str
    threshold: Any
    n_jobs: int | None
    verbose: bool
    _fitted_scheme: str | None = None  # a key of LINKS

    def decision_function(self, X: Any) -> Any:
        """The linear scores: shape (m,) for two classes, and otherwise (m, n_classes)."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("decision_function", X)
        scores = self._apply(X, SCORES)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, or of each label, with shape (m, n_classes)."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("predict_proba", X)
        return self._apply(X, LINKS[self._fitted_scheme or self._scheme()])

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, accurate where that rounds to 0 or 1."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("predict_log_proba", X)
        return self._apply(X, LINKS[self._scheme()], True)

    def predict(self, X: Any) -> Any:
        """The most probable class; with two classes or many labels, by `threshold`."""
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily("predict", X)
        scheme = self._scheme()
        threshold = self._threshold(scheme, len(self.classes_))
        if scheme == "multilabel":
            return (self._apply(X, LINKS[scheme]) > threshold).astype(np.int64)
        if scheme == "binary":
            chosen = self._apply(X, LINKS[scheme])[:, 1] > threshold
        else:
            chosen = self._apply(X, ARGMAX)[:, 0].astype(np.intp)
        return np.asarray(self.classes_).take(chosen)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`. A multilabel row counts only if all its labels are right."""
        if is_dask(X):
            from fastlogit.estimators.distributed import score_dask  # Dask is optional

            return score_dask(self, X, y, sample_weight)
        predicted, y = self.predict(X), as_array(y, "y") if is_dask(y) else y
        if type(y) is np.ndarray and y.shape == (len(predicted),) == predicted.shape:
            wrong = hamming_loss(y, predicted, sample_weight=sample_weight)
            return 1 - wrong if sample_weight is not None else round((1 - wrong) * len(y)) / len(y)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimator to one file with no pickle inside. `fastlogit.load` reads it back.

        An earlier file stays intact until the new one is complete. A parameter that only pickle
        could store, such as a scoring function, is left out with a warning.

        Parameters
        ----------
        path : str or path-like

        Examples
        --------
        >>> import fastlogit, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fastlogit.LogisticRegression(C=np.inf).save(f"{folder}/model.fastlogit")
        ...     fastlogit.load(f"{folder}/model.fastlogit")
        LogisticRegression(C=inf)
        """
        if not type(self).__module__.startswith("fastlogit."):
            raise TypeError(
                "A model file holds one of fastlogit's own estimators, but this is a "
                f"{type(self).__name__}. Save subclasses and pipelines with joblib.dump."
            )
        saving.write(path, self, LINKS)

    def to_sklearn(self) -> Any:
        """A stock scikit-learn model with the same predictions, for ONNX and for serving.

        Returns
        -------
        estimator
            A `LogisticRegression`: inside `OneVsRestClassifier` for one-vs-rest and multilabel,
            or inside `FixedThresholdClassifier` if `threshold` is not 0.5. It has its own copy
            of the coefficients, and scikit-learn's default training parameters.

        Raises
        ------
        ValueError
            For a multilabel model with thresholds other than 0.5, which has no equal there.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> stock = LogisticRegression().fit([[0], [1]], ["ham", "spam"]).to_sklearn()
        >>> type(stock).__module__.split(".")[0], stock.predict([[2]]).tolist()
        ('sklearn', ['spam'])
        """
        scheme, point, classes = self._scheme(), self._point(), np.array(self.classes_)
        threshold = np.ravel(self._threshold(scheme, len(classes)))
        names = getattr(self, "feature_names_in_", None)
        return export.to_sklearn(scheme, point, classes, threshold, names)

    def __getstate__(self) -> dict[str, Any]:
        return snapshot.capture(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        snapshot.restore(self, state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        return tags

    def _scheme(self) -> str:
        """How scores become probabilities. It follows from the attributes if a user set them."""
        if self._fitted_scheme:
            return self._fitted_scheme
        check_is_fitted(self, ["coef_", "intercept_", "classes_"])
        return "binary" if len(self.classes_) == 2 else self.multi_class

    def _threshold(self, scheme: str, n_classes: int) -> Any:
        threshold = self.threshold
        if type(threshold) is float and threshold == 0.5:
            return threshold
        check_parameter(self, "threshold", RULES["threshold"])
        threshold = np.asarray(threshold, np.float64)
        if scheme in ("multinomial", "ovr") and np.any(threshold != 0.5):
            raise ValueError(
                f"threshold={self.threshold!r} has no meaning with {n_classes} classes, where the "
                "most probable one is predicted. Leave it at 0.5."
            )
        if threshold.size not in (1, n_classes if scheme == "multilabel" else 1):
            raise ValueError(
                f"threshold has {threshold.size} values. Give one, or one for each label "
                "of a multilabel y."
            )
        return threshold

    def _apply(self, X: Any, link: int, logarithm: bool = False) -> Array:
        X = self._same_features(X)
        try:
            if self.n_jobs is None:
                return predict(Matrix(X), self.coef_, self.intercept_, link, logarithm)
            with limit_threads(self.n_jobs):
                return predict(Matrix(X), self.coef_, self.intercept_, link, logarithm)
        except NotFinite:
            if not (np.isfinite(self.coef_).all() and np.isfinite(self.intercept_).all()):
                raise ValueError("coef_ or intercept_ contains NaN or infinity.") from None
            raise not_finite_error(
                find_not_finite(X), vars(self).get("feature_names_in_")
            ) from None

    def _same_features(self, X: Any) -> Any:
        """X in a form for the kernels, having checked that its columns are those of the fit."""
        attributes = self.__dict__
        width, names = attributes.get("n_features_in_"), attributes.get("feature_names_in_")
        if names is None and readable(X) and X.ndim == 2 and X.shape[1] == width and len(X):
            return X
        if width is None:
            check_is_fitted(self, ["coef_", "intercept_"])
        given = None if is_sparse(X) else feature_names(X)
        same = given is names or (
            given is not None and names is not None and given.tolist() == list(names)
        )
        if given is not None and names is not None and not same and sorted(given) == sorted(names):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Out of place: {given[given != names][:10].tolist()}. "
                "Select X[list(model.feature_names_in_)]."
            )
        if not same:
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            if given is not None and names is not None:  # a frame that scikit-learn cannot read
                raise ValueError(f"X has the columns {given[:20]}, but fit had {names[:20]}.")
        X = as_features(X)
        if width is not None and X.shape[1] != width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )
        return X

    def _lazily(self, method: str, X: Any) -> Any:
        from fastlogit.estimators.distributed import predict_dask

        return predict_dask(self, method, X)

    @contextmanager
    def _working(self, unit: str, total: int | None = None) -> Iterator[Callable[[], object]]:
        """Apply n_jobs, and give a function that advances the progress bar."""
        with limit_threads(self.n_jobs):
            if not self.verbose:
                yield lambda: None
                return
            from tqdm.auto import tqdm

            with tqdm(desc=type(self).__name__, unit=unit, total=total) as bar:
                yield bar.update

    def _point(self) -> Array:
        """coef_ and intercept_ as one (d + 1, k) array."""
        point = np.vstack([np.transpose(self.coef_), np.ravel(self.intercept_)]).astype(
            np.float64, order="C"
        )
        if not np.isfinite(point).all():
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        return point

    def _warm_point(self, data: Data) -> Array | None:
        """The coefficients that a warm start begins from, if there are any."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "coef_")):
            return None
        point, scheme = self._point(), data.scheme(self.multi_class)
        shape = data.rows.layout.n_cols + 1, 1 if scheme == "binary" else len(data.classes)
        if point.shape != shape:
            raise ValueError(
                f"warm_start has coefficients of shape {np.shape(self.coef_)}, but this data needs "
                f"{(shape[1], shape[0] - 1)}. Set warm_start=False to start afresh."
            )
        return point

    def _adopt(self, data: Data, point: Array) -> None:
        """Become the fitted model. Nothing is set before this, so a failed fit loses nothing."""
        self.coef_, self.intercept_ = point[:-1].T, point[-1].copy()
        self.classes_, self.n_features_in_ = data.classes, len(point) - 1
        self._fitted_scheme = data.scheme(self.multi_class)
        self.__dict__.pop("feature_names_in_", None)
        if data.names is not None:
            self.feature_names_in_ = data.names
