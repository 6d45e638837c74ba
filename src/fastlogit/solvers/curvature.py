"""Which approximation of the Hessian to use, and when to renew it.

A fit starts on the best rung of a ladder that costs no more than a few passes. It climbs when the
passes spent on one rung would have paid for the next, so it never loses much to the right choice.
Costs are estimated from shapes, in microseconds, and never measured: fits are repeatable.
"""

from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from fastlogit.objective import Array, Evaluation, Objective
from fastlogit.rows.block import Block, Frame, Position
from fastlogit.solvers.columns import Columns, mean_and_scatter
from fastlogit.solvers.preconditioners import TINY, Factor, Preconditioner

MAX_FACTOR_ENTRIES = 2**25  # over all of a problem's factors
T = dict(start=8, rows=8, budget=0.3, renew=0.7, head=600, moved=1e-3)


class Rung(IntEnum):
    DIAGONAL = 0
    SHARED = 1  # one dense block for all classes
    HEAD = 2  # sparse rows: a dense block on the most frequent columns
    BLOCKS = 3  # a dense block for each class
    WHOLE = 4


class Curvature:
    """The present preconditioner of an objective."""

    def __init__(self, objective: Objective, columns: Columns, n_columns: int, n_scores: int) -> None:
        self.objective, self.columns = objective, columns
        self.d, self.k = n_columns, n_scores
        self.layout = layout = objective.rows.layout
        self.active: Any = slice(None) if objective.columns is None else objective.columns
        self.scores = range(n_scores) if objective.scores is None else objective.scores
        self.float32 = not layout.sparse
        self.centre = columns.centre * objective.fit_intercept
        self.spread = np.sqrt(columns.variance + (columns.mean - self.centre) ** 2)
        self.oversampling = T["rows"]

        per_value = (12 + 5 * n_scores) * 1e-4 if layout.sparse else (1.3 + 0.35 * n_scores * (n_scores > 1)) * (1e-4 if layout.narrow else 2e-4)
        self.pass_cost = 70 + layout.n_values * per_value + (0.002 * layout.n_rows + 0.015 * n_columns) * n_scores
        self.ladder = [rung for rung in Rung if self._possible(rung)]
        affordable = [rung for rung in self.ladder if self.cost(rung) <= T["start"] * self.pass_cost + 1000]
        self._move_to(max(affordable, default=Rung.DIAGONAL))
        self.preconditioner: Any = None
        self.made_at: Evaluation | None = None
        self.fading = True

    @property
    def trusted(self) -> bool:
        """Whether the preconditioner sees every direction, and so can tell the distance left."""
        return self.rung == Rung.WHOLE

    def is_fresh(self, here: Evaluation) -> bool:
        return self.made_at is not None and self.made_at.theta is here.theta

    def count_step(self) -> None:
        self.spent += self.pass_cost
        self.spent_on_rung += self.pass_cost

    def renew_if_due(self, here: Evaluation) -> bool:
        higher = [rung for rung in self.ladder if rung > self.rung]
        if higher and self.spent_on_rung >= max(self.cost(higher[0]), 6 * self.pass_cost):
            self._move_to(higher[0])
        elif self.made_at is not None:
            cost, moved = self.cost(self.rung), self.made_at.value / here.value - 1
            if self.rung > Rung.DIAGONAL and self.spent >= max(4 * cost, 6 * self.pass_cost):
                self.oversampling *= 2  # progress is slow although little changes: a poor sample
            elif self.spent < T["renew"] * cost * (1 if moved > 10 * T["moved"] else 2) or moved < T["moved"]:
                return False
        self.renew(here)
        return True

    def renew(self, here: Evaluation) -> None:
        before = self.preconditioner
        build = self._joint if self.rung == Rung.WHOLE and self.k > 1 else self._by_score
        position = here.position
        if position.pooled != self.objective.pooled:
            position = replace(position, pooled=self.objective.pooled, curvature=None)
        self.preconditioner = build(position, here.curvature)
        factors = self.preconditioner.factors
        if self.trusted and self.float32 and factors[0].unexplained.min() < 1e-4:
            self.float32, self.objective.precise = False, True  # nearly collinear columns
            self.preconditioner = build(position, here.curvature)
        # Curvature that falls from step to step belongs to rows on their way to certainty. Until
        # it settles, it hides how far the others would go.
        self.fading = not (self.trusted and before and self.spent_on_rung) or bool(
            np.any(self.preconditioner.pivots < 0.6 * self._pivots)
        )
        self._pivots = self.preconditioner.pivots if self.trusted else np.inf
        self.made_at, self.spent = here._replace(position=None), 0.0

    def cost(self, rung: Rung) -> float:
        layout, k = self.layout, self.k
        survey = 60 + layout.n_values * (15e-4 if layout.sparse else 3e-4) + 0.02 * layout.n_cols
        if rung == Rung.DIAGONAL:
            return survey * (1 if self._pools(rung) else k)
        width = self._width(rung)
        n_rows = self._sample_size(rung)
        gram = 40 + n_rows * self._row_cost(width) + 0.003 * layout.n_rows + 0.004 * width**2
        size = width * k if rung == Rung.WHOLE else width
        factor = 40 + size**3 * (6e-6 if self.float32 else 12e-6) + 0.004 * size**2
        if rung == Rung.WHOLE:
            return gram * max(1, k * (k - 1) / 2) + factor
        return (gram + factor + survey * (rung == Rung.HEAD)) * (1 if rung == Rung.SHARED else k)

    def _possible(self, rung: Rung) -> bool:
        entries = {Rung.SHARED: 1, Rung.WHOLE: self.k**2}.get(rung, self.k) * self._width(rung) ** 2
        needed = {
            Rung.SHARED: self.k > 1,
            Rung.BLOCKS: self.k > 1,
            Rung.HEAD: self.layout.sparse and self.d > 2 * T["head"] and self.layout.n_rows > 100 * T["head"],
        }
        return rung == Rung.DIAGONAL or (needed.get(rung, True) and 0 < entries <= MAX_FACTOR_ENTRIES)

    def _move_to(self, rung: Rung) -> None:
        self.rung, self.objective.pooled = rung, self._pools(rung)
        self.spent = self.spent_on_rung = 0.0
        self._pivots: Any = np.inf

    def _pools(self, rung: Rung) -> bool:
        return self.k > 1 and (rung == Rung.SHARED or (rung == Rung.DIAGONAL and (self.k > 32 or not self.layout.sparse)))

    def _width(self, rung: Rung) -> int:
        return T["head"] if rung == Rung.HEAD else self.d

    def _row_cost(self, width: int) -> float:
        if self.layout.sparse:
            return 0.02 + 6e-4 * min(width, self.layout.n_values / self.layout.n_rows) ** 2
        return 0.02 + width * (8e-4 + width * (1e-5 if self.float32 else 2e-5))

    def _sample_size(self, rung: Rung) -> float:
        """Enough rows for the columns, and more while they are cheap beside a pass."""
        width = self._width(rung)
        n_grams = {Rung.SHARED: 1, Rung.WHOLE: max(1, self.k * (self.k - 1) / 2)}.get(rung, self.k)
        cheap = T["budget"] * self.pass_cost / n_grams / self._row_cost(width)
        size = self.oversampling * max(width * (self.k if rung == Rung.WHOLE else 1), cheap / T["rows"], 32)
        return self.layout.n_rows if size > 0.7 * self.layout.n_rows else size

    def _frame(self, kept: Any) -> tuple[Frame, Any]:
        """The frame of a Gram matrix, and where in it the kept columns and the intercept are."""
        scale = 1 / np.where(self.spread > 0, self.spread, 1)
        if not self.layout.sparse:
            places = None if isinstance(kept, slice) else np.append(kept, -1)
            return Frame(self.centre, scale, None, self.float32), places
        position = np.full(self.layout.n_cols, -1, np.int32)
        position[kept] = np.arange(len(scale[kept]))
        return Frame(self.centre[kept], scale[kept], position, False), None

    def _sampled(self, operation: Any, kept: Any, *args: Any) -> tuple[Array, Array, Array]:
        """Run a Gram operation. Returns its result on the kept columns, their centre and scale."""
        frame, places = self._frame(kept)
        share = self._sample_size(self.rung) / self.layout.n_rows
        gram = self.objective.rows.sum(operation, *args, self.columns.metric, share, frame)
        if places is None:
            return gram, frame.centre, frame.scale
        return gram.take(places, -1).take(places, -3 if gram.ndim > 2 else 0), frame.centre[kept], frame.scale[kept]

    def _block(self, position: Position, line: int, kept: Any) -> tuple[Array, float, Array]:
        """The weighted means, total curvature and scatter matrix of some columns, for one score."""
        for _ in range(3):
            gram, centre, scale = self._sampled(Block.gram, kept, position, line)
            total = max(gram.item(-1), TINY)
            shift = gram[-1, :-1] * (self.objective.fit_intercept / total)
            scatter = gram[:-1, :-1] - np.outer(shift, gram[-1, :-1])
            means = centre + shift / scale
            # Outliers that no longer matter can leave the centre far from the rows that do.
            far = (gram.diagonal()[:-1] > 1e3 * np.abs(scatter.diagonal())) & (self.columns.stored[kept] == 1)
            if not far.any():
                break
            self.centre = self.centre.copy()
            self.centre[kept] = np.where(far, means, centre)
        scatter /= scale
        scatter /= scale[:, None]
        return means, total, scatter

    def _diagonal(self, position: Position, line: int) -> tuple[Array, float, Array]:
        total, *sums = self.objective.rows.sum(Block.curvature_survey, position, line, self.centre)
        total = max(total, TINY)
        sums = [None if part is None else part[self.active] for part in sums]
        means, scatter = mean_and_scatter(total, self.centre[self.active], *sums)
        if not self.objective.fit_intercept:
            return np.zeros_like(means), total, scatter + total * means**2
        return means, total, scatter

    def _by_score(self, position: Position, curvature: Array) -> Preconditioner:
        l2, rung = self.objective.penalty.l2, self.rung
        lines = [0] if position.pooled else self.scores
        shares = np.maximum(curvature / max(curvature.sum(), TINY), 1e-12) if position.pooled else np.ones(1)
        means, diagonal = np.empty((2, len(lines), self.d))
        totals, factors = np.empty(len(lines)), []
        head, kept = slice(None), self.active
        if rung == Rung.HEAD:
            head = np.sort(np.argpartition(-self.columns.stored[self.active], T["head"])[: T["head"]])
            kept = head if isinstance(kept, slice) else kept[head]
        for i, line in enumerate(lines):
            if rung in (Rung.DIAGONAL, Rung.HEAD):
                means[i], totals[i], diagonal[i] = self._diagonal(position, line)
            if rung > Rung.DIAGONAL:
                block_means, total, scatter = self._block(position, line, kept)
                if rung != Rung.HEAD:
                    means[i], totals[i], diagonal[i] = block_means, total, scatter.diagonal()
                scatter.flat[:: len(scatter) + 1] += l2 * len(shares) + self._floor(total, kept)
                factors.append(Factor(scatter, self.float32))
        inverse = None
        if rung < Rung.BLOCKS:
            inverse = np.multiply(diagonal.T, shares, order="C")
            inverse += l2 or self._floor(totals.max(), self.active)[:, None]
            if rung == Rung.DIAGONAL and l2 and not self.layout.sparse and self.d > self.layout.n_rows:
                # With more columns than rows, unequal scaling leads out of the span of the rows,
                # into directions that only the penalty curves. Small differences are ignored.
                typical = np.median(inverse, axis=0)
                inverse = np.clip(typical, inverse / 8, inverse * 8)
            np.reciprocal(inverse, out=inverse)
        return Preconditioner(np.ascontiguousarray(means.T), totals * shares, inverse, head, tuple(factors))

    def _floor(self, total: float, kept: Any) -> Any:
        """The least curvature to assume, for a column that is constant on the rows that weigh."""
        return 0 if self.objective.penalty.l2 else 1e-22 * total * self.spread[kept] ** 2 + TINY

    def _joint(self, position: Position, curvature: Array) -> Preconditioner:
        hessian, centre, scale = self._sampled(Block.softmax_gram, self.active, position)
        if self.objective.scores is not None:
            hessian = hessian[self.scores][:, :, self.scores]
        k, size = self.k, self.d + 1
        units = np.append(1 / scale, self.objective.fit_intercept)
        hessian *= units[:, None, None] * units
        # Adding the same to every class costs no loss. Steps never go that way, so give it the
        # mean curvature, which keeps the matrix well conditioned.
        hessian += np.einsum("aiaj->ij", hessian)[:, None] / k**2
        hessian = hessian.reshape(k * size, -1)
        ridge = self.objective.penalty.l2 + self._floor(curvature.max(), self.active) + np.zeros(self.d)
        hessian.flat[:: k * size + 1] += np.tile(np.append(ridge, not self.objective.fit_intercept), k)
        return Preconditioner(centre[:, None], np.ones(k), None, factors=(Factor(hessian, self.float32),), joint=True)
