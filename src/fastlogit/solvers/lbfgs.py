"""Preconditioned L-BFGS (Nocedal and Wright, algorithm 7.4), for smooth objectives.

With the whole Hessian renewed at each step, it is Newton's method.
"""

from collections import deque

from fastlogit._kernels.vectors import add, dot
from fastlogit.objective import Array, Evaluation
from fastlogit.solvers.curvature import Curvature


class Lbfgs:
    """Steps from a preconditioner, corrected by recent steps and their changes of gradient."""

    def __init__(self, curvature: Curvature) -> None:
        self.curvature = curvature
        self.pairs: deque[tuple[Array, Array, float]] = deque()

    def forget(self) -> None:
        self.pairs.clear()

    def record(self, here: Evaluation, there: Evaluation) -> None:
        step, change = there.theta - here.theta, there.gradient - here.gradient
        if (along := dot(step, change)) > 0:
            self.pairs.append((step, change, along))

    def propose(self, here: Evaluation, plain: bool = False) -> tuple[Array, float]:
        """A step to subtract, and the rate of descent along it. `plain` leaves out the history."""
        solve, pairs = self.curvature.preconditioner.solve, self.pairs
        while len(pairs) > self.curvature.memory:
            pairs.popleft()
        if plain or not pairs:
            step = solve(here.gradient)
            return step, dot(step, here.gradient)
        # Each update of `step` also makes the dot product that the next one needs.
        step, shares = here.gradient.copy(), []
        product = dot(step, pairs[-1][0])
        for i in reversed(range(len(pairs))):
            shares.append(product / pairs[i][2])
            product = add(step, -shares[-1], pairs[i][1], pairs[i - 1][0] if i else None)
        step = solve(step)
        if not self.curvature.newton:
            _, change, along = pairs[-1]
            step *= along / dot(change, solve(change))
        product = dot(step, pairs[0][1])
        for i, (moved, _, along) in enumerate(pairs):
            following = pairs[i + 1][1] if i + 1 < len(pairs) else here.gradient
            product = add(step, shares.pop() - product / along, moved, following)
        return step, product
