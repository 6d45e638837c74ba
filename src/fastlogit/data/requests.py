"""What solvers send with an operation on rows, and what they get back."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPSILON = float(np.finfo(np.float64).eps)
MAX_FETCHED = 2**21  # about the most values in a sample of remote rows that is brought here


class Layout(NamedTuple):
    """The size and kind of X, from which methods and their costs follow."""

    n_rows: int
    n_cols: int
    n_values: float  # stored entries
    sparse: bool
    narrow: bool  # dense, and float32 holds its values exactly
    by_column: bool = False  # dense, with the values of a row far apart
    weighted: bool = False  # some weights may be other than 1
    resolution: float = EPSILON  # the relative spacing of X's own type
    latency: float = 0.0  # microseconds that any operation takes, however few rows it reads


class Targets(NamedTuple):
    """What one problem fits to the rows: binary with one score a row, softmax with more."""

    n_scores: int = 1
    label: int = 0  # which of the rows' labels
    positive: int = -1  # the label that counts as 1, if labels are not 0 and 1 already
    weight: int = 0  # which vector of weights
    soft: bool = False  # labels are probabilities: a vector, or a softmax's matrix
    offset: int | None = None  # a column of X that is added to a binary score as it is


class Precision(IntEnum):
    """The arithmetic of a pass."""

    SINGLE = 0  # float32, if X fits in it
    DOUBLE = 1
    EXTENDED = 2  # sums of products have twice the digits of float64


class Detail(IntEnum):
    """What a pass keeps of each row's curvature."""

    EACH = 0  # one value for each score
    POOLED = 1  # their sum
    DRAWN = 2  # their sum, and a sample of the row's classes


Kept = tuple[Array, Array | None]  # float32 lines of curvature, and those of fl_class_sample


@dataclass(eq=False, slots=True)
class Position:
    """Some targets at some coefficients: (d + 1, k), the intercepts last."""

    targets: Targets
    point: Array
    precision: Precision = Precision.DOUBLE
    detail: Detail = Detail.EACH
    kept: Kept | None = None  # of local rows, from the pass at this position

    def same_as(self, other: "Position") -> bool:
        return self is other or (
            (self.targets, self.precision, self.detail)
            == (other.targets, other.precision, other.detail)
            and np.array_equal(self.point, other.point)
        )


class Metric(NamedTuple):
    """The squared norm sum(min(precision * (x - centre)^2, cap)), which finds unusual rows."""

    centre: Array
    precision: Array
    cap: Array


class Sampling(NamedTuple):
    """Which rows make a Hessian: about a share of them, favouring those that matter most to it."""

    position: Position
    share: float = 1.0
    metric: Metric | None = None
    score: int | None = None  # one line of the pass's curvature, rather than the whole Hessian
    scaled: bool = True  # by importance weights, to stand for all rows
    floor: float = 0.0  # curvature below this counts as 0
    lift: float = 0.0  # no row has less curvature than this times its weight


class Standardisation(NamedTuple):
    """Coordinates for some rising columns, or for all if None: see `moments.gram`."""

    columns: Array | None
    centre: Array
    scale: Array
    float32: bool = False


@dataclass(eq=False)
class Dual:
    """The state of dual coordinate ascent, which each sweep updates: see fl_dual."""

    targets: Targets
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
    bucketed: bool
