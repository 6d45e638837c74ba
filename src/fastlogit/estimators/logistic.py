"""LogisticRegression."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastlogit._kernels.penalty import Penalty
from fastlogit._kernels.runtime import limit_threads
from fastlogit.data.problems import Data, Problem, build_problems
from fastlogit.data.reading import locating_bad_values, read_data
from fastlogit.data.requests import Array
from fastlogit.estimators.base import LinearClassifier
from fastlogit.estimators.parameters import check_parameters, unit_penalty
from fastlogit.estimators.summary import class_totals, summarise
from fastlogit.inference.report import Summary, listing
from fastlogit.solvers.blas import single_threaded_blas
from fastlogit.solvers.exact import Solver
from fastlogit.solvers.passes import Steps, run_together
from fastlogit.solvers.result import Result, Stop

WARNINGS = {
    Stop.ITERATIONS: "it stopped short, at max_iter={max_iter} iterations. Raise max_iter.",
    Stop.SEPARATION: (
        "of separation: rows {rows} can be told from some other class perfectly, so with no "
        "penalty the best coefficients are infinite. Those returned are large but finite. "
        "Use a finite C."
    ),
    Stop.UNPROVEN: (
        "the best point that it found is unproven: no step gains any more, and rounding or the "
        "size of the problem leaves a bound of only gap_={gap:.2g}. Raise tol, replace huge fill "
        "values, or drop or centre columns that are nearly collinear."
    ),
}


class ExactClassifier(LinearClassifier):
    """What the estimators on the exact solver share."""

    max_iter: int
    tol: float

    def _solve(
        self,
        solver: Solver,
        problem: Problem,
        penalty: Penalty,
        Cs: Iterable[float],
        start: Array | None,
        report_fit: Callable[[], object] = lambda: None,
    ) -> Steps[list[Result]]:
        """A result for each of some rising values of C."""
        penalties = [penalty.times(min(1e200, 1 / max(C * problem.unit, 1e-200))) for C in Cs]
        return solver.solve(problem, penalties, start, report_fit)

    def _adopt_results(
        self, data: Data, results: Sequence[Result], others: Sequence[Result] = ()
    ) -> None:
        """`others` are further fits whose convergence counts too."""
        points = [result.theta for result in results]
        self._adopt(data, points[0] if len(points) == 1 else np.hstack(points))
        self.n_iter_ = np.array([len(result.values) for result in results], np.int32)
        longest, n_rows = max(len(result.values) for result in results), data.rows.layout.n_rows
        curves = [r.values + r.values[-1:] * (longest - len(r.values)) for r in results]
        self.loss_curve_ = [sum(values) / n_rows for values in zip(*curves, strict=True)]
        self.gap_ = float(max(result.gap for result in (*results, *others)))
        self.converged_ = bool(self.gap_ <= self.tol)
        for stop, reason in () if self.converged_ else WARNINGS.items():
            if ended := [result for result in (*results, *others) if result.stop is stop]:
                rows = listing(ended[0].separation.rows.tolist()) if ended[0].separation else ""
                warnings.warn(
                    f"{type(self).__name__} did not converge to tol={self.tol:g}, because "
                    + reason.format(max_iter=self.max_iter, rows=rows, gap=self.gap_),
                    ConvergenceWarning,
                    stacklevel=3,
                )


class LogisticRegression(ExactClassifier):
    """Logistic regression, fitted to its exact optimum with no need to scale the features.

    It minimises the weighted mean log loss plus
    ``(l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2) / (C * total weight)``.

    Parameters
    ----------
    penalty : {"auto", "l2", "l1", "elasticnet"} or None, default="auto"
        "auto" follows `l1_ratio`.
    C : float, default=1.0
        The inverse of the penalty's strength. ``np.inf`` means no penalty.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1.
    tol : float, default=1e-6
        The relative distance of the objective from its minimum at which to stop.
    solver : str, default="auto"
        The method follows from the data's shape. scikit-learn's names are taken to mean "auto".
    warm_start : bool, default=False
        Start from the present `coef_` and `intercept_`.
    fit_intercept : bool, default=True
    class_weight : dict, "balanced" or None, default=None
    multi_class : {"multinomial", "ovr"}, default="multinomial"
    threshold : float or array-like, default=0.5
        `predict` gives the second class, or a label, where its probability is above this.
    max_iter : int, default=1000
    n_jobs : int or None, default=None
        A cap on threads. None and -1 mean all.
    random_state : None
        Not used: every fit is repeatable.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : ndarray
        Iterations on all rows, for each problem.
    gap_ : float
        A proven upper bound on ``objective / minimum - 1``, the worst over the fit's problems.
        It is infinite where there is no proof.
    converged_ : bool
        Whether ``gap_ <= tol``. If not, a warning says why.
    loss_curve_ : list of float
        The objective after each iteration.

    Examples
    --------
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
    >>> LogisticRegression(C=np.inf).fit(X, y).predict_proba([[1]])
    array([[0.25, 0.75]])
    """

    _class_totals: Array | None = None  # of the fit, by which `summary` knows its data

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        tol: float = 1e-6,
        solver: str = "auto",
        warm_start: bool = False,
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
        self.C = C
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.solver = solver
        self.warm_start = warm_start
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.multi_class = multi_class
        self.threshold = threshold
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X and its labels: a vector of any type, or a 0/1 matrix for multilabel."""
        check_parameters(self)
        penalty = unit_penalty(self.penalty, self.l1_ratio)
        with self._working("step") as report, single_threaded_blas():
            data = read_data(X, y, sample_weight, self.n_jobs)
            self._threshold(data.scheme(self.multi_class), len(data.classes))
            rows, (problems,) = build_problems(data, self.class_weight, self.multi_class)
            point = self._warm_point(data)
            starts = [None] * len(problems) if point is None else np.hsplit(point, len(problems))
            solver = Solver(
                rows, self.fit_intercept, self.tol, self.max_iter, len(problems), report
            )
            with locating_bad_values(data):
                paths = run_together(
                    self._solve(solver, problem, penalty, [self.C], start)
                    for problem, start in zip(problems, starts, strict=True)
                )
        self._class_totals = class_totals(problems)
        self._adopt_results(data, [result for (result,) in paths])
        return self

    def summary(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Summary:
        """Standard errors, tests and intervals for the coefficients of an unpenalised fit.

        Parameters
        ----------
        X, y, sample_weight
            What `fit` was given. A weight counts as that many rows.

        Returns
        -------
        Summary
            It prints as a table, and has `coef`, `std_err`, `z`, `p_value`, `conf_int`,
            `odds_ratio`, `deviance` and `aic`, with the intercept first. A multinomial model
            compares each class with the first. One-vs-rest and multilabel have a table a class.

        Raises
        ------
        ValueError
            If the fit has a penalty or class weights, was made on other data or did not converge,
            or if columns are collinear or separate the classes. The message names such columns.

        Examples
        --------
        >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
        >>> LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
        Log odds of 1 against 0: 8 observations, deviance 9.00, AIC 13.00
                       coef  std err       z  p-value   [2.5%  97.5%]  odds ratio
        intercept  -1.09861   1.1547  -0.951    0.341  -3.362   1.165      0.3333
        x0          2.19722  1.63299   1.346    0.178  -1.003   5.398           9
        """
        with limit_threads(self.n_jobs), single_threaded_blas():
            return summarise(self, X, y, sample_weight)
