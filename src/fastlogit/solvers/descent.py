"""Drives the descent loop of _kernels/descent.pyx, until the certificate ends it."""

import math
from collections.abc import Callable

import numpy as np

from fastlogit._kernels.descent import Descent, Evaluation, Need
from fastlogit.data.requests import Array, Precision
from fastlogit.solvers.certificate import Sizes
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.curvature import MAX_STEPS, Curvature
from fastlogit.solvers.directions import find_separation
from fastlogit.solvers.hessians import NONE
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.passes import Steps
from fastlogit.solvers.plan import Plan
from fastlogit.solvers.preconditioners import Split
from fastlogit.solvers.prover import Proof, Prover
from fastlogit.solvers.result import Result, Separation, Stop
from fastlogit.solvers.whole import Whole

POLISHED = 1e-21  # the relative gap that small problems aim for
# A gain of g leaves each coefficient sqrt(2 g) standard errors from the optimum, so 1e-6 of one.
POLISHED_FREE = 5e-13
RUNAWAY = 1e-6  # of a row's mean loss: gains this small that still fall slowly suggest separation
MAX_FAILURES = 3  # of proofs, before the last resort
MAX_STRIKES = 2  # stalls in the last resort that bring a proof no nearer
ROUGH_STEPS = 20


def descend_roughly(
    objective: Objective, columns: Columns, plan: Plan, start: Array, aim: float
) -> Steps[Array]:
    """A few steps, with no proof, until one should gain less than a share of the objective."""
    curvature = Curvature(objective, columns, plan)
    descent = Descent((yield from objective.evaluate(start)), objective.penalty, ROUGH_STEPS)
    descent.aim = aim
    for need in descent.run():
        if need == Need.EVALUATION:
            descent.there = yield from objective.evaluate(descent.trial)
        elif need == Need.MODEL:
            curvature.renew(descent)
        elif need == Need.PROOF:
            return descent.here.theta - descent.step
        else:
            break
    return descent.here.theta


class Minimiser:
    """Minimises one objective, and then again each time that its penalty is changed.

    `unit` is the mean weight as the user gave it, and `null` the loss with no coefficients.
    """

    end: Evaluation  # of the last run

    def __init__(self, curvature: Curvature, sizes: Sizes, tol: float, unit: float, null: float):
        self.curvature, self.objective, self.plan = curvature, curvature.objective, curvature.plan
        self.sizes, self.tol, self.null = sizes, tol, null
        self.precision = self.objective.precision  # at which a run begins
        self.polish = math.inf  # the most that may be left to gain, beside `tol`
        if curvature.hessians.free and Kind.WHOLE in self.plan.kinds:
            self.polish = POLISHED_FREE / unit

    def run(self, here: Evaluation, max_iter: int, report: Callable[[], object]) -> Steps[Result]:
        objective, curvature = self.objective, self.curvature
        objective.precision = self.precision
        self.descent = descent = Descent(here, objective.penalty, max_iter)
        self.prover = Prover(curvature, self.sizes, self.tol)
        self.proof, self.proven_at = Proof(math.inf), here.theta
        self.separation: Separation | None = None
        self.n_failures = self.n_strikes = 0
        self.stalled_gap, self.stalled_curvature = math.inf, NONE
        descent.aim = min(self.tol / 2, POLISHED if self.plan.small else 1)
        if curvature.hessians.free:
            share = self.plan.costs.share(Kind.WHOLE)
            descent.aim = min(descent.aim, self.polish * share / 2 / (here.value + 1e-300))
            descent.enough = RUNAWAY * self.null / objective.rows.layout.n_rows
        curvature.follow(descent)
        stop, n_reported = None, 0
        for need in descent.run():
            if need == Need.EVALUATION:
                descent.there = yield from objective.evaluate(descent.trial)
            elif need == Need.MODEL:
                if curvature.running_away and (found := find_separation(curvature, descent)):
                    self.separation, stop = found, Stop.SEPARATION
                    break
                curvature.renew(descent)
            elif stop := (yield from (self._judge() if need == Need.PROOF else self._help())):
                break
            if len(descent.values) > n_reported:
                n_reported += 1
                report()
        if stop is None:
            if self.proven_at is not descent.here.theta or self.proof.gap == math.inf:
                yield from self._prove(len(descent.values))
            stop = Stop.ITERATIONS
        self.end = here = descent.here
        gap = self.proof.gap if self.proven_at is here.theta else math.inf
        stop = Stop.SEPARATION if self.separation else Stop.CONVERGED if gap <= self.tol else stop
        values = [*descent.values[:-1], here.value]
        return Result(here.theta, stop, values, gap, self.separation, tuple(curvature.used))

    def _judge(self) -> Steps[Stop | None]:
        """Little is predicted. If that cannot be proven, ask again when it is less."""
        descent, gain = self.descent, self.descent.gain
        if not (yield from self._prove(0)):
            self.curvature.linger()
            return None
        proof = self.proof
        if self.separation or (proof.gap <= self.tol and proof.unexplained <= self.polish):
            return Stop.CONVERGED
        miss = 1.5 * proof.gap / self.tol if self.tol < proof.gap < 2.5 * self.tol else 4
        descent.aim = min(descent.aim, gain / miss / (descent.here.value + 1e-300))
        descent.enough = min(descent.enough, gain / 100)
        if proof.gap > self.tol:
            self.n_failures += 1
            self.prover.effort *= miss
            if self.n_failures == MAX_FAILURES and self.curvature.kind >= Kind.COLUMNS:
                self.curvature.last_resort(len(descent.values))
                descent.restart(descent.here)
            elif self.curvature.set_apart():
                descent.restart(descent.here)
        return None

    def _help(self) -> Steps[Stop | None]:
        """Steps gain nothing. Try more digits and a better model, and then give up."""
        descent, objective = self.descent, self.objective
        if descent.here.position.precision is Precision.SINGLE:
            yield from self._raise_precision(Precision.DOUBLE, False)
            return None
        if self.curvature.set_apart():
            descent.restart(descent.here)
            return None
        # On a large problem, the best proof and the best model are dear, so they come last.
        vanishing, small = self._curvature_vanishes(), self.plan.small
        last = small or (objective.precision is Precision.EXTENDED and not vanishing)
        for credit in (math.inf,) if small else (MAX_STEPS, math.inf)[: 1 + last]:
            if (yield from self._prove(credit)) and (self.separation or self.proof.gap <= self.tol):
                return Stop.CONVERGED
        nearer, self.stalled_gap = self.proof.gap < self.stalled_gap / 2, self.proof.gap
        self.n_strikes = 0 if vanishing or nearer else self.n_strikes + 1
        if self.n_strikes > MAX_STRIKES:
            return Stop.UNPROVEN
        if last:
            self.curvature.last_resort(len(descent.values))
        if objective.precision is Precision.EXTENDED:
            descent.restart(descent.here)
        else:
            yield from self._raise_precision(Precision.EXTENDED, False)
        return None

    def _curvature_vanishes(self) -> bool:
        """Since the last stall. A row with a huge value loses its curvature by a factor of e a
        step, long after it has ceased to show in the objective, and that is progress."""
        model, before = self.curvature.model, self.stalled_curvature
        model = model.whole if isinstance(model, Split) else model
        self.stalled_curvature = now = model.diagonal() if isinstance(model, Whole) else NONE
        return now.shape == before.shape and bool(np.any(now < before / 4))

    def _prove(self, credit: float) -> Steps[bool]:
        """Look for a proof of the present point, unless it would cost too much yet."""
        descent, objective = self.descent, self.objective
        goal = min(self.tol * descent.here.value, self.polish)
        if (prove := self.prover.choose(descent, goal, credit)) is None:
            return False
        if descent.here.position.precision is Precision.SINGLE:
            yield from self._raise_precision(Precision.DOUBLE, True)
        self.proof, self.proven_at = prove(descent.here), descent.here.theta
        if self.proof.blurred and objective.precision is not Precision.EXTENDED:
            yield from self._raise_precision(Precision.EXTENDED, True)
            self.proof = prove(descent.here)
        if self.proof.gap == math.inf and self.curvature.hessians.free:
            self.separation = find_separation(self.curvature, descent)
        return True

    def _raise_precision(self, precision: Precision, keep_model: bool) -> Steps[None]:
        self.objective.precision = max(precision, self.objective.precision)
        here = yield from self.objective.evaluate(self.descent.here.theta)
        self.descent.restart(here, keep_model)
        if precision is Precision.EXTENDED:
            hessians, self.prover.effort = self.curvature.hessians, min(self.prover.effort, 4)
            self.descent.means = hessians.centre[hessians.varying, None]
