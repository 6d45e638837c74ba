"""Dual coordinate ascent on a block: the order of its rows, and what a start needs of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastlogit._kernels import dual
from fastlogit._kernels.passes import Link, predict
from fastlogit.data.block import RUN, Block
from fastlogit.data.requests import Array, Dual, Targets

MIN_WINDOWS = 8
MIN_RUNS = 8  # in a window: runs are shortened to leave this many
WINDOW_VALUES = 2**22  # about the most in one window


def sweep(block: Block, duals: Sequence[Dual]) -> list[Array]:
    """A sweep of each dual, in a random order."""
    rng = np.random.default_rng(duals[0].sweep)
    if block.layout.by_column:
        return _sweep_in_windows(block, duals, rng)
    return _sweep(block, duals, rng)


def _sweep(block: Block, duals: Sequence[Dual], rng: np.random.Generator) -> list[Array]:
    rows = block.subset(rng.permutation(block.layout.n_rows))
    return dual.sweep(rows.matrix, block.problems([own.targets for own in duals]), list(duals))


def _sweep_in_windows(block: Block, duals: Sequence[Dual], rng: np.random.Generator) -> list[Array]:
    """Rows whose values lie far apart are copied, a window of random runs at a time."""
    n_rows, _, n_values, *_ = block.layout
    n_windows = min(n_rows, max(MIN_WINDOWS, int(n_values // WINDOW_VALUES)))
    runs = np.arange(n_rows) // max(1, min(RUN, n_rows // n_windows // MIN_RUNS))
    windows = rng.permutation(runs[-1] + 1)[runs] % n_windows
    totals = np.zeros((len(duals), 2 + duals[0].targets.n_scores))
    for window in range(n_windows):
        rows = block.subset(np.flatnonzero(windows == window))
        at = rows.index
        parts = [replace(own, logits=own.logits[at], norms=own.norms[at]) for own in duals]
        totals += _sweep(rows.copy(), parts, rng)
        for own, part in zip(duals, parts, strict=True):
            own.logits[at], own.norms[at] = part.logits, part.norms
    return list(totals)


def centre_for(block: Block, means: Array) -> Array | None:
    """What a sweep takes from each row: nothing, if that would fill it in."""
    return None if block.layout.sparse else means


def logits_towards(block: Block, targets: Targets, point: Array, share: float) -> Array:
    """Those of the probabilities that lie a share of the way from the labels to a point's."""
    link = Link.BINARY if targets.n_scores == 1 else Link.SOFTMAX
    proba = predict(block.matrix, point[:-1].T, point[-1], link)
    logs = np.log(share * proba + (1 - share) * block.shares(targets, slice(None)).T + 1e-300)
    return logs if targets.n_scores > 1 else logs[:, 1:] - logs[:, :1]
