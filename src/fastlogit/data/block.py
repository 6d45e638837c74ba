"""Rows held by this process, dense or CSR."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from fastlogit._kernels import moments, passes
from fastlogit._kernels.arrays import DuplicateEntries, Matrix, Problems
from fastlogit._kernels.epoch import run_epoch
from fastlogit._kernels.logits import sum_and_range
from fastlogit._kernels.passes import Link
from fastlogit._kernels.staging import gather_rows
from fastlogit._kernels.state import State
from fastlogit.data import extended
from fastlogit.data.inputs import find_not_finite, is_mapped
from fastlogit.data.loss_table import LOG_LOSS, Loss
from fastlogit.data.requests import (
    EPSILON,
    Array,
    Epoch,
    Kept,
    Layout,
    Metric,
    Position,
    Precision,
    Sampling,
    Standardisation,
    Targets,
)
from fastlogit.data.sample import Sample
from fastlogit.data.sums import Extended

P = ParamSpec("P")
T = TypeVar("T")

RUN = 32  # neighbouring rows that stay together when rows are thinned
MIN_RUNS = 64  # runs are shortened to leave this many
MIN_SAMPLE = 8  # rows to aim for, however small the share
FEW = 1 / 16  # a share of the rows that may be copied
FAINT = 1 / 3  # of the mean curvature
RESOLUTIONS = {"e": 2.0**-10, "f": 2.0**-23}  # of float16 and float32


def merging_duplicates(
    method: Callable[Concatenate["Block", P], T],
) -> Callable[Concatenate["Block", P], T]:
    """For sums of squares, which notice a CSR row that names a column twice."""

    @wraps(method)
    def run(block: "Block", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(block, *args, **kwargs)
        except DuplicateEntries:
            block.X = block.X.copy()
            block.X.sum_duplicates()
            block.matrix = Matrix(block.X, block.index)
            return method(block, *args, **kwargs)

    return run


class Block:
    """X with its labels and vectors of weights (None: all 1), or just the rows in `index`.

    It is the `Rows` interface for data in one process, which documents the operations.
    """

    def __init__(
        self,
        X: Any,
        labels: Sequence[Array],
        weights: Sequence[Array | None],
        index: Array | None = None,
        alone: bool = True,
    ) -> None:
        self.X, self.labels, self.weights, self.index = X, labels, weights, index
        self.alone = alone  # all of the data, so a Position may hold its rows' curvature
        self.matrix = Matrix(X, index)
        self._layout: Layout | None = None
        # Positions reach a block that is not alone as copies, so it keeps the curvature itself.
        self._latest: Position | None = None  # of the last pass
        self._asked: Position | None = None  # the last one whose curvature was used
        self._norms: tuple[Metric, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.labels, self.weights, self.index, self.alone)

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            X, dense = self.X, not self.matrix.sparse
            self._layout = Layout(
                *self.matrix.shape,
                self.matrix.n_values(),
                sparse=not dense,
                narrow=dense and (X.itemsize < 4 or X.dtype.char == "f"),
                by_column=dense and abs(X.strides[1]) > max(64, abs(X.strides[0])),
                weighted=any(weights is not None for weights in self.weights),
                resolution=RESOLUTIONS.get(X.dtype.char, EPSILON),
            )
        return self._layout

    def visited(self, values: Any) -> Any:
        """X, labels or weights, for this block's rows alone."""
        return values if values is None or self.index is None else values[self.index]

    def problems(self, targets: Sequence[Targets], loss: Loss = LOG_LOSS) -> Problems:
        specs = [passes.specify(own, self.labels, self.weights, None) for own in targets]
        return Problems(specs, self.matrix, loss.number)

    # Labels and weights

    def class_totals(self, targets: Sequence[Targets]) -> Array:
        totals = np.empty((len(targets), max(2, targets[0].n_scores)))
        for line, own in zip(totals, targets, strict=True):
            labels = self.visited(self.labels[own.label])
            weights = self.visited(self.weights[own.weight])
            if own.soft:
                line[:] = self.shares(own, slice(None)) @ self.row_weights(own.weight)
            elif weights is None and len(line) == 2:
                line[1] = positives = np.count_nonzero(labels)
                line[0] = len(labels) - positives
            else:
                line[:] = np.bincount(labels, weights, len(line))
        return totals

    def weight_range(self, weight: int) -> list[float]:
        weights = self.visited(self.weights[weight])
        return [1.0, 1.0] if weights is None else list(sum_and_range(weights)[1:])

    def row_weights(self, weight: int) -> Array:
        weights = self.visited(self.weights[weight])
        return np.ones(self.matrix.shape[0]) if weights is None else np.asarray(weights, float)

    def shares(self, targets: Targets, at: slice) -> Array:
        """The labels of some rows, as a (classes, rows) array of probabilities."""
        labels = self.labels[targets.label][at if self.index is None else self.index[at]]
        if targets.n_scores > 1:
            shares = labels.T if targets.soft else labels == np.arange(targets.n_scores)[:, None]
            return shares.astype(np.float64)
        second = (labels if targets.positive < 0 else labels == targets.positive).astype(np.float64)
        return np.stack([1 - second, second])

    # Columns

    @merging_duplicates
    def first_row(self) -> list[Array]:
        row = 0 if self.index is None else self.index[0]
        if not self.matrix.sparse:
            return [self.X[row].astype(np.float64)]
        alone = Matrix(self.X, np.array([row]))
        return [moments.column_moments(alone, None, np.zeros(self.X.shape[1]))[1].copy()]

    @merging_duplicates
    def moments(self, centre: Array, metric: Metric | None = None) -> tuple[Any, Array, Array]:
        if metric is None:
            return moments.column_moments(self.matrix, None, centre)
        norms = np.empty(self.matrix.shape[0], np.float32)
        sums = moments.column_moments(self.matrix, None, centre, *metric[1:], norms)
        self._norms = metric, norms
        return sums

    def not_finite(self) -> list[tuple[int, tuple[int, int, float] | None]]:
        return [(self.X.shape[0], find_not_finite(self.X))]

    # Passes

    def evaluate(
        self, positions: Sequence[Position], loss: Loss = LOG_LOSS, gradient: bool = True
    ) -> tuple[Array, Any]:
        sums, buffers = self._pass(positions, loss, gradient, gradient)
        if self.alone or len(positions) == 1:  # else a later pass of its own gives other bits
            for position, kept in zip(positions, buffers, strict=False):
                self._keep(position, kept)
        return sums

    def evaluate_extended(self, position: Position) -> Extended:
        shares, weights = partial(self.shares, position.targets), position.targets.weight
        return extended.evaluate(self.matrix, position.point, shares, self.row_weights(weights))

    def lowest_score(self, line: Array, weight: int) -> list[float]:
        scores = passes.predict(self.matrix, line[None, :-1], line[-1:], Link.SCORES)[:, 0]
        return [scores.min(initial=np.inf, where=self.row_weights(weight) > 0)]

    def misfits(self, directions: Array, weight: int, resolution: float) -> Array:
        return extended.misfits(self.matrix, directions, self.row_weights(weight) > 0, resolution)

    def margins(
        self, targets: Targets, direction: Array, resolution: float
    ) -> tuple[int, list[Array]]:
        shares, counted = partial(self.shares, targets), self.row_weights(targets.weight) > 0
        n_lowered, raised = extended.margins(self.matrix, direction, shares, counted, resolution)
        return n_lowered, [raised]

    # Curvature

    def hessian(self, sampling: Sampling) -> Sample:
        position, share, metric, score, scaled, floor, lift = sampling
        lines, k = self._kept(position)[0], position.targets.n_scores
        curvature = lines.sum(axis=0) if score is None and len(lines) > 1 else lines[score or 0]
        rows, curvature, importance = self._draw(curvature, share, metric)
        if score is not None or (k == 1 and position.precision < Precision.EXTENDED):
            weights = curvature[None].astype(np.float64)
        else:
            weights = rows._probabilities(position)
            weights = weights[:1] * weights[1:] if k == 1 else weights
            weights *= rows.row_weights(position.targets.weight)
        if floor:
            weights[weights < floor] = 0
        if lift:
            np.maximum(weights, lift * rows.row_weights(position.targets.weight), out=weights)
        if scaled and importance is not None:
            weights *= importance
        return Sample(rows.matrix, weights)

    def design(self, weight: int, share: float, metric: Metric | None) -> Sample:
        counted = (self.row_weights(weight) > 0).astype(np.float32)
        rows, counted, _ = self._draw(counted, share, metric)
        return Sample(rows.matrix, counted[None].astype(np.float64))

    def class_sample_product(
        self, position: Position, coordinates: Standardisation, direction: Array | None
    ) -> Array:
        drawn, k = self._kept(position)[1], position.targets.n_scores
        return moments.class_sample_product(self.matrix, drawn, k, direction, *coordinates[1:])

    def n_telling(self, position: Position) -> float:
        curvature = self._kept(position)[0].sum(axis=0, dtype=np.float64)
        faint = FAINT * curvature.sum() / max(1, len(curvature))
        return float(np.minimum(curvature, faint).sum() / faint) if faint > 0 else len(curvature)

    # Other blocks, which share X unless they are copies

    def subset(self, positions: Array) -> "Block":
        index = positions if self.index is None else self.index[positions]
        return Block(self.X, self.labels, self.weights, index, self.alone)

    def copy(self) -> "Block":
        """The visited rows as a block of their own, with each row's values side by side."""
        layout = self.layout
        X = gather_rows(self.matrix, layout.narrow) if layout.by_column else self.visited(self.X)
        labels, weights = (list(map(self.visited, part)) for part in (self.labels, self.weights))
        return Block(X, labels, weights)

    def thinned(self, step: int, nearby: bool = False) -> "Block":
        n_rows = self.matrix.shape[0]
        if step == 1:
            return self
        run = max(1, min(RUN, n_rows // step // MIN_RUNS))
        positions = (np.arange(0, n_rows, run * step)[:, None] + np.arange(run)).ravel()
        rows = self.subset(positions := positions[positions < n_rows])
        if self._norms is not None:
            rows._norms = self._norms[0], self._norms[1][positions]
        return rows

    def with_weight(self, weight: int) -> "Block":
        weights = self.visited(self.weights[weight])
        return self if weights is None else self.subset(np.flatnonzero(weights != 0))

    def part(self, fraction: float, seed: int, held_out: bool) -> "Block":
        labels = self.visited(self.labels[0])
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        order = shuffled[np.argsort(labels[shuffled], kind="stable")]
        taken = np.empty(len(labels), bool)
        taken[order] = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + 0.5)) > 0
        return self.subset(np.flatnonzero(taken == held_out))

    def reweighted(self, factors: Sequence[tuple[Targets, Array]]) -> "Block":
        weights = []
        for targets, factor in factors:
            old, labels = self.weights[targets.weight], self.labels[targets.label]
            new = factor[0] if np.all(factor == factor[0]) else factor.take(labels)
            weights.append(new * old if old is not None else new if new.ndim else None)
        return Block(self.X, self.labels, weights, self.index, self.alone)

    # SGD

    @merging_duplicates
    def observe(self, state: State) -> State:
        weights = self.visited(self.weights[0])
        total = self.matrix.shape[0] if weights is None else sum_and_range(weights)[0]
        state.observe(self.matrix, weights, total)
        return state

    def train(
        self, state: State, seed: int | None, targets: Sequence[Targets], loss: Loss, epoch: Epoch
    ) -> State:
        mapped = self.X.shape[0] > 4096 and is_mapped(self.X)
        run_epoch(state, self.matrix, self.problems(targets, loss), *epoch, mapped)
        return state

    def _draw(
        self, curvature: Array, share: float, metric: Metric | None
    ) -> tuple["Block", Array, Array | None]:
        """A share of the rows, by curvature times norm, with their curvature and importance."""
        if share >= 1:
            return self, curvature, None
        norms = np.zeros_like(curvature) if metric is None else self._norms_by(metric)
        size = max(share * len(curvature), MIN_SAMPLE)
        positions, importance = moments.sample(curvature, norms, size)
        rows = self.subset(positions)
        if self.layout.by_column and share < FEW:  # each value costs a cache miss at each reading
            rows = rows.copy()
        return rows, curvature[positions], importance

    def _norms_by(self, metric: Metric) -> Array:
        """Each row's squared norm, kept from the last moments if they used the same metric."""
        known = self._norms and self._norms[0]
        if not (known is metric or (known and np.array_equal(known.precision, metric.precision))):
            self.moments(metric.centre, metric)
        assert self._norms is not None
        return self._norms[1]

    def _probabilities(self, position: Position) -> Array:
        point = position.point
        if position.precision == Precision.EXTENDED:
            return extended.probabilities(self.matrix, point)
        return passes.predict(self.matrix, point[:-1].T, point[-1], Link.SOFTMAX).T.copy()

    def _kept(self, position: Position) -> Kept:
        """Each row's curvature at a position: kept from the pass there, or found again."""
        if self.alone and position.kept is not None:
            return position.kept
        for known in self._latest, self._asked:
            if known is not None and known.kept is not None and known.same_as(position):
                kept = known.kept
                break
        else:
            (kept,) = self._pass([position], LOG_LOSS, False, True)[1]
            known = self._keep(position, kept)
        self._asked = None if self.alone else known
        return kept

    def _pass(
        self, positions: Sequence[Position], loss: Loss, gradient: bool, keep: bool
    ) -> tuple[tuple[Array, Any], list[Kept]]:
        return passes.evaluate_at(
            self.matrix, self.labels, self.weights, positions, loss.number, gradient, keep
        )

    def _keep(self, position: Position, kept: Kept) -> Position:
        if not self.alone:
            position = self._latest = replace(position)
        position.kept = kept
        return position
