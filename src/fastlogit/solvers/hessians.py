"""Gram matrices and whole Hessians of one objective, in coordinates that keep their digits."""

from typing import Any

import numpy as np

from fastlogit._kernels.centring import middle
from fastlogit._kernels.cholesky import TINY
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array, Standardisation
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.whole import Whole

OFF_CENTRE = 0.999  # of a column's squares: if the centre makes up so much, it costs three digits
HUGE, N_HUGE = 1e3, 16  # the root mean square of a huge column, and how many are looked for
NONE = np.empty(0, np.int64)  # no columns: the intercepts alone


class Hessians:
    """`chosen` is always some rising columns of theta, or None for all of them."""

    def __init__(self, objective: Objective, columns: Columns, float32: bool) -> None:
        self.objective, self.columns = objective, columns
        self.varying: Any = slice(None) if objective.columns is None else objective.columns
        self.free = objective.penalty.any_free
        self.centre = columns.centre * objective.fit_intercept
        self.squares = columns.variance + (columns.mean - self.centre) ** 2  # for a row
        self.scale = 1 / np.sqrt(self.squares + TINY)
        # An outlier sets the scale. Beyond 1e9, the other rows' squares could underflow.
        self.float32 = float32 and bool(self.scale.min() > 1e-9)

    def coordinates(self, chosen: Array | None, float32: bool = False) -> Standardisation:
        columns = self.objective.columns if chosen is None else self.objective.in_rows(chosen)
        if columns is None:
            return Standardisation(None, self.centre, self.scale, float32)
        return Standardisation(columns, self.centre[columns], self.scale[columns], float32)

    def huge_columns(self) -> Array:
        """Those of theta that may hold fill values or timestamps."""
        squares = self.squares[self.varying]
        huge = np.flatnonzero(squares > HUGE**2)
        return np.sort(huge[np.argsort(squares[huge])[-N_HUGE:]])

    def ridge(self, total: float, chosen: Array | None = None) -> Any:
        """The penalty's curvature; or a floor, for a free column that some rows may not show."""
        l2 = self.objective.penalty.on(chosen).l2
        if not self.free:
            return l2
        columns = self.objective.columns if chosen is None else self.objective.in_rows(chosen)
        squares = self.squares if columns is None else self.squares[columns]
        return np.where(l2 > 0, l2, 1e-22 * total * squares[:, None] + TINY)

    def whole(
        self, hessian: Hessian, chosen: Array | None, is_root: bool = False, float32: bool = False
    ) -> Whole:
        matrix, centre, means = self.gram(hessian, chosen, is_root, float32)
        return Whole(self.objective, chosen, matrix, centre, means, is_root, float32)

    def gram(
        self, hessian: Hessian, chosen: Array | None, is_root: bool, float32: bool
    ) -> tuple[Array, Array, Array]:
        """A Gram matrix or its root, and as columns the centre and the means by curvature.

        Outliers that no longer matter can leave a column's centre far from the rows that do.
        If the result shows that, the centre is moved to those rows, and it is made again.
        """
        for last in False, True:
            coordinates = self.coordinates(chosen, float32)
            matrix = hessian.triangle(coordinates).upper if is_root else hessian.gram(coordinates)
            columns, centre = coordinates[:2]
            means, shares, worst = middle(matrix, centre, is_root, self.objective.fit_intercept)
            if last or worst < OFF_CENTRE:
                break
            far = np.flatnonzero(shares >= OFF_CENTRE)
            far = far if columns is None else columns[far]
            if not len(far := far[self.columns.stored[far] == 1]):
                break
            total, _, sums, _ = hessian.moments(np.zeros_like(self.centre))
            self.centre = self.centre.copy()
            self.centre[far] = sums[far] / total
        return matrix, centre[:, None], means
