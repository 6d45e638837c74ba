"""What solvers may ask of the data, wherever it lives.

Results are added over blocks in a fixed order. Points, gradients and directions have the shape
(columns + 1, scores), with the intercepts last.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from fastlogit._kernels.state import State
from fastlogit.data.gathered import Gathered
from fastlogit.data.loss_table import Loss
from fastlogit.data.requests import (
    Array,
    Epoch,
    Layout,
    Metric,
    Position,
    Sampling,
    Standardisation,
    Targets,
)
from fastlogit.data.sums import Extended, LongSum, Triangle


class Hessian(Protocol):
    """The Hessian of the loss on a sample of the rows."""

    def gram(self, coordinates: Standardisation) -> Array:
        """On centred columns and the intercept, as a square in the order of a point's values."""

    def triangle(self, coordinates: Standardisation) -> Triangle:
        """An R with R'R that Gram matrix, from a QR factorisation of the weighted rows."""

    def moments(self, centre: Array) -> tuple[float, Any, Array, Array]:
        """The total curvature, and `Rows.moments` weighted by it."""

    def product(self, directions: Array) -> tuple[Array, Array, list[float], list[float]]:
        """H v and v' H v for directions side by side. For each block, the largest share of a
        probability that one of them takes away, and the least curvature that is not 0."""

    def extended_product(self, direction: Array) -> tuple[LongSum, float, list[float], list[float]]:
        """The same for one direction, with twice the digits."""

    def columns(self, columns: Array) -> list[Gathered]:
        """Some columns, from each block."""


class Rows(Protocol):
    """Labelled, weighted rows in one or more blocks."""

    @property
    def layout(self) -> Layout: ...

    def class_totals(self, targets: Sequence[Targets]) -> Array:
        """The total weight of each class, with a line for each of the targets."""

    def weight_range(self, weight: int) -> list[float]:
        """For each block, the least and the greatest of one vector of weights."""

    def first_row(self) -> list[Array]:
        """Of each block."""

    def moments(self, centre: Array, metric: Metric | None = None) -> tuple[Any, Array, Array]:
        """Each column's sums of 1, x - centre and its square, over the stored entries.

        The first is None for dense rows. The same pass finds the rows' norms in a metric.
        """

    def not_finite(self) -> list[tuple[int, tuple[int, int, float] | None]]:
        """For each block, its number of rows and its first NaN or infinity."""

    def evaluate(
        self, positions: Sequence[Position], loss: Loss = ..., gradient: bool = True
    ) -> tuple[Array, Any]:
        """Sums of loss, residual and curvature for each score, and the gradients side by side."""

    def evaluate_extended(self, position: Position) -> Extended:
        """A pass whose sums of products have twice the digits."""

    def hessian(self, sampling: Sampling) -> Hessian: ...

    def design(self, weight: int, share: float, metric: Metric | None) -> Hessian:
        """Like a binary Hessian, with a curvature of 1 on each row of positive weight."""

    def class_sample_product(
        self, position: Position, coordinates: Standardisation, direction: Array | None
    ) -> Array:
        """See `moments.class_sample_product`."""

    def n_telling(self, position: Position) -> float:
        """A sample size: 1 for each row with much curvature, and a fraction for the rest."""

    def lowest_score(self, line: Array, weight: int) -> list[float]:
        """For each block, among rows of positive weight, under some coefficients and intercept."""

    def misfits(self, directions: Array, weight: int, resolution: float) -> Array:
        """For each direction, how many rows of positive weight have a score that is not 0, to a
        resolution relative to its terms in X."""

    def margins(
        self, targets: Targets, direction: Array, resolution: float
    ) -> tuple[int, list[Array]]:
        """How many rows lose margin along a direction, and for each block, which gain some."""

    def thinned(self, step: int, nearby: bool = False) -> "Rows":
        """About one row in `step`, spread evenly. `nearby` asks for them in this process."""

    def with_weight(self, weight: int) -> "Rows":
        """The rows that one of the vectors of weights does not drop."""

    def part(self, fraction: float, seed: int, held_out: bool) -> "Rows":
        """A random fraction of each class, or the rest."""

    def reweighted(self, factors: Sequence[tuple[Targets, Array]]) -> "Rows":
        """A new vector of weights for each of some targets: theirs, times a factor a class."""

    def observe(self, state: State) -> State:
        """Add the rows to SGD's column statistics."""

    def train(
        self, state: State, seed: int | None, targets: Sequence[Targets], loss: Loss, epoch: Epoch
    ) -> State:
        """Run an epoch of SGD, taking blocks in order, or shuffled by a seed."""
