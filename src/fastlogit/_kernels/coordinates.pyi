from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.penalty import Penalty

class ColumnModel:
    centre: NDArray[Any]
    def __init__(
        self,
        values: NDArray[Any],
        rows: NDArray[Any] | None,
        starts: NDArray[Any] | None,
        weights: NDArray[Any],
        penalty: Penalty,
        fit_intercept: bool,
    ) -> None: ...
    def minimise(
        self,
        gradient: NDArray[Any],
        start: NDArray[Any],
        tol: float,
        value: float,
        accuracy: float,
        max_sweeps: int,
        sizes: NDArray[Any],
    ) -> NDArray[Any]: ...
