"""The loop of Newton-like methods, and the evidence on which it stops.

- A duality gap: with an L2 penalty, the distance left is at most |gradient|^2 / (2 l2).
- The Newton decrement, from a whole Hessian made at this very point that would outlast the step.
- With a partial Hessian: little progress predicted, and little made over many steps.
"""

from collections.abc import Callable

import numpy as np

from fastlogit._kernels.vectors import dot
from fastlogit.objective import Array, Evaluation, Objective, Steps
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.lbfgs import Lbfgs
from fastlogit.solvers.line_search import search_line
from fastlogit.solvers.preconditioners import centred
from fastlogit.solvers.proximal import ProximalNewton
from fastlogit.solvers.result import Result, Stop

ROUNDING = 1e-15  # a relative gap that float64 cannot tell from 0
SEPARATED = 1e-9  # a total loss that leaves no row wrong, as weights average 1
UNDERFLOW = 1e-30  # the same under a penalty too weak to matter: curvature is kept in float32
RUNAWAY = 1e-11  # a relative gap at which curvature that still fades means separation


class Descent:
    """A run of L-BFGS, or of proximal Newton if there is an L1 penalty."""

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
        self.null_value = null_value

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
        unpenalised = not any(objective.penalty)
        values, gaps = [here.value], []
        confirmed = np.inf  # the last gap that a fresh, whole Hessian put within tol
        tol, stop, within_tol = max(tol, ROUNDING), Stop.ITERATIONS, False
        near = tol / 4  # a predicted gap is only an estimate, so it must leave a margin
        while True:
            if here.value < (SEPARATED if unpenalised else UNDERFLOW) * min(1, self.null_value):
                stop = Stop.SEPARATION
                break
            step, gap = self._propose(here)
            if objective.precise != here.position.precise:  # the Hessian would magnify its rounding
                here = yield from objective.evaluate(here.theta)
                step, gap = self._propose(here)
            gaps.append(gap)
            bound = self._duality_gap(here) if gap <= tol else np.inf
            done, within_tol = bound <= aim, bound <= tol
            if not done and not curvature.trusted:
                done = _has_stalled(values, gaps, bound, max(aim, ROUNDING))
                done = done and not curvature.climb_to_confirm(len(values))
            elif not done and gap <= near:
                # A few more passes may reach the duality gap sooner than a Hessian would confirm.
                soon = (
                    bound < 1e3 * aim
                    and curvature.price > 3
                    and curvature.age < 1.9 * curvature.price
                )
                if unpenalised:  # a few rows may be separated, and must be seen
                    curvature.take_all_rows()
                if not (curvature.is_fresh(here) or soon):
                    step, gap = self._propose(here, renew=True)
                    if gap > near:
                        curvature.try_harder()
                if curvature.is_fresh(here) and gap <= near:
                    stuck = gap > confirmed / 4  # Newton steps should gain far more
                    if gap <= aim / 4 or stuck or len(values) > max_iter:
                        fading = curvature.is_fading(here, step)
                        if fading and unpenalised and gap < RUNAWAY:
                            stop = Stop.SEPARATION
                            break
                        done = not fading or (stuck and gap < ROUNDING)
                    confirmed = gap
            if done and objective.penalty.l1 and np.any((here.theta == step) != (here.theta == 0)):
                here = (yield from self._advance(here, step, gap)) or here  # settles the zeros
                values.append(here.value)
            if done or len(values) > max_iter:
                stop = Stop.CONVERGED if done or within_tol else stop
                break

            if (there := (yield from self._advance(here, step, gap))) is not None:
                here = there
                values.append(here.value)
                report()
            elif not (objective.precise and curvature.is_fresh(here)):
                # No progress. Before giving up, try float64 and a Hessian made here.
                objective.precise = True
                here = yield from objective.evaluate(here.theta)
                self.method.forget()
                curvature.renew(here)
            else:
                sure = (
                    curvature.trusted and abs(gap) <= near and not curvature.is_fading(here, step)
                )
                stop = (
                    Stop.CONVERGED if sure or within_tol or abs(gap) < ROUNDING else Stop.ROUNDING
                )
                break
        return Result(here.theta, stop, values[1:] or values)

    def _propose(self, here: Evaluation, renew: bool = False) -> tuple[Array, float]:
        """A step to subtract, and the share of the objective that it should gain."""
        if renew:
            self.curvature.renew(here)
        if (renew or self.curvature.renew_if_due(here)) and self.curvature.trusted:
            self.method.forget()
        step, rate = self.method.propose(here)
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
        shift = float(here.gradient[-1] @ (here.gradient[-1] / (here.curvature + 1e-280)))
        return (dot(slope, slope) / (2 * l2) + 2 * shift) / here.value


def _has_stalled(values: list[float], gaps: list[float], bound: float, aim: float) -> bool:
    """A partial Hessian can miss flat directions. A small duality gap limits what they hide."""
    if bound <= 30 * aim:
        window, margin = 3, 1.0
    else:
        window, margin = max(12, len(values) // 3), 10.0
    if len(values) <= window or max(gaps[-3:]) > aim / (3 * margin):
        return False
    return values[-window - 1] - values[-1] <= aim / margin**1.3 * values[-1]
