from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix

def gather_columns(
    X: Matrix, columns: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def gather_lines(X: Matrix, columns: NDArray[Any]) -> NDArray[Any]: ...
