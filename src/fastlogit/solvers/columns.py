"""What one pass over X tells a solver about its columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.columns import UNDERFLOW, describe
from fastlogit.data.interface import Rows
from fastlogit.data.requests import Array, Metric

WIDE = 6000  # sparse columns beyond which no Hessian covers them all, so rare ones need no care
PREVIEW = 2048  # rows that give a first idea of each column


class Columns(NamedTuple):
    mean: Array
    variance: Array  # 0 for a column that is constant
    stored: Array  # the share of rows that store the column
    centre: Array  # where sums may be taken about: 0 unless every row stores the column
    norms: Array  # the root of the column's sum of squares
    faint: list[int]  # the columns that vary, but by too little to square
    metric: Metric | None = None

    def varies(self, fit_intercept: bool) -> Array:
        """Whether each column's coefficient can be other than 0 at the optimum."""
        return self.variance > 0 if fit_intercept else self.norms > UNDERFLOW**0.5


def fits_float32(centre: Array, spread: Array) -> bool:
    """Whether float32 products are accurate: no large offset cancels, and nothing underflows."""
    safe = (np.abs(centre) <= 16 * spread) & (spread > 1e-9) & (spread < 1e9)
    return bool(np.all(safe | (spread == 0) & (np.abs(centre) < 1e9)))


class ColumnMoments:
    """Finds the moments of some rows' columns once, for all the problems on them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._by_weight: dict[int, Columns] = {}

    @cached_property
    def of_all(self) -> Columns:
        """Raises NotFinite if X holds a NaN, an infinity, or values too large to square."""
        rows = self.rows
        n_rows, n_cols, _, sparse, *_ = rows.layout
        if sparse and n_cols > WIDE:
            return _measure(rows, _stored_throughout(rows))
        size = PREVIEW if n_rows > 4 * PREVIEW else PREVIEW // 4
        preview = rows.thinned(max(1, n_rows // size), nearby=True)
        seen = _measure(preview, preview.first_row()[0])
        if preview is rows:  # so few that no Hessian is sampled
            return seen
        precision = np.full(n_cols, 1e300)
        np.divide(1, seen.variance, out=precision, where=seen.variance > 0)
        # Entries that the preview never saw are rare, so their rows matter. The cap stands in for
        # their unknown scale.
        cap = np.where(precision == 1e300, preview.layout.n_rows, 1e30)
        return _measure(rows, seen.centre, Metric(seen.centre, precision, cap))

    def of_weighted(self, weight: int) -> Columns:
        """On the rows of positive weight, if a column may owe its variance to the dropped rows.

        Its coefficient could be left to rounding, and would then spoil predictions for those rows.
        """
        if weight not in self._by_weight:
            columns, rows = self.of_all, self.rows
            drops_rows = rows.layout.weighted and min(rows.weight_range(weight)) == 0
            if drops_rows and not self._varies_when_kept(weight):
                columns = ColumnMoments(rows.with_weight(weight)).of_all
                columns = columns._replace(metric=self.of_all.metric)
            self._by_weight[weight] = columns
        return self._by_weight[weight]

    def _varies_when_kept(self, weight: int) -> bool:
        """Whether a few rows of positive weight already show a fair part of every variance."""
        few = self.rows.thinned(max(1, self.rows.layout.n_rows // PREVIEW)).with_weight(weight)
        if not few.layout.n_rows:
            return False
        seen = _measure(few, few.first_row()[0])
        return bool(np.all(seen.variance >= 1e-4 * self.of_all.variance))


def _stored_throughout(rows: Rows) -> Array:
    """The first row's values in the columns that a few rows, far apart, all store."""
    few = rows.thinned(max(1, rows.layout.n_rows // 64))
    first = few.first_row()[0]
    if np.abs(first).max() > 100:  # else no offset is large enough to cancel
        return first * (few.moments(first)[0] == few.layout.n_rows)
    return np.zeros_like(first)


def _measure(rows: Rows, centre: Array, metric: Metric | None = None) -> Columns:
    n_rows = rows.layout.n_rows
    stored, *sums = rows.moments(centre, metric)
    mean, scatter, centre, share, norms, faint = describe(n_rows, centre, stored, *sums)
    return Columns(mean, scatter / n_rows, share, centre, norms, faint, metric)
