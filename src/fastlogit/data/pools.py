"""Runs tasks on Dask: on a local scheduler, or through a `distributed` client."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from uuid import uuid4

import dask
import numpy as np
from dask import multiprocessing
from dask.base import get_scheduler
from dask.local import get_sync
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from fastlogit._kernels.runtime import limit_threads, max_threads
from fastlogit.data.payload import Payload, opened

T = TypeVar("T")

KEPT_BYTES = 2**28  # the local scheduler keeps data up to this size, and rereads anything larger


def new_task(function: Callable[..., Any], *inputs: Any) -> Task:
    # A tuple puts the task in a group of its own. The scheduler takes a large group with few inputs
    # for one that loads data, and spreads it over the workers wherever the inputs are.
    return Task((f"fastlogit-{uuid4().hex}", 0), Payload(function), *inputs)


def limited(n_threads: int, function: Callable[..., T], *inputs: Any) -> T:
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
            nodes = {key: DataNode(key, Payload(value)) for key, value in values}
            return self.hold(nodes, keys)
        return self.hold(dict(zip(keys, tasks, strict=True)), keys)

    def run(self, tasks: Sequence[Task], keys: Sequence[Any]) -> list[Any]:
        """The values of some of the tasks."""
        graph, _ = cull(ChainMap({task.key: task for task in tasks}, self.graph), list(keys))
        return list(map(opened, self.get(graph, list(keys), num_workers=self._n_workers())))

    def chain(self, links: Iterable[tuple[Callable[..., T], TaskRef]], state: T) -> T:
        """Apply each function to its input and the last one's result."""
        for function, ref in links:  # one at a time, or the scheduler would read all blocks ahead
            task = new_task(partial(limited, max_threads(), partial(function, state=state)), ref)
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
                call = partial(limited, 1, _apply, function)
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
        with _making_way():
            return list(map(opened, self.client.gather(futures)))

    def chain(self, links: Iterable[tuple[Callable[..., T], TaskRef]], state: T) -> T:
        tasks = [new_task(partial(copy, state))]
        for function, ref in links:
            n_threads = self._width(self._homes.get(ref.key, ""))
            call = partial(limited, n_threads, function)
            tasks.append(new_task(call, ref, TaskRef(tasks[-1].key)))
        return self.run(tasks, [tasks[-1].key])[0]

    def lanes(self, refs: Sequence[TaskRef]) -> list[list[int]]:
        """One for each thread of each worker, with the neighbouring blocks that it holds."""
        from distributed import wait

        if monotonic() > self._asked + 2:  # blocks move when workers come and go
            self._homes, self._asked = {}, monotonic()
        if any(ref.key not in self._homes for ref in refs):
            with self.client.as_current(), _making_way():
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


@contextmanager
def _making_way() -> Iterator[None]:
    """A fit that is itself a task gives up its worker's thread while it waits for other tasks."""
    from distributed import get_worker, rejoin, secede

    with ExitStack() as stack:
        with suppress(ValueError, KeyError):  # it is not a task, or has given the thread up already
            get_worker()
            secede()
            stack.callback(rejoin)
        yield


def pool_for(collection: Any, n_jobs: int | None) -> Pool:
    """The pool on which Dask would compute a collection."""
    get = get_scheduler(collections=[collection])
    own_setup = any(dask.config.get(key, None) for key in ("pool", "multiprocessing.initializer"))
    if get is multiprocessing.get and not own_setup:  # it would start new processes every round
        n_workers = dask.config.get("num_workers", None) or max_threads()
        get = partial(get, pool=ProcessPoolExecutor(n_workers, multiprocessing.get_context()))
    client = getattr(get, "__self__", None)
    return Cluster(client, n_jobs) if hasattr(client, "who_has") else Pool(get, n_jobs)
