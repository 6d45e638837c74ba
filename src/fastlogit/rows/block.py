"""Rows held by this process, dense or CSR, and the operations that solvers run on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, vstack

from fastlogit._kernels import moments, passes
from fastlogit._kernels.arrays import DuplicateEntries, Matrix, Problems
from fastlogit._kernels.dual import sweep
from fastlogit._kernels.epoch import run_epoch
from fastlogit._kernels.logits import summarise
from fastlogit._kernels.passes import Link
from fastlogit._kernels.state import State
from fastlogit._kernels.ufuncs import log_sigmoid
from fastlogit.rows.inputs import as_matrix, find_not_finite, is_mapped
from fastlogit.rows.interface import Layout, Task

T = TypeVar("T")
Array = NDArray[Any]
RUN = 32  # neighbouring rows that stay together when rows are thinned


@dataclass(eq=False)
class Position:
    """A task at some coefficients: (d + 1, k), the intercepts last."""

    task: Task
    point: Array
    precise: bool  # float64 arithmetic, even for narrow rows
    pooled: bool = False  # one curvature a row, summed over the scores
    curvature: Array | None = None  # of local rows, kept from the pass at this position

    def same_as(self, other: "Position") -> bool:
        settings = (self.task, self.precise, self.pooled) == (
            other.task,
            other.precise,
            other.pooled,
        )
        return self is other or (settings and np.array_equal(self.point, other.point))


@dataclass(eq=False)
class Dual:
    """The state of dual coordinate ascent on a task, which each sweep updates: see fl_dual."""

    task: Task
    l2: float
    bias: float
    centre: Array | None
    coef: Array
    intercept: Array
    logits: Array
    norms: Array
    negligible: float = 0.0
    sweep: int = 0  # seeds the order of the rows


class Metric(NamedTuple):
    """The squared norm sum(min(precision * (x - centre)^2, cap)), which finds unusual rows."""

    centre: Array
    precision: Array
    cap: float


class Frame(NamedTuple):
    """Standardised coordinates (x - centre) * scale for a Gram matrix: see fl_gram."""

    centre: Array
    scale: Array
    position: Array | None
    float32: bool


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
        self._latest: Position | None = None
        self._norms: tuple[Metric, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.X, self.labels, self.weights, self.index, self.alone)

    @cached_property
    def layout(self) -> Layout:
        sparse = self.matrix.sparse
        narrow = not sparse and np.can_cast(self.X.dtype, np.float32)
        return Layout(*self.matrix.shape, self.matrix.n_values(), sparse, narrow)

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

    def thinned(self, step: int) -> "Block":
        """About one row in `step`, spread evenly."""
        n_rows = self.matrix.shape[0]
        run = max(1, min(RUN, n_rows // step // 64))
        positions = (np.arange(0, n_rows, run * step)[:, None] + np.arange(run)).ravel()
        return self.subset(positions[positions < n_rows])

    def subset(self, positions: Array) -> "Block":
        index = positions if self.index is None else self.index[positions]
        return Block(self.X, self.labels, self.weights, index, self.alone)

    def part(self, fraction: float, seed: int, held_out: bool) -> "Block":
        """A random fraction of each class, or the rest."""
        labels = self.visited(self.labels[0])
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        order = shuffled[np.argsort(labels[shuffled], kind="stable")]
        taken = np.empty(len(labels), bool)
        taken[order] = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + 0.5)) > 0
        return self.subset(np.flatnonzero(taken == held_out))

    def folded(self, folds: Sequence[Array]) -> "Block":
        """A vector of weights for each fold, which is 0 for the rows that it does not list."""
        numbers, weights = np.arange(self.X.shape[0]), self.weights[0]
        counts = (np.bincount(numbers[fold], minlength=len(numbers)) for fold in folds)
        counts = (count.astype(np.min_scalar_type(count.max())) for count in counts)
        return Block(
            self.X,
            self.labels,
            [c if weights is None else c * weights.astype(np.float64) for c in counts],
        )

    def reweighted(self, factors: Sequence[tuple[Task, Array]]) -> "Block":
        """A new vector of weights for each task: its present one, times a factor for each class."""
        weights = []
        for task, factor in factors:
            old, labels = self.weights[task.weight], self.labels[task.label]
            new = factor[0] if np.all(factor == factor[0]) else factor.take(labels)
            weights.append(new * old if old is not None else new if new.ndim else None)
        return Block(self.X, self.labels, weights, self.index, self.alone)

    def visited(self, vector: Array | None) -> Any:
        """A vector of labels or weights, for this block's rows alone."""
        return vector if vector is None or self.index is None else vector[self.index]

    def problems(
        self, tasks: Sequence[Task], absolute: bool = False, curvatures: Sequence[Array] = ()
    ) -> Problems:
        specs = [
            (
                n_scores,
                self.labels[label],
                positive,
                self.weights[weight],
                1.0,
                curvatures[i] if curvatures else None,
            )
            for i, (n_scores, label, positive, weight) in enumerate(tasks)
        ]
        return Problems(specs, self.matrix, absolute)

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

    def mean_square(self) -> float:
        """About the mean square of a sparse matrix's stored values."""
        values = self.X.data[:: len(self.X.data) // 4096 + 1].astype(np.float64)
        with np.errstate(all="ignore"):
            return float(values @ values) / max(1, len(values))

    def copied(self, step: int) -> list["Block"]:
        """One row in `step`, as a block of its own that is small enough to travel."""
        rows = self.thinned(step)
        labels, weights = (
            list(map(rows.visited, vectors)) for vectors in (self.labels, self.weights)
        )
        return [Block(self.X[rows.index], labels, weights)]

    def first_row(self) -> list[Array]:
        row = 0 if self.index is None else self.index[0]
        if not self.matrix.sparse:
            return [self.X[row].astype(np.float64)]
        return [
            moments.survey(Matrix(self.X, np.array([row])), None, np.zeros(self.X.shape[1]))[
                1
            ].copy()
        ]

    def evaluate(
        self, positions: Sequence[Position], absolute: bool = False, gradient: bool = True
    ) -> tuple[Array, Any]:
        """Sums of loss, residual and curvature for each score, and the (d + 1, k) gradient."""
        curvatures = [self._curvature_buffer(position) for position in positions if gradient]
        sums = self._pass(positions, absolute, gradient, curvatures)
        for position, curvature in zip(positions, curvatures, strict=False):
            if self.alone or len(positions) == 1:  # else a later pass of its own gives other bits
                self._keep_curvature(position, curvature)
        return sums

    def sweep(self, duals: Sequence[Dual]) -> list[Array]:
        """A sweep of each dual, in a random order unless they only measure their gaps."""
        rows = self
        if any(dual.negligible < np.inf for dual in duals):
            rows = self.subset(
                np.random.default_rng(duals[0].sweep).permutation(self.matrix.shape[0])
            )
        return sweep(rows.matrix, self.problems([dual.task for dual in duals]), list(duals))

    def survey(self, centre: Array, metric: Metric | None = None) -> tuple[Any, Array, Array]:
        """Unweighted column moments: see moments.survey. The same pass finds the rows' norms."""
        if metric is None:
            return moments.survey(self.matrix, None, centre)
        norms = np.empty(self.matrix.shape[0], np.float32)
        sums = moments.survey(self.matrix, None, centre, metric.precision, metric.cap, norms)
        self._norms = metric, norms
        return sums

    def curvature_survey(self, position: Position, score: int, centre: Array) -> tuple[Any, ...]:
        """The total curvature of one score, and the column moments weighted by it."""
        curvature = self._curvature(position)[score]
        return summarise(curvature)[0], *moments.survey(self.matrix, curvature, centre)

    def sample(
        self, position: Position, score: int | None, metric: Metric, share: float
    ) -> tuple["Block", Array, Array]:
        """A share of the rows, favouring those that matter most to a score's Hessian, or to all.

        Returns the rows, their curvatures, and the inverses of their chances of being taken.
        """
        curvatures = self._curvature(position)
        curvature = (
            curvatures.sum(axis=0)
            if score is None and len(curvatures) > 1
            else curvatures[score or 0]
        )
        if share >= 1:
            return self, curvature, np.ones(len(curvature))
        positions, boosts = moments.sample(
            curvature, self._norms_by(metric), max(share * len(curvature), 8)
        )
        return self.subset(positions), curvature[positions], boosts

    def gram(
        self, position: Position, score: int | None, metric: Metric, share: float, frame: Frame
    ) -> Array:
        """An estimate, from a share of the rows, of one score's Hessian in a frame, or of all."""
        rows, curvature, boosts = self.sample(position, score, metric, share)
        return rows._gram(position, score, curvature, boosts, frame)

    def fading_gram(
        self, position: Position, metric: Metric, share: float, frame: Frame, step: Array
    ) -> list[Array]:
        """The part of `gram` from rows where subtracting `step` takes much of the curvature away."""
        rows, curvature, boosts = self.sample(position, None, metric, share)
        change = passes.predict(rows.matrix, step[:-1].T, step[-1], Link.SCORES)
        fading = np.flatnonzero(
            (np.abs(change[:, 0]) if change.shape[1] == 1 else np.ptp(change, axis=1)) > 0.3
        )
        if not fading.size:
            return []
        return [rows.subset(fading)._gram(position, None, curvature[fading], boosts[fading], frame)]

    def gather(
        self, position: Position, metric: Metric, share: float, columns: Array
    ) -> list[tuple[Any, Array, Array]]:
        """Some columns of a share of the rows, as CSC, with the rows' weights and probabilities."""
        rows, _, boosts = self.sample(position, None, metric, share)
        if rows.matrix.sparse:
            X = (rows.X if rows.index is None else rows.X[rows.index])[:, columns].tocsc()
            X.sum_duplicates()
        else:
            X = csc_array(
                (
                    rows.X[:, columns]
                    if rows.index is None
                    else rows.X[np.ix_(rows.index, columns)]
                ).astype(np.float64)
            )
        return [(X, rows._boosted(position.task, boosts), rows.probabilities(position.point))]

    def log_likelihoods(self, point: Array, link: int) -> Array:
        """The log probability that a model gives each row's class; of many labels, the mean."""
        if len(self.labels) > 1:
            scores = passes.predict(self.matrix, point[:-1].T, point[-1], Link.SCORES)
            on = np.column_stack([self.visited(labels) for labels in self.labels])
            return log_sigmoid(np.where(on, scores, -scores)).mean(axis=1)
        logs = passes.predict(self.matrix, point[:-1].T, point[-1], link, True)
        return logs[np.arange(len(logs)), self.visited(self.labels[0])]

    def _norms_by(self, metric: Metric | None) -> Array:
        if metric is None:
            return np.zeros(self.matrix.shape[0], np.float32)
        known = self._norms and (
            self._norms[0] is metric or np.array_equal(self._norms[0].precision, metric.precision)
        )
        if not known:
            self.survey(metric.centre, metric)
        assert self._norms is not None
        return self._norms[1]

    def _boosted(self, task: Task, boosts: Array) -> Array:
        weights = self.visited(self.weights[task.weight])
        return boosts if weights is None else boosts * weights

    def _gram(
        self, position: Position, score: int | None, curvature: Array, boosts: Array, frame: Frame
    ) -> Array:
        """For all scores of a softmax together, the shape is (k, m + 1, k, m + 1).

        Each pair of classes adds p_a p_b x x' to its two diagonal blocks and takes it from the
        other two, so every weight is positive and nothing cancels.
        """
        if score is not None or position.task.n_scores == 1:
            return moments.gram(self.matrix, curvature * boosts, *frame)
        boosts, proba = self._boosted(position.task, boosts), self.probabilities(position.point).T
        k, size = len(proba), len(frame.centre) + 1
        hessian = np.zeros((k, size, k, size))
        for a, b in combinations(range(k), 2):
            pair = moments.gram(self.matrix, boosts * proba[a] * proba[b], *frame)
            hessian[a, :, b] = hessian[b, :, a] = -pair
            hessian[a, :, a] += pair
            hessian[b, :, b] += pair
        return hessian

    def probabilities(self, point: Array) -> Array:
        """Each class's probability; for a binary task, of both."""
        link = Link.BINARY if point.shape[1] == 1 else Link.SOFTMAX
        return passes.predict(self.matrix, point[:-1].T, point[-1], link)

    def not_finite(self) -> list[tuple[int, tuple[int, int, float] | None]]:
        """The block's number of rows, and its first NaN or infinity."""
        return [(self.X.shape[0], find_not_finite(self.X))]

    def observe(self, state: State) -> State:
        """Add the rows to SGD's column statistics."""
        weights = self.visited(self.weights[0])
        total = self.matrix.shape[0] if weights is None else summarise(weights)[0]
        state.observe(self.matrix, weights, total)
        return state

    def train(self, state: State, tasks: Sequence[Task], absolute: bool, *settings: Any) -> State:
        """Run an epoch of SGD: see run_epoch for the settings."""
        run_epoch(state, self.matrix, self.problems(tasks, absolute), *settings, is_mapped(self.X))
        return state

    def _pass(
        self,
        positions: Sequence[Position],
        absolute: bool,
        gradient: bool,
        curvatures: Sequence[Array],
    ) -> tuple[Array, Any]:
        points = [position.point for position in positions]
        point = points[0] if len(points) == 1 else np.concatenate(points, axis=1)
        problems = self.problems([position.task for position in positions], absolute, curvatures)
        float32 = not any(position.precise for position in positions)
        return passes.evaluate(self.matrix, problems, point[:-1].T, point[-1], float32, gradient)

    def _curvature_buffer(self, position: Position) -> Array:
        n_lines = 1 if position.pooled else position.task.n_scores
        return np.empty((n_lines, self.matrix.shape[0]), np.float32)

    def _keep_curvature(self, position: Position, curvature: Array) -> None:
        if self.alone:
            position.curvature = curvature
        else:
            self._latest = replace(position, curvature=curvature)

    def _curvature(self, position: Position) -> Array:
        known = position if self.alone else self._latest
        if known is not None and known.curvature is not None and known.same_as(position):
            return known.curvature
        curvature = self._curvature_buffer(position)
        self._pass([position], False, False, [curvature])
        self._keep_curvature(position, curvature)
        return curvature


def joined(blocks: Sequence[Block]) -> Block:
    """Whole blocks, one after the other."""
    X = (partial(vstack, format="csr") if blocks[0].layout.sparse else np.concatenate)(
        [b.X for b in blocks]
    )
    labels = [
        np.concatenate(parts) for parts in zip(*(block.labels for block in blocks), strict=True)
    ]
    weights = [
        None if parts[0] is None else np.concatenate(parts)
        for parts in zip(*(b.weights for b in blocks), strict=True)
    ]
    return Block(as_matrix(X), labels, weights)
