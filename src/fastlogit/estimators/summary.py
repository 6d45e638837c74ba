"""`LogisticRegression.summary`: which fits have one, and whether the data are the fit's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._kernels.penalty import Penalty
from fastlogit.data.inputs import is_dask
from fastlogit.data.problems import Data, Problem, build_problems
from fastlogit.data.reading import locating_bad_values, read_data
from fastlogit.data.requests import Array, Detail, Position
from fastlogit.estimators.parameters import unit_penalty
from fastlogit.inference.report import Summary, listing
from fastlogit.inference.wald import Fit, Information
from fastlogit.solvers.columns import ColumnMoments
from fastlogit.solvers.exact import Solver
from fastlogit.solvers.passes import run_together

MAX_TERMS = 10_000  # the Hessian then takes 800 MB
MAX_ITER = 200  # to tell whether a fit with no proof is separated
SAME_LOSS = 1e-5  # relative; a fit may have summed its loss in float32
OTHER_DATA = (
    "The model was not fitted to this data: {}. Pass the X, y and sample_weight that fit was "
    "given, and leave coef_ and intercept_ as it set them."
)


def summarise(model: Any, X: Any, y: Any, sample_weight: Any) -> Summary:
    """See `LogisticRegression.summary`."""
    scheme = model._scheme()
    _check_parameters(model)
    point, data = model._point(), _training_data(model, X, y, sample_weight)
    rows, (problems,) = build_problems(data, None, scheme)
    names = [f"x{j}" for j in range(len(point) - 1)] if data.names is None else list(data.names)
    n_terms = (len(names) + model.fit_intercept) * max(1, problems[0].targets.n_scores - 1)
    if n_terms > MAX_TERMS:
        raise ValueError(
            f"The model has {n_terms} coefficients, but summary inverts their Hessian, and takes "
            f"at most {MAX_TERMS}. Fit on fewer columns."
        )
    positions = [
        Position(problem.targets, np.ascontiguousarray(part), detail=Detail.POOLED)
        for problem, part in zip(problems, np.hsplit(point, len(problems)), strict=True)
    ]
    with locating_bad_values(data):
        columns = ColumnMoments(rows).of_all
        passes = [rows.evaluate([position]) for position in positions]
    losses = [float(sums[:, 0].sum()) for sums, _ in passes]
    _check_same_data(model, problems, sum(losses) / rows.layout.n_rows)

    labels, fits = data.classes.tolist(), []
    for i, (problem, position) in enumerate(zip(problems, positions, strict=True)):
        where = f" for {labels[i]!r}" if len(problems) > 1 else ""
        if not problem.totals.all():
            raise ValueError(f"A class has no rows{where}, so its odds are 0. Fit without it.")
        information = Information(rows, columns, position, model.fit_intercept)
        proven = getattr(model, "gap_", np.inf) < np.inf
        if information.null.size or not proven:
            information.check_collinearity(names, at_zero=True)
        if not proven:  # the solver goes on from here, and tells whether there is an optimum
            solver = Solver(rows, model.fit_intercept, 1e-6, MAX_ITER)
            ((result,),) = run_together([solver.solve(problem, [Penalty()], position.point)])
            if result.separation:
                raise information.separation_error(result.separation, names, where)
        information.check_collinearity(names, at_zero=False)
        fits.append(information.fit(losses[i], passes[i][1], problem.unit))
        _check_optimum(model, fits[-1], names)

    coef, std_err = np.vstack([f.coef for f in fits]), np.vstack([f.std_err for f in fits])
    deviance = np.array([2 * fit.loss for fit in fits])
    outcomes, notes = _outcomes(scheme, labels), []
    if (distance := np.sqrt(2 * max(fit.gain for fit in fits))) > 0.05:
        notes.append(
            f"Coefficients may be {distance:.2g} standard errors from the optimum. "
            "Lower tol for more digits."
        )
    return Summary(
        names=["intercept"] * model.fit_intercept + names,
        outcomes=outcomes,
        coef=coef[0] if scheme == "binary" else coef,
        std_err=std_err[0] if scheme == "binary" else std_err,
        deviance=deviance if len(fits) > 1 else deviance.item(),
        n_obs=problems[0].unit * rows.layout.n_rows,
        notes=notes,
    )


def _outcomes(scheme: str, labels: list[Any]) -> list[str]:
    if scheme == "multilabel":
        return [f"label {label}" for label in labels]
    if scheme == "ovr":
        return [f"{label} against the rest" for label in labels]
    return [f"{label} against {labels[0]}" for label in labels[1:]]


def _check_parameters(model: Any) -> None:
    if not unit_penalty(model.penalty, model.l1_ratio).free and np.isfinite(model.C):
        raise ValueError(
            f"summary needs an unpenalised fit, but this one has C={model.C:g}. A penalty shrinks "
            "the coefficients, so the usual standard errors and p-values would be wrong. "
            "Fit with C=np.inf."
        )
    weights = model.class_weight
    if weights is not None and not (isinstance(weights, Mapping) and set(weights.values()) <= {1}):
        raise ValueError(
            f"summary counts a weight as that many observed rows, but class_weight={weights!r} "
            "adds rows that were never observed, so the standard errors would be wrong. Fit with "
            "class_weight=None. If the weights really are counts, give them as sample_weight."
        )


def _training_data(model: Any, X: Any, y: Any, sample_weight: Any) -> Data:
    data = read_data(X if is_dask(X) else model._same_features(X), y, sample_weight)
    found, known = data.classes.tolist(), np.asarray(model.classes_).tolist()
    if found != known or data.multilabel != (model._scheme() == "multilabel"):
        raise ValueError(OTHER_DATA.format(f"y has classes {found[:20]}, and it has {known[:20]}"))
    names = getattr(model, "feature_names_in_", None)
    reordered = data.names is not None and names is not None and list(data.names) != list(names)
    if reordered or data.rows.layout.n_cols != np.shape(model.coef_)[-1]:
        raise ValueError(OTHER_DATA.format("X has other columns"))
    return data._replace(names=names)


def _check_same_data(model: Any, problems: list[Problem], loss: float) -> None:
    """On many rows, a like sample is nearly at its optimum too, so compare what `fit` recorded."""
    if model._class_totals is None:
        return
    totals, known = class_totals(problems), model._class_totals
    if totals.shape != known.shape or not np.allclose(totals, known, rtol=1e-7, atol=0):
        reason = f"its classes weighed {known[0].tolist()}, and these weigh {totals[0].tolist()}"
        raise ValueError(OTHER_DATA.format(reason))
    if not np.isclose(loss, model.loss_curve_[-1], rtol=SAME_LOSS, atol=1e-10):
        reason = f"its objective was {model.loss_curve_[-1]:.7g}, and here the loss is {loss:.7g}"
        raise ValueError(OTHER_DATA.format(reason))


def _check_optimum(model: Any, fit: Fit, names: list[str]) -> None:
    if fit.gain <= 4 * max(model.tol, 1e-6) * fit.loss:
        return
    if len(aliased := np.flatnonzero(~fit.coef[:, -len(names) :].any(axis=0))):
        raise ValueError(
            f"Columns {listing([names[j] for j in aliased])} are aliased: to the rounding of X's "
            "dtype, each is constant or a combination of the others. Centre them, or use float64."
        )
    reason = f"the loss is {fit.gain / fit.loss:.2g} of itself above its minimum"
    if getattr(model, "converged_", True):
        raise ValueError(OTHER_DATA.format(reason))
    raise ValueError(f"The fit did not converge: {reason}. Raise max_iter and fit again.")


def class_totals(problems: list[Problem]) -> Array:
    """Each class's weight as the user gave it, with a line for each problem."""
    return np.array([problem.totals * problem.unit for problem in problems])
