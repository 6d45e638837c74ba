"""Stochastic gradient descent: the choice of batches, and when to stop. The epoch is in Cython."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastlogit._kernels.penalty import Penalty
from fastlogit._kernels.state import State
from fastlogit.data.interface import Rows
from fastlogit.data.loss_table import LOG_LOSS, Loss
from fastlogit.data.requests import Array, Epoch, Position, Precision, Targets
from fastlogit.solvers.columns import fits_float32
from fastlogit.solvers.result import Result, Stop

SEPARATED = 0.1  # a total loss, in units of the first mean loss, that leaves no row wrong
FEW_ROWS = 64  # up to here, a batch is not worth a look at its shape
MAX_BUCKETED = 2**22  # coefficients: in buckets, each takes 64 bytes more


class Schedule(NamedTuple):
    loss: Loss
    penalty: Penalty  # beside the mean loss
    eta0: float | None  # the constant step, or None for adaptive ones
    batch_size: int | None  # None to choose it
    shuffle: bool
    fit_intercept: bool


class Patience(NamedTuple):
    max_iter: int
    tol: float | None
    n_iter_no_change: int


def observe(state: State, rows: Rows, schedule: Schedule) -> State:
    """Learn the columns' scales. This also checks X: if it raises, the state is unchanged."""
    settings = schedule.eta0, schedule.penalty.l1, schedule.penalty.l2, schedule.fit_intercept
    if settings != state.settings:
        state.configure(*settings)
    return rows.observe(state)


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """The rows to train on and those to validate on. Neither is a copy of X."""
    training, validation = (rows.part(fraction, seed, side) for side in (False, True))
    if not (training.layout.n_rows and validation.layout.n_rows):
        raise ValueError(
            f"Splitting {rows.layout.n_rows} rows with validation_fraction={fraction} leaves one "
            "side empty. Change the fraction, or set early_stopping=False."
        )
    return training, validation


def run_epoch(
    state: State,
    rows: Rows,
    size: int,
    targets: Sequence[Targets],
    schedule: Schedule,
    seed: int,
    warm_up: bool,
) -> State:
    """Train on the last `size` rows that the state has observed, or on a part of them.

    `warm_up` takes the log loss for one that is not convex, and so flat far from its optimum.
    """
    adaptive, n_rows = schedule.eta0 is None, state.rows_observed
    batch, densify, float32, bucketed = schedule.batch_size or 1, False, False, False
    if adaptive and size > 1 and schedule.batch_size is None:
        # The steps that an epoch needs, and the rows that repay one, both grow with n.
        batch = min(256, max(1, int(math.sqrt(n_rows) / 3)))
        batch = batch // 8 * 8 or batch
    if adaptive and size > FEW_ROWS:
        layout = rows.layout
        densify = layout.sparse and layout.n_cols * layout.n_rows <= 4 * layout.n_values
        if layout.sparse and not densify and schedule.batch_size is None:
            batch = min(1024, math.isqrt(int(n_rows)))  # frequent columns then share their updates
            # Buckets count on a column's rows being spread over the epoch, not coming in a run.
            mixed = schedule.shuffle and size == n_rows and not layout.latency
            repaid = layout.n_values >= 4 * layout.n_cols and size >= 32 * batch
            bucketed = mixed and repaid and layout.n_cols * state.n_scores <= MAX_BUCKETED
        float32 = layout.narrow and fits_float32(*state.standardisation)
    state.loss = 0
    loss = LOG_LOSS if warm_up and adaptive and not schedule.loss.convex else schedule.loss
    epoch = Epoch(batch, schedule.shuffle, seed, densify, float32, bucketed)
    block_order = seed + int(state.rows_stepped) if schedule.shuffle else None
    return rows.train(state, block_order, targets, loss, epoch)


def mean_loss(
    rows: Rows, targets: Sequence[Targets], point: Array, loss: Loss, precision: Precision
) -> float:
    """The sum over some problems of their mean loss, with their scores side by side in `point`."""
    k = targets[0].n_scores
    positions = [
        Position(own, point[:, i * k : (i + 1) * k], precision) for i, own in enumerate(targets)
    ]
    return float(rows.evaluate(positions, loss, False)[0][:, 0].sum()) / rows.layout.n_rows


def descend(
    state: State,
    rows: Rows,
    held_out: Rows | None,
    targets: Sequence[Targets],
    schedule: Schedule,
    patience: Patience,
    seed: int,
    report: Callable[[], object],
) -> tuple[State, Result]:
    """Run epochs until the objective, or the loss on held-out rows, stops falling."""
    loss = schedule.loss
    n_warm = 0 if loss.convex or state.rows_stepped else min(5, patience.max_iter // 2)
    float32 = rows.layout.narrow and fits_float32(*state.standardisation)
    precision = Precision.SINGLE if float32 else Precision.DOUBLE
    unpenalised = loss.convex and schedule.penalty.free
    values: list[float] = []
    lowest: list[float] = []  # of the watched value, up to each epoch
    best: Array | None = None
    n_quiet, stop = 0, Stop.ITERATIONS
    for epoch in range(patience.max_iter):
        state = run_epoch(
            state, rows, int(state.rows_observed), targets, schedule, seed, epoch < n_warm
        )
        report()
        if patience.tol is None and held_out is None:
            values.append(state.loss / rows.layout.n_rows)
            continue
        point = state.coefficients()
        watched = mean_loss(rows, targets, point, loss, precision) + schedule.penalty.value(point)
        values.append(watched)
        if held_out is not None:
            watched = mean_loss(held_out, targets, point, loss, precision)
        if not lowest or watched < lowest[-1]:
            best = point
        lowest.append(min([watched, *lowest[-1:]]))
        if unpenalised and patience.tol and values[-1] < SEPARATED * values[0] / rows.layout.n_rows:
            stop = Stop.SEPARATION
            break
        if held_out is not None or not loss.convex:  # neither has a minimum to reach
            change = (lowest[max(0, epoch - 1)] - lowest[-1]) * (10 if held_out is None else 1)
        else:
            # The averaged model closes its gap like 1 / epochs, so the range of the objective over
            # the latter half of the run is about the gap that is left.
            change = max(values[epoch // 2], values[3 * epoch // 4], values[-1]) - lowest[-1]
        enough = (patience.tol or 0) * (lowest[-1] + 1e-3)
        quiet = patience.tol is not None and epoch > n_warm and change <= enough
        n_quiet = n_quiet + 1 if quiet else 0
        if n_quiet >= patience.n_iter_no_change:
            stop = Stop.CONVERGED
            break
    state.buckets = None
    return state, Result(
        best if held_out is not None and best is not None else state.coefficients(), stop, values
    )
