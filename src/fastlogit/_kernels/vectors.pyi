from typing import Any

from numpy.typing import NDArray

def add(
    y: NDArray[Any], a: float, x: NDArray[Any] | None, z: NDArray[Any] | None = None
) -> float: ...
def dot(y: NDArray[Any], z: NDArray[Any]) -> float: ...
