"""LogisticRegressionCV."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring, make_scorer
from sklearn.model_selection import check_cv

from fastlogit.estimators.base import LINKS
from fastlogit.estimators.logistic import ExactClassifier, LogisticRegression
from fastlogit.estimators.parameters import check_parameters, unit_penalty
from fastlogit.estimators.tables import is_dask
from fastlogit.estimators.training import Data, Problem, load, locating_bad_values, pose
from fastlogit.functions.hamming import hamming_loss
from fastlogit.objective import Array, Penalty, Steps, run_together
from fastlogit.rows.block import Block
from fastlogit.solvers.blas import single_threaded_blas
from fastlogit.solvers.exact import Solver
from fastlogit.solvers.result import Result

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
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, converged_, loss_curve_
        As for `LogisticRegression`.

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

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Cross-validate, then fit. `groups` goes to the splitter, and weights to the scorer too."""
        check_parameters(self)
        if is_dask(X):
            raise ValueError("LogisticRegressionCV takes X in memory or memory-mapped. On Dask, fit LogisticRegression for each C.")
        Cs = np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else np.array(self.Cs, np.float64)
        penalties = [unit_penalty(self.penalty, ratio) for ratio in self.l1_ratios]
        data = load(X, y, sample_weight)
        assert isinstance(data.rows, Block)
        self._threshold(data.scheme(self.multi_class), len(data.classes))
        rows, (problems,) = pose(data, self.class_weight, self.multi_class)
        labels = np.column_stack(data.rows.labels) if data.multilabel else data.classes.take(data.rows.labels[0])
        splits = list(check_cv(self.cv, labels, classifier=True).split(X if hasattr(X, "shape") else data.rows.X, labels, groups))
        if not splits or not all(np.size(train) and np.size(test) for train, test in splits):
            raise ValueError("cv must give at least one split, each with rows to train on and to test on.")
        score = self._scorer(data, labels)

        n_fits = (len(splits) * len(penalties) * len(Cs) + self.refit) * len(problems)
        with self._working("fit", n_fits) as report, single_threaded_blas(), locating_bad_values(data):
            paths = self._fit_paths(data, [train for train, _ in splits], penalties, Cs, report)
            # (fold, l1_ratio, C, score, column), from (fold, l1_ratio, problem, C) results
            points = np.empty((*paths.shape[:2], len(Cs), len(problems) * problems[0].task.n_scores, rows.layout.n_cols + 1))
            n_iter = np.empty(points.shape[:3], np.int32)
            for fold, ratio, at in np.ndindex(n_iter.shape):
                results = paths[fold, ratio, :, at]
                points[fold, ratio, at] = np.vstack([result.theta.T for result in results])
                n_iter[fold, ratio, at] = max(len(result.values) for result in results)
            numbers = np.arange(len(labels))
            scores = np.array([score(numbers[test], fold) for (_, test), fold in zip(splits, points, strict=True)])

            if self.refit:
                ratio, at = _best(scores.mean(axis=0))
                C, l1_ratio, point = Cs[at], penalties[ratio].l1, points[:, ratio, at].mean(axis=0).T
                solver = Solver(rows, self.fit_intercept, self.tol, self.max_iter, lambda: None)
                final = run_together(
                    self._path(solver, problem, penalties[ratio], Cs[at : at + 1], report, start)
                    for problem, start in zip(problems, np.hsplit(point, len(problems)), strict=True)
                )
                results = [result for (result,) in final]
            else:
                ratios, ats = np.transpose([_best(fold) for fold in scores])
                C, l1_ratio = Cs[ats].mean(), np.mean([penalties[ratio].l1 for ratio in ratios])
                point = points[np.arange(len(splits)), ratios, ats].mean(axis=0).T
                results = [paths[0, ratios[0], 0, ats[0]]._replace(theta=point)]

        self._adopt_results(data, results, paths.ravel().tolist())
        self.Cs_, self.l1_ratios_ = Cs, np.array([penalty.l1 for penalty in penalties])
        self.C_, self.l1_ratio_, self.scores_, self.n_iter_ = float(C), float(l1_ratio), scores, n_iter
        self.coefs_paths_ = points if self.fit_intercept else points[..., :-1]
        self.C_at_edge_ = bool(len(set(Cs)) > 2 and any(penalties[0]) and C in (Cs.min(), Cs.max()))
        if self.C_at_edge_:
            warnings.warn(f"The best C, {C:g}, is at the edge of the grid. Extend Cs beyond it: a better value may lie there.", UserWarning, stacklevel=2)
        return self

    def _fit_paths(self, data: Data, trains: list[Any], penalties: list[Penalty], Cs: Array, report: Callable[[], object]) -> Array:
        """Results with shape (fold, l1_ratio, problem, C)."""
        assert isinstance(data.rows, Block)
        rows, folds = pose(data._replace(rows=data.rows.folded(trains)), self.class_weight, self.multi_class, len(trains), False)
        solver = Solver(rows, self.fit_intercept, self.tol, self.max_iter, lambda: None)
        paths = run_together(
            self._path(solver, problem, penalty, Cs, report, None)
            for problems in folds
            for penalty in penalties
            for problem in problems
        )
        results = np.fromiter((result for path in paths for result in path), object)
        return results.reshape(len(folds), len(penalties), -1, len(Cs))

    def _path(
        self, solver: Solver, problem: Problem, penalty: Penalty, Cs: Array, report: Callable[[], object], start: Array | None
    ) -> Steps[list[Result]]:
        """Fit each C, from the strongest penalty down, starting each at the optimum before."""
        results = {}
        for at in np.argsort(Cs):
            results[at] = yield from self._solve(solver, problem, penalty, Cs[at], start)
            start = results[at].theta
            report()
        return [results[at] for at in range(len(Cs))]

    def _scorer(self, data: Data, labels: Array) -> Callable[[Array, Array], Array]:
        """A function from test rows and (l1_ratio, C, score, column) points to their scores."""
        rows, scheme = data.rows, data.scheme(self.multi_class)
        assert isinstance(rows, Block)
        model = LogisticRegression(multi_class=self.multi_class, threshold=self.threshold)
        hamming = isinstance(self.scoring, str) and self.scoring == "neg_hamming_loss"
        scorer = make_scorer(hamming_loss, greater_is_better=False) if hamming else check_scoring(model, self.scoring)

        def score_fold(test: Array, points: Array) -> Array:
            part, lines = rows.subset(test), points.reshape(-1, *points.shape[2:])
            weights = part.visited(part.weights[0])
            if isinstance(self.scoring, str) and self.scoring == "neg_log_loss":
                scores = [np.average(np.maximum(part.log_likelihoods(line.T, LINKS[scheme]), LOG_EPSILON), weights=weights) for line in lines]
            else:
                X, extra, scores = rows.X[test], {} if weights is None else {"sample_weight": weights}, []
                for line in lines:
                    model._adopt(data._replace(names=None), line.T)
                    scores.append(scorer(model, X, labels[test], **extra))
            return np.reshape(scores, points.shape[:2])

        return score_fold


def _best(scores: Array) -> Sequence[Any]:
    """Where the best of (l1_ratio, C) scores is."""
    if np.isnan(scores).all():
        raise ValueError("The scorer gave NaN for every C. Check that each test fold holds every class.")
    return np.unravel_index(np.nanargmax(scores), scores.shape)
