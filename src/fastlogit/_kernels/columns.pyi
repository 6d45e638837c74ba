from typing import Any

from numpy.typing import NDArray

UNDERFLOW: float

def describe(
    total: float,
    centre: NDArray[Any],
    stored: NDArray[Any] | None,
    first: NDArray[Any],
    second: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], list[int]]: ...
