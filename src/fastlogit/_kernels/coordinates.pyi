from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.penalty import Penalty

class ColumnModel:
    def __init__(
        self,
        X: Any,
        filled: NDArray[Any],
        full: NDArray[Any],
        weights: NDArray[Any],
        fit_intercept: bool,
    ) -> None: ...
    def typical_values(self) -> NDArray[Any]: ...
    def minimise(
        self,
        gradient: NDArray[Any],
        start: NDArray[Any],
        penalty: Penalty,
        ridges: NDArray[Any],
        accuracy: float,
        allowed: NDArray[Any],
        max_sweeps: int,
    ) -> NDArray[Any]: ...
