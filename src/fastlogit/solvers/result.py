"""How a solver's run ended."""

from enum import Enum, auto
from typing import NamedTuple

from fastlogit.data.interface import Array


class Stop(Enum):
    CONVERGED = auto()
    ITERATIONS = auto()
    SEPARATION = auto()
    ROUNDING = auto()  # no step helps, though the optimum may be further than `tol`
    HAND_OVER = auto()  # another method is to go on from here, so no fit ends this way


class Result(NamedTuple):
    theta: Array
    stop: Stop
    values: list[float]  # the objective after each iteration
