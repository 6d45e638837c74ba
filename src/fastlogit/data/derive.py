"""Operations that make new blocks from old ones. They share X, unless they are to travel."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import vstack

from fastlogit.data.block import Block
from fastlogit.data.inputs import as_matrix
from fastlogit.data.interface import Rows, Task
from fastlogit.data.requests import Array

RUN = 32  # neighbouring rows that stay together when rows are thinned
MIN_RUNS = 64  # runs are shortened to leave this many
MAX_FETCHED = 2**21  # about the most values in a sample of remote rows


def thinned(block: Block, step: int) -> Block:
    """About one row in `step`, spread evenly."""
    n_rows = block.matrix.shape[0]
    run = max(1, min(RUN, n_rows // step // MIN_RUNS))
    positions = (np.arange(0, n_rows, run * step)[:, None] + np.arange(run)).ravel()
    return block.subset(positions[positions < n_rows])


def copied(block: Block, step: int) -> list[Block]:
    """One row in `step`, as a block of its own that is small enough to travel."""
    return [thinned(block, step).copy()]


def nearby_sample(rows: Rows, step: int) -> Rows:
    """Thinned rows. Remote ones are fetched if they are few, which saves a round at each use."""
    if rows.layout.latency and rows.layout.n_values / step <= 2 * MAX_FETCHED:
        return joined(rows.sum(copied, step))
    return rows.map(thinned, step)


def part(block: Block, fraction: float, seed: int, held_out: bool) -> Block:
    """A random fraction of each class, or the rest."""
    labels = block.visited(block.labels[0])
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    taken = np.empty(len(labels), bool)
    taken[order] = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + 0.5)) > 0
    return block.subset(np.flatnonzero(taken == held_out))


def kept(block: Block, weight: int) -> Block:
    """The rows that one of the vectors of weights does not drop."""
    weights = block.visited(block.weights[weight])
    return block if weights is None else block.subset(np.flatnonzero(weights != 0))


def folded(block: Block, folds: Sequence[Array]) -> Block:
    """A vector of weights for each fold, which is 0 for the rows that it does not list."""
    numbers, weights = np.arange(block.X.shape[0]), block.weights[0]
    counts = (np.bincount(numbers[fold], minlength=len(numbers)) for fold in folds)
    counts = (count.astype(np.min_scalar_type(count.max())) for count in counts)
    return Block(
        block.X,
        block.labels,
        [c if weights is None else c * weights.astype(np.float64) for c in counts],
    )


def reweighted(block: Block, factors: Sequence[tuple[Task, Array]]) -> Block:
    """A new vector of weights for each task: its present one, times a factor for each class."""
    weights = []
    for task, factor in factors:
        old, labels = block.weights[task.weight], block.labels[task.label]
        new = factor[0] if np.all(factor == factor[0]) else factor.take(labels)
        weights.append(new * old if old is not None else new if new.ndim else None)
    return Block(block.X, block.labels, weights, block.index, block.alone)


def joined(blocks: Sequence[Block]) -> Block:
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
