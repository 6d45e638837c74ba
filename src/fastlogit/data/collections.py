"""Dask arrays and frames, as estimators take them: checked, aligned and encoded block by block."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task

from fastlogit.data.inputs import as_array, as_vector, check_weights, is_dask, is_sparse
from fastlogit.data.labels import as_labels, encode, find_classes
from fastlogit.data.pools import new_task, pool_for
from fastlogit.data.problems import Data
from fastlogit.data.remote import RemoteRows, Shard, make_shard
from fastlogit.data.requests import Array
from fastlogit.data.tables import as_features, feature_names


class BlockReport(NamedTuple):
    """What the client learns of a block."""

    shape: tuple[int, ...]
    n_bytes: int
    finding: Any  # or the ValueError that the block's check raised


def read_dask(X: Any, y: Any, sample_weight: Any, n_jobs: int | None = None) -> Data:
    """Rows that stay where X is. `n_jobs` caps the threads of each worker of a cluster."""
    names = feature_names(example_row(X))
    table = Table(X, y, sample_weight, n_jobs)
    shards = table.pool.start(table.tasks(partial(_shard, table.classes)), table.n_bytes)
    return Data(RemoteRows(table.pool, shards), table.classes, table.multilabel, names)


class Table:
    """X, y and weights, checked in one round, with y and weights cut to match the blocks of X."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, n_jobs: int | None) -> None:
        self.pool = pool_for(X, n_jobs)
        given = {"X": X, "y": y, "sample_weight": sample_weight}
        checks = {"X": is_sparse, "y": _block_classes, "sample_weight": _block_weight}
        self.refs = {
            name: self.pool.hold(*row_blocks(values, name))
            for name, values in given.items()
            if is_dask(values)
        }
        jobs = [(partial(_report, checks[name]), refs) for name, refs in self.refs.items()]
        self.reports = dict(zip(self.refs, self.pool.each(*jobs), strict=True))
        self.edges = {
            name: np.cumsum([0, *(block.shape[0] for block in blocks)])
            for name, blocks in self.reports.items()
        }
        self.n_bytes = sum(block.n_bytes for blocks in self.reports.values() for block in blocks)
        self.n_rows = int(self.edges["X"][-1])
        self._check_features()
        self.in_memory = {"y": self._check_labels(y), "sample_weight": self._weights(sample_weight)}

    def tasks(self, function: Callable[..., Any]) -> list[Task]:
        """For each block with rows, the task function(first row, X, y, weights)."""
        tasks, edges = [], self.edges["X"].tolist()
        for ref, first, end in zip(self.refs["X"], edges, edges[1:], strict=False):
            if first < end:
                y, weights = (self._rows(name, first, end) for name in self.in_memory)
                tasks.append(new_task(partial(function, first), ref, y, weights))
        return tasks

    def _rows(self, name: str, first: int, end: int) -> Task | None:
        if name not in self.refs:
            values = self.in_memory[name]
            return None if values is None else new_task(partial(np.asarray, values[first:end]))
        edges = self.edges[name]
        overlap = range(edges.searchsorted(first, "right") - 1, edges.searchsorted(end))
        blocks = [i for i in overlap if edges[i] < edges[i + 1]]
        cuts = [slice(max(0, first - edges[i]), end - edges[i]) for i in blocks]
        join = partial(_join, _block_labels if name == "y" else _block_weights, cuts)
        return new_task(join, *(self.refs[name][i] for i in blocks))

    def _shape(self, name: str) -> tuple[int, ...]:
        widths = {block.shape[1:] for block in self.reports[name] if block.shape[0]}
        if len(widths) > 1:
            raise ValueError(
                f"The blocks of {name} have rows of shapes {sorted(widths)}. "
                "Give every block the same columns."
            )
        return int(self.edges[name][-1]), *min(widths, default=self.reports[name][0].shape[1:])

    def _findings(self, name: str) -> list[Any]:
        """Of the blocks that have rows."""
        for block, first in zip(self.reports[name], self.edges[name], strict=False):
            if isinstance(block.finding, ValueError):
                raise renumbered(block.finding, first)
        return [block.finding for block in self.reports[name] if block.shape[0]]

    # These give stand-ins, which take no memory, to the checks of data in memory.

    def _check_features(self) -> None:
        as_features(np.broadcast_to(0.0, self._shape("X")))
        if len(set(self._findings("X"))) > 1:
            raise ValueError(
                "X has both dense and sparse blocks. Make them all one kind, for instance with "
                "X.map_blocks(scipy.sparse.csr_array)."
            )

    def _check_labels(self, y: Any) -> Array | None:
        remote = "y" in self.refs
        y = as_labels(np.broadcast_to(False, self._shape("y")) if remote else y, self.n_rows)
        found = self._findings("y") if remote else None
        self.multilabel = y.ndim == 2
        if self.multilabel:
            self.classes = np.arange(y.shape[1])
        else:
            self.classes = find_classes(np.concatenate(found) if found else y)
        return None if remote else y

    def _weights(self, weights: Any) -> Array | None:
        if "sample_weight" not in self.refs:
            return check_weights(weights, self.n_rows)[0]
        if (shape := self._shape("sample_weight")) not in ((self.n_rows,), (self.n_rows, 1)):
            check_weights(np.broadcast_to(1.0, shape), self.n_rows)
        check_weights(sum(self._findings("sample_weight")), 1)
        return None


def row_blocks(collection: Any, name: str) -> tuple[HighLevelGraph, list[Any]]:
    """A graph, and its keys for blocks of whole rows."""
    if not getattr(collection, "ndim", 0) or not hasattr(collection, "to_delayed"):
        raise ValueError(
            f"{name} is a Dask {type(collection).__name__} with no rows. Pass a Dask array or "
            "frame: dask.array.from_delayed makes one from a delayed block."
        )
    if isinstance(collection, da.Array):
        split = {axis: -1 for axis in range(1, collection.ndim) if collection.numblocks[axis] > 1}
        blocks = (collection.rechunk(split) if split else collection).to_delayed().ravel()
    else:
        blocks = collection.to_delayed()
    graph = blocks[0].__dask_graph__()
    if not isinstance(graph, HighLevelGraph):
        graph = HighLevelGraph.from_collections(f"blocks-{uuid4().hex}", graph)
    return graph, [block.key for block in blocks]


def example_row(X: Any, width: int = 1) -> Any:
    """A row of zeros with the columns of X. `width` stands in for an unknown one."""
    if hasattr(X, "columns"):
        import pandas as pd

        return pd.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    return np.zeros([1, *(width if np.isnan(n) else n for n in getattr(X, "shape", ())[1:])])


def renumbered(error: ValueError, first: float, block: int = 0) -> ValueError:
    """A block's error with the row's number in the whole, or in the block if `first` is unknown."""

    def place(match: re.Match[str]) -> str:
        if np.isnan(first):
            return f"{match[0]} of block {block}"
        return f"at row {int(first) + int(match[1])}"

    return ValueError(re.sub(r"at row (\d+)", place, str(error), count=1))


# What follows runs on the workers.


def _report(check: Callable[[Any], Any], block: Any) -> BlockReport:
    try:
        finding = check(block) if block.shape[0] else None
    except ValueError as error:
        finding = error
    return BlockReport(block.shape, sizeof(block), finding)


def _block_labels(block: Any) -> Array:
    y = as_array(block.toarray() if is_sparse(block) else block, "y")
    return as_labels(y[:, 0] if y.shape[1:] == (1,) else y, len(y))  # the client warns of a column


def _block_classes(block: Any) -> Array | None:
    y = _block_labels(block)
    return find_classes(y) if y.ndim == 1 else None


def _block_weights(block: Any) -> Array:
    return as_vector(block, "sample_weight")


def _block_weight(block: Any) -> float:
    weights = _block_weights(block)
    return check_weights(weights, len(weights))[1] if weights.any() else 0.0


def _join(convert: Callable[[Any], Array], cuts: Sequence[slice], *blocks: Any) -> Array:
    parts = (getattr(block, "iloc", block)[cut] for block, cut in zip(blocks, cuts, strict=True))
    return np.concatenate([convert(part) for part in parts])


def _shard(classes: Array, first: int, X: Any, y: Array, weights: Array | None) -> Shard:
    return make_shard(as_features(X), encode(y, classes), weights)
