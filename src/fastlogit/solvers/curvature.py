"""Which approximation of the Hessian to use, and when to renew it.

A fit starts on the best rung of a ladder that costs no more than a few passes. It climbs when the
passes spent on one rung would have paid for the next, so it never loses much to the right choice.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from fastlogit.objective import Array, Evaluation, Objective
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.conjugate import Conjugate
from fastlogit.solvers.costs import Costs, Rung
from fastlogit.solvers.hessians import Hessians


class Curvature:
    """The present preconditioner of an objective."""

    preconditioner: Any = None

    def __init__(self, objective: Objective, columns: Columns, shape: tuple[int, ...]) -> None:
        self.objective, self.hessians = objective, Hessians(objective, columns)
        self.costs = Costs(objective.rows.layout, shape[0] - 1, shape[1], objective.penalty.l1 > 0)
        ladder = self.costs.ladder(objective.penalty.l2 > 0)
        self.above = {rung: self.costs.hessian(rung) for rung in ladder}
        self._theta: Any = None
        self._value, self._effort = 0.0, 1.0
        budget = 8 * self.costs.step + 1000
        affordable = [rung for rung, cost in self.above.items() if cost <= budget]
        self._climb(Rung.WHOLE if objective.penalty.l1 else max(affordable, default=Rung.DIAGONAL))

    @property
    def memory(self) -> int:
        """Past steps worth using. Beside a sample's Newton step, a few mend the sample's errors."""
        return min(3, self._steps_on_rung) if self.rung == Rung.LIKELY else self.costs.memory

    def is_fresh(self, here: Evaluation) -> bool:
        return self._theta is here.theta

    def is_recent(self, here: Evaluation) -> bool:
        """Whether scores have moved so little since the Hessian was made that it may still hold."""
        return not self._faded and abs(self._value - here.value) < 0.03 * here.curvature.sum()

    def is_fading(self, here: Evaluation, step: Array) -> bool:
        """Whether the Hessian owes much to rows whose scores are far away once `step` is taken.

        Their curvature has gone or is about to, and it hides how far the others would move.
        """
        if not self.trusted:
            return False
        travel = self._theta - here.theta + step
        self._faded = not self.hessians.outlasts(self.preconditioner, travel)
        return self._faded

    def follow_penalty(self, rise: float) -> None:
        """The objective has a new penalty, which raised its value by `rise`."""
        self._value += rise
        self.age = 1
        self.preconditioner = self.hessians.penalised() if self.trusted else None

    def climb_to_confirm(self, n_steps: int) -> bool:
        """Go to the whole Hessian, if it costs little: outright, or beside the steps so far."""
        affordable = self.above.get(Rung.WHOLE, float("inf")) <= max(n_steps * self.costs.step, 3e4)
        if affordable:
            self._climb(Rung.WHOLE)
        return affordable

    def take_all_rows(self) -> None:
        if self._share < 1:
            self.try_harder(float("inf"))
            self._theta = None

    def try_harder(self, factor: float = 2) -> None:
        """Take more rows from now on."""
        self._effort *= factor
        self.price = self.costs.hessian(self.rung, self._effort) / self.costs.step

    def count_step(self) -> None:
        self.age += 1
        self._steps_on_rung += 1

    def renew_if_due(self, here: Evaluation) -> bool:
        next_rung = min(self.above, default=None)
        if next_rung is not None and self._steps_on_rung >= max(
            self.above[next_rung] / self.costs.step, 6
        ):
            self._climb(next_rung)
        elif self.preconditioner is not None and self.rung != Rung.LIKELY:
            moved = (self._value - here.value) / here.value
            # Renew once the steps taken have cost as much; later if the objective has moved little.
            due = self.price * (0.7 if self.trusted else 1) * (1 if moved > 0.01 else 2)
            if self.age >= max(2 * self.price, 6) and self.rung > Rung.DIAGONAL:
                self.try_harder()  # progress is slow though little changes
            elif moved < 1e-3 or self.age < due:
                return False
        self.renew(here)
        return True

    def renew(self, here: Evaluation) -> None:
        position, share = here.position, self.costs.sample_share(self.rung, self._effort)
        self._share = share
        if position.detail is not self.objective.detail:
            position = replace(position, detail=self.objective.detail, kept=None, sample=None)
        if self.trusted:
            self.preconditioner = self.hessians.whole(position, share)
            if share < 1 and not any(self.objective.penalty) and self.preconditioner.is_singular:
                self.take_all_rows()  # the sample may have missed those of a rare column
                return self.renew(here)
        else:
            survey = self._steps_on_rung > (16 if self.rung == Rung.HEAD else 0)
            self.preconditioner = self.hessians.by_score(
                self.rung, position, here.curvature, share, survey
            )
        if self.rung == Rung.LIKELY:
            multiply = partial(self.hessians.multiply, position)
            self.preconditioner = Conjugate(multiply, self.preconditioner)
        self._theta, self._value, self.age, self._faded = here.theta, here.value, 0, False

    def _climb(self, rung: Rung) -> None:
        self.rung, self.objective.detail = rung, self.costs.detail(rung)
        self.trusted = rung == Rung.WHOLE  # it sees every direction, so it can tell the gap
        self.newton = rung >= Rung.LIKELY  # it is close enough to give a step its length
        self.price = self.above[rung] / self.costs.step  # in steps
        self.above = {higher: cost for higher, cost in self.above.items() if higher > rung}
        self.age = self._steps_on_rung = 0
        self.preconditioner = None
