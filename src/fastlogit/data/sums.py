"""Results that blocks cannot simply add up as arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtpqrt

from fastlogit.data.requests import EPSILON, Array


@dataclass(frozen=True)
class LongSum:
    """Sums with twice the digits of float64, and the sums of their terms' magnitudes."""

    high: Array
    low: Array
    size: Array

    def __add__(self, other: "LongSum") -> "LongSum":
        high = self.high + other.high
        part = high - self.high
        error = (self.high - (high - part)) + (other.high - part)  # exactly, by Knuth's two-sum
        return LongSum(high, self.low + other.low + error, self.size + other.size)

    def rounded(self, n_terms: int) -> tuple[Array, Array]:
        """In float64, and the most that the error can be."""
        value = self.high + self.low
        return value, EPSILON * np.abs(value) + (n_terms * EPSILON) ** 2 * self.size


class Extended(NamedTuple):
    """What an extended pass finds."""

    loss: float
    curvature: Array  # the total for each score
    gradient: LongSum
    blur: float  # the most that rounding the scores adds to the divergence of their probabilities
    grain: float  # about what rounding a point to float64 can do to the loss near its minimum
    chi_squared: float  # the labels' distance from the probabilities, on rows where it is moderate
    other_loss: float  # of the other rows


@dataclass(frozen=True)
class Triangle:
    """The R of some rows' QR factorisation. A sum is that of both sets of rows."""

    upper: Array

    def with_rows(self, rows: Array) -> "Triangle":
        return Triangle(np.triu(dtpqrt(0, min(32, len(self.upper)), self.upper, rows)[0]))

    def __add__(self, other: "Triangle") -> "Triangle":
        return self.with_rows(other.upper)
