"""The memory limit: calls that only read or copy the data. The fastest of them counts."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from machine import THREADS, optional
from scipy import sparse
from timing import Call

LIMIT = "limit: "
POOL = ThreadPoolExecutor(THREADS)
torch = optional("torch")


def read(*data: Any) -> dict[str, Call]:
    groups = [(x.data, x.indices, x.indptr) if sparse.issparse(x) else (x,) for x in data]
    arrays = [array.ravel("K").view(np.uint8) for group in groups for array in group]
    parts = [part for array in arrays for part in np.array_split(array, THREADS)]
    calls = {LIMIT + "NumPy": lambda: list(POOL.map(np.max, parts))}
    if torch:
        words = [torch.from_numpy(array[: array.size // 8 * 8].view(np.int64)) for array in arrays]
        calls[LIMIT + "PyTorch"] = lambda: [tensor.sum() for tensor in words]
    return calls


def copy(x: np.ndarray) -> dict[str, Call]:
    """Copy into a new array, since a kernel's time includes allocating its result."""
    parts = np.array_split(x, THREADS)
    calls = {
        LIMIT + "NumPy": lambda: list(
            POOL.map(np.copyto, np.array_split(np.empty_like(x), THREADS), parts)
        )
    }
    if torch:
        tensor = torch.from_numpy(x)
        calls[LIMIT + "PyTorch"] = lambda: torch.from_numpy(np.empty_like(x)).copy_(tensor)
    return calls
