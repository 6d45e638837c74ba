from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix

def gather_rows(X: Matrix, float32: bool) -> NDArray[Any]: ...
