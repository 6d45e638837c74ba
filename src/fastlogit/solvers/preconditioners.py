"""Partial Hessians that can be inverted: a diagonal, or dense blocks, for each score.

Like the whole Hessian, they work with the origin moved to the middle of the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.centring import centred, level, uncentre
from fastlogit._kernels.cholesky import TINY, Factor
from fastlogit._kernels.columns import describe
from fastlogit._kernels.descent import Evaluation
from fastlogit.data.requests import Array, Detail, Position, Sampling
from fastlogit.solvers.costs import FREQUENT, Kind
from fastlogit.solvers.hessians import Hessians
from fastlogit.solvers.whole import Whole

EVEN = 8  # the factor within which the curvatures of wide dense columns are taken to be equal


class ByScore(NamedTuple):
    """For each score, a diagonal; and on the `block` columns, if there are factors, a dense block.

    There is a factor for each score, or one for all, which the diagonal then rescales.
    """

    means: Array  # (columns, scores), or a single column for all scores
    inverse: Array  # of the diagonal, the intercepts last
    block: Any
    factors: list[Factor]

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        step = centred(gradient, self.means)
        block = step[self.block].copy() if self.factors else step
        step *= self.inverse
        if len(self.factors) == step.shape[1]:
            for score, factor in enumerate(self.factors):
                step[self.block, score] = factor.solve(block[:, score])
        elif self.factors:
            root = np.sqrt(self.inverse[self.block])
            step[self.block] = root * self.factors[0].solve_unit(root * block)
        return level(uncentre(step, self.means))


class Split(NamedTuple):
    """The whole Hessian on a few columns and the intercepts, beside a rough model of the rest."""

    whole: Whole
    rest: ByScore

    @property
    def means(self) -> Array:
        return self.rest.means

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        return self.whole.minimise(gradient, theta) + self.rest.minimise(gradient, theta)

    def resembles(self, other: "Split") -> bool:
        """Whether the block's curvatures are within a factor of 4 of the other's."""
        own, others = self.whole.diagonal(), other.whole.diagonal()
        return bool(np.all((own <= 4 * others) & (others <= 4 * own)))


def by_score(
    hessians: Hessians, kind: Kind, here: Evaluation, position: Position, share: float, rough: bool
) -> ByScore:
    """If `rough`, the diagonal takes every row to have the mean curvature, and reads none."""
    objective, totals, d = hessians.objective, here.curvature, len(here.theta) - 1
    totals = np.maximum(totals, 1e-12 * totals.max() + TINY)  # they become divisors
    scores = range(len(totals)) if objective.scores is None else objective.scores
    pooled = position.detail is not Detail.EACH
    lines = {0: totals.sum()} if pooled else dict(zip(scores, totals, strict=True))
    means, scatters = np.empty((2, len(lines), d))
    chosen, factors = None, []
    if kind is Kind.FREQUENT:
        stored = hessians.columns.stored[hessians.varying]
        chosen = np.sort(np.argpartition(stored, -FREQUENT)[-FREQUENT:])
    block = slice(d) if chosen is None else chosen
    for i, (line, total) in enumerate(lines.items()):
        sampling = Sampling(position, share, hessians.columns.metric, line)
        if kind in (Kind.DIAGONAL, Kind.FREQUENT):
            means[i], scatters[i] = _diagonal(hessians, sampling, total, rough)
        if kind > Kind.DIAGONAL:
            parts = _block(hessians, sampling, chosen, len(totals) / len(lines))
            means[i, block], scatters[i, block] = parts[:2]
            factors.append(parts[2])
    diagonal = np.empty((d + 1, len(totals)))
    np.multiply(scatters.T, totals / totals.sum() if pooled else 1, out=diagonal[:-1])
    diagonal[:-1] += hessians.ridge(totals.max())
    diagonal[-1] = totals
    layout = objective.rows.layout
    if kind is Kind.DIAGONAL and not (hessians.free or layout.sparse) and d > layout.n_rows:
        # With more columns than rows, unequal scaling leads out of the span of the rows, into
        # directions that only the penalty curves. So small differences are ignored.
        coef = diagonal[:-1]
        coef[:] = np.clip(np.median(coef, axis=0), coef / EVEN, coef * EVEN)
    return ByScore(np.ascontiguousarray(means.T), np.reciprocal(diagonal, diagonal), block, factors)


def _diagonal(
    hessians: Hessians, sampling: Sampling, total: float, rough: bool
) -> tuple[Array, Array]:
    """Each column's mean and scatter, by one line of curvature."""
    objective, columns, varying = hessians.objective, hessians.columns, hessians.varying
    if rough:
        means, scatter = columns.mean[varying], total * columns.variance[varying]
    else:
        everything = objective.rows.hessian(sampling._replace(share=1.0))
        total, *sums = everything.moments(hessians.centre)
        sums = [None if part is None else part[varying] for part in sums]
        means, scatter = describe(total + TINY, hessians.centre[varying], *sums)[:2]
    if objective.fit_intercept:
        return means, scatter
    return np.zeros_like(means), scatter + total * means**2


def _block(
    hessians: Hessians, sampling: Sampling, chosen: Array | None, n_scores: float
) -> tuple[Array, Array, Factor]:
    """The means, scatters and centred factor of some columns, for a line that covers n_scores."""
    sample = hessians.objective.rows.hessian(sampling)
    gram, centre, means = hessians.gram(sample, chosen, False, hessians.float32)
    scatter = (centre - means) * gram[-1, :-1]
    scatter += gram[:-1, :-1]
    squares, ridge = gram.diagonal()[:-1], n_scores * np.ravel(hessians.ridge(gram[-1, -1], chosen))
    diagonal = np.maximum(scatter.diagonal(), 1e-14 * squares)
    if hessians.float32 and np.count_nonzero(diagonal + ridge < 1e-4 * squares):  # it has cancelled
        hessians.float32 = False
        return _block(hessians, sampling, chosen, n_scores)
    if sampling.share < 1 and not squares.all():  # it has missed all of some columns' rows
        variance = hessians.columns.variance[hessians.varying][... if chosen is None else chosen]
        diagonal = np.where(squares > 0, diagonal, gram[-1, -1] * variance)
    np.fill_diagonal(scatter, diagonal + ridge)
    return means[:, 0], diagonal, Factor(scatter, hessians.float32)


def temper_classes(means: Array, variances: Array, step: Array) -> Array:
    """Shorten the step of any class whose scores would move over twice as far as is typical.

    A rare class can lose nearly all its curvature, and would then hold the line search back.
    """
    coef = step[:-1]
    sizes = np.sqrt((means @ coef + step[-1]) ** 2 + np.einsum("j,jc,jc->c", variances, coef, coef))
    limit = max(1, 2 * np.sort(sizes)[len(sizes) // 2])
    return level(step * (limit / np.maximum(sizes, limit))) if sizes.max() > limit else step
