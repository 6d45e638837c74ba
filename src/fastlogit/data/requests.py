"""What solvers send with an operation: where to evaluate, and in which coordinates."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlogit.data.interface import Task

Array = NDArray[Any]


class Detail(Enum):
    """What a pass keeps of each row's curvature."""

    EACH = auto()  # one value for each score
    POOLED = auto()  # their sum
    LIKELY = auto()  # their sum, and a sample of the row's likely classes


class Kept(NamedTuple):
    """What a pass has kept of a block's rows, in float32 lines."""

    curvature: Array
    drawn: Array | None  # their likely classes: see fl_class_sample


@dataclass(eq=False)
class Position:
    """A task at some coefficients: (d + 1, k), the intercepts last."""

    task: Task
    point: Array
    precise: bool  # float64 arithmetic, even for narrow rows
    detail: Detail = Detail.EACH
    kept: Kept | None = None  # of local rows, from the pass at this position
    sample: Any = None  # the last one drawn from them, and what it was drawn by

    def same_as(self, other: "Position") -> bool:
        return self is other or (
            (self.task, self.precise, self.detail) == (other.task, other.precise, other.detail)
            and np.array_equal(self.point, other.point)
        )


@dataclass(eq=False)
class Dual:
    """The state of dual coordinate ascent on a task, which each sweep updates: see fl_dual."""

    task: Task
    l2: float
    bias: float
    centre: Array | None
    coef: Array
    intercept: Array
    logits: Array
    norms: Array
    negligible: float = 0.0
    sweep: int = 0  # seeds the order of the rows


class Epoch(NamedTuple):
    """How SGD goes through the rows: the arguments of run_epoch, which explains them."""

    batch: int
    shuffle: bool
    seed: int
    densify: bool
    float32: bool
    tiered: bool


class Metric(NamedTuple):
    """The squared norm sum(min(precision * (x - centre)^2, cap)), which finds unusual rows."""

    centre: Array
    precision: Array
    cap: Array
    limit: float = math.inf  # if finite, no row is expected beyond it, so none is looked for


class UnusualRows(Exception):
    """X holds rows unlike the few from which its columns were judged."""


class Frame(NamedTuple):
    """Standardised coordinates (x - centre) * scale for a Gram matrix: see fl_gram."""

    centre: Array
    scale: Array
    position: Array | None
    float32: bool
