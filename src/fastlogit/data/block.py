"""Rows held by this process, dense or CSR, and the passes that solvers run over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fastlogit._kernels import moments, passes
from fastlogit._kernels.arrays import DuplicateEntries, Matrix, Problems
from fastlogit._kernels.epoch import run_epoch
from fastlogit._kernels.logits import sum_and_range
from fastlogit._kernels.passes import Link
from fastlogit._kernels.staging import gather_rows
from fastlogit._kernels.state import State
from fastlogit._kernels.ufuncs import log_sigmoid
from fastlogit.data.inputs import find_not_finite, is_mapped
from fastlogit.data.interface import Layout, Task
from fastlogit.data.requests import Array, Detail, Epoch, Kept, Metric, Position
from fastlogit.loss_table import LOG_LOSS, Loss

T = TypeVar("T")


class Block:
    """X with vectors of labels and of weights (None: all 1), or just the rows in `index`.

    It is also the whole of the `Rows` interface for data in one process.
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
        # Positions reach a block that is not alone as copies, so it keeps the curvature itself.
        self._latest: Position | None = None  # of the last pass
        self._asked: Position | None = None  # the last one whose curvature was used
        self._norms: tuple[Metric, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.labels, self.weights, self.index, self.alone)

    @cached_property
    def layout(self) -> Layout:
        sparse = self.matrix.sparse
        narrow = not sparse and np.can_cast(self.X.dtype, np.float32)
        by_column = not sparse and abs(self.X.strides[1]) > max(64, abs(self.X.strides[0]))
        weighted = any(weights is not None for weights in self.weights)
        size = *self.matrix.shape, self.matrix.n_values()
        return Layout(*size, sparse, narrow, by_column, weighted)

    @cached_property
    def _zeros(self) -> Array:
        return np.zeros(self.matrix.shape[0], np.float32)

    def sum(self, operation: Callable[..., T], *args: Any) -> T:
        try:
            return operation(self, *args)
        except DuplicateEntries:
            merged = self.X.copy()
            merged.sum_duplicates()
            self.X, self.matrix = merged, Matrix(merged, self.index)
            return operation(self, *args)

    def relay(self, operation: Callable[..., T], state: T, seed: int | None, *args: Any) -> T:
        return self.sum(operation, state, *args)

    def map(self, operation: Callable[..., "Block"], *args: Any) -> "Block":
        return operation(self, *args)

    def subset(self, positions: Array) -> "Block":
        index = positions if self.index is None else self.index[positions]
        return Block(self.X, self.labels, self.weights, index, self.alone)

    def copy(self) -> "Block":
        """The visited rows as a block of their own, with each row's values side by side."""
        if self.layout.by_column:
            X = gather_rows(self.matrix, self.layout.narrow)
        else:
            X = self.visited(self.X)
        labels, weights = (list(map(self.visited, part)) for part in (self.labels, self.weights))
        return Block(X, labels, weights)

    def visited(self, vector: Any) -> Any:
        """X, or a vector of labels or weights, for this block's rows alone."""
        return vector if vector is None or self.index is None else vector[self.index]

    def problems(
        self, tasks: Sequence[Task], loss: Loss = LOG_LOSS, kept: Sequence[Kept] = ()
    ) -> Problems:
        specs = [
            (
                n_scores,
                self.labels[label],
                positive,
                self.weights[weight],
                1.0,
                kept[i] if kept else None,
            )
            for i, (n_scores, label, positive, weight) in enumerate(tasks)
        ]
        return Problems(specs, self.matrix, loss.number)

    def kept(self, position: Position) -> Kept:
        """Each row's curvature at a position: kept from the pass there, or found again."""
        for known in (position,) if self.alone else (self._latest, self._asked):
            if known is not None and known.kept is not None and known.same_as(position):
                kept = known.kept
                break
        else:
            kept = self._buffers(position)
            self._pass([position], LOG_LOSS, False, [kept])
            known = self._keep(position, kept)
        self._asked = None if self.alone else known
        return kept

    def norms_by(self, metric: Metric | None) -> Array:
        """Each row's squared norm, kept from the last survey if that used the same metric."""
        if metric is None:
            return self._zeros
        known = self._norms and (
            self._norms[0] is metric or np.array_equal(self._norms[0].precision, metric.precision)
        )
        if not known:
            self.survey(metric.centre, metric)
        assert self._norms is not None
        return self._norms[1]

    # Operations

    def class_totals(self, tasks: Sequence[Task]) -> Array:
        """The total weight of each class, for each of some vectors of labels."""
        totals = np.empty((len(tasks), max(2, tasks[0].n_scores)))
        for line, task in zip(totals, tasks, strict=True):
            labels, weights = (
                self.visited(self.labels[task.label]),
                self.visited(self.weights[task.weight]),
            )
            if weights is None and len(line) == 2:
                line[1] = np.count_nonzero(labels)
                line[0] = len(labels) - line[1]
            else:
                line[:] = np.bincount(labels, weights, len(line))
        return totals

    def largest_norm(self, metric: Metric) -> list[float]:
        return [self.norms_by(metric).max(initial=0)]

    def n_dropped(self, weight: int) -> int:
        """How many rows have a 0 in one of the vectors of weights."""
        weights = self.visited(self.weights[weight])
        return 0 if weights is None else int(np.count_nonzero(weights == 0))

    def mean_square(self) -> float:
        """About the mean square of a sparse matrix's stored values."""
        values = self.X.data[:: len(self.X.data) // 4096 + 1].astype(np.float64)
        with np.errstate(all="ignore"):
            return float(values @ values) / max(1, len(values))

    def first_row(self) -> list[Array]:
        row = 0 if self.index is None else self.index[0]
        if not self.matrix.sparse:
            return [self.X[row].astype(np.float64)]
        _, sums, _ = moments.column_moments(
            Matrix(self.X, np.array([row])), None, np.zeros(self.X.shape[1])
        )
        return [sums.copy()]

    def evaluate(
        self, positions: Sequence[Position], loss: Loss = LOG_LOSS, gradient: bool = True
    ) -> tuple[Array, Any]:
        """Sums of loss, residual and curvature for each score, and the (d + 1, k) gradient."""
        buffers = [self._buffers(position) for position in positions if gradient]
        sums = self._pass(positions, loss, gradient, buffers)
        for position, kept in zip(positions, buffers, strict=False):
            if self.alone or len(positions) == 1:  # else a later pass of its own gives other bits
                self._keep(position, kept)
        return sums

    def survey(self, centre: Array, metric: Metric | None = None) -> tuple[Any, Array, Array]:
        """Unweighted column moments: see moments.column_moments. The same pass finds the rows' norms."""
        if metric is None:
            return moments.column_moments(self.matrix, None, centre)
        norms = np.empty(self.matrix.shape[0], np.float32)
        sums = moments.column_moments(
            self.matrix, None, centre, metric.precision, metric.cap, norms
        )
        self._norms = metric, norms
        return sums

    def curvature_survey(self, position: Position, score: int, centre: Array) -> tuple[Any, ...]:
        """The total curvature of one score, and the column moments weighted by it."""
        curvature = self.kept(position).curvature[score]
        return sum_and_range(curvature)[0], *moments.column_moments(self.matrix, curvature, centre)

    def log_likelihoods(self, models: Array, link: int, floor: float) -> Iterator[Array]:
        """For each (k, d + 1) model, the log probability that it gives each row's class, held above
        a floor; of many labels, the mean."""
        if link not in (Link.BINARY, Link.EACH):
            for model in models:
                logs = passes.predict(self.matrix, model[:, :-1], model[:, -1], link, True)
                yield logs[np.arange(len(logs)), self.visited(self.labels[0])].clip(floor)
            return
        signs = np.array([self.visited(labels) for labels in self.labels]) * 2.0 - 1
        size = max(1, min(16 // len(signs), 2**19 // models[0].size))  # models that share a pass
        for first in range(0, len(models), size):
            lines = np.concatenate(models[first : first + size])
            scores = passes.predict(self.matrix, lines[:, :-1], lines[:, -1], Link.SCORES)
            for own in scores.T.reshape(-1, *signs.shape):
                logs = np.maximum(log_sigmoid(own * signs), floor)
                yield logs[0] if len(logs) == 1 else logs.mean(axis=0)

    def lowest_score(self, line: Array, weight: int) -> list[float]:
        """Among the rows of positive weight, under some coefficients and an intercept."""
        scores = passes.predict(self.matrix, line[None, :-1], line[-1:], Link.SCORES)[:, 0]
        weights = self.visited(self.weights[weight])
        return [scores.min(initial=np.inf, where=weights is None or weights > 0)]

    def not_finite(self) -> list[tuple[int, tuple[int, int, float] | None]]:
        """The block's number of rows, and its first NaN or infinity."""
        return [(self.X.shape[0], find_not_finite(self.X))]

    def observe(self, state: State) -> State:
        """Add the rows to SGD's column statistics."""
        weights = self.visited(self.weights[0])
        total = self.matrix.shape[0] if weights is None else sum_and_range(weights)[0]
        state.observe(self.matrix, weights, total)
        return state

    def train(self, state: State, tasks: Sequence[Task], loss: Loss, epoch: Epoch) -> State:
        """Run an epoch of SGD."""
        mapped = self.X.shape[0] > 4096 and is_mapped(self.X)
        run_epoch(state, self.matrix, self.problems(tasks, loss), *epoch, mapped)
        return state

    def _pass(
        self,
        positions: Sequence[Position],
        loss: Loss,
        gradient: bool,
        kept: Sequence[Kept],
    ) -> tuple[Array, Any]:
        points = [position.point for position in positions]
        point = points[0] if len(points) == 1 else np.concatenate(points, axis=1)
        problems = self.problems([position.task for position in positions], loss, kept)
        float32 = not any(position.precise for position in positions)
        return passes.evaluate(self.matrix, problems, point[:-1].T, point[-1], float32, gradient)

    def _buffers(self, position: Position) -> Kept:
        n_rows, n_lines = self.matrix.shape[0], position.task.n_scores
        curvature = np.empty((n_lines if position.detail is Detail.EACH else 1, n_rows), np.float32)
        if position.detail is not Detail.LIKELY:
            return Kept(curvature, None)
        return Kept(curvature, np.empty((2 * moments.N_DRAWN, n_rows), np.float32))

    def _keep(self, position: Position, kept: Kept) -> Position:
        if not self.alone:
            position = self._latest = replace(position)
        position.kept = kept
        return position
