from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

class Unit(IntEnum):
    SYMBOLS = 0
    LABELS = 1
    BITS = 2

def count(a: object, b: object, unit: int) -> int: ...
def comparable(a: object, b: object, unit: int) -> bool: ...
def count_rows(A: NDArray[Any], B: NDArray[Any], unit: int) -> NDArray[Any]: ...
def count_pairs(A: NDArray[Any], B: NDArray[Any], unit: int) -> NDArray[Any]: ...
