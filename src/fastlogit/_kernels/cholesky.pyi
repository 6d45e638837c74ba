from typing import Any

from numpy.typing import NDArray

TINY: float

class Factor:
    unit: Any
    lower: NDArray[Any]
    equilibration: NDArray[Any]
    scale: NDArray[Any]
    unexplained: float
    def __init__(
        self,
        matrix: NDArray[Any],
        ridge: NDArray[Any] | None,
        units: NDArray[Any] | None,
        float32: bool,
    ) -> None: ...
    def solve(self, right: NDArray[Any]) -> NDArray[Any]: ...
    def drop(self, j: int) -> None: ...
    def solve_unit(self, right: NDArray[Any]) -> NDArray[Any]: ...
    def outweighs(self, matrix: NDArray[Any]) -> bool: ...
