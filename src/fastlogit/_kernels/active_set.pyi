from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.penalty import Penalty

def minimise(
    hessian: NDArray[Any],
    root: NDArray[Any] | None,
    gradient: NDArray[Any],
    start: NDArray[Any],
    penalty: Penalty,
    roughness: float,
) -> NDArray[Any]: ...
