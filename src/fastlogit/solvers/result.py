"""How a solver's run ended."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastlogit.data.requests import Array


class Stop(Enum):
    CONVERGED = auto()
    ITERATIONS = auto()
    SEPARATION = auto()
    UNPROVEN = auto()  # no step gains, and there is no proof that none could


class Separation(NamedTuple):
    direction: Array  # it lowers no row's margin
    rows: Array  # whose margins it raises


class Result(NamedTuple):
    theta: Array
    stop: Stop
    values: list[float]  # the objective after each iteration
    gap: float = np.inf  # proven: at least objective / minimum - 1
    separation: Separation | None = None
    methods: tuple[Enum, ...] = ()  # those that took steps, in order
