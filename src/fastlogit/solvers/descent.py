"""The loop of Newton-like methods, and the evidence on which it stops.

- A duality gap: with an L2 penalty, the distance left is at most |gradient|^2 / (2 l2).
- The Newton decrement, from a whole Hessian that would outlast the way to the optimum.
- With a partial Hessian: little progress predicted, and little made over many steps.
"""

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.centring import centred
from fastlogit._kernels.cholesky import TINY
from fastlogit._kernels.vectors import dot
from fastlogit.objective import Array, Evaluation, Objective, Penalty, Steps
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.lbfgs import Lbfgs
from fastlogit.solvers.line_search import search_line
from fastlogit.solvers.preconditioners import rein_in
from fastlogit.solvers.progress import ROUNDING, Progress
from fastlogit.solvers.proximal import ProximalNewton
from fastlogit.solvers.result import Result, Stop

SEPARATED = 1e-9  # a total loss that leaves no row wrong, as weights average 1
UNDERFLOW = 1e-30  # the same under a penalty too weak to matter: curvature is kept in float32
FLUSHED = 1e-180  # a loss whose residuals a pass may round to 0
RUNAWAY = 1e-11  # a relative gap at which curvature that still fades means separation
STEEP = 0.1  # a duality gap at which a stall may be an outlier's curvature, slowly fading
FAR = 1e-5  # a relative gap beyond which a rare class may be given a wild step
MAX_FADING_STEPS = 200  # more than it takes a float32 curvature to underflow


class Descent:
    """A run of L-BFGS, or of proximal Newton if there is an L1 penalty."""

    end: Evaluation  # of the last run

    def __init__(
        self,
        objective: Objective,
        columns: Columns,
        shape: tuple[int, ...],
        null_value: float = 1.0,
    ) -> None:
        self.objective, self.curvature = objective, Curvature(objective, columns, shape)
        self.method = (
            ProximalNewton(self.curvature) if objective.penalty.l1 else Lbfgs(self.curvature)
        )
        self.null_value, varying = null_value, self.curvature.hessians.varying
        self._moments = columns.mean[varying], columns.variance[varying]

    def roughly(self, here: Evaluation, enough: float) -> Steps[Array]:
        """A few steps, with no proof of convergence, until one should gain less than `enough`."""
        for _ in range(20):
            step, gap = self._propose(here)
            if self.objective.precise != here.position.precise:
                break  # these few rows leave some direction undetermined
            if not gap > enough:
                return here.theta - step
            if (there := (yield from self._advance(here, step, gap))) is None:
                break
            here = there
        return here.theta

    def minimise(
        self, here: Evaluation, tol: float, aim: float, max_iter: int, report: Callable[[], object]
    ) -> Steps[Result]:
        """Go on to a relative gap of `aim` if rounding allows. Reaching `tol` is convergence."""
        objective, curvature = self.objective, self.curvature
        run = Progress(max(tol, ROUNDING), aim, max_iter, [here.value], [])
        floor = (UNDERFLOW if any(objective.penalty) else SEPARATED) * min(1, self.null_value)
        stop, lowest = Stop.ROUNDING if self.null_value < FLUSHED else None, here
        while stop is None:
            if here.value < floor:
                stop = Stop.SEPARATION
                break
            step, gap = self._propose(here)
            if objective.precise != here.position.precise:  # the Hessian would magnify its rounding
                here = yield from objective.evaluate(here.theta)
                step, gap = self._propose(here)
            run.gaps.append(gap)
            bound = self._duality_gap(here) if gap <= run.tol else np.inf
            if bound <= aim:
                stop = Stop.CONVERGED
            elif not curvature.trusted:
                if run.has_stalled(bound) and not curvature.climb_to_confirm(len(run.values)):
                    stop = None if objective.penalty.l2 and bound > STEEP else Stop.CONVERGED
            elif gap <= run.near(gap, here):
                step, gap, stop = self._confirm(run, here, step, gap, bound)

            if stop is None and run.is_spent:
                stop = Stop.CONVERGED if bound <= run.tol else Stop.ITERATIONS
            elif stop is not None and not (run.may_settle() and self._moves_zeros(here, step)):
                break
            elif (there := (yield from self._advance(here, step, gap))) is not None:
                here, lowest = there, there if there.value <= lowest.value else lowest
                run.values.append(here.value)
                report()
            elif stop is None and not (objective.precise and curvature.is_fresh(here)):
                # No progress. Before giving up, try float64 and a Hessian made here.
                objective.precise = True
                here = yield from objective.evaluate(here.theta)
                self.method.forget()
                curvature.renew(here)
            elif stop is None:
                small = abs(gap) <= (run.tol / 4 if curvature.trusted else ROUNDING)
                sure = bound <= run.tol or (small and not curvature.is_fading(here, step))
                stop = Stop.CONVERGED if sure else Stop.ROUNDING
        # Under a huge offset, scores round so coarsely that the last steps hop around the optimum.
        if run.n_stuck and lowest.value < here.value * (1 - 10 * ROUNDING):
            here = lowest
        self.end = here
        return Result(here.theta, stop, run.values[1:] or run.values)

    def can_follow(self, penalty: Penalty) -> bool:
        """Whether `change_penalty` can lead to a penalty: it has the same parts as the present one,
        and the last run ended with a preconditioner."""
        same = list(map(bool, penalty)) == list(map(bool, self.objective.penalty))
        return same and self.curvature.preconditioner is not None

    def change_penalty(self, penalty: Penalty) -> Evaluation:
        """Where the last run ended, under another penalty. This costs no pass and no Hessian."""
        here = self.objective.repenalise(self.end, penalty)
        self.curvature.follow_penalty(here.value - self.end.value)
        self.method.forget()
        return here

    def _confirm(
        self, run: Progress, here: Evaluation, step: Array, gap: float, bound: float
    ) -> tuple[Array, float, Stop | None]:
        """Test a small predicted gap on a Hessian that holds here. Gives the step from then on."""
        curvature, unpenalised = self.curvature, not any(self.objective.penalty)
        near = run.near(gap, here)
        if unpenalised:  # a few rows may be separated, and must be seen
            curvature.take_all_rows()
        elif gap <= run.aim / 4 and not curvature.is_fresh(here) and curvature.is_recent(here):
            newton, rate = self.method.propose(here, plain=True)
            if rate <= 2 * near * here.value and not curvature.is_fading(here, newton):
                return step, gap, Stop.CONVERGED
        if not curvature.is_fresh(here):
            if bound < 1e3 * run.aim and curvature.price > max(3, curvature.age / 1.9):
                return step, gap, None  # a few more passes may reach the duality gap sooner
            step, gap = self._propose(here, renew=True)
            if gap > near:
                curvature.try_harder()
                return step, gap, None
        run.n_stuck += gap > run.confirmed / 4  # Newton steps should gain far more
        stuck, run.confirmed = run.n_stuck > (0 if gap < ROUNDING else 4), gap
        if not (gap <= run.aim / 4 or stuck or run.is_spent):
            return step, gap, None
        fading = curvature.is_fading(here, step)
        if fading and unpenalised and gap < RUNAWAY:
            return step, gap, Stop.SEPARATION
        if fading and bound > run.tol:
            # A row with a huge value fades by a factor of e at each step, long after it has ceased
            # to show in the objective.
            run.n_fading += gap < ROUNDING or here.value > min(run.values)
            return step, gap, Stop.ROUNDING if run.n_fading > MAX_FADING_STEPS else None
        return step, gap, Stop.CONVERGED

    def _moves_zeros(self, here: Evaluation, step: Array) -> bool:
        """Whether the step would change which coefficients the L1 penalty holds at 0."""
        l1 = self.objective.penalty.l1
        return bool(l1 and np.any((here.theta == step) != (here.theta == 0)))

    def _propose(self, here: Evaluation, renew: bool = False) -> tuple[Array, float]:
        """A step to subtract, and the share of the objective that it should gain."""
        if renew:
            self.curvature.renew(here)
        if (renew or self.curvature.renew_if_due(here)) and self.curvature.trusted:
            self.method.forget()
        step, rate = self.method.propose(here)
        if step.shape[1] > 1 and not self.curvature.trusted and rate > FAR * here.value:
            reined = rein_in(step, *self._moments)
            if reined is not step and (left := dot(reined, here.gradient)) > rate / 10:
                step, rate = reined, left
        return step, rate / (2 * here.value)

    def _advance(self, here: Evaluation, step: Array, gap: float) -> Steps[Evaluation | None]:
        if not gap > 0:
            return None
        there = yield from search_line(self.objective, here, step, -2 * gap * here.value)
        self.curvature.count_step()
        if there is not None:
            self.method.record(here, there)
        return there

    def _duality_gap(self, here: Evaluation) -> float:
        """The dual point is the residuals, shifted in proportion to curvature to add up to 0."""
        l1, l2 = self.objective.penalty
        if not l2:
            return np.inf
        slope, coef = (
            centred(here.gradient, self.curvature.preconditioner.means)[:-1],
            here.theta[:-1],
        )
        if l1:
            slope += np.where(coef == 0, np.clip(-slope, -l1, l1), l1 * np.sign(coef))
        shift = dot(here.gradient[-1], here.gradient[-1] / (here.curvature + TINY))
        return (dot(slope, slope) / (2 * l2) + 2 * shift) / here.value
