"""Newton steps for many classes, by conjugate gradients on each row's likely classes.

A product with that Hessian costs a small part of a pass, and sees how classes compete for a row,
which no block for each class does. csrc/class_sample.h has the sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit._kernels.vectors import add, dot
from fastlogit.data.interface import Array
from fastlogit.solvers.preconditioners import ByScore

ENOUGH = 0.2  # the share of the gradient that may be left: the sample is no more accurate
MAX_PRODUCTS = 8  # for one step: beyond that, a new pass tells more


class Conjugate(NamedTuple):
    """A Hessian that is known by its products, and a rougher one that can be inverted."""

    multiply: Callable[[Array], Array]
    rough: ByScore

    @property
    def means(self) -> Array:
        return self.rough.means

    def solve(self, gradient: Array) -> Array:
        step, residual = np.zeros_like(gradient), gradient.copy()
        direction = self.rough.solve(residual)
        first = size = dot(residual, direction)
        for done in range(MAX_PRODUCTS):
            change = self.multiply(direction)
            if not (along := dot(direction, change)) > 0:
                return step if done else direction
            add(step, size / along, direction)
            add(residual, -size / along, change)
            following = self.rough.solve(residual)
            size, before = dot(residual, following), size
            if size <= ENOUGH**2 * first:
                break
            add(following, size / before, direction)
            direction = following
        return step
