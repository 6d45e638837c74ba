"""Backtracking along a direction of descent."""

import math

import numpy as np

from fastlogit._kernels.vectors import add, dot
from fastlogit.objective import Array, Evaluation, Objective, Steps


def search_line(
    objective: Objective, here: Evaluation, step: Array, slope: float, t: float = 1.0
) -> Steps[Evaluation | None]:
    """The first of theta - t * step that is low enough, or None. `slope` < 0 is the predicted rate.

    Near the optimum, changes in value are lost in rounding long before slopes are. A convex
    function has gone down if it has not yet turned up by much, so the slope decides there.
    """
    noise = (1e-9 if objective.precise else 1e-6) * here.value
    for _ in range(40):
        theta = here.theta.copy()
        add(theta, -t, step)
        there = yield from objective.evaluate(theta)
        change = there.value - here.value
        if change <= 1e-4 * t * slope and -t * slope > noise:
            return there
        end_slope = -dot(there.gradient, step)
        if objective.penalty.l1:
            end_slope += objective.penalty.l1 * float(np.sum(np.abs(theta[:-1]) - np.abs(here.theta[:-1]))) / t
        if change <= noise and end_slope <= -0.8 * slope:
            return there
        if not math.isfinite(change + end_slope):
            t *= 1e-3
        elif change <= noise:
            t *= max(0.1, slope / (slope - end_slope))
        else:  # the lowest point of a parabola; a wild step overshoots into linear growth
            best = -slope * t / (2 * (change - t * slope))
            t *= min(0.5, max(best, 0.1) if change < here.value else min(best, 0.1 * math.sqrt(here.value / change)))
        if np.array_equal(theta, here.theta):
            break
    return None
