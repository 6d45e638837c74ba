"""SGDClassifier."""

import math
import sys
import warnings
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastlogit._kernels.arrays import NotFinite
from fastlogit._kernels.runtime import limit_threads
from fastlogit._kernels.state import State
from fastlogit.data.block import Block
from fastlogit.data.inputs import as_array, check_weights, is_dask
from fastlogit.data.labels import as_labels, encode, find_classes
from fastlogit.data.loss_table import LOSSES
from fastlogit.data.problems import Data, build_problems
from fastlogit.data.reading import locate_not_finite, locating_bad_values, read_data
from fastlogit.data.requests import Array
from fastlogit.data.tables import as_features, feature_names
from fastlogit.estimators import parameters
from fastlogit.estimators.base import LinearClassifier
from fastlogit.solvers import sgd
from fastlogit.solvers.result import Stop
from fastlogit.solvers.starts import settle_absent
from fastlogit.solvers.stream import Stream

TOL = parameters.either(parameters.NOT_NEGATIVE, parameters.NONE)
SCHEDULE_PARAMETERS = attrgetter(
    "loss", "penalty", "alpha", "l1_ratio", "learning_rate", "eta0", "batch_size", "shuffle",
    "fit_intercept", "class_weight", "early_stopping", "n_jobs",
)  # fmt: skip
STILL_FALLING = (
    "SGDClassifier reached max_iter={} epochs while the objective was still falling. "
    "Raise max_iter, or use LogisticRegression for the exact optimum."
)
SEPARATION = (
    "SGDClassifier did not converge, because of separation: the rows can be classified perfectly, "
    "so with no penalty the best coefficients are infinite. Use a penalty and an alpha above 0."
)


class SGDClassifier(LinearClassifier):
    """A logistic classifier trained by SGD, with no learning rate to tune and no scaler.

    It minimises the weighted mean loss plus
    ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)``.

    Parameters
    ----------
    loss : {"log_loss", "absolute_error"}, default="log_loss"
        "absolute_error" is the mean of ``abs(sigmoid(Xw) - y)``. It tolerates wrong labels, but is
        not convex, and its outputs are scores rather than calibrated probabilities.
    penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
    alpha : float, default=1e-4
    l1_ratio : float, default=0.15
        Used by "elasticnet".
    tol : float or None, default=5e-3
        Stop once the latter half of the epochs has lowered the objective by less than this share,
        `n_iter_no_change` times in a row. None runs exactly `max_iter` epochs.
    learning_rate : {"auto", "optimal", "constant"}, default="auto"
        "auto" and "optimal" adapt to each column. "constant" is textbook SGD with step `eta0`.
    eta0 : float, default=0.01
    batch_size : int or "auto", default="auto"
        Rows a step. With a constant rate, "auto" means 1.
    shuffle : bool, default=True
    early_stopping : bool, default=False
        Hold out `validation_fraction` of each class, and keep the epoch with the least loss there.
    validation_fraction : float, default=0.1
    n_iter_no_change : int, default=5
    warm_start : bool, default=False
        Start `fit` from the present `coef_` and `intercept_`.
    max_iter : int, default=10000
        The most epochs.
    random_state : int, RandomState or None, default=None
        Seeds the shuffling.
    fit_intercept, class_weight, multi_class, threshold, n_jobs, verbose
        As for `LogisticRegression`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As for `LogisticRegression`.
    n_iter_ : int
        Epochs in the last call.
    converged_ : bool
        Whether `tol` ended the last fit.
    loss_curve_ : list of float
        The objective after each epoch. In `partial_fit`, or with ``tol=None`` and no early
        stopping, no pass is made to find it: it is the mean loss of the rows as they were met.

    Examples
    --------
    >>> X = [[1e6], [2e6], [3e6], [4e6], [2e6], [3e6]]
    >>> y = ["ham", "ham", "spam", "spam", "spam", "ham"]
    >>> SGDClassifier(random_state=0).fit(X, y).predict([[5e6]]).tolist()
    ['spam']
    """

    _stream: Stream | None = None

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        tol: float | None = 5e-3,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        batch_size: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        fit_intercept: bool = True,
        class_weight: Any = None,
        multi_class: str = "multinomial",
        threshold: Any = 0.5,
        max_iter: int = 10000,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.multi_class = multi_class
        self.threshold = threshold
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    # Reading out the model takes time for every column, so partial_fit leaves it until asked.

    @cached_property
    def coef_(self) -> Array:  # type: ignore[override]
        return self._published("coef_")[:-1].T.copy(order="F")

    @cached_property
    def intercept_(self) -> Array:  # type: ignore[override]
        return self._published("intercept_")[-1].copy()

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X and its labels: a vector of any type, or a 0/1 matrix for multilabel."""
        schedule, seed = self._schedule(), self._seed()
        with self._working("epoch", self.max_iter if self.tol is None else None) as report:
            data = read_data(X, y, sample_weight, self.n_jobs)
            self._threshold(self._scheme_for(data), len(data.classes))
            rows, (problems,) = build_problems(data, self.class_weight, self._multi_class())
            targets, start = [problem.targets for problem in problems], self._warm_point(data)
            state = State(rows.layout.n_cols, len(targets) * targets[0].n_scores)
            with locating_bad_values(data):
                state = sgd.observe(state, rows, schedule)
            if start is not None:
                state.assign(start)
            held_out = None
            if self.early_stopping:
                rows, held_out = sgd.hold_out(rows, self.validation_fraction, seed)
            patience = sgd.Patience(self.max_iter, self.tol, self.n_iter_no_change)
            state, result = sgd.descend(
                state, rows, held_out, targets, schedule, patience, seed, report
            )
        if not np.isfinite(result.theta).all():
            raise ValueError("Training overflowed. Rescale X, or lower eta0.")

        for point, problem in zip(np.hsplit(result.theta, len(problems)), problems, strict=True):
            settle_absent(point, problem.totals)
        if self.early_stopping:  # partial_fit goes on from the epoch that was kept
            state.assign(result.theta)
        self._adopt(data, result.theta.copy())
        self._fitted_scheme = self._scheme_for(data)
        total_weights = np.array([problem.unit for problem in problems]) * state.rows_observed
        self._stream = Stream(state, seed, total_weights, published=result.theta)
        self.n_iter_, self.loss_curve_ = len(result.values), result.values
        self.converged_ = result.stop == Stop.CONVERGED
        if self.tol is not None and not self.converged_:
            # A row on the wrong side has a log loss above ln 2.
            separated = result.values[-1] * rows.layout.n_rows < math.log(2)
            unbounded = separated and schedule.loss.convex and schedule.penalty.free
            reason = SEPARATION if unbounded or result.stop == Stop.SEPARATION else STILL_FALLING
            warnings.warn(reason.format(self.max_iter), ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train on one more batch, which may be a single row or hold a single class.

        The first call needs `classes`, all the labels that will ever come, unless y is multilabel.
        """
        stream, attributes = self._stream, self.__dict__
        given = SCHEDULE_PARAMETERS(self)
        if stream is not None and stream.schedule and given == stream.parameters:
            schedule = stream.schedule
        else:
            schedule = self._stream_schedule()
        if type(X) is not np.ndarray and is_dask(X):
            raise ValueError("partial_fit takes batches in memory. Pass a Dask collection to fit.")
        if "classes_" in attributes:
            names, X = attributes.get("feature_names_in_"), self._same_features(X)
        else:
            names, X = feature_names(X), as_features(X)
        y = as_labels(y, X.shape[0], stacklevel=3)
        known = self._stream_classes(y, classes)
        weights, _ = check_weights(sample_weight, len(y))
        data = Data(Block(X, encode(y, known), [weights]), known, y.ndim == 2, names)
        scheme = self._fitted_scheme or self._scheme_for(data)
        if stream is None:
            stream = self._new_stream(data, scheme)
        edited = (
            self._edits(stream) if "coef_" in attributes or "intercept_" in attributes else None
        )
        try:
            with limit_threads(self.n_jobs):
                loss = stream.train(data, scheme, self.class_weight, schedule, edited)
        except NotFinite:
            raise locate_not_finite(data.rows, names) from None

        stream.schedule, stream.parameters = schedule, given
        if stream is not self._stream:
            self._adopt(data, np.empty((X.shape[1] + 1, 0)))
            self._stream, self._fitted_scheme, self.loss_curve_ = stream, scheme, []
        attributes.pop("coef_", None)
        attributes.pop("intercept_", None)
        self.n_iter_, self.converged_ = 1, False
        self.loss_curve_.append(loss)
        return self

    def _new_stream(self, data: Data, scheme: str) -> Stream:
        self._threshold(scheme, len(data.classes))
        n_scores = 1 if scheme == "binary" else len(data.classes)
        n_problems = 1 if scheme == "multinomial" else n_scores
        return Stream(State(data.rows.layout.n_cols, n_scores), self._seed(), np.zeros(n_problems))

    def _published(self, name: str) -> Array:
        if self._stream is None:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")
        return self._stream.model()

    def _edits(self, stream: Stream) -> Array | None:
        """The user's coefficients, if they are not the ones that training left."""
        shape = stream.state.n_scores, stream.state.n_cols
        coef, intercept = getattr(self, "coef_", ()), getattr(self, "intercept_", ())
        if np.shape(coef) != shape or np.size(intercept) != shape[0]:
            raise ValueError(
                f"This model needs a coef_ of shape {shape} and an intercept_ of shape {shape[:1]}."
            )
        point = self._point()
        return None if stream is self._stream and np.array_equal(point, stream.model()) else point

    def _multi_class(self) -> str:
        return self.multi_class if LOSSES[self.loss].multinomial else "ovr"

    def _scheme_for(self, data: Data) -> str:
        return data.scheme(self._multi_class())

    def _seed(self) -> int:
        """The solver adds row counts to the seed, so the low bits are left for them."""
        if isinstance(self.random_state, int | np.integer) and self.random_state >= 0:
            return int(self.random_state) << 32 & 2**62 - 1
        return int(check_random_state(self.random_state).randint(2**30)) << 32

    def _schedule(self) -> sgd.Schedule:
        parameters.check_parameters(self, tol=TOL)
        penalty = parameters.unit_penalty(self.penalty, self.l1_ratio).times(self.alpha)
        eta0 = float(self.eta0) if self.learning_rate == "constant" else None
        if eta0 and eta0 * penalty.l2 >= 1:
            raise ValueError(
                f"With eta0={eta0} and alpha={self.alpha}, each step would shrink the coefficients "
                "past 0. Their product must be below 1."
            )
        batch_size = (
            None if self.batch_size == "auto" else min(int(self.batch_size), sys.maxsize // 2)
        )
        return sgd.Schedule(
            LOSSES[self.loss],
            penalty,
            eta0,
            batch_size,
            self.shuffle,
            self.fit_intercept,
        )

    def _stream_schedule(self) -> sgd.Schedule:
        schedule = self._schedule()
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, as one batch does not "
                "show the balance. Pass a dict, with weights from compute_class_weight."
            )
        if not schedule.loss.multinomial and self._fitted_scheme == "multinomial":
            raise ValueError(f"A multinomial model cannot go on with loss={self.loss!r}. Call fit.")
        return schedule

    def _stream_classes(self, y: Array, classes: Any) -> Array:
        known = self.__dict__.get("classes_")
        if (scheme := self._fitted_scheme) and (y.ndim == 2) != (scheme == "multilabel"):
            raise ValueError(f"y has shape {y.shape}, but the model is {scheme}.")
        if y.ndim == 2:
            found = np.arange(y.shape[1])
        elif classes is not None:
            given = as_array(list(classes) if isinstance(classes, set) else classes, "classes")
            if known is not None and given.tolist() == list(known):
                return np.asarray(known)
            found = find_classes(given.ravel())
        elif known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        else:
            return np.asarray(known)
        if len(found) < 2:
            raise ValueError(f"A classifier needs at least 2 classes, but classes={found}.")
        if known is not None and not np.array_equal(known, found):
            raise ValueError(
                f"classes={found} is not the same as on last call to partial_fit, was: {known}."
            )
        return found
