from typing import Any

from numpy.typing import NDArray

TINY: float

class Factor:
    lower: NDArray[Any]
    scale: NDArray[Any]
    unexplained: float
    jitter: float
    float32: bool
    def __init__(
        self, matrix: NDArray[Any], float32: bool = False, is_root: bool = False
    ) -> None: ...
    def solve(self, right: NDArray[Any]) -> NDArray[Any]: ...
    def drop(self, j: int) -> None: ...
    def solve_unit(self, right: NDArray[Any]) -> NDArray[Any]: ...
    def inverse(self) -> NDArray[Any]: ...
