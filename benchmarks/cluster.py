"""A workload's rows, spread over a Dask cluster of local processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from machine import THREADS

N_BLOCKS = 16


@contextmanager
def scattered(*arrays: np.ndarray) -> Iterator[list[Any]]:
    """Yield the arrays as Dask arrays whose blocks already sit on one-thread workers."""
    import dask.array as da
    from distributed import Client, LocalCluster

    def scatter(block: np.ndarray, index: int) -> Any:
        future = client.scatter(block, workers=[workers[index % THREADS]], hash=False)
        return da.from_delayed(future, block.shape, block.dtype)

    options = {"host": "127.0.0.1", "threads_per_worker": 1}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=THREADS, **options) as cluster, Client(cluster) as client:
        workers = sorted(client.nthreads())
        yield [
            da.concatenate(
                list(map(scatter, np.array_split(array, N_BLOCKS), range(N_BLOCKS)))
            ).persist()
            for array in arrays
        ]
