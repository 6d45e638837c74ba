from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix

N_DRAWN: int

def column_moments(
    X: Matrix,
    weights: NDArray[Any] | None,
    centre: NDArray[Any],
    precision: NDArray[Any] | None = None,
    cap: NDArray[Any] | None = None,
    norms: NDArray[Any] | None = None,
) -> tuple[Any, NDArray[Any], NDArray[Any]]: ...
def gram(
    X: Matrix,
    weights: NDArray[Any],
    centre: NDArray[Any],
    scale: NDArray[Any],
    columns: NDArray[Any] | None,
    float32: bool,
) -> NDArray[Any]: ...
def class_sample_product(
    X: Matrix,
    drawn: NDArray[Any] | None,
    k: int,
    direction: NDArray[Any] | None,
    centre: NDArray[Any],
    scale: NDArray[Any],
    float32: bool,
) -> NDArray[Any]: ...
def sample(
    curvature: NDArray[Any], norms: NDArray[Any], size: float
) -> tuple[NDArray[Any], NDArray[Any]]: ...
