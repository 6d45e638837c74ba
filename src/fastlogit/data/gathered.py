"""Some columns of a sample of the rows, stored for work on one column at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastlogit.data.requests import Array

MIN_DENSITY = 0.1  # below which dense columns are quicker to use as sparse ones


class Gathered(NamedTuple):
    """Columns in CSC form, or with no `rows` as dense lines, and the rows' lines of weights."""

    values: Array
    rows: Array | None
    starts: Array | None
    weights: Array

    def as_matrix(self) -> sparse.csc_array:
        if self.starts is None:
            return sparse.csc_array(self.values.T)
        shape = self.weights.shape[1], len(self.starts) - 1
        return sparse.csc_array((self.values, self.rows, self.starts), shape)


def stacked(parts: Sequence[Gathered]) -> Gathered:
    """Blocks of rows as one, whose values may be written to."""
    if len(parts) == 1 and parts[0].rows is not None:
        return parts[0]
    weights = np.hstack([part.weights for part in parts])
    if parts[0].rows is None:
        lines = np.hstack([part.values for part in parts]) if len(parts) > 1 else parts[0].values
        glimpse = lines[:, :: max(1, lines.shape[1] // 32)]
        if np.count_nonzero(glimpse) >= MIN_DENSITY * glimpse.size:
            return Gathered(np.require(lines, requirements=["C", "W"]), None, None, weights)
    X = sparse.vstack([part.as_matrix() for part in parts], "csc")
    return Gathered(X.data, X.indices.astype(np.int32), X.indptr.astype(np.int64), weights)
