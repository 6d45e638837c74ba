"""Some columns of a sample of the rows, centred and stored for work on one column at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastlogit.data.requests import Array

MIN_DENSITY = 0.1  # below which a dense sample is quicker to use as a sparse one


class Sample(NamedTuple):
    """The lines of `full` take the place of some columns of X. If of all, X is empty."""

    X: Any  # CSC
    filled: Array
    full: Array

    def lines(self) -> Array:
        """Every column, filled in."""
        if len(self.filled) == self.X.shape[1]:
            return self.full
        lines = self.X.toarray().T
        lines[self.filled] = self.full
        return lines


def stack_and_centre(parts: Sequence[Any], shares: Array) -> tuple[Sample, Array]:
    """Stack blocks of rows, and take each filled column's weighted mean from it.

    Returns those means, with 0 for the other columns.
    """
    X, filled, full = sample = _stack(parts)
    means = np.zeros(X.shape[1])
    means[filled] = full @ shares
    full -= means[filled, None]
    return sample, means


def _stack(parts: Sequence[Any]) -> Sample:
    """A sparse column is filled in only if most rows store it already."""
    if not sparse.issparse(parts[0]):
        full = np.hstack([part.T for part in parts]) if len(parts) > 1 else parts[0].T
        full = np.require(full, requirements=["C", "W"])  # one that has travelled may be read-only
        glimpse = full[:, :: max(1, full.shape[1] // 32)]
        if np.count_nonzero(glimpse) >= MIN_DENSITY * glimpse.size:
            return Sample(sparse.csc_array(full.T.shape), np.arange(len(full)), full)
        parts = [sparse.csc_array(full.T)]
    X = sparse.vstack(parts, "csc") if len(parts) > 1 else parts[0]
    filled = np.flatnonzero(np.diff(X.indptr) > X.shape[0] / 2)
    return Sample(X, filled, X[:, filled].toarray("F").T)
