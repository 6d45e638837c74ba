"""Wald statistics of an unpenalised fit, from the Hessian of its loss on the training rows.

The Hessian is summed over centred columns and scaled to a unit diagonal, so offsets and units cost
no digits. A matrix `to_user` takes those coordinates to the user's coefficients.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlogit.data import sampling
from fastlogit.data.block import Block
from fastlogit.data.inputs import is_dask
from fastlogit.data.interface import Array, Rows
from fastlogit.data.requests import Detail, Frame, Position
from fastlogit.estimators.parameters import unit_penalty
from fastlogit.estimators.training import Data, Problem, load, locating_bad_values, pose
from fastlogit.inference.report import Summary
from fastlogit.solvers.columns import Columns, Surveyor, mean_and_scatter

if TYPE_CHECKING:
    from fastlogit.estimators.logistic import LogisticRegression

MAX_TERMS = 10_000  # the Hessian then takes 800 MB
SINGULAR = 1e-12  # of the largest eigenvalue: below it, rounding spoils the errors' fourth digit
FADING_STEPS = 10  # Newton steps over which a loss of curvature must last to mean separation
SAME_LOSS = 1e-5  # relative; a fit may have summed its loss in float32
OTHER_DATA = (
    "The model was not fitted to this data: {}. Pass the X, y and sample_weight that fit was "
    "given, and leave coef_ and intercept_ as it set them."
)


class Fit(NamedTuple):
    """One problem's results. Arrays have a line for each class but the first."""

    coef: Array
    std_err: Array
    loss: float
    gain: float  # how far a Newton step would lower the loss


def summarise(model: "LogisticRegression", X: Any, y: Any, sample_weight: Any) -> Summary:
    """See `LogisticRegression.summary`."""
    scheme = model._scheme()
    _check_parameters(model)
    point, data = model._point(), _training_data(model, X, y, sample_weight)
    rows, (problems,) = pose(data, None, scheme)
    names = [f"x{j}" for j in range(len(point) - 1)] if data.names is None else list(data.names)
    n_terms = (len(names) + model.fit_intercept) * max(1, problems[0].task.n_scores - 1)
    if n_terms > MAX_TERMS:
        raise ValueError(
            f"The model has {n_terms} coefficients, but summary inverts their Hessian, and takes "
            f"at most {MAX_TERMS}. Fit on fewer columns."
        )
    positions = [
        Position(problem.task, np.ascontiguousarray(part), precise=True, detail=Detail.POOLED)
        for problem, part in zip(problems, np.hsplit(point, len(problems)), strict=True)
    ]
    with locating_bad_values(data):
        columns = Surveyor(rows).survey()
        passes = [rows.sum(Block.evaluate, [position]) for position in positions]
    losses = [float(sums[:, 0].sum()) for sums, _ in passes]
    _check_same_data(model, problems, sum(losses) / rows.layout.n_rows)

    labels, fits = data.classes.tolist(), []
    for i, (problem, position) in enumerate(zip(problems, positions, strict=True)):
        where = f" for {labels[i]!r}" if len(problems) > 1 else ""
        if not problem.totals.all():
            raise ValueError(f"A class has no rows{where}, so its odds are 0. Fit without it.")
        information = Information(rows, columns, position, model.fit_intercept)
        if information.singular or not getattr(model, "converged_", False):
            information.diagnose(names, where)
        fits.append(information.fit(losses[i], passes[i][1], problem.unit))
        _check_optimum(model, fits[-1])
        information.check_settled(losses[i], passes[i][1], names, where)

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


class Information:
    """One problem's Hessian. Of several classes, the first is the reference and has no block."""

    def __init__(
        self, rows: Rows, columns: Columns, position: Position, fit_intercept: bool
    ) -> None:
        self.rows, self.position, self.fit_intercept = rows, position, fit_intercept
        # Centre on the rows that carry the curvature: outliers can put the mean far from them.
        total, *sums = rows.sum(Block.curvature_survey, position, 0, columns.centre)
        centre = mean_and_scatter(total + 1e-300, columns.centre, *sums)[0] * (columns.stored == 1)
        self.spread = np.sqrt(columns.variance)
        scale = 1 / np.where(self.spread > 0, self.spread, np.where(centre, np.abs(centre), 1))
        places = np.arange(len(scale), dtype=np.int32) if rows.layout.sparse else None
        self.frame = Frame(centre, scale, places, False)

        to_user = np.diag(np.append(scale, 1))
        to_user[-1, :-1] = -centre * scale
        if fit_intercept:
            self.basis, to_user = None, np.roll(to_user, 1, axis=0)
        else:  # the user's intercept is 0, which fixes the coordinate that weighs most in it
            pivot = np.argmax(np.abs(to_user[-1]))
            basis = np.eye(len(to_user))
            basis[pivot] = -to_user[-1] / to_user[-1, pivot]
            self.basis = np.delete(basis, pivot, axis=1)
            to_user = to_user[:-1] @ self.basis
        self.n_lines = max(1, position.task.n_scores - 1)
        self.to_user = np.kron(np.eye(self.n_lines), to_user)
        self.hessian = self._hessian(position)
        self.root, self.null = _inverse_root(self.hessian)
        self.singular = self.null.size > 0

    def fit(self, loss: float, gradient: Array, unit: float) -> Fit:
        """`unit` is the mean weight, which the rows' weights have been divided by."""
        root = self.to_user @ self.root  # the covariance is root @ root.T
        std_err = np.linalg.norm(root, axis=1).reshape(self.n_lines, -1) / np.sqrt(unit)
        whitened = self._lines(gradient).ravel() @ root
        return Fit(self._coef(), std_err, loss * unit, float(whitened @ whitened) / 2 * unit)

    def diagnose(self, names: list[str], where: str) -> None:
        """Raise an error that names the columns, if their coefficients are not determined."""
        at_zero = Position(
            self.position.task, np.zeros_like(self.position.point), True, Detail.POOLED
        )
        design = self._hessian(at_zero)  # every row has the same curvature
        root, null = _inverse_root(design)
        if not null.size:
            # Separated rows are predicted with certainty, so they have lost their curvature. The
            # solver leaves them about 1e-11 of the whole loss, which grows with the rows.
            kept, directions = np.linalg.eigh(root.T @ self.hessian @ root)
            flat = kept < np.clip(1e-9 * self.rows.layout.n_rows, 1e-7, 1e-4)
            if flat.any():
                raise self._separation(root @ directions[:, flat], design, names, where)
            null, design = self.null, self.hessian
        if null.size:
            raise ValueError(
                f"Columns {_listing(names, self._moved_by(null, design, 1e-4))} are collinear: "
                "each is constant or a combination of the others, so their coefficients are not "
                "determined. Drop the redundant ones, for instance with "
                "OneHotEncoder(drop='first'), and fit again."
            )

    def check_settled(self, loss: float, gradient: Array, names: list[str], where: str) -> None:
        """Raise an error if there is separation of too few rows for `tol` to have noticed.

        Near an optimum, Newton steps leave the curvature as it is. With separation, each adds
        about 1 to the margin of the separated rows, and so divides their curvature by e.
        """
        point, root = self.position.point, self.root
        for _ in range(FADING_STEPS):
            user_root = self.to_user @ root
            step = (user_root @ (self._lines(gradient).ravel() @ user_root)).reshape(
                self.n_lines, -1
            )
            point = point.copy()
            point[:-1, -self.n_lines :] -= step[:, int(self.fit_intercept) :].T
            point[-1, -self.n_lines :] -= step[:, 0] * self.fit_intercept
            position = Position(self.position.task, point, True, Detail.POOLED)
            sums, gradient = self.rows.sum(Block.evaluate, [position])
            hessian = self._hessian(position)
            kept, directions = np.linalg.eigh(root.T @ hessian @ root)
            if kept[0] > 0.6 or sums[:, 0].sum() > loss * (1 + 1e-7):  # settled, or overshot
                return
            fading = root @ directions[:, kept <= 0.6]
            root, null = _inverse_root(hessian)
            if null.size:
                break
        raise self._separation(fading, hessian, names, where)

    def _separation(
        self, directions: Array, metric: Array, names: list[str], where: str
    ) -> ValueError:
        involved = self._moved_by(directions, metric, 1e-2)
        if involved.all():  # a whole class is separated: name the columns that do most of it
            effect = np.abs(self._coef()[:, -len(names) :]).max(axis=0) * self.spread
            involved = effect >= effect.max() / 3
        return ValueError(
            f"There is separation{where}: columns {_listing(names, involved)} predict some rows "
            "perfectly, so their best coefficients are infinite and have no standard errors. "
            "Drop those columns, or merge rare categories, and fit again."
        )

    def _hessian(self, position: Position) -> Array:
        gram = self.rows.sum(sampling.gram, position, None, None, 1.0, self.frame)
        blocks = gram[None, None] if gram.ndim == 2 else gram[1:, :, 1:].swapaxes(1, 2)
        if self.basis is not None:
            blocks = self.basis.T @ blocks @ self.basis
        return blocks.swapaxes(1, 2).reshape(self.to_user.shape)

    def _lines(self, point: Array) -> Array:
        """A (d + 1, k) array in the summary's order."""
        lines = point.T[-self.n_lines :]
        return np.roll(lines, 1, axis=1) if self.fit_intercept else lines[:, :-1].copy()

    def _coef(self) -> Array:
        point = self.position.point
        return self._lines(point if point.shape[1] == 1 else point - point[:, :1])

    def _moved_by(self, directions: Array, metric: Array, least: float) -> Array:
        """The columns whose coefficient has more than a `least` share in the directions' span."""
        units = _units(metric)
        span, to_user = np.linalg.qr(directions / units[:, None])[0], self.to_user * units
        moved = np.linalg.norm(to_user @ span, axis=1) > least * np.linalg.norm(to_user, axis=1)
        return moved.reshape(self.n_lines, -1).any(axis=0)[-len(self.spread) :]


def _units(matrix: Array) -> Array:
    diagonal = matrix.diagonal()
    return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _inverse_root(matrix: Array) -> tuple[Array, Array]:
    """R with R @ R.T the inverse, and the directions that are left out as singular."""
    units = _units(matrix)
    values, vectors = np.linalg.eigh(matrix * units * units[:, None])
    sound, vectors = values > SINGULAR * values[-1], vectors * units[:, None]
    return vectors[:, sound] / np.sqrt(values[sound]), vectors[:, ~sound]


def _listing(names: list[str], chosen: Array) -> str:
    found = [names[j] for j in np.flatnonzero(chosen)]
    return f"{found[:30]}" + (f" and {len(found) - 30} more" if len(found) > 30 else "")


def _outcomes(scheme: str, labels: list[Any]) -> list[str]:
    if scheme == "multilabel":
        return [f"label {label}" for label in labels]
    if scheme == "ovr":
        return [f"{label} against the rest" for label in labels]
    return [f"{label} against {labels[0]}" for label in labels[1:]]


def _check_parameters(model: "LogisticRegression") -> None:
    if any(unit_penalty(model.penalty, model.l1_ratio)) and np.isfinite(model.C):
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


def _training_data(model: "LogisticRegression", X: Any, y: Any, sample_weight: Any) -> Data:
    data = load(X if is_dask(X) else model._same_features(X), y, sample_weight)
    found, known = data.classes.tolist(), np.asarray(model.classes_).tolist()
    if found != known or data.multilabel != (model._scheme() == "multilabel"):
        raise ValueError(OTHER_DATA.format(f"y has classes {found[:20]}, and it has {known[:20]}"))
    names = getattr(model, "feature_names_in_", None)
    reordered = data.names is not None and names is not None and list(data.names) != list(names)
    if reordered or data.rows.layout.n_cols != np.shape(model.coef_)[-1]:
        raise ValueError(OTHER_DATA.format("X has other columns"))
    return data._replace(names=names)


def _check_same_data(model: "LogisticRegression", problems: list[Problem], loss: float) -> None:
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


def _check_optimum(model: "LogisticRegression", fit: Fit) -> None:
    if fit.gain <= 4 * max(model.tol, 1e-6) * fit.loss:
        return
    reason = f"the loss is {fit.gain / fit.loss:.2g} of itself above its minimum"
    if getattr(model, "converged_", True):
        raise ValueError(OTHER_DATA.format(reason))
    raise ValueError(f"The fit did not converge: {reason}. Raise max_iter and fit again.")


def class_totals(problems: list[Problem]) -> Array:
    """Each class's weight as the user gave it, with a line for each problem."""
    return np.array([problem.totals * problem.unit for problem in problems])
