from typing import Any

from numpy.typing import NDArray

def descend_matrix(
    hessian: NDArray[Any],
    slope: NDArray[Any],
    x: NDArray[Any],
    weights: NDArray[Any],
    max_sweeps: int,
) -> bool: ...
def descend_columns(
    X: Any,
    filled: NDArray[Any],
    full: NDArray[Any],
    weights: NDArray[Any],
    proba: NDArray[Any] | None,
    gradient: NDArray[Any],
    x: NDArray[Any],
    l1: float,
    ridges: NDArray[Any],
    fit_intercept: bool,
    tol: float,
    enough: float,
    max_sweeps: int,
) -> int: ...
