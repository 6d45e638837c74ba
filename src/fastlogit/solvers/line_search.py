"""A search along a direction of descent, to the weak Wolfe conditions."""

import math
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.vectors import add, dot
from fastlogit.objective import Array, Evaluation, Objective, Steps


class Trial(NamedTuple):
    t: float
    change: float  # in the objective
    slope: float


def search_line(
    objective: Objective, here: Evaluation, step: Array, slope: float
) -> Steps[Evaluation | None]:
    """A point theta - t * step that is low enough and far enough, or None if none is lower.

    `slope` < 0 is the rate of change at t = 0. Near the optimum, changes in value are lost in
    rounding long before slopes are. A convex function has gone down if it has not yet turned up
    by much, so there the slope decides.
    """
    noise, l1 = (1e-9 if objective.precise else 1e-6) * here.value, objective.penalty.l1
    t, short, long, best = 1.0, Trial(0.0, 0.0, slope), None, None
    for _ in range(50):
        theta = here.theta.copy()
        add(theta, -t, step)
        there = yield from objective.evaluate(theta)
        change, end_slope = there.value - here.value, -dot(there.gradient, step)
        if l1:
            moved = np.flatnonzero(step[:-1] != 0)
            start, end = here.theta.take(moved), theta.take(moved)
            end_slope -= l1 * dot(step.take(moved), np.sign(np.where(end == 0, start, end)))
        fell = change <= 1e-4 * t * slope and -t * slope > noise
        if not (fell or (change <= noise and end_slope <= -0.8 * slope)):
            long = Trial(t, change, end_slope)
        elif end_slope >= 0.9 * slope or (long is None and (l1 or t > 100)):
            return there
        else:
            short, best = Trial(t, change, end_slope), there
        t = 4 * t if long is None else _between(short, long, noise)
        if long is not None and not short.t < t < long.t:
            break
    return best


def _between(short: Trial, long: Trial, noise: float) -> float:
    width, turn = long.t - short.t, long.slope - short.slope
    if not (math.isfinite(long.change + turn) and turn > 0):
        return short.t + width * (0.5 if short.t else 1e-3)
    # Where the two tangents cross: halfway for a parabola, and elsewhere at the sharp bend that
    # a row with huge values makes as it changes sides.
    bend = (long.slope - (long.change - short.change) / width) / turn
    if abs(bend - 0.5) < 0.15 or turn * width < 100 * noise or not 0 < bend < 1:
        return short.t + width * min(max(-short.slope / turn, 0.1), 0.9)
    return short.t + width * bend
