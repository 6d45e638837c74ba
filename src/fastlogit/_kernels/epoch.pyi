from fastlogit._kernels.arrays import Matrix, Problems
from fastlogit._kernels.state import State

def run_epoch(
    state: State,
    X: Matrix,
    problems: Problems,
    batch: int,
    shuffle: bool,
    seed: int,
    densify: bool = False,
    float32: bool = False,
    bucketed: bool = False,
    mapped: bool = False,
) -> None: ...
