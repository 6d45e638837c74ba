"""Proximal Newton for L1 penalties on many columns (after Yuan, Ho and Lin, 2012).

Each step minimises a quadratic model on the columns that are in the model or want to be, made from
a sample of the rows.
"""

from collections.abc import Callable

import numpy as np

from fastlogit.data import sampling
from fastlogit.objective import Array, Evaluation, Objective, Steps
from fastlogit.solvers.column_model import excess_slope, newton_step
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.line_search import search_line
from fastlogit.solvers.proximal import MAX_HESSIAN, MAX_PROXIMAL, descent_rate
from fastlogit.solvers.result import Result, Stop

ROUNDING = 1e-14  # a relative rate of descent that is as good as 0
MAX_SHARE = 0.6  # of the rows: a larger sample saves nothing over all of them
ROWS_EACH = 6  # rows for each coefficient, which make a fair model
MIN_ROWS = 200 * ROWS_EACH
MAX_EFFORT = 16  # the most by which slow progress multiplies the sample and the sweeps


def minimise(
    objective: Objective,
    columns: Columns,
    here: Evaluation,
    tol: float,
    max_iter: int,
    report: Callable[[], object],
) -> Steps[Result]:
    """Stops when a step with no column left out promises under `tol`, and gains dwindle.

    It hands over once the whole Hessian would serve better.
    """
    l1 = objective.penalty.l1
    values: list[float] = []
    stop, n_small, effort, last_rate = Stop.ITERATIONS, 0, 1.0, np.inf
    frugal = True  # faint rows may be left out, until the first slow step
    varying = np.arange(len(here.theta) - 1) if objective.columns is None else objective.columns
    while len(values) < max_iter:
        chosen, complete = _choose(here, l1, columns.variance[varying])
        part = np.append(chosen, -1)
        step = np.zeros_like(here.theta)
        share, skimped = _sample_share(objective, here, len(chosen), effort, frugal)
        step[part], exact = newton_step(
            objective, columns, here, part, varying[chosen], share, effort, tol * here.value / 10
        )
        theta, gradient = here.theta[part], here.gradient[part]
        rate = descent_rate(theta, gradient, step[part], l1)
        # Where a row with huge values dominates the model, the rate is small but not the slopes.
        level = excess_slope(gradient, theta, l1)[:-1].max(initial=0) <= 30 * tol**0.5 * l1
        small = complete and rate <= (max(tol, ROUNDING) if level else ROUNDING) * here.value
        n_small = n_small + 1 if small else 0
        there = (yield from search_line(objective, here, step, -rate)) if rate > 0 else None
        if there is None and not objective.precise:
            objective.precise = True
            here = yield from objective.evaluate(here.theta)
            continue
        if there is not None:
            here = there
            values.append(here.value)
            report()
        # If rates keep falling threefold, all later steps together gain less than this one.
        falling = (n_small > 1 or rate < last_rate / 10) and rate < last_rate / 3
        settled = small and (falling or rate <= tol / 30 * here.value)
        if settled and effort > 1:  # in a crawl, one small rate may be chance
            window = max(1 if exact else 3, len(values) // 5)
            settled = len(values) > window and values[-window - 1] - here.value <= tol * here.value
        if there is None or settled:
            stop = Stop.CONVERGED if small else Stop.ROUNDING
            break
        if len(values) < max_iter and _is_outgrown(objective, here.theta, len(values)):
            stop = Stop.HAND_OVER
            break
        if complete and rate > last_rate / 3 and rate < 1e-2 * here.value:
            frugal = False  # slow near the optimum: the model is too rough
            effort = effort if skimped else min(2 * effort, MAX_EFFORT)
        last_rate = rate
    return Result(here.theta, stop, values or [here.value])


def _is_outgrown(objective: Objective, theta: Array, n_steps: int) -> bool:
    """Whether the whole Hessian is affordable, and either steps crawl or it would waste little:
    most columns of tall, dense rows are in a model of one score.

    The cut-offs lie between shapes where each method won, on 1,500 to 3,000 correlated columns.
    A fit that does not crawl takes under 40 steps, and a larger Hessian is worth a longer wait.
    """
    layout, size = objective.rows.layout, theta.size
    tall = not layout.sparse and theta.shape[1] == 1 and MAX_PROXIMAL < size <= layout.n_rows / 4
    full = tall and int(np.count_nonzero(theta)) > size / 2
    return size <= MAX_HESSIAN and (full or n_steps > 40 + size / 50)


def _choose(here: Evaluation, l1: float, variance: Array) -> tuple[Array, bool]:
    """The columns in the model, and as many again that would gain most; and if that is all."""
    k = here.theta.shape[1]  # NumPy is slow to reduce short lines, so few values go that way
    used = np.zeros(len(variance), bool)
    used[np.flatnonzero(here.theta[:-1] != 0) // k] = True
    wanting = np.unique(np.flatnonzero(np.abs(here.gradient[:-1]) > l1) // k)
    wanting = wanting[~used[wanting]]
    room = max(300, int(used.sum()))
    complete = len(wanting) <= room
    if not complete:
        excess = np.abs(here.gradient[wanting]).max(axis=1) - l1
        gain = excess**2 / (variance[wanting] + 1e-300)
        wanting = wanting[np.argpartition(gain, -room)[-room:]]
    used[wanting] = True
    return np.flatnonzero(used), complete


def _sample_share(
    objective: Objective, here: Evaluation, n_kept: int, effort: float, frugal: bool
) -> tuple[float, bool]:
    """The share of the rows to make the model from, and whether it skimps on faint rows."""
    n_rows, n_used = objective.rows.layout.n_rows, int(np.count_nonzero(here.theta))
    wanted = effort * max(ROWS_EACH * max(n_used, n_kept), MIN_ROWS)
    if wanted < MAX_SHARE * n_rows:
        return wanted / n_rows, False
    if frugal:  # half as many will do, if they include all that still have much curvature
        n_telling = objective.rows.sum(sampling.n_telling, here.position)
        wanted = max(n_telling, ROWS_EACH / 2 * n_used, MIN_ROWS)
    return (wanted / n_rows, True) if wanted < MAX_SHARE * n_rows else (1.0, False)
