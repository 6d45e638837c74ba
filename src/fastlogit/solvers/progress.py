"""What the history of a descent says of the distance that is left."""

from dataclasses import dataclass

import numpy as np

from fastlogit.objective import Evaluation

ROUNDING = 1e-15  # a relative gap that float64 cannot tell from 0


@dataclass
class Progress:
    """What one minimisation aims for, and how it has gone so far."""

    tol: float
    aim: float
    max_iter: int
    values: list[float]
    gaps: list[float]  # as predicted at each point
    confirmed: float = np.inf  # the last gap that a fresh, whole Hessian put within tol
    n_stuck: int = 0  # how often that gap has failed to shrink
    n_fading: int = 0  # how often it was too small to see, but curvature still faded
    n_settling: int = 0  # steps taken only to settle which coefficients are 0

    @property
    def is_spent(self) -> bool:
        return len(self.values) > self.max_iter

    def may_settle(self) -> bool:
        """Count one more step for the zeros. Rounding can keep one flickering for ever."""
        self.n_settling += 1
        return self.n_settling <= 10 and not self.is_spent

    def near(self, gap: float, here: Evaluation) -> float:
        """How small a predicted gap must be. It is only an estimate, so it must leave a margin.

        A step that gained little more than is left was too short, and many more like it may follow.
        """
        crawling = len(self.values) > 1 and self.values[-2] - here.value < 4 * gap * here.value
        return max(self.tol / (200 if crawling else 4), min(self.tol / 4, 1e-12))

    def has_stalled(self, bound: float) -> bool:
        """A partial Hessian can miss flat directions. A small duality gap limits what they hide."""
        values, aim = self.values, max(self.aim, ROUNDING)
        slack = min(30, 600 / len(values)) if len(values) < 100 else 1
        bounded = bound <= slack * aim  # a long run has many flat directions
        window = max(3, len(values) // 10) if bounded else max(12, len(values) // 3)
        if len(values) <= 2 * window or max(self.gaps[-3:]) > aim / (3 if bounded else 30):
            return False
        earlier, gain = -np.diff(values[-2 * window - 1 :: window]) / values[-1]
        # If gains go on shrinking from window to window, the rest is gain^2 / (earlier - gain).
        if bounded:
            return bool(gain <= aim / 20 or gain**2 <= (earlier - gain) * aim / 3)
        return bool(gain <= aim / 1000)
