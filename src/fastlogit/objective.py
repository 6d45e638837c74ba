"""The function that every solver minimises: weighted loss over some rows, plus a penalty.

It is kept as a sum rather than a mean, with weights that average 1. A solver is a generator that
asks for passes over the rows; `run_together` lets many solvers share each pass.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastlogit._kernels.vectors import add, dot
from fastlogit.data.block import Block
from fastlogit.data.interface import Rows, Task
from fastlogit.data.requests import Detail, Dual, Position, UnusualRows
from fastlogit.data.sweeps import sweep
from fastlogit.loss_table import Loss

T = TypeVar("T")
Array = NDArray[Any]
Request = Position | Dual
Steps = Generator[tuple[Rows, Request], Any, T]

MAX_TOGETHER = 64  # solvers alive at once: more would add memory and no speed
ABSENT = -1e4  # the score, while fitting, of a class with no rows: its probability is exactly 0


class Penalty(NamedTuple):
    """l1 * |w|_1 + l2 / 2 * |w|^2"""

    l1: float
    l2: float

    def value(self, coef: Array) -> float:
        value = self.l2 / 2 * dot(coef, coef) if self.l2 else 0.0
        return value + self.l1 * float(np.abs(coef).sum()) if self.l1 else value

    def times(self, factor: float) -> "Penalty":
        return Penalty(self.l1 * factor, self.l2 * factor)


class Evaluation(NamedTuple):
    theta: Array
    loss: float
    value: float  # with the penalty
    gradient: Array  # of the smooth part: all but the L1 penalty
    position: Position
    curvature: Array  # the total for each score


@dataclass
class Objective:
    """One task's objective as a function of theta: (columns + 1, scores), the intercepts last.

    Theta covers the `columns` and `scores` that can vary; None means all of them.
    """

    rows: Rows
    task: Task
    penalty: Penalty
    fit_intercept: bool
    columns: Array | None = None
    scores: Array | None = None
    precise: bool = True
    detail: Detail = Detail.EACH
    unchecked: bool = False  # no survey has ruled out NaN or huge values
    shared: dict[Any, Any] = field(default_factory=dict)  # with other objectives on the same rows

    def evaluate(self, theta: Array) -> Steps[Evaluation]:
        position = Position(self.task, self.expand(theta), self.precise, self.detail)
        sums, gradient = yield self.rows, position
        gradient, coef = self.restrict(gradient), theta[:-1]
        if self.unchecked and not dot(gradient, gradient) < 1e50:
            raise UnusualRows
        if self.penalty.l2:
            add(gradient[:-1], self.penalty.l2, coef)
        if not self.fit_intercept:
            gradient[-1] = 0
        curvature = sums[:, 2] if self.scores is None else sums[self.scores, 2]
        loss = sums.item(0)
        return Evaluation(
            theta, loss, loss + self.penalty.value(coef), gradient, position, curvature
        )

    def repenalise(self, here: Evaluation, penalty: Penalty) -> Evaluation:
        """Change the penalty, and bring an evaluation up to date."""
        old, self.penalty, coef = self.penalty, penalty, here.theta[:-1]
        gradient = here.gradient.copy()
        add(gradient[:-1], penalty.l2 - old.l2, coef)
        return here._replace(value=here.loss + penalty.value(coef), gradient=gradient)

    def expand(self, theta: Array, absent: float = ABSENT) -> Array:
        """Theta with every column and score. A step leaves `absent` classes at 0."""
        if self.scores is not None:
            theta, present = np.zeros((len(theta), self.task.n_scores)), theta
            theta[-1], theta[:, self.scores] = absent, present
        if self.columns is None:
            return theta
        point = np.zeros((self.rows.layout.n_cols + 1, theta.shape[1]))
        if theta.shape[1] == 1:  # NumPy indexes a vector several times faster
            point[:, 0][self.columns] = theta[:-1, 0]
        else:
            point[self.columns] = theta[:-1]
        point[-1] = theta[-1]
        return point

    def restrict(self, point: Array) -> Array:
        if self.scores is not None:
            point = point.take(self.scores, axis=1)
        if self.columns is not None:
            point, whole = np.empty((len(self.columns) + 1, point.shape[1])), point
            whole.take(self.columns, axis=0, out=point[:-1], mode="clip")  # "raise" would buffer
            point[-1] = whole[-1]
        return np.ascontiguousarray(point)


def mean_loss(rows: Rows, tasks: Sequence[Task], point: Array, loss: Loss, precise: bool) -> float:
    """The sum over the tasks of their mean loss, with the tasks' scores side by side in `point`."""
    k = tasks[0].n_scores
    positions = [
        Position(task, point[:, i * k : (i + 1) * k], precise) for i, task in enumerate(tasks)
    ]
    sums, _ = rows.sum(Block.evaluate, positions, loss, False)
    return float(sums[:, 0].sum()) / rows.layout.n_rows


def run_together(solvers: Iterable[Steps[T]]) -> list[T]:
    """Run solvers to their ends, serving their requests in shared passes over the rows."""
    results: dict[int, T] = {}
    waiting: dict[int, tuple[Steps[T], Rows, Request]] = {}

    def advance(number: int, solver: Steps[T], answer: Any) -> None:
        try:
            waiting[number] = solver, *solver.send(answer)
        except StopIteration as end:
            results[number] = end.value

    queue = enumerate(solvers)
    while True:
        n_done = len(results)
        for number, solver in islice(queue, MAX_TOGETHER - len(waiting)):
            advance(number, solver, None)
        if not waiting and len(results) == n_done:
            return [results[number] for number in range(n_done)]
        if waiting:
            # Thinned rows go first, so that solvers stay in step for the costly passes.
            _, rows, first = min(waiting.values(), key=lambda entry: entry[1].layout.n_rows)
            numbers = [
                n
                for n, (_, r, request) in waiting.items()
                if r is rows and type(request) is type(first)
            ]
            for number, answer in zip(
                numbers, _serve(rows, [waiting[n][2] for n in numbers]), strict=True
            ):
                advance(number, waiting.pop(number)[0], answer)


def _serve(rows: Rows, requests: list[Any]) -> Iterator[Any]:
    if isinstance(requests[0], Dual):
        yield from rows.sum(sweep, requests)
        return
    # Sparse rows visit the coefficients at random, so only as many as fit in the cache go together.
    size = max(1, 2**19 // requests[0].point.size) if rows.layout.sparse else len(requests)
    for start in range(0, len(requests), size):
        sums, gradient = rows.sum(Block.evaluate, requests[start : start + size])
        first = 0
        for position in requests[start : start + size]:
            scores = slice(first, first := first + position.task.n_scores)
            yield sums[scores], gradient[:, scores]
