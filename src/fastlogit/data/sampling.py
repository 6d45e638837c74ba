"""Operations that estimate a Hessian from a sample of a block's rows, drawn by curvature."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from fastlogit._kernels import moments, passes
from fastlogit._kernels.passes import Link
from fastlogit._kernels.transpose import gather_columns, gather_lines
from fastlogit.data.block import Block
from fastlogit.data.interface import Task
from fastlogit.data.requests import Array, Frame, Metric, Position

MIN_SAMPLE = 8  # rows to aim for, however small the share
FEW = 1 / 16  # a share of the rows that may be copied
FAINT = 1 / 3  # of the mean curvature
FADING = 0.3  # a change of score that can take a quarter of a row's curvature away


def gram(
    block: Block, position: Position, score: int | None, metric: Metric, share: float, frame: Frame
) -> Array:
    """An estimate, from a share of the rows, of one score's Hessian in a frame, or of all."""
    rows, curvature, boosts = _sample(block, position, score, metric, share)
    return _gram(rows, position, score, curvature, boosts, frame)


def fading_gram(
    block: Block, position: Position, metric: Metric, share: float, frame: Frame, step: Array
) -> list[Array]:
    """At least what `gram` loses as `step` is subtracted, beyond what FADING can take from it.

    A row whose scores move by m keeps at least exp(-m) of its curvature.
    """
    rows, curvature, boosts = _sample(block, position, None, metric, share)
    change = passes.predict(rows.matrix, step[:-1].T, step[-1], Link.SCORES)
    moved = np.abs(change[:, 0]) if change.shape[1] == 1 else np.ptp(change, axis=1)
    fading = (moved > FADING).nonzero()[0]
    if not fading.size:
        return []
    boosts = boosts[fading] * -np.expm1(FADING - moved[fading])
    return [_gram(rows.subset(fading), position, None, curvature[fading], boosts, frame)]


def class_sample_product(
    block: Block, position: Position, frame: Frame, direction: Array | None
) -> Array:
    """A direction in a frame, times the Hessian of all rows from a sample of their classes."""
    drawn, k = block.kept(position).drawn, position.task.n_scores
    return moments.class_sample_product(
        block.matrix, drawn, k, direction, *frame[:2], frame.float32
    )


def n_telling(block: Block, position: Position) -> float:
    """A sample size: 1 for each row whose curvature is not FAINT, and a fraction for the rest."""
    curvature = block.kept(position).curvature.sum(axis=0, dtype=np.float64)
    faint = FAINT * curvature.sum() / max(1, len(curvature))
    return float(np.minimum(curvature, faint).sum() / faint) if faint > 0 else len(curvature)


def gather(
    block: Block, position: Position, metric: Metric, share: float, columns: Array
) -> list[tuple[Any, Array, Array | None]]:
    """Some columns of a share of the rows, with the rows' weights and probabilities.

    The columns are CSC, or dense in Fortran order. A binary task has its curvature in the weights
    instead.
    """
    rows, curvature, boosts = _sample(block, position, None, metric, share)
    if rows.matrix.sparse:
        X = csc_array(gather_columns(rows.matrix, columns), (len(boosts), len(columns)))
    else:
        X = gather_lines(rows.matrix, columns).T
    if position.task.n_scores == 1:
        return [(X, curvature * boosts, None)]
    return [(X, _boosted(rows, position.task, boosts), _probabilities(rows, position.point))]


def _sample(
    block: Block, position: Position, score: int | None, metric: Metric, share: float
) -> tuple[Block, Array, Array]:
    """A share of the rows, favouring those that matter most to a score's Hessian, or to all.

    Returns the rows, their curvatures, and the inverses of their chances of being taken.
    """
    key = score, id(metric), share
    if position.sample and position.sample[0] == key:
        return position.sample[1]
    curvatures = block.kept(position).curvature
    curvature = (
        curvatures.sum(axis=0) if score is None and len(curvatures) > 1 else curvatures[score or 0]
    )
    unchecked = metric is not None and metric.limit < np.inf
    if share >= 1:
        rows, boosts = block, np.ones(len(curvature))
    else:
        norms = block.norms_by(None if unchecked else metric)
        positions, boosts = moments.sample(
            curvature, norms, max(share * len(curvature), MIN_SAMPLE)
        )
        rows, curvature = block.subset(positions), curvature[positions]
        if block.layout.by_column and share < FEW:  # each value costs a cache miss at each reading
            rows = rows.copy()
    if unchecked and not rows.largest_norm(metric)[0] <= metric.limit:
        # Hessians raises UnusualRows on seeing the NaN. A worker would log an error raised here.
        boosts[:] = np.nan
    if block.alone and score is None:
        position.sample = key, (rows, curvature, boosts)
    return rows, curvature, boosts


def _boosted(block: Block, task: Task, boosts: Array) -> Array:
    weights = block.visited(block.weights[task.weight])
    return boosts if weights is None else boosts * weights


def _gram(
    block: Block,
    position: Position,
    score: int | None,
    curvature: Array,
    boosts: Array,
    frame: Frame,
) -> Array:
    """For all scores of a softmax together, the shape is (k, m + 1, k, m + 1).

    Each pair of classes adds p_a p_b x x' to its two diagonal blocks and takes it from the
    other two, so every weight is positive and nothing cancels.
    """
    if score is not None or position.task.n_scores == 1:
        return moments.gram(block.matrix, curvature * boosts, *frame)
    boosts, proba = _boosted(block, position.task, boosts), _probabilities(block, position.point).T
    k, size = len(proba), len(frame.centre) + 1
    hessian = np.zeros((k, size, k, size))
    for a, b in combinations(range(k), 2):
        pair = moments.gram(block.matrix, boosts * proba[a] * proba[b], *frame)
        hessian[a, :, b] = hessian[b, :, a] = -pair
        hessian[a, :, a] += pair
        hessian[b, :, b] += pair
    return hessian


def _probabilities(block: Block, point: Array) -> Array:
    return passes.predict(block.matrix, point[:-1].T, point[-1], Link.SOFTMAX)
