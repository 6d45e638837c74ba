from typing import Any

from numpy.typing import NDArray

from fastlogit._kernels.arrays import Matrix

def logits(X: Matrix, point: NDArray[Any]) -> NDArray[Any]: ...
def combine_rows(X: Matrix, factors: NDArray[Any]) -> NDArray[Any]: ...
