"""Cross-validation on a block: folds as vectors of weights, and the scores of their models."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastlogit._kernels import passes
from fastlogit._kernels.passes import Link
from fastlogit._kernels.ufuncs import log_sigmoid
from fastlogit.data.block import Block
from fastlogit.data.requests import Array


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


def log_likelihoods(block: Block, models: Array, link: int, floor: float) -> Iterator[Array]:
    """For each (k, d + 1) model, the log probability that it gives each row's class, held above
    a floor; of many labels, the mean."""
    if link not in (Link.BINARY, Link.EACH):
        for model in models:
            logs = passes.predict(block.matrix, model[:, :-1], model[:, -1], link, True)
            yield logs[np.arange(len(logs)), block.visited(block.labels[0])].clip(floor)
        return
    signs = np.array([block.visited(labels) for labels in block.labels]) * 2.0 - 1
    size = max(1, min(16 // len(signs), 2**19 // models[0].size))  # models that share a pass
    for first in range(0, len(models), size):
        lines = np.concatenate(models[first : first + size])
        scores = passes.predict(block.matrix, lines[:, :-1], lines[:, -1], Link.SCORES)
        for own in scores.T.reshape(-1, *signs.shape):
            logs = np.maximum(log_sigmoid(own * signs), floor)
            yield logs[0] if len(logs) == 1 else logs.mean(axis=0)
