"""Chooses the rows and columns on which a certificate is corrected, so that a proof costs little.

Nothing here can make a gap too small: a poor choice only fails to prove one.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.centring import centred
from fastlogit._kernels.descent import Descent, Evaluation
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array, Precision, Sampling, Standardisation
from fastlogit.solvers import conjugate, working_set
from fastlogit.solvers.certificate import Certificate, Sizes
from fastlogit.solvers.costs import MAX_SHARE, ROWS_EACH, Costs, Kind
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.hessians import NONE
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.whole import Whole

# Rows with less than this share of the mean loss as their curvature are not corrected, since a
# correction's reach is its length over the root of the least curvature. For each precision:
FLOOR = 0.0, 1e-7, 1e-20
ROUNDS = 8  # of correction, each of which takes out most of what the last one left
ACCURACY = 1e-8  # the share of its gain that an iterative correction may leave
LOOSENESS = 0.9  # a share s of the rows proves about this many times the true gap, over s
MIN_ROWS, CLASS_ROWS = 2048, 16  # in any correction, and for each class's intercept
STIFF = 600  # coefficients whose slopes are corrected, where the whole Hessian is out of reach
COUPLING = 10  # correcting them raises the terms of the others by about this many times the gain


class Proof(NamedTuple):
    gap: float
    unexplained: float = 0.0  # what a Newton step on the corrected columns would gain, at most
    blurred: bool = False  # it would have reached `tol`, but for the allowance for rounding


def prove_by_intercepts(
    objective: Objective, here: Evaluation, sizes: Sizes, tol: float, effort: float
) -> Proof:
    """The penalty's curvature alone bounds what the coefficients could gain."""
    certificate, n_scores = Certificate(objective, here, sizes), here.theta.shape[1]
    if n_scores == 1 or not objective.fit_intercept:
        gap = certificate.gap_by_intercept()
        if gap <= tol or not objective.fit_intercept:
            return Proof(
                gap, 0, tol < gap and _blurred(gap, certificate.gap_by_intercept(True), tol)
            )
    gain = float(np.sum(here.gradient[-1] ** 2 / (here.curvature + 1e-300))) / 2
    share = max(MIN_ROWS, CLASS_ROWS * n_scores) / objective.rows.layout.n_rows
    share = effort * max(share, 10 * gain / (tol * here.value + 1e-300))
    hessian = _sample(certificate, share, None)
    block, plain = _intercepts(objective, hessian), n_scores == 1 and not certificate.extended
    closing = certificate.gap_by_intercept if plain else partial(certificate.gap_by, block)
    return _correct(certificate, hessian, block, [closing], tol)


class Prover:
    """Tries for proofs of one objective, with more rows after each failure."""

    def __init__(self, curvature: Curvature, sizes: Sizes, tol: float) -> None:
        self.curvature, self.hessians, self.sizes = curvature, curvature.hessians, sizes
        self.objective, self.plan, self.tol = curvature.objective, curvature.plan, tol
        self.effort, self.waited = 1.0, 0

    def choose(
        self, descent: Descent, goal: float, credit: float = 0.0
    ) -> Callable[[Evaluation], Proof] | None:
        """A way to a bound of `goal` on the objective's fall, unless more steps would be cheaper.

        It may cost `credit` steps more than those.
        """
        self.waited += 1
        here, goal, credit = descent.here, goal + 1e-300, credit + self.waited
        if not self.objective.penalty.smooth:
            return self._choose_working_set(descent, goal, credit)
        whole = Kind.WHOLE in self.plan.kinds
        if self.hessians.free and not whole:
            return self._by_conjugate_gradients
        if self.hessians.free:
            share = self._share(self.plan.costs, descent.gain / goal, credit)
            return partial(self._by_block, None, share) if share else None

        slopes = centred(here.gradient, self.curvature.model.means)
        forecast = self.objective.penalty.fenchel_gaps(here.theta, slopes)[0] + descent.gain
        if min(self.effort, 4) * forecast <= 0.8 * goal and (self.effort <= 4 or not whole):
            return self._by_intercepts
        share = self._share(self.plan.costs, descent.gain / goal, credit)
        rate = min(max(descent.gain / descent.last_gain, 0.02), 0.8)
        credit = max(credit, math.log(forecast / goal + 1) / -math.log(rate))
        budget = credit * self.plan.costs.step
        if whole and self.plan.costs.model(Kind.WHOLE, share) <= budget:
            return partial(self._by_block, None, share) if share else None
        if credit == math.inf:
            return self._by_conjugate_gradients
        if 0 < (size := STIFF // slopes.shape[1]) < len(slopes) / 2:
            squares = np.einsum("jc,jc->j", slopes[:-1], slopes[:-1])
            squares /= np.ravel(2 * self.objective.penalty.l2)  # each column's part of the forecast
            stiff = np.sort(np.argpartition(squares, -size)[-size:])
            costs = self.curvature.costs_of(stiff, here)
            squares[stiff] = 0
            if (room := goal - self.effort * (squares.sum() + COUPLING * descent.gain)) > 0:
                share = self._share(costs, descent.gain / room, self.waited)
                if share and costs.model(Kind.WHOLE, share) <= budget:
                    return partial(self._by_block, stiff, share)
        return None

    def _share(self, costs: Costs, ratio: float, credit: float) -> float:
        """Enough rows for a gain that is this ratio of the goal; 0 if they cost too much yet."""
        if credit == math.inf:
            return 1.0
        least = max(MIN_ROWS, ROWS_EACH * costs.d * costs.k) / costs.layout.n_rows
        share = min(1.0, self.effort * max(least, LOOSENESS * ratio))
        extra = costs.model(Kind.WHOLE, share) - costs.model(
            Kind.WHOLE, min(1.0, self.effort * least)
        )
        return share if extra <= credit * costs.step else 0.0

    def _choose_working_set(
        self, descent: Descent, goal: float, credit: float
    ) -> Callable[[Evaluation], Proof] | None:
        chosen = working_set.choose_columns(self.hessians, descent.here)
        costs, plan = self.curvature.costs_of(chosen, descent.here), self.plan
        if not (share := self._share(costs, descent.gain / goal, credit)):
            return None
        # Coordinate descent takes several times a step's sweeps here, and proves no free column.
        kind = plan.proximal_kind(costs, share, math.inf if self.hessians.free else 3 * self.effort)
        if kind is Kind.COLUMNS and self.effort == 1:
            fair = self.curvature.proximal_share(descent.here, len(chosen))
            share = min(share, max(fair, LOOSENESS * descent.gain / goal))
        if self.curvature.kind is Kind.QR and plan.qr_share(costs):
            kind, share = Kind.QR, min(share, plan.qr_share(costs))
        return partial(self._by_working_set, kind, chosen, share)

    def _by_intercepts(self, here: Evaluation) -> Proof:
        return prove_by_intercepts(self.objective, here, self.sizes, self.tol, self.effort)

    def _by_block(self, chosen: Array | None, share: float, here: Evaluation) -> Proof:
        is_root = self.curvature.kind is Kind.QR
        float32 = self.hessians.float32 and self.effort == 1 and not (is_root or self.hessians.free)
        if is_root:
            share = min(share, self.plan.qr_share(self.curvature.costs_of(here.theta[:-1], here)))
        proof = self._corrected(
            here, share, lambda h: self.hessians.whole(h, chosen, is_root, float32)
        )
        if float32 and proof.blurred:
            self.hessians.float32 = False
            return self._by_block(chosen, share, here)
        return proof

    def _by_conjugate_gradients(self, here: Evaluation) -> Proof:
        rough = self.curvature.model
        rough = rough.rough if isinstance(rough, conjugate.Conjugate) else rough
        return self._corrected(here, 1.0, lambda h: conjugate.on_rows(self.objective, h, rough))

    def _by_working_set(self, kind: Kind, chosen: Array, share: float, here: Evaluation) -> Proof:
        if self.plan.small and here.theta.shape[1] == 1:  # a polished point needs no correction
            gap = Certificate(self.objective, here, self.sizes).gap_by_intercept()
            if gap <= self.tol:
                return Proof(gap)
        hessians = self.hessians
        if kind is Kind.COLUMNS:
            return self._corrected(
                here,
                share,
                lambda h: working_set.ByColumn(hessians, h, chosen, 1, self.tol, here.value),
            )
        return self._corrected(here, share, lambda h: hessians.whole(h, chosen, kind is Kind.QR))

    def _corrected(
        self, here: Evaluation, share: float, build: Callable[[Hessian], Any], floor: float = 0.0
    ) -> Proof:
        """By a model of a share of the rows. The last correction is on whatever block serves."""
        certificate = Certificate(self.objective, here, self.sizes)
        hessian = _sample(certificate, share, self.hessians.columns.metric, floor)
        model, free = build(hessian), self.hessians.free
        closings: list[Callable[..., float]] = []
        if isinstance(model, Whole) and not model.float32:
            closings.append(partial(certificate.gap_by, model))
        if not free and here.theta.shape[1] == 1 and not certificate.extended:
            closings.insert(0, certificate.gap_by_intercept)
        elif not free:
            intercepts = cache(partial(_intercepts, self.objective, hessian))
            closings.append(lambda exact=False: certificate.gap_by(intercepts(), exact))
        elif not closings:
            certificate.measure_spreads(hessian)
            closings.append(lambda exact=False: certificate.gap_to_rounding())
        # Huge columns magnify a last correction that leaves them out, and ties among the others
        # can rule out one on all columns.
        if certificate.extended and not free and len(huge := self.hessians.huge_columns()):
            block = cache(partial(self.curvature.block_on, huge, hessian, here))
            closings.append(lambda exact=False: certificate.gap_by(block(), exact))
        proof = _correct(certificate, hessian, model, closings, self.tol)
        # The last correction may have been too long for the faintest rows. Then leave them out.
        needed = (10 * certificate.last_length) ** 2
        if (
            proof.gap > self.tol
            and certificate.extended
            and not floor
            and certificate.least < needed
        ):
            return min(proof, self._corrected(here, share, build, needed), key=lambda p: p.gap)
        return proof


def _sample(certificate: Certificate, share: float, metric: Any, floor: float = 0.0) -> Hessian:
    here, rows = certificate.here, certificate.objective.rows
    position = here.position
    floor = floor or FLOOR[position.precision] * here.value / rows.layout.n_rows
    share = share if share <= MAX_SHARE else 1.0
    hessian = rows.hessian(Sampling(position, share, metric, scaled=False, floor=floor))
    if position.precision is Precision.EXTENDED:
        certificate.measure_spreads(hessian)
    return hessian


def _intercepts(objective: Objective, hessian: Hessian) -> Whole:
    nothing = np.empty((0, 1))
    gram = hessian.gram(Standardisation(NONE, nothing[:, 0], nothing[:, 0]))
    return Whole(objective, NONE, gram, nothing, nothing)


def _correct(
    certificate: Certificate,
    hessian: Hessian,
    model: Any,
    closings: list[Callable[..., float]],
    tol: float,
) -> Proof:
    """Correct by the model's steps until one of the closings proves `tol`, or none ever will."""
    gap, goal = math.inf, tol * certificate.here.value
    for turn in range(ROUNDS):
        step = model.minimise(certificate.gradient(), certificate.point, ACCURACY)
        if not np.isfinite(step).all():
            return Proof(gap, math.inf)
        certificate.correct(hessian, step)
        before, unexplained = gap, 0.0
        for closing in closings:
            gap, unexplained = min(gap, closing()), max(unexplained, certificate.unexplained)
            if gap <= tol:
                return Proof(gap, unexplained)
        if not (certificate.reach < 1 and unexplained <= goal):
            return Proof(gap, unexplained)
        if (turn and gap > before / 2) or getattr(model, "chosen", None) is NONE:
            break
    return Proof(gap, unexplained, any(_blurred(gap, closing(True), tol) for closing in closings))


def _blurred(gap: float, without_allowance: float, tol: float) -> bool:
    """While the allowance is well within `tol`, another step costs less than more digits."""
    return without_allowance <= min(tol, gap - 0.7 * tol)
