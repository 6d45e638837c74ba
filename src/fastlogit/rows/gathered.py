"""Some columns of a sample of the rows, centred and stored for work on one column at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastlogit.rows.requests import Array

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
    """Stack blocks of rows, and take each column's weighted mean from it. Returns those means.

    That fills a sparse column in, so it is done only if most rows store the column already.
    """
    if not sparse.issparse(parts[0]):
        full = np.hstack([part.T for part in parts]) if len(parts) > 1 else parts[0].T
        full = np.require(full, requirements=["C", "W"])  # one that has travelled may be read-only
        glimpse = full[:, :: max(1, len(shares) // 32)]
        if np.count_nonzero(glimpse) >= MIN_DENSITY * glimpse.size:
            means = full @ shares
            full -= means[:, None]
            return Sample(sparse.csc_array(full.T.shape), np.arange(len(full)), full), means
        parts = [sparse.csc_array(full.T)]
    X = sparse.vstack(parts, "csc") if len(parts) > 1 else parts[0]
    filled = np.flatnonzero(np.diff(X.indptr) > X.shape[0] / 2)
    full, means = X[:, filled].toarray("F").T, np.zeros(X.shape[1])
    means[filled] = full @ shares
    full -= means[filled, None]
    return Sample(X, filled, full), means
