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

from fastlogit.data import derive
from fastlogit.data.block import Block
from fastlogit.data.interface import Layout
from fastlogit.data.pools import Pool, limited, new_task

T = TypeVar("T")
Step = tuple[str, Callable[..., Block], tuple[Any, ...]]  # a call of `map`, under a unique name
Nodes = dict[tuple[int, int], Any]  # partial sums, by their height and place in the tree

FAN_IN = 16  # partial sums that one task merges
VISITS = 128  # to blocks in a shuffled relay, at least, if their classes differ
LATENCY = 15_000.0  # microseconds: about what a round through a scheduler takes


class Shard:
    """A block on its worker, and the blocks that `map` has made of it.

    Those share its X, so as results of their own they would be counted, spilled and moved as
    copies. Here they are only a cache, which any task can fill again.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self._made: dict[str, Block] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.block,)

    def __sizeof__(self) -> int:
        """Tells the scheduler that tasks should come to the block."""
        return sum(map(sizeof, (self.block.X, *self.block.labels, *self.block.weights)))

    def after(self, steps: Sequence[Step]) -> Block:
        block = self.block
        for name, operation, args in steps:
            if name not in self._made:
                self._made[name] = block.map(operation, *args)
            block = self._made[name]
        return block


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
        return tuple(map(_add, left, right))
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
    results = (shard.after(steps).sum(operation, *args) for shard in shards)
    return _merge(n_leaves, {(0, i): result for i, result in zip(leaves, results, strict=True)})


def _visit(call: tuple[Any, ...], turn: int, n_turns: int, shard: Shard, state: T) -> T:
    steps, operation, args = call
    block = shard.after(steps)
    if n_turns > 1:
        block = block.subset(np.arange(turn, block.layout.n_rows, n_turns))
    return block.sum(operation, copy(state), *args)  # a task that is run again needs its input


def _layout(steps: Sequence[Step], shard: Shard) -> Layout:
    return shard.after(steps).layout


def _class_counts(steps: Sequence[Step], shard: Shard) -> Counter[tuple[int, int]]:
    block = shard.after(steps)
    counts = (np.bincount(block.visited(labels)) for labels in block.labels)
    return Counter({(i, c): int(n) for i, line in enumerate(counts) for c, n in enumerate(line)})


class RemoteRows:
    """The `Rows` interface over references to shards. Each `sum` is one round of tasks."""

    def __init__(self, pool: Pool, shards: Sequence[TaskRef], steps: Sequence[Step] = ()) -> None:
        self.pool, self._shards, self._steps = pool, shards, steps

    @cached_property
    def layout(self) -> Layout:
        n_rows, n_cols, n_values, sparse, narrow, by_column, weighted, _ = zip(
            *self._layouts, strict=True
        )
        kind = sparse[0], all(narrow), any(by_column), any(weighted)
        return Layout(sum(n_rows), n_cols[0], sum(n_values), *kind, LATENCY)

    def sum(self, operation: Callable[..., T], *args: Any) -> T:
        shards, call = [shard for shard, _ in self._filled], (self._steps, operation, args)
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

    def map(self, operation: Callable[..., Block], *args: Any) -> "RemoteRows":
        steps = [*self._steps, (uuid4().hex, operation, args)]
        rows = RemoteRows(self.pool, [shard for shard, _ in self._filled], steps)
        if operation is derive.reweighted:  # the same rows, which saves a round
            rows._layouts = [layout for layout in self._layouts if layout.n_rows]
        return rows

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
