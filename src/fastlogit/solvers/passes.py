"""Lets many solvers share each pass over the rows.

A solver is a generator that yields the rows and what it wants of them, and is sent the answer.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from fastlogit.data.interface import Rows
from fastlogit.data.requests import Dual, Position
from fastlogit.data.sweeps import sweep

T = TypeVar("T")
Request = Position | Dual
Steps = Generator[tuple[Rows, Request], Any, T]

MAX_TOGETHER = 64  # solvers alive at once: more would add memory and no speed
MAX_SCATTERED = 2**19  # coefficients that sparse rows may visit at random: 4 MB of the cache


def run_together(solvers: Iterable[Steps[T]]) -> list[T]:
    """Run solvers to their ends, and return their results in order."""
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


def _serve(rows: Any, requests: list[Any]) -> Iterator[Any]:
    if isinstance(requests[0], Dual):
        yield from sweep(rows, requests)
        return
    size = max(1, MAX_SCATTERED // requests[0].point.size) if rows.layout.sparse else len(requests)
    for start in range(0, len(requests), size):
        sums, gradient = rows.evaluate(requests[start : start + size])
        first = 0
        for position in requests[start : start + size]:
            scores = slice(first, first := first + position.targets.n_scores)
            yield sums[scores], gradient[:, scores]
