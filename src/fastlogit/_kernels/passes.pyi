from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix, Problems

class Link(IntEnum):
    SCORES = 0
    BINARY = 1
    EACH = 2
    SOFTMAX = 3
    NORMALISED = 4
    ARGMAX = 5

def evaluate(
    X: Matrix,
    problems: Problems,
    coef: Any,
    intercept: Any,
    float32: bool,
    with_gradient: bool = True,
) -> tuple[NDArray[Any], Any]: ...
def specify(targets: Any, labels: Any, weights: Any, kept: Any) -> tuple[Any, ...]: ...
def evaluate_at(
    X: Matrix, labels: Any, weights: Any, positions: Any, loss: int, with_gradient: bool, keep: bool
) -> tuple[tuple[NDArray[Any], Any], list[Any]]: ...
def combine_rows(X: Matrix, factors: NDArray[Any]) -> NDArray[Any]: ...
def predict(
    X: Matrix, coef: Any, intercept: Any, link: int, logarithm: bool = False
) -> NDArray[Any]: ...
