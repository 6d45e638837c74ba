"""LogisticRegressionCV."""

import warnings
from collections.abc import Callable, Sequence
from inspect import signature
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring, make_scorer
from sklearn.model_selection import check_cv

from fastlogit._kernels.penalty import Penalty
from fastlogit._kernels.vectors import dot
from fastlogit.data.block import Block
from fastlogit.data.folds import folded, log_likelihoods
from fastlogit.data.inputs import is_dask
from fastlogit.data.problems import Data, build_problems
from fastlogit.data.reading import locating_bad_values, read_data
from fastlogit.data.requests import Array
from fastlogit.estimators.base import LINKS
from fastlogit.estimators.logistic import ExactClassifier, LogisticRegression
from fastlogit.estimators.parameters import check_parameters, unit_penalty
from fastlogit.functions.hamming import hamming_loss
from fastlogit.solvers.blas import single_threaded_blas
from fastlogit.solvers.exact import Solver
from fastlogit.solvers.passes import run_together

LOG_EPSILON = float(np.log(np.finfo(np.float64).eps))  # where scikit-learn's log loss clips


class LogisticRegressionCV(ExactClassifier):
    """Logistic regression with `C` and `l1_ratio` chosen by cross-validation.

    Folds are weights on the one X, and share their passes over it. Each has its own class weights
    and its own penalty per row, so its scores equal those of a separate fit.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values to try, or how many to space evenly in the logarithm from 1e-4 to 1e4.
    l1_ratios : array-like, default=(0.0,)
    cv : int, splitter or iterable of splits, default=None
        As in scikit-learn. None means five stratified folds.
    scoring : str or callable, default="neg_log_loss"
        Any scikit-learn scorer, or "neg_hamming_loss".
    refit : bool, default=True
        Fit on all rows with the best values. Otherwise average each fold's own best model.
    penalty, tol, solver, fit_intercept, class_weight, multi_class, threshold, max_iter, n_jobs, \
random_state, verbose
        As for `LogisticRegression`.

    Attributes
    ----------
    C_, l1_ratio_ : float
        The best values.
    C_at_edge_ : bool
        Whether `C_` is the least or greatest of several tried. A warning says so too.
    Cs_, l1_ratios_ : ndarray
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_features + 1)
        With the intercepts last, or without them if `fit_intercept` is False.
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, loss_curve_
        As for `LogisticRegression`.
    gap_, converged_
        The same, over every fold's fits and the last one.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> model = LogisticRegressionCV(Cs=[1e-3, 100, 1e6]).fit(*load_breast_cancer(return_X_y=True))
    >>> model.C_, model.scores_.shape
    (100.0, (5, 1, 3))
    """

    def __init__(
        self,
        *,
        penalty: str | None = "auto",
        Cs: Any = 10,
        l1_ratios: Any = (0.0,),
        cv: Any = None,
        scoring: Any = "neg_log_loss",
        refit: bool = True,
        tol: float = 1e-6,
        solver: str = "auto",
        fit_intercept: bool = True,
        class_weight: Any = None,
        multi_class: str = "multinomial",
        threshold: Any = 0.5,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.penalty = penalty
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.tol = tol
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.multi_class = multi_class
        self.threshold = threshold
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Cross-validate, then fit. `groups` goes to the splitter, and weights to the scorer."""
        check_parameters(self)
        if is_dask(X):
            raise ValueError(
                "LogisticRegressionCV takes X in memory or memory-mapped. "
                "On Dask, fit LogisticRegression for each C."
            )
        Cs = (
            np.logspace(-4, 4, int(self.Cs))
            if isinstance(self.Cs, Integral)
            else np.array(self.Cs, np.float64)
        )
        penalties = [unit_penalty(self.penalty, ratio) for ratio in self.l1_ratios]
        l1_ratios = np.array([penalty.l1 for penalty in penalties])
        data = read_data(X, y, sample_weight)
        self._threshold(data.scheme(self.multi_class), len(data.classes))
        rows, (problems,) = build_problems(data, self.class_weight, self.multi_class)
        labels = _decoded_labels(data)
        trains, tests = self._split(X, data, labels, groups)
        score_fold = self._scorer(data, labels, l1_ratios, Cs)

        n_fits = (len(trains) * len(penalties) * len(Cs) + self.refit) * len(problems)
        with (
            self._working("fit", n_fits) as report,
            single_threaded_blas(),
            locating_bad_values(data),
        ):
            paths = self._fit_paths(data, trains, penalties, Cs, report)
            points, n_iter = _tabulate(paths)
            scores = np.array(list(map(score_fold, tests, points)))
            if self.refit:
                ratio, at = _best(scores.mean(axis=0))
                C, l1_ratio, point = Cs[at], l1_ratios[ratio], points[:, ratio, at].mean(axis=0).T
                solver = Solver(rows, self.fit_intercept, self.tol, self.max_iter, len(problems))
                final = run_together(
                    self._solve(solver, problem, penalties[ratio], [C], start, report)
                    for problem, start in zip(
                        problems, np.hsplit(point, len(problems)), strict=True
                    )
                )
                results = [result for (result,) in final]
            else:
                ratios, ats = np.transpose([_best(fold) for fold in scores])
                # The mean of equal values can round away from them, and so off the grid's edge.
                C = Cs[ats[0]] if np.all(ats == ats[0]) else Cs[ats].mean()
                l1_ratio = l1_ratios[ratios].mean()
                point = points[np.arange(len(trains)), ratios, ats].mean(axis=0).T
                results = [paths[0, ratios[0], 0, ats[0]]._replace(theta=point)]

        self._adopt_results(data, results, paths.ravel().tolist())
        self.Cs_, self.l1_ratios_, self.C_, self.l1_ratio_ = (
            Cs,
            l1_ratios,
            float(C),
            float(l1_ratio),
        )
        self.scores_, self.n_iter_ = scores, n_iter
        self.coefs_paths_ = points if self.fit_intercept else points[..., :-1]
        has_inside = len(set(Cs)) > 2 and self.penalty is not None
        self.C_at_edge_ = bool(has_inside and np.isfinite(C) and C in (Cs.min(), Cs.max()))
        if self.C_at_edge_:
            warnings.warn(
                f"The best C, {C:g}, is at the edge of the grid. "
                "Extend Cs beyond it: a better value may lie there.",
                UserWarning,
                stacklevel=2,
            )
        return self

    def _split(self, X: Any, data: Data, labels: Array, groups: Any) -> tuple[list[Any], list[Any]]:
        """The rows that each fold trains on, and those that it tests on, as indices or masks."""
        rows, numbers = _block(data), np.arange(len(labels))
        weights = rows.weights[0]
        is_text = labels.dtype == object and isinstance(labels.item(0), str)
        if not (is_text or labels.dtype.kind in "biufU"):
            labels = rows.labels[0]  # scikit-learn's splitters refuse labels of other types
        splitter = check_cv(self.cv, labels, classifier=True)
        splits = list(splitter.split(X if hasattr(X, "shape") else rows.X, labels, groups))
        if not splits:
            raise ValueError("cv gave no splits. A generator of them serves only one fit.")
        for fold, split in enumerate(splits):
            for side, purpose in zip(split, ("train", "test"), strict=True):
                try:
                    chosen = numbers[side]
                except IndexError as error:
                    raise ValueError(f"Fold {fold} of cv does not fit X: {error}") from None
                if not (chosen.size if weights is None else weights[chosen].any()):
                    raise ValueError(
                        f"Fold {fold} of cv has no rows with a weight above 0 to {purpose} on."
                    )
        return [train for train, _ in splits], [test for _, test in splits]

    def _fit_paths(
        self,
        data: Data,
        trains: list[Any],
        penalties: list[Penalty],
        Cs: Array,
        report: Callable[[], object],
    ) -> Array:
        """Results with shape (fold, l1_ratio, problem, C)."""
        data = data._replace(rows=folded(_block(data), trains))
        rows, folds = build_problems(
            data, self.class_weight, self.multi_class, len(trains), strict=False
        )
        n_problems = len(folds) * len(penalties) * len(folds[0])
        solver = Solver(rows, self.fit_intercept, self.tol, self.max_iter, n_problems)
        rising = np.argsort(Cs)
        paths = run_together(
            self._solve(solver, problem, penalty, Cs[rising], None, report)
            for problems in folds
            for penalty in penalties
            for problem in problems
        )
        results = np.fromiter((result for path in paths for result in path), object)
        return results.reshape(len(folds), len(penalties), -1, len(Cs))[..., np.argsort(rising)]

    def _scorer(
        self, data: Data, labels: Array, l1_ratios: Array, Cs: Array
    ) -> Callable[[Any, Array], Array]:
        """A function from test rows and (l1_ratio, C, score, column) points to their scores."""
        rows, link = _block(data), LINKS[data.scheme(self.multi_class)]
        model = LogisticRegression(multi_class=self.multi_class, threshold=self.threshold)
        if self.scoring == "neg_hamming_loss":
            scorer = make_scorer(hamming_loss, greater_is_better=False)
        else:
            scorer = check_scoring(model, self.scoring or "accuracy")
        weighted = rows.weights[0] is not None
        if weighted and not _takes_weights(scorer):
            weighted = False
            warnings.warn(
                f"The scorer {scorer} takes no sample_weight, so test rows count equally.",
                UserWarning,
                stacklevel=3,
            )

        def score_fold(test: Any, points: Array) -> Array:
            test, scores = np.arange(len(labels))[test], np.empty(points.shape[:2])
            part = rows.subset(test)
            weights = part.visited(part.weights[0])
            if self.scoring == "neg_log_loss":  # this needs no copy of the rows
                logs = log_likelihoods(
                    part, points.reshape(-1, *points.shape[2:]), link, LOG_EPSILON
                )
                shares = np.ones(len(test)) if weights is None else weights.astype(np.float64)
                shares /= shares.sum()
                means = [dot(log, shares) for log in logs]
                return np.reshape(means, scores.shape)
            X, y, extra = rows.X[test], labels[test], {"sample_weight": weights} if weighted else {}
            for ratio, at in np.ndindex(scores.shape):
                model.l1_ratio, model.C = l1_ratios.item(ratio), Cs.item(at)
                model._adopt(data._replace(names=None), points[ratio, at].T)
                scores[ratio, at] = scorer(model, X, y, **extra)
            return scores

        return score_fold


def _block(data: Data) -> Block:
    assert isinstance(data.rows, Block)
    return data.rows


def _decoded_labels(data: Data) -> Array:
    """y as splitters and scorers take it."""
    codes = _block(data).labels
    return np.column_stack(codes) if data.multilabel else data.classes.take(codes[0])


def _takes_weights(scorer: Callable[..., float]) -> bool:
    """scikit-learn's scorers take any keyword and hand it to their metric, so that is asked."""
    return any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    )


def _tabulate(paths: Array) -> tuple[Array, Array]:
    """The (fold, l1_ratio, C, score, column) points and (fold, l1_ratio, C) iteration counts."""
    paths = paths.swapaxes(2, 3)
    n_columns, n_scores = paths.flat[0].theta.shape
    points = np.empty((*paths.shape[:3], paths.shape[3] * n_scores, n_columns))
    n_iter = np.empty(paths.shape[:3], np.int32)
    for at in np.ndindex(n_iter.shape):
        points[at] = np.vstack([result.theta.T for result in paths[at]])
        n_iter[at] = max(len(result.values) for result in paths[at])
    return points, n_iter


def _best(scores: Array) -> Sequence[Any]:
    """Where the best of (l1_ratio, C) scores is."""
    if np.isnan(scores).all():
        raise ValueError(
            "The scorer gave NaN for every C. Check that each test fold holds every class."
        )
    return np.unravel_index(np.nanargmax(scores), scores.shape)
