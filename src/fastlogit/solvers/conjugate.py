"""Newton steps by preconditioned conjugate gradients, for Hessians too large to hold."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit._kernels.centring import centred, uncentre
from fastlogit._kernels.cholesky import TINY
from fastlogit._kernels.vectors import add, dot
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Array, Position
from fastlogit.solvers.hessians import Hessians
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.preconditioners import ByScore

ROUGH = 0.04  # the share of a step's gain that may be left: a sample of classes is no more accurate
CLASS_PRODUCTS = 8  # for one step: beyond that, a new pass tells more
MAX_PRODUCTS = 1000  # for one correction in a proof, as docs/methods.md states


class Conjugate(NamedTuple):
    """A loss's Hessian that is known by its products, and a rougher model that can be inverted."""

    objective: Objective
    multiply: Callable[[Array], Array]
    rough: Any
    max_products: int

    @property
    def means(self) -> Array:
        return self.rough.means

    def minimise(self, gradient: Array, theta: Array, accuracy: float | None = None) -> Array:
        step, residual = np.zeros_like(gradient), gradient.copy()
        direction = self.rough.minimise(residual, theta)
        first = size = dot(residual, direction)
        for done in range(self.max_products):
            change = self.objective.restrict(self.multiply(self.objective.expand(direction)))
            self.objective.penalty.add_ridge(change, 1, direction)
            if not (along := dot(direction, change)) > 0:
                return step if done else direction
            add(step, size / along, direction)
            add(residual, -size / along, change)
            following = self.rough.minimise(residual, theta)
            size, before = dot(residual, following), size
            if size <= (accuracy or ROUGH) * first:
                break
            add(following, size / before, direction)
            direction = following
        return step


def on_rows(objective: Objective, hessian: Hessian, rough: Any) -> Conjugate:
    return Conjugate(objective, lambda step: hessian.product(step)[0], rough, MAX_PRODUCTS)


def class_sampled(hessians: Hessians, position: Position, rough: ByScore) -> Conjugate:
    """From a few classes of each row: see csrc/class_sample.h.

    A product with that Hessian costs a small part of a pass, and sees how classes compete for a
    row, which no block for each class does.
    """
    objective, centre = hessians.objective, hessians.centre[:, None]
    units = np.append(np.where(hessians.squares > 0, hessians.scale, 1), 1)[:, None]
    coordinates = hessians.coordinates(None)._replace(
        centre=hessians.centre, scale=units[:-1, 0], float32=hessians.float32
    )
    product = partial(objective.rows.class_sample_product, position, coordinates)

    def multiply(direction: Array) -> Array:
        # Centring by the opposite of the centre goes the other way: into it, and back out.
        inside = uncentre(direction.copy(), -centre) / units
        size = np.abs(inside).max() + TINY  # which is divided out, so that float32 holds the rest
        return centred(product(inside / size) * (size / units), -centre)

    sums = objective.restrict(product(None) / units * objective.fit_intercept)
    means = centre[hessians.varying] + sums[:-1] / (sums[-1] + TINY)  # of each class's rows
    return Conjugate(objective, multiply, rough._replace(means=means), CLASS_PRODUCTS)
