from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix, Problems

UNVISITED: int
WARM: int

def sweep(X: Matrix, problems: Problems, duals: list[Any]) -> list[NDArray[Any]]: ...
