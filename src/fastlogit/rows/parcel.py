"""Carries functions and results between Dask's processes with their arrays aligned.

`distributed` may leave an array at any address within a message, and the kernels read in place.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from dask.sizeof import sizeof

from fastlogit.rows.requests import Array


class Parcel:
    """Any value. A parcel of a function takes parcels or plain values, and returns a parcel."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self, *inputs: Any) -> "Parcel":
        return Parcel(self.content(*map(opened, inputs)))

    def __reduce__(self) -> tuple[Any, ...]:
        buffers: list[pickle.PickleBuffer] = []
        outline = cloudpickle.dumps(self.content, 5, buffers.append)
        return _arrive, (outline, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def __sizeof__(self) -> int:
        return sizeof(self.content)


def opened(value: Any) -> Any:
    return value.content if isinstance(value, Parcel) else value


def _arrive(outline: bytes, buffers: list[Array]) -> Parcel:
    aligned = (buffer.copy() if buffer.ctypes.data % 8 else buffer for buffer in buffers)
    return Parcel(pickle.loads(outline, buffers=aligned))
