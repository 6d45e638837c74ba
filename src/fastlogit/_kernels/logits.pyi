from typing import Any

from numpy.typing import NDArray

def softmax(z: NDArray[Any], axis: int) -> NDArray[Any]: ...
def mean_loss(
    logits: NDArray[Any],
    labels: NDArray[Any],
    weights: NDArray[Any] | None,
    weight_scale: float,
    gradient: NDArray[Any] | None,
) -> float: ...
def mean_absolute_error(
    labels: NDArray[Any], proba: NDArray[Any], weights: NDArray[Any] | None, weight_scale: float
) -> float: ...
def sum_and_range(values: NDArray[Any]) -> tuple[float, float, float]: ...
