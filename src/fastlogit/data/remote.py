"""Rows in the blocks of a Dask collection, on the local scheduler or on a cluster.

Every task is pure and sums follow a tree fixed by the blocks' order, so neither the place of a
block nor the loss of a worker changes a bit of a result.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from scipy.sparse import vstack

from fastlogit._kernels.state import State
from fastlogit.data.block import Block
from fastlogit.data.gathered import Gathered
from fastlogit.data.inputs import as_matrix
from fastlogit.data.interface import Rows
from fastlogit.data.loss_table import LOG_LOSS, Loss
from fastlogit.data.pools import Pool, limited, new_task
from fastlogit.data.requests import (
    MAX_FETCHED,
    Array,
    Epoch,
    Layout,
    Metric,
    Position,
    Sampling,
    Standardisation,
    Targets,
)
from fastlogit.data.sample import Sample
from fastlogit.data.sums import Extended, LongSum, Triangle

T = TypeVar("T")
Step = tuple[str, Callable[..., Any], tuple[Any, ...]]  # makes a block or a sample; named uniquely
Nodes = dict[tuple[int, int], Any]  # partial sums, by their height and place in the tree

FAN_IN = 16  # partial sums that one task merges
VISITS = 128  # to blocks in a shuffled relay, at least, if their classes differ
LATENCY = 15_000.0  # microseconds: about what a round through a scheduler takes


class Shard:
    """A block on its worker, and the blocks and the last sample that were made of it.

    Those share its X, so as results of their own they would be counted, spilled and moved as
    copies. Here they are only a cache, which any task can fill again.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self._made: dict[str, Block] = {}
        self._sample: dict[str, Sample] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.block,)

    def __sizeof__(self) -> int:
        """Tells the scheduler that tasks should come to the block."""
        return sum(map(sizeof, (self.block.X, *self.block.labels, *self.block.weights)))

    def after(self, steps: Sequence[Step]) -> Any:
        made: Any = self.block
        for name, operation, args in steps:
            known = self._made.get(name) or self._sample.get(name)
            made = known or operation(made, *args)
            if isinstance(made, Sample):
                self._sample = {name: made}
            else:
                self._made[name] = made
        return made


def make_shard(X: Any, labels: Sequence[Any], weights: Any) -> Shard:
    """Duplicate entries are merged now: merged on demand, a rebuilt block would give other bits."""
    block = Block(X, labels, [weights], alone=False)  # checks indptr, which SciPy trusts
    if block.layout.sparse and not X.has_canonical_format:
        merged = X.copy()
        merged.sum_duplicates()
        if merged.nnz < X.nnz:
            block = Block(merged, labels, [weights], alone=False)
    return Shard(block)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(_add, left, right))  # named ones keep their type
    if isinstance(left, np.ndarray):
        return np.add(left, right, order="C")  # a view's order depends on whether it has travelled
    return None if left is None else left + right


def _merge(n_leaves: int, *parts: Nodes) -> Nodes:
    """Climb a binary tree as far as the given nodes allow."""
    nodes = {node: value for part in parts for node, value in part.items()}
    for height in range((n_leaves - 1).bit_length()):
        for i in [i for h, i in nodes if h == height and i % 2 == 0]:
            if (height, i + 1) in nodes:
                nodes[height + 1, i // 2] = _add(nodes.pop((height, i)), nodes.pop((height, i + 1)))
            elif (i + 1) << height >= n_leaves:
                nodes[height + 1, i // 2] = nodes.pop((height, i))
    return nodes


def _sum(call: tuple[Any, ...], n_leaves: int, leaves: Sequence[int], *shards: Shard) -> Nodes:
    steps, operation, args = call
    results = (operation(shard.after(steps), *args) for shard in shards)
    return _merge(n_leaves, {(0, i): result for i, result in zip(leaves, results, strict=True)})


def _visit(call: tuple[Any, ...], turn: int, n_turns: int, shard: Shard, state: T) -> T:
    steps, operation, args = call
    block = shard.after(steps)
    if n_turns > 1:
        block = block.subset(np.arange(turn, block.layout.n_rows, n_turns))
    return operation(block, copy(state), *args)  # a task that is run again needs its input


def _layout(steps: Sequence[Step], shard: Shard) -> Layout:
    return shard.after(steps).layout


def _class_counts(steps: Sequence[Step], shard: Shard) -> Counter[tuple[int, int]]:
    block = shard.after(steps)
    counts = (np.bincount(block.visited(labels)) for labels in block.labels)
    return Counter({(i, c): int(n) for i, line in enumerate(counts) for c, n in enumerate(line)})


def _copied(block: Block, step: int) -> list[Block]:
    return [block.thinned(step).copy()]


def _joined(blocks: Sequence[Block]) -> Block:
    """Whole blocks, one after the other."""
    matrices = [block.X for block in blocks]
    X = vstack(matrices, format="csr") if blocks[0].layout.sparse else np.concatenate(matrices)
    labels = [
        np.concatenate(parts) for parts in zip(*(block.labels for block in blocks), strict=True)
    ]
    weights = [
        None if parts[0] is None else np.concatenate(parts)
        for parts in zip(*(b.weights for b in blocks), strict=True)
    ]
    return Block(as_matrix(X), labels, weights)


class RemoteSample:
    """The `Hessian` interface over the sample that each block draws for itself."""

    def __init__(self, rows: "RemoteRows", draw: Callable[..., Sample], *args: Any) -> None:
        self._sum = partial(rows.sum, then=[(uuid4().hex, draw, args)])

    def gram(self, coordinates: Standardisation) -> Array:
        return self._sum(Sample.gram, coordinates)

    def triangle(self, coordinates: Standardisation) -> Triangle:
        return self._sum(Sample.triangle, coordinates)

    def moments(self, centre: Array) -> tuple[float, Any, Array, Array]:
        return self._sum(Sample.moments, centre)

    def product(self, directions: Array) -> tuple[Array, Array, list[float], list[float]]:
        return self._sum(Sample.product, directions)

    def extended_product(self, direction: Array) -> tuple[LongSum, float, list[float], list[float]]:
        return self._sum(Sample.extended_product, direction)

    def columns(self, columns: Array) -> list[Gathered]:
        return self._sum(Sample.columns, columns)


class RemoteRows:
    """The `Rows` interface over references to shards. An operation is one round of tasks."""

    def __init__(self, pool: Pool, shards: Sequence[TaskRef], steps: Sequence[Step] = ()) -> None:
        self.pool, self._shards, self._steps = pool, shards, steps

    @cached_property
    def layout(self) -> Layout:
        n_rows, n_cols, n_values, sparse, narrow, by_column, weighted, resolution, _ = zip(
            *self._layouts, strict=True
        )
        kind = sparse[0], all(narrow), any(by_column), any(weighted), max(resolution)
        return Layout(sum(n_rows), n_cols[0], sum(n_values), *kind, LATENCY)

    def class_totals(self, targets: Sequence[Targets]) -> Array:
        return self.sum(Block.class_totals, targets)

    def weight_range(self, weight: int) -> list[float]:
        return self.sum(Block.weight_range, weight)

    def first_row(self) -> list[Array]:
        return self.sum(Block.first_row)

    def moments(self, centre: Array, metric: Metric | None = None) -> tuple[Any, Array, Array]:
        return self.sum(Block.moments, centre, metric)

    def not_finite(self) -> list[tuple[int, tuple[int, int, float] | None]]:
        return self.sum(Block.not_finite)

    def evaluate(
        self, positions: Sequence[Position], loss: Loss = LOG_LOSS, gradient: bool = True
    ) -> tuple[Array, Any]:
        return self.sum(Block.evaluate, positions, loss, gradient)

    def evaluate_extended(self, position: Position) -> Extended:
        return self.sum(Block.evaluate_extended, position)

    def hessian(self, sampling: Sampling) -> RemoteSample:
        return RemoteSample(self, Block.hessian, sampling)

    def design(self, weight: int, share: float, metric: Metric | None) -> RemoteSample:
        return RemoteSample(self, Block.design, weight, share, metric)

    def class_sample_product(
        self, position: Position, coordinates: Standardisation, direction: Array | None
    ) -> Array:
        return self.sum(Block.class_sample_product, position, coordinates, direction)

    def n_telling(self, position: Position) -> float:
        return self.sum(Block.n_telling, position)

    def lowest_score(self, line: Array, weight: int) -> list[float]:
        return self.sum(Block.lowest_score, line, weight)

    def misfits(self, directions: Array, weight: int, resolution: float) -> Array:
        return self.sum(Block.misfits, directions, weight, resolution)

    def margins(
        self, targets: Targets, direction: Array, resolution: float
    ) -> tuple[int, list[Array]]:
        return self.sum(Block.margins, targets, direction, resolution)

    def thinned(self, step: int, nearby: bool = False) -> Rows:
        if nearby and self.layout.n_values / step <= 2 * MAX_FETCHED:  # saves a round at each use
            return _joined(self.sum(_copied, step))
        return self._derived(Block.thinned, step)

    def with_weight(self, weight: int) -> "RemoteRows":
        return self._derived(Block.with_weight, weight)

    def part(self, fraction: float, seed: int, held_out: bool) -> "RemoteRows":
        return self._derived(Block.part, fraction, seed, held_out)

    def reweighted(self, factors: Sequence[tuple[Targets, Array]]) -> "RemoteRows":
        rows = self._derived(Block.reweighted, factors)
        rows._layouts = [  # they are the same rows, which saves a round
            layout._replace(weighted=True) for layout in self._layouts if layout.n_rows
        ]
        return rows

    def observe(self, state: State) -> State:
        return self.relay(Block.observe, state, None)

    def train(
        self, state: State, seed: int | None, targets: Sequence[Targets], loss: Loss, epoch: Epoch
    ) -> State:
        return self.relay(Block.train, state, seed, None, targets, loss, epoch)

    def sum(self, operation: Callable[..., T], *args: Any, then: Sequence[Step] = ()) -> T:
        """Add an operation's results over the blocks, or over what `then` makes of them.

        Tuples are added item by item, lists are joined, and None stays None.
        """
        shards, call = (
            [shard for shard, _ in self._filled],
            ([*self._steps, *then], operation, args),
        )
        add = partial(limited, self.pool.n_threads(len(shards)), _sum, call, len(shards))
        merge = partial(_merge, len(shards))
        # The results of a span of blocks meet in one place, so larger results get shorter spans.
        span = FAN_IN if self.layout.n_cols > 256 else FAN_IN**2
        tasks: list[Task] = []
        groups = []
        for first in range(0, len(shards), span):
            lanes = [[first + i for i in lane] for lane in self.pool.lanes(shards[first:][:span])]
            groups.append(
                [new_task(partial(add, lane), *(shards[i] for i in lane)) for lane in lanes]
            )
            tasks += groups[-1]
        while len(groups) > 1:
            merged = [new_task(merge, *(TaskRef(task.key) for task in group)) for group in groups]
            groups = [merged[first : first + FAN_IN] for first in range(0, len(merged), FAN_IN)]
            tasks += merged
        (total,) = merge(*self.pool.run(tasks, [task.key for task in groups[0]])).values()
        return total

    def relay(self, operation: Callable[..., T], state: T, seed: int | None, *args: Any) -> T:
        """Hand a state from block to block: in order, or shuffled by a seed."""
        call, blocks, n_turns = (self._steps, operation, args), self._filled, 1
        visits = [(0, i) for i in range(len(blocks))]
        if seed is not None:
            rng, n_turns = np.random.default_rng(seed), self._n_turns
            visits = [(turn, i) for turn in range(n_turns) for i in rng.permutation(len(blocks))]
        links = [
            (partial(_visit, call, turn, n_turns), blocks[i][0])
            for turn, i in visits
            if turn < blocks[i][1]
        ]
        return self.pool.chain(links, state)

    def _derived(self, operation: Callable[..., Block], *args: Any) -> "RemoteRows":
        steps = [*self._steps, (uuid4().hex, operation, args)]
        return RemoteRows(self.pool, [shard for shard, _ in self._filled], steps)

    @cached_property
    def _layouts(self) -> list[Layout]:
        return self.pool.each((partial(_layout, self._steps), self._shards))[0]

    @cached_property
    def _filled(self) -> list[tuple[TaskRef, int]]:
        """The shards that have rows, and how many."""
        pairs = zip(self._shards, self._layouts, strict=True)
        return [(shard, layout.n_rows) for shard, layout in pairs if layout.n_rows]

    @cached_property
    def _n_turns(self) -> int:
        """How many times a shuffled relay goes round, taking a slice of each block.

        A long run of one class drags SGD so far that it stalls several percent above the minimum.
        Short visits cure that, but each is a task, so evenly mixed blocks are taken whole.
        """
        shards, sizes = zip(*self._filled, strict=True)
        (blocks,) = self.pool.each((partial(_class_counts, self._steps), shards))
        shares = np.array(sizes) / sum(sizes)
        for label, total in sum(blocks, Counter()).items():
            misplaced = np.abs([block[label] / total for block in blocks] - shares).sum() / 2
            if misplaced > 0.05 + np.sqrt(len(blocks) / total):  # more than chance gives
                return int(np.ceil(VISITS * shares.max()))
        return 1
