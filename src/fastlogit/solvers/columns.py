"""What one pass over X tells a solver about its columns."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.arrays import NotFinite
from fastlogit.data import derive
from fastlogit.data.block import Block
from fastlogit.data.interface import Array, Rows
from fastlogit.data.requests import Metric

WIDE = 6000  # sparse columns beyond which no Hessian covers them all, so rare ones need no care
PREVIEW = 2048  # rows that give a first idea of each column


class Columns(NamedTuple):
    mean: Array
    variance: Array
    stored: Array  # the share of rows that store the column
    centre: Array  # where sums may be taken about: 0 unless every row stores the column
    metric: Metric | None

    def varying(self, fit_intercept: bool) -> Array | None:
        """The columns whose coefficient can be other than 0 at the optimum; None if all can."""
        varies = self.variance > 0 if fit_intercept else (self.variance > 0) | (self.mean != 0)
        return None if varies.all() else np.flatnonzero(varies)


def fits_float32(centre: Array, spread: Array) -> bool:
    """Whether float32 products are accurate: no large offset cancels, and nothing underflows."""
    safe = (np.abs(centre) <= 16 * spread) & (spread > 1e-9) & (spread < 1e9)
    return bool(np.all(safe | (spread == 0) & (np.abs(centre) < 1e9)))


def mean_and_scatter(
    total: float, centre: Array, stored: Any, first: Array, second: Array
) -> tuple[Array, Array]:
    """Columns' weighted means and sums of squared deviations, from a survey about `centre`."""
    if stored is not None and (at := np.flatnonzero(centre)).size:  # add the implicit zeros
        missing = total - stored[at]
        missing[missing < 1e-9 * total] = 0
        first, second = first.copy(), second.copy()
        first[at] -= centre[at] * missing
        second[at] += centre[at] ** 2 * missing
    shift = first / total
    return centre + shift, np.maximum(second - first * shift, 0)


class Surveyor:
    """Looks at the columns of some rows no more often, and no more closely, than it is asked to."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._all: Columns | None = None
        self._by_weight: dict[int, Columns] = {}

    def survey(self) -> Columns:
        """Raises NotFinite if X holds a NaN, an infinity, or values too large to square."""
        rows = self.rows
        if self._all is None and rows.layout.sparse and rows.layout.n_cols > WIDE:
            self._all = _survey(rows, _stored_throughout(rows), None)
        elif self._all is None:
            preview, seen = self._preview
            # Sparse rows merge their duplicate entries only when they are surveyed themselves.
            whole = preview.layout.n_rows == rows.layout.n_rows and not rows.layout.sparse
            self._all = seen if whole else _survey(rows, seen.centre, seen.metric)
        return self._all

    def survey_for(self, weight: int) -> Columns:
        """The columns on the rows of positive weight, if one may vary on the dropped rows alone.

        Its coefficient would be left to rounding, and would then spoil predictions for those rows.
        """
        if weight not in self._by_weight:
            columns = self.survey()
            if self._drops_rows(weight) and not self._varies_when_kept(weight, columns):
                kept = Surveyor(self.rows.map(derive.kept, weight))
                columns = kept.survey()._replace(metric=columns.metric)
            self._by_weight[weight] = columns
        return self._by_weight[weight]

    def glance_for(self, weight: int) -> Columns | None:
        """Columns as a few rows show them, if all vary there and no row stands out.

        A fit on many tall, dense rows takes so few passes that the survey is worth saving. Whoever
        relies on a glance must expect UnusualRows.
        """
        wanted = self._all is None and self._glance is not None and not self._drops_rows(weight)
        return self._glance if wanted else None

    def _drops_rows(self, weight: int) -> bool:
        return self.rows.layout.weighted and self.rows.sum(Block.n_dropped, weight) > 0

    def _varies_when_kept(self, weight: int, columns: Columns) -> bool:
        """Whether a few rows of positive weight already show every column that varies."""
        step = max(1, self.rows.layout.n_rows // PREVIEW)
        few = self.rows.map(derive.thinned, step).map(derive.kept, weight)
        if not few.layout.n_rows:
            return False
        seen = _survey(few, few.sum(Block.first_row)[0], None)
        return np.count_nonzero(seen.variance) == np.count_nonzero(columns.variance)

    @cached_property
    def _glance(self) -> Columns | None:
        layout = self.rows.layout
        if layout.sparse or layout.n_rows < max(200 * layout.n_cols, 32 * PREVIEW):
            return None
        try:
            preview, seen = self._preview
        except ValueError:  # it is for the survey to say what is wrong
            return None
        limit = 25.0 * layout.n_cols + 100  # a row of normal values has a norm near n_cols
        if not seen.variance.all() or max(preview.sum(Block.largest_norm, seen.metric)) > limit / 2:
            return None
        return seen._replace(metric=seen.metric and seen.metric._replace(limit=limit))

    @cached_property
    def _preview(self) -> tuple[Rows, Columns]:
        n_rows, n_cols, *_ = self.rows.layout
        size = PREVIEW if n_rows > 4 * PREVIEW else PREVIEW // 4
        preview = derive.nearby_sample(self.rows, max(1, n_rows // size))
        seen = _survey(preview, preview.sum(Block.first_row)[0], None)
        precision = np.full(n_cols, 1e300)
        np.divide(1, seen.variance, out=precision, where=seen.variance > 1e-300)
        # Entries that the preview never saw are rare, so their rows matter. The cap stands in for
        # their unknown scale.
        cap = np.where(precision == 1e300, preview.layout.n_rows, np.inf)
        return preview, seen._replace(metric=Metric(seen.centre, precision, cap))


def _stored_throughout(rows: Rows) -> Array:
    """The first row's values in the columns that a few rows, far apart, all store."""
    few = rows.map(derive.thinned, max(1, rows.layout.n_rows // 64))
    first = few.sum(Block.first_row)[0]
    if np.abs(first).max() > 100:  # else no offset is large enough to cancel
        return first * (few.sum(Block.survey, first)[0] == few.layout.n_rows)
    return np.zeros_like(first)


def _survey(rows: Rows, centre: Array, metric: Any) -> Columns:
    n_rows = rows.layout.n_rows
    stored, first, second = rows.sum(Block.survey, centre, metric)
    if not second.max() < 1e200:
        raise NotFinite
    mean, scatter = mean_and_scatter(n_rows, centre, stored, first, second)
    if second.min() < 1e-200 and np.any((second < 1e-200) & (first != 0)):
        column = np.flatnonzero((second < 1e-200) & (first != 0))[0]
        raise ValueError(
            f"Column {column} of X varies by less than 1e-100. Multiply it by a large number."
        )
    share = np.ones(len(mean)) if stored is None else stored / n_rows
    return Columns(
        mean, scatter / n_rows, share, mean if stored is None else mean * (share == 1), metric
    )
