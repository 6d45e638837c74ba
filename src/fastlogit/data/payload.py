"""Carries functions and results between Dask's processes with their arrays aligned.

`distributed` may leave an array at any address within a message, and the kernels read in place.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from dask.sizeof import sizeof

from fastlogit.data.requests import Array


class Payload:
    """Any value. That of a function takes payloads or plain values, and returns a payload."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self, *inputs: Any) -> "Payload":
        return Payload(self.content(*map(opened, inputs)))

    def __reduce__(self) -> tuple[Any, ...]:
        buffers: list[pickle.PickleBuffer] = []
        outline = cloudpickle.dumps(self.content, 5, buffers.append)
        return _arrive, (outline, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def __sizeof__(self) -> int:
        return sizeof(self.content)


def opened(value: Any) -> Any:
    return value.content if isinstance(value, Payload) else value


def _arrive(outline: bytes, buffers: list[Array]) -> Payload:
    aligned = (buffer.copy() if buffer.ctypes.data % 8 else buffer for buffer in buffers)
    return Payload(pickle.loads(outline, buffers=aligned))
