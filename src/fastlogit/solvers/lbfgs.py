"""Preconditioned L-BFGS (Nocedal and Wright, algorithm 7.4), for smooth objectives.

With the whole Hessian renewed at each step, it is Newton's method. It stops on one of:

- a duality gap: with an L2 penalty, the distance left is at most |gradient|^2 / (2 l2);
- the Newton decrement, from a Hessian made at this very point and no longer changing;
- for a partial Hessian, a long stretch with no progress and none predicted.
"""

from collections import deque
from collections.abc import Callable

from fastlogit._kernels.vectors import add, dot
from fastlogit.objective import Array, Evaluation, Objective, Steps
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.curvature import Curvature
from fastlogit.solvers.line_search import search_line
from fastlogit.solvers.result import Result, Stop

ROUNDING = 1e-15  # a relative gap that float64 cannot tell from 0
DEBUG = False
MEMORY = [5, 20]

class History:
    """Recent steps and changes of gradient, which correct a preconditioner."""

    def __init__(self, size: int) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=size)

    def record(self, here: Evaluation, there: Evaluation) -> None:
        step, change = there.theta - here.theta, there.gradient - here.gradient
        if (curvature := dot(step, change)) > 0:
            self.pairs.append((step, change, curvature))

    def solve(self, gradient: Array, curvature: Curvature) -> Array:
        solve, pairs = curvature.preconditioner.solve, self.pairs
        if not pairs:
            return solve(gradient)
        # Each update of `step` also makes the dot product that the next one needs.
        step, shares = gradient.copy(), []
        product = dot(step, pairs[-1][0])
        for i in reversed(range(len(pairs))):
            shares.append(product / pairs[i][2])
            product = add(step, -shares[-1], pairs[i][1], pairs[i - 1][0] if i else None)
        step = solve(step)
        if not curvature.trusted:
            _, change, along = pairs[-1]
            step *= along / dot(change, solve(change))
        product = dot(step, pairs[0][1])
        for i, (moved, _, along) in enumerate(pairs):
            following = pairs[i + 1][1] if i + 1 < len(pairs) else None
            product = add(step, shares.pop() - product / along, moved, following)
        return step


def duality_gap(objective: Objective, here: Evaluation, curvature: Curvature) -> float:
    """The dual point is the residuals, shifted in proportion to curvature so that they sum to 0."""
    if not objective.penalty.l2 or curvature.preconditioner is None:
        return float("inf")
    centred, intercepts = curvature.preconditioner.centred(here.gradient), here.gradient[-1]
    shift = float(intercepts @ (intercepts / (here.curvature + 1e-300)))
    return dot(centred, centred) / (2 * objective.penalty.l2) + 2 * shift


def minimise(
    objective: Objective,
    curvature: Curvature,
    here: Evaluation,
    tol: float,
    aim: float,
    max_iter: int,
    report: Callable[[], object],
) -> Steps[Result]:
    """Go on to a relative gap of `aim` if rounding allows. Reaching `tol` counts as converged."""
    history = History(MEMORY[here.theta.size < 2**15])
    values, stop, unpenalised = [here.value], Stop.ITERATIONS, not objective.penalty.l2
    tol, last_gap = max(tol, ROUNDING), float("inf")
    for iteration in range(max_iter + 1):
        bound = duality_gap(objective, here, curvature) / here.value
        if bound <= aim:
            stop = Stop.CONVERGED
            break
        if unpenalised and here.value < 1e-9:  # weights average 1, so no row is left misclassified
            stop = Stop.SEPARATION
            break
        if curvature.renew_if_due(here) and curvature.trusted:
            history.pairs.clear()
        step = history.solve(here.gradient, curvature)
        gap = dot(here.gradient, step) / (2 * here.value)

        if curvature.trusted and gap <= tol / 4:
            # A few more passes may reach the duality gap sooner than a Hessian would confirm this.
            soon = bound < 1e3 * aim and curvature.spent < 3 * curvature.cost(curvature.rung) > 9 * curvature.pass_cost
            if not (curvature.is_fresh(here) or soon):
                curvature.renew(here)
                history.pairs.clear()
                step = history.solve(here.gradient, curvature)
                gap = dot(here.gradient, step) / (2 * here.value)
            if curvature.is_fresh(here) and gap <= tol / 4:
                if not curvature.fading and (gap <= aim / 4 or gap > last_gap / 4):
                    stop = Stop.CONVERGED
                    break
                if curvature.fading and unpenalised and gap < 1e-11 and gap > last_gap / 30:
                    stop = Stop.SEPARATION
                    break
                last_gap = gap
        elif not curvature.trusted and gap <= aim / 100 and iteration >= 12:
            if values[-max(12, iteration // 3)] - here.value <= aim / 20 * here.value:
                stop = Stop.CONVERGED
                break
        if DEBUG:
            print(iteration, objective.rows.layout.n_rows, curvature.rung.name, "fresh" * curvature.is_fresh(here), "fading" * curvature.fading, f"{here.value:.10g} gap {gap:.1e} bound {bound:.1e}", objective.precise)
        if iteration == max_iter:
            break

        there = (yield from search_line(objective, here, step, -2 * gap * here.value)) if gap > 0 else None
        curvature.count_step()
        if there is not None:
            history.record(here, there)
            here = there
            values.append(here.value)
            report()
        elif history.pairs or not objective.precise:
            history.pairs.clear()
            objective.precise = True
            here = yield from objective.evaluate(here.theta)
        else:
            stop = Stop.CONVERGED if gap <= tol / 4 else Stop.ROUNDING
            break
    if stop == Stop.ITERATIONS and (bound <= tol or (last_gap <= tol / 4 and not curvature.fading)):
        stop = Stop.CONVERGED
    return Result(here.theta, stop, values[1:] or values)


def rough(objective: Objective, columns: Columns, theta: Array, enough: float) -> Steps[Array]:
    """A few steps, with no proof of convergence, until one is expected to gain under `enough`."""
    curvature = Curvature(objective, columns, len(theta) - 1, theta.shape[1])
    history, here = History(10), (yield from objective.evaluate(theta))
    for _ in range(20):
        if curvature.renew_if_due(here) and curvature.trusted:
            history.pairs.clear()
        step = history.solve(here.gradient, curvature)
        gain = dot(here.gradient, step) / 2
        if DEBUG:
            print(objective.rows.layout.n_rows, curvature.rung.name, "fresh" * curvature.is_fresh(here), f"{here.value:.10g} gap {gain / here.value:.1e}")
        if not gain > enough * here.value:
            return here.theta - step
        there = yield from search_line(objective, here, step, -2 * gain)
        if there is None:
            break
        curvature.count_step()
        history.record(here, there)
        here = there
    return here.theta
