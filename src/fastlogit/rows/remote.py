"""Rows in the blocks of a Dask collection, on the local scheduler or on a cluster.

Every task is pure and sums follow a tree fixed by the blocks' order, so neither the place of a
block nor the loss of a worker changes a bit of a result.
"""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from time import monotonic
from typing import Any, TypeVar
from uuid import uuid4

import dask
import numpy as np
from dask.base import get_scheduler
from dask.local import get_sync
from dask.optimization import cull
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from fastlogit._kernels.runtime import limit_threads, max_threads
from fastlogit.rows import derive
from fastlogit.rows.block import Block
from fastlogit.rows.interface import Layout
from fastlogit.rows.parcel import Parcel, opened

T = TypeVar("T")
Step = tuple[str, Callable[..., Block], tuple[Any, ...]]  # a call of `map`, under a unique name
Nodes = dict[tuple[int, int], Any]  # partial sums, by their height and place in the tree

KEPT_BYTES = 2**28  # the local scheduler keeps data up to this size, and rereads anything larger
FAN_IN = 16  # partial sums that one task merges
VISITS = 128  # to blocks in a shuffled relay, at least, if their classes differ
LATENCY = 15_000.0  # microseconds: about what a round through a scheduler takes


def new_task(function: Callable[..., Any], *inputs: Any) -> Task:
    # A tuple puts the task in a group of its own. The scheduler takes a large group with few inputs
    # for one that loads data, and spreads it over the workers wherever the inputs are.
    return Task((f"fastlogit-{uuid4().hex}", 0), Parcel(function), *inputs)


def _limited(n_threads: int, function: Callable[..., T], *inputs: Any) -> T:
    with limit_threads(n_threads):
        return function(*inputs)


def _apply(function: Callable[[Any], T], *inputs: Any) -> list[T]:
    return [function(value) for value in inputs]


class Pool:
    """Runs tasks on Dask's local scheduler, where a reference is a recipe that is rerun at need."""

    def __init__(self, get: Callable[..., Any], n_jobs: int | None) -> None:
        self.get, self.n_jobs = get, n_jobs
        self.graph: dict[Any, Any] = {}

    def hold(self, graph: Mapping[Any, Any], keys: Sequence[Any]) -> list[TaskRef]:
        """References to some keys of a graph."""
        self.graph.update(graph)
        return [TaskRef(key) for key in keys]

    def start(self, tasks: Sequence[Task], n_bytes: int) -> list[TaskRef]:
        """References to the results of some tasks, which take about `n_bytes` in all."""
        keys = [task.key for task in tasks]
        if n_bytes <= KEPT_BYTES:
            values = zip(keys, self.run(tasks, keys), strict=True)
            nodes = {key: DataNode(key, Parcel(value)) for key, value in values}
            return self.hold(nodes, keys)
        return self.hold(dict(zip(keys, tasks, strict=True)), keys)

    def run(self, tasks: Sequence[Task], keys: Sequence[Any]) -> list[Any]:
        """The values of some of the tasks."""
        graph, _ = cull(ChainMap({task.key: task for task in tasks}, self.graph), list(keys))
        return list(map(opened, self.get(graph, list(keys), num_workers=self._n_workers())))

    def chain(self, links: Iterable[tuple[Callable[..., T], TaskRef]], state: T) -> T:
        """Apply each function to its input and the last one's result."""
        for function, ref in links:  # one at a time, or the scheduler would read all blocks ahead
            task = new_task(partial(_limited, max_threads(), partial(function, state=state)), ref)
            (state,) = self.run([task], [task.key])
        return state

    def lanes(self, refs: Sequence[TaskRef]) -> list[list[int]]:
        """The positions of the references, in groups that one task may take together."""
        return [[i] for i in range(len(refs))]

    def n_threads(self, n_tasks: int) -> int:
        """The threads that each of some simultaneous tasks may use."""
        return max_threads() // min(n_tasks, self._n_workers())

    def each(self, *jobs: tuple[Callable[[Any], Any], Sequence[TaskRef]]) -> list[list[Any]]:
        """For each job, its function's value for each of its inputs, all in one round."""
        places, tasks = [], []
        for job, (function, refs) in enumerate(jobs):
            for lane in self.lanes(refs):
                places.append([(job, i) for i in lane])
                call = partial(_limited, 1, _apply, function)
                tasks.append(new_task(call, *(refs[i] for i in lane)))
        found: dict[tuple[int, int], Any] = {}
        for place, values in zip(places, self.run(tasks, [t.key for t in tasks]), strict=True):
            found.update(zip(place, values, strict=True))
        return [[found[job, i] for i in range(len(refs))] for job, (_, refs) in enumerate(jobs)]

    def _n_workers(self) -> int:
        wanted = 1 if self.get is get_sync else dask.config.get("num_workers", None)
        return min(max_threads(), wanted or max_threads())


class Cluster(Pool):
    """Runs tasks through a `distributed` client, where a reference is a future."""

    def __init__(self, client: Any, n_jobs: int | None) -> None:
        super().__init__(client.get, n_jobs)
        self.client = client
        self._workers: dict[str, int] = {}  # the threads of each
        self._homes: dict[Any, str] = {}
        self._asked = -np.inf
        self._last_round: list[Any] = []

    def hold(self, graph: Mapping[Any, Any], keys: Sequence[Any]) -> list[TaskRef]:
        return self.get(graph, list(keys), sync=False)

    def start(self, tasks: Sequence[Task], n_bytes: int = 0) -> list[TaskRef]:
        return self._submit(tasks, [task.key for task in tasks])

    def run(self, tasks: Sequence[Task], keys: Sequence[Any]) -> list[Any]:
        # The client sends at most one batch of messages every 10 ms. Releasing the last round only
        # now keeps that message from delaying this round's.
        self._last_round = futures = self._submit(tasks, keys)
        return list(map(opened, self.client.gather(futures)))

    def chain(self, links: Iterable[tuple[Callable[..., T], TaskRef]], state: T) -> T:
        tasks = [new_task(partial(copy, state))]
        for function, ref in links:
            n_threads = self._width(self._homes.get(ref.key, ""))
            call = partial(_limited, n_threads, function)
            tasks.append(new_task(call, ref, TaskRef(tasks[-1].key)))
        return self.run(tasks, [tasks[-1].key])[0]

    def lanes(self, refs: Sequence[TaskRef]) -> list[list[int]]:
        """One for each thread of each worker, with the neighbouring blocks that it holds."""
        from distributed import wait

        if monotonic() > self._asked + 2:  # blocks move when workers come and go
            self._homes, self._asked = {}, monotonic()
        if any(ref.key not in self._homes for ref in refs):
            with self.client.as_current():
                wait(refs)
            self._workers = self.client.nthreads()
            holders = self.client.who_has(refs)
            self._homes |= {ref.key: min(holders.get(ref.key) or [""]) for ref in refs}
        held = defaultdict(list)
        for i, ref in enumerate(refs):
            held[self._homes[ref.key]].append(i)
        return [
            lane.tolist()
            for worker, places in held.items()
            for lane in np.array_split(places, min(len(places), self._width(worker)))
        ]

    def n_threads(self, n_tasks: int) -> int:
        return 1

    def _width(self, worker: str) -> int:
        """The threads of a worker that n_jobs allows."""
        n_threads, cap = self._workers.get(worker, 1), self.n_jobs or -1
        return max(1, min(n_threads, cap if cap > 0 else n_threads + 1 + cap))

    def _submit(self, tasks: Sequence[Task], keys: Sequence[Any]) -> list[Any]:
        # Coefficients go in the graph because scattered data would die with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.hold({task.key: task for task in tasks}, keys)


def pool_for(collection: Any, n_jobs: int | None) -> Pool:
    """The pool on which Dask would compute a collection."""
    get = get_scheduler(collections=[collection])
    client = getattr(get, "__self__", None)
    return Cluster(client, n_jobs) if hasattr(client, "who_has") else Pool(get, n_jobs)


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
        add = partial(_limited, self.pool.n_threads(len(shards)), _sum, call, len(shards))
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
