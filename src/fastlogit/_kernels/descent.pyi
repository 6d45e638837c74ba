from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.penalty import Penalty

class Need(IntEnum):
    EVALUATION = 0
    MODEL = 1
    PROOF = 2
    HELP = 3

class Evaluation:
    theta: NDArray[Any]
    gradient: NDArray[Any]
    loss: float
    value: float
    noise: float
    grain: float
    position: Any
    curvature: NDArray[Any]
    extended: Any
    def __init__(
        self,
        theta: NDArray[Any],
        loss: float,
        gradient: NDArray[Any],
        penalty: Penalty,
        noise: float,
    ) -> None: ...

class Descent:
    here: Evaluation
    there: Evaluation
    trial: NDArray[Any]
    step: NDArray[Any]
    values: list[float]
    gain: float
    last_gain: float
    slow: bool
    settled: bool
    overshot: bool
    n_blocked: int
    age: int
    means: NDArray[Any] | None
    temper: Any
    aim: float
    enough: float
    def __init__(self, here: Evaluation, penalty: Penalty, max_iter: int) -> None: ...
    def use(
        self, model: Any, price: float, lifetime: int, memory: int, newton: bool, renewable: bool
    ) -> None: ...
    def forget(self) -> None: ...
    def restart(self, here: Evaluation, keep_model: bool = False) -> None: ...
    def run(self) -> Iterator[Need]: ...
