"""Results that blocks cannot simply add up as arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtpqrt

from fastlogit.data.requests import Array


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


@dataclass(frozen=True)
class Triangle:
    """The R of some rows' QR factorisation. A sum is that of both sets of rows."""

    upper: Array

    def with_rows(self, rows: Array) -> "Triangle":
        return Triangle(np.triu(dtpqrt(0, min(32, len(self.upper)), self.upper, rows)[0]))

    def __add__(self, other: "Triangle") -> "Triangle":
        return self.with_rows(other.upper)
