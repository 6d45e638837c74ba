"""Wald statistics of an unpenalised fit, from the Hessian of its loss on the training rows.

The Hessian is summed over centred columns and scaled to a unit diagonal, so offsets and units cost
no digits. A matrix `to_user` takes those coordinates to the user's coefficients.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.columns import describe
from fastlogit.data.interface import Rows
from fastlogit.data.requests import Array, Position, Sampling, Standardisation
from fastlogit.inference.report import listing
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.result import Separation

SINGULAR = 1e-12  # of the largest eigenvalue: below it, rounding spoils the errors' fourth digit


class Fit(NamedTuple):
    """One problem's results. Arrays have a line for each class but the first."""

    coef: Array
    std_err: Array
    loss: float
    gain: float  # how far a Newton step would lower the loss


class Information:
    """One problem's Hessian. Of several classes, the first is the reference and has no block."""

    def __init__(
        self, rows: Rows, columns: Columns, position: Position, fit_intercept: bool
    ) -> None:
        self.rows, self.position, self.fit_intercept = rows, position, fit_intercept
        # Centre on the rows that carry the curvature: outliers can put the mean far from them.
        total, *sums = rows.hessian(Sampling(position, score=0)).moments(columns.centre)
        centre = describe(total + 1e-300, columns.centre, *sums)[0] * (columns.stored == 1)
        self.spread = np.sqrt(columns.variance)
        scale = 1 / np.where(self.spread > 0, self.spread, np.where(centre, np.abs(centre), 1))
        self.coordinates = Standardisation(None, centre, scale)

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
        self.n_lines = max(1, position.targets.n_scores - 1)
        self.to_user = np.kron(np.eye(self.n_lines), to_user)
        self.hessian = self._hessian(position)
        self.root, self.null = _inverse_root(self.hessian)

    def fit(self, loss: float, gradient: Array, unit: float) -> Fit:
        """`unit` is the mean weight, which the rows' weights have been divided by."""
        root = self.to_user @ self.root  # the covariance is root @ root.T
        std_err = np.linalg.norm(root, axis=1).reshape(self.n_lines, -1) / np.sqrt(unit)
        whitened = self._lines(gradient).ravel() @ root
        return Fit(self._coef(), std_err, loss * unit, float(whitened @ whitened) / 2 * unit)

    def check_collinearity(self, names: list[str], at_zero: bool) -> None:
        """Raise an error that names the columns, if their coefficients are not determined.

        `at_zero` judges X alone, as every row has the same curvature there.
        """
        hessian, null = self.hessian, self.null
        if at_zero:
            hessian = self._hessian(
                replace(self.position, point=0 * self.position.point, kept=None)
            )
            null = _inverse_root(hessian)[1]
        if null.size:
            found = [names[j] for j in np.flatnonzero(self._moved_by(null, hessian, 1e-4))]
            raise ValueError(
                f"Columns {listing(found)} are collinear: each is constant or a combination of "
                "the others, so their coefficients are not determined. Drop the redundant ones, "
                "for instance with OneHotEncoder(drop='first'), and fit again."
            )

    def separation_error(self, separation: Separation, names: list[str], where: str) -> ValueError:
        coef = separation.direction[:-1]
        effect = np.abs(coef - coef[:, :1] * (coef.shape[1] > 1)).max(axis=1) * self.spread
        # If every column takes part, a whole class is separated: name those that do most of it.
        involved = effect > (effect.max() / 3 if effect.all() else 0)
        return ValueError(
            f"There is separation{where}: columns "
            f"{listing([names[j] for j in np.flatnonzero(involved)])} predict rows "
            f"{listing(separation.rows.tolist())} perfectly, so their best coefficients are "
            "infinite and have no standard errors. Drop those columns or rows, or merge rare "
            "categories, and fit again."
        )

    def _hessian(self, position: Position) -> Array:
        k, units = position.targets.n_scores, np.append(self.coordinates.scale, 1)
        gram = self.rows.hessian(Sampling(position)).gram(self.coordinates)
        blocks = gram.reshape(-1, k, len(units), k).transpose(1, 3, 0, 2) * units * units[:, None]
        blocks = blocks[-self.n_lines :, -self.n_lines :]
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
