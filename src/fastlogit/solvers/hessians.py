"""Builds preconditioners from sums over the rows."""

import math
from typing import Any

import numpy as np

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import TINY, Factor
from fastlogit._kernels.vectors import add, dot
from fastlogit.data import sampling
from fastlogit.data.block import Block
from fastlogit.data.requests import Detail, Frame, Position, UnusualRows
from fastlogit.objective import Array, Objective
from fastlogit.solvers.columns import Columns, mean_and_scatter
from fastlogit.solvers.costs import HEAD, Rung
from fastlogit.solvers.preconditioners import ByScore, Whole

DWARFED = 1e-16  # a mean square that shows that a huge outlier has set the scale
MAX_FADING = 0.2  # the share of any direction's curvature that fading rows may take


class Hessians:
    """Estimates of one objective's Hessian. `share` is the share of the rows to sample."""

    def __init__(self, objective: Objective, columns: Columns) -> None:
        self.objective, self.columns, self.layout = objective, columns, objective.rows.layout
        self.varying: Any = slice(None) if objective.columns is None else objective.columns
        self.centre = columns.centre * objective.fit_intercept
        self.float32 = not self.layout.sparse
        spread = np.sqrt(columns.variance + (columns.mean - self.centre) ** 2)
        self.scale = 1 / np.where(spread > 0, spread, 1)

    def whole(self, position: Position, share: float) -> Whole:
        coef = position.point[:-1]
        if position.task.n_scores == 1 and not dot(coef, coef):
            gram, centre, scale, shift = self._gram_at_null(position, share)
        else:
            gram, centre, scale, shift = self._gram(position, None, self.varying, share)
        gram = self._free_part(gram)
        if gram.ndim > 2:
            # Adding the same to every class costs no loss. Steps do not go that way, unless for
            # the L1 penalty, so it gets the mean curvature and the matrix stays well conditioned.
            k, size = gram.shape[:2]
            mean = np.einsum("aiaj->ij", gram) / k**2
            if self.objective.penalty.l1:
                mean[:-1], mean[:, :-1] = 0, 0
            gram = (gram + mean[:, None]).reshape(k * size, -1)
        units = np.empty((len(gram) // (len(scale) + 1), len(scale) + 1))
        units[:, :-1], units[:, -1] = scale, 1
        middles = centre[:, None], (centre + shift / scale)[:, None]
        self._of_loss = position, share, gram, units, *middles
        return self.penalised()

    def penalised(self) -> Whole:
        """The last whole Hessian of the loss, plus that of the objective's present penalty."""
        position, share, gram, units, origin, means = self._of_loss
        objective, ridge = self.objective, self._ridge(gram.max, units)
        ridge[:, -1] = not objective.fit_intercept
        factor = Factor(gram, ridge, units, self.float32)
        if self.float32 and factor.unexplained < 1e-4:  # nearly collinear columns
            self.float32, objective.precise = False, True
            return self.whole(position, share)
        return Whole(origin, means, factor)

    def outlasts(self, whole: Whole, step: Array) -> bool:
        """Whether the last whole Hessian keeps over half of its curvature, in every direction,
        when `step` is taken from the point where it was made."""
        position, share, *_ = self._of_loss
        objective, frame = self.objective, self._frame(self.varying)
        step = objective.expand(step, absent=0)
        grams = objective.rows.sum(
            sampling.fading_gram, position, self.columns.metric, share, frame, step
        )
        if not grams:
            return True
        lost = self._free_part(self._kept_part(np.asarray(sum(grams)), self.varying))
        return whole.factor.outweighs(np.ascontiguousarray(lost) / MAX_FADING)

    def by_score(
        self, rung: Rung, position: Position, totals: Array, share: float, survey: bool
    ) -> ByScore:
        """A block for each score, or one for all if pooled. `totals` are their curvatures.

        Without `survey`, the diagonal takes every row to have the mean curvature.
        """
        objective = self.objective
        totals = np.maximum(totals, 1e-12 * totals.max() + TINY)  # they become divisors
        scores = range(len(totals)) if objective.scores is None else objective.scores
        pooled = position.detail is not Detail.EACH
        lines = {0: totals.sum()} if pooled else dict(zip(scores, totals, strict=True))
        scale = self.scale[self.varying]
        means, scatters = np.empty((2, len(lines), len(scale)))
        head: Any = slice(len(scale))  # the columns that get a Cholesky factor
        kept, factors = self.varying, []
        if rung == Rung.HEAD:
            head = np.sort(np.argpartition(self.columns.stored[kept], -HEAD)[-HEAD:])
            kept = head if isinstance(kept, slice) else kept[head]
        for i, (line, total) in enumerate(lines.items()):
            if rung in (Rung.DIAGONAL, Rung.HEAD):
                means[i], scatters[i] = self._diagonal(position, line, total, survey)
            if rung > Rung.DIAGONAL:
                block = self._block(position, line, kept, share, len(totals) / len(lines))
                means[i, head], scatters[i, head] = block[:2]
                factors.append(block[2])
        inverse = self._inverse_diagonal(rung, pooled, scatters, totals, scale)
        middles = self._class_means(position) if rung == Rung.LIKELY else means.T
        return ByScore(np.ascontiguousarray(middles), inverse, head, factors)

    def _block(
        self, position: Position, line: int, kept: Any, share: float, n_scores: float
    ) -> tuple[Array, Array, Factor]:
        """The means, scatters and centred factor of some columns, for a line of curvature."""
        gram, centre, units, shift = self._gram(position, line, kept, share)
        scatter = np.multiply.outer(-shift, gram[-1, :-1])
        scatter += gram[:-1, :-1]
        squares, ridge = gram.diagonal()[:-1], self._ridge(gram.max, units) * n_scores
        diagonal = np.maximum(scatter.diagonal(), 1e-14 * squares)
        if self.float32 and np.count_nonzero(diagonal + ridge < 1e-4 * squares):  # it has cancelled
            self.float32 = False
            return self._block(position, line, kept, share, n_scores)
        np.fill_diagonal(scatter, diagonal)
        factor = Factor(scatter, ridge, units, self.float32)
        factor.unit = None
        return centre + shift / units, diagonal / units**2, factor

    def multiply(self, position: Position, direction: Array) -> Array:
        """The Hessian from each row's likely classes, times a direction."""
        objective, frame = self.objective, self._frame(self.varying)
        centre, units = frame.centre[:, None], np.append(frame.scale, 1)[:, None]
        # Centring by the opposite of the frame's centre goes the other way: into it, and back out.
        framed = uncentre(objective.expand(direction, absent=0).copy(), -centre) / units
        size = np.abs(framed).max() + TINY  # which is divided out, so that float32 holds the rest
        product = objective.rows.sum(sampling.class_sample_product, position, frame, framed / size)
        product = objective.restrict(centred(product * (size / units), -centre))
        add(product[:-1], objective.penalty.l2, direction[:-1])
        product[-1] *= objective.fit_intercept
        return product

    def _class_means(self, position: Position) -> Array:
        """The middle of the rows that curve each class."""
        objective, frame = self.objective, self._frame(self.varying)
        sums = objective.restrict(
            objective.rows.sum(sampling.class_sample_product, position, frame, None)
        )
        shifts = sums[:-1] * (objective.fit_intercept / (sums[-1] + TINY))
        return self.centre[self.varying, None] + shifts / self.scale[self.varying, None]

    def _inverse_diagonal(
        self, rung: Rung, pooled: bool, scatters: Array, totals: Array, scale: Array
    ) -> Array:
        """One over the centred Hessian's diagonal, in the shape of theta."""
        layout, l2 = self.layout, self.objective.penalty.l2
        diagonal = np.empty((len(scale) + 1, len(totals)))
        np.multiply(scatters.T, totals / totals.sum() if pooled else 1, out=diagonal[:-1])
        diagonal[:-1] += l2 or (self._ridge(totals.max, scale) / scale**2)[:, None]
        diagonal[-1] = totals
        if rung == Rung.DIAGONAL and l2 and not layout.sparse and len(scale) > layout.n_rows:
            # With more columns than rows, unequal scaling leads out of the span of the rows, into
            # directions that only the penalty curves. So small differences are ignored.
            coef = diagonal[:-1]
            coef[:] = np.clip(np.median(coef, axis=0), coef / 8, coef * 8)
        return np.reciprocal(diagonal, out=diagonal)

    def _ridge(self, total: Any, scale: Array) -> Array:
        """The penalty's curvature; or a floor, for a column constant on the rows that weigh."""
        l2 = self.objective.penalty.l2
        return l2 * scale * scale if l2 else np.full(scale.shape, 1e-22 * total() + TINY)

    def _frame(self, kept: Any) -> Frame:
        if not self.layout.sparse:
            return Frame(self.centre, self.scale, None, self.float32)
        places, scale = np.full(self.layout.n_cols, -1, np.int32), self.scale[kept]
        places[kept] = np.arange(len(scale))
        return Frame(self.centre[kept], scale, places, False)

    def _kept_part(self, gram: Array, kept: Any) -> Array:
        """A Gram matrix of dense rows covers all their columns."""
        if self.layout.sparse or isinstance(kept, slice):
            return gram
        return gram.take(np.append(kept, -1), -1).take(np.append(kept, -1), gram.ndim // 4)

    def _free_part(self, gram: Array) -> Array:
        """Without the classes that have no rows, and with zeros for an intercept that is fixed."""
        if not self.objective.fit_intercept:
            gram[..., -1] = (gram if gram.ndim == 2 else gram.swapaxes(0, 1))[-1] = 0
        scores = self.objective.scores
        return gram if scores is None else gram[scores][:, :, scores]

    def _gram(
        self, position: Position, line: int | None, kept: Any, share: float
    ) -> tuple[Array, ...]:
        """A Gram matrix on the kept columns, their centre and scale, and their scaled means."""
        objective = self.objective
        for attempts_left in (3, 2, 1, 0):
            centre, scale, frame = self.centre[kept], self.scale[kept], self._frame(kept)
            gram = objective.rows.sum(
                sampling.gram, position, line, self.columns.metric, share, frame
            )
            gram = self._kept_part(gram, kept)
            pooled = gram if gram.ndim == 2 else np.einsum("aiaj->ij", gram)
            total = pooled.item(-1) + TINY
            if objective.unchecked and math.isnan(total):
                raise UnusualRows
            shift = pooled[-1, :-1] * (objective.fit_intercept / total)
            if not (attempts_left and self._reframe(kept, shift, pooled.diagonal()[:-1] / total)):
                break
        return gram, centre, scale, shift

    def _reframe(self, kept: Any, means: Array, squares: Array) -> bool:
        """Outliers that no longer matter can leave a column's centre and scale far from those of
        the rows that do. Given those rows' moments in the present frame, mend it if need be."""
        scatter = squares - means * means
        if not np.count_nonzero(scatter < 1e-3 * squares + DWARFED):
            return False
        centre, scale = self.centre[kept], self.scale[kept]
        middle = centre + means / scale
        far = (scatter < 1e-3 * squares) & (self.columns.stored[kept] == 1)
        # A column that is constant on these rows stays as it is, collinear with the intercept,
        # unless it only seems so because its centre has rounded its values away.
        constant = scatter <= (1e-5 if self.float32 else 1e-13) * squares
        erased = far & constant & (np.abs(middle) < 1e-5 * np.abs(centre)) & (not self.float32)
        far &= ~constant
        dwarfed = (squares < DWARFED) & (scale < 1e-9)
        if self.float32 and dwarfed.any():
            self.float32, self.objective.precise = False, True
        elif not (far | erased | dwarfed & (squares > 0)).any():
            return False
        self.centre, self.scale = self.centre.copy(), self.scale.copy()
        self.centre[kept] = np.where(erased, 0, np.where(far, middle, centre))
        self.scale[kept] = scale / np.sqrt(np.where(dwarfed & (squares > 0), squares, 1))
        return True

    def _gram_at_null(self, position: Position, share: float) -> tuple[Array, ...]:
        """With no coefficients, all binary tasks on the same weights have one Hessian, to scale."""
        objective, odds = self.objective, math.exp(-abs(position.point.item(-1)))
        key = id(objective.rows), position.task.weight, share, self.float32, objective.unchecked
        curvature = odds / (1 + odds) ** 2
        if key not in objective.shared or not min(curvature, objective.shared[key][0]) > 1e-20:
            parts = self._gram(position, None, self.varying, share)
            objective.shared[key] = curvature, self.centre, self.scale, *parts
            return parts
        known_curvature, self.centre, self.scale, gram, *frame = objective.shared[key]
        return gram * (curvature / known_curvature), *frame

    def _diagonal(
        self, position: Position, line: int, total: float, survey: bool
    ) -> tuple[Array, Array]:
        if survey:
            total, *sums = self.objective.rows.sum(
                Block.curvature_survey, position, line, self.centre
            )
            sums = [None if part is None else part[self.varying] for part in sums]
            means, scatter = mean_and_scatter(total + TINY, self.centre[self.varying], *sums)
        else:
            means, scatter = (
                self.columns.mean[self.varying],
                total * self.columns.variance[self.varying],
            )
        if self.objective.fit_intercept:
            return means, scatter
        return np.zeros_like(means), scatter + total * means**2
