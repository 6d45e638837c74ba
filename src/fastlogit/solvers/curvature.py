"""Gives the descent loop its models: which kind, and from how many rows.

A fit starts on the first kind in its plan, and goes on to the next when the steps spent on one
would have paid for it, so it never loses much to the right choice.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from fastlogit._kernels.descent import Descent, Evaluation
from fastlogit.data.interface import Hessian
from fastlogit.data.requests import Position, Precision, Sampling
from fastlogit.solvers import conjugate, working_set
from fastlogit.solvers.columns import Columns
from fastlogit.solvers.costs import MAX_SHARE, MIN_SIZE, Costs, Kind
from fastlogit.solvers.hessians import NONE, Hessians
from fastlogit.solvers.objective import Objective
from fastlogit.solvers.plan import Plan
from fastlogit.solvers.preconditioners import Split, by_score, temper_classes
from fastlogit.solvers.whole import Whole

# The share of a column's curvature that the others must leave unexplained, for a Cholesky factor
# to keep two or three digits of it.
SOUND_FLOAT32, SOUND_FLOAT64 = 1e-4, 1e-12
MIN_STEPS, MAX_STEPS = 6, 200  # on a kind, so that all are reached within the default max_iter
NEWTON_STEPS = 30  # more than whole Hessians need on any rows that they can resolve
PRICES = {Kind.SHARED: 2, Kind.WHOLE: 0.7, Kind.QR: 0.7}  # by how little or much renewal helps
ROUGH_STEPS = 16  # that a dense block on frequent columns takes with the mean curvature's diagonal
ROWS_EACH, MIN_ROWS = 6, 1200  # for each coefficient of a working set, and for any
ROUGH = 1e-4  # a sweep's share of the gain at which a sample's Gram matrix is solved well enough
LIFT = 1e-9  # the first such curvature, which counts only beside values 1e4 times the usual
MIN_VALUES = 5e4  # below which drawing a sample costs about as much as it saves
MISSED = 4  # times the rows, after a step overshoots: the sample may have missed a rare column
MAX_EFFORT = 16  # the most by which slow progress multiplies a working set's sample and sweeps


class Curvature:
    """The present model of an objective, which is anything with a `minimise`."""

    kind: Kind
    model: Any = None

    def __init__(self, objective: Objective, columns: Columns, plan: Plan) -> None:
        self.objective, self.plan, self.costs = objective, plan, plan.costs
        float32 = not (objective.rows.layout.sparse or plan.small)
        self.hessians = Hessians(objective, columns, float32)
        self.effort = 1.0  # multiplies the rows in a sample
        self.used: list[Kind] = []
        self._apart = NONE  # columns that have a whole Hessian of their own
        self._take(plan.kinds[0], 0)

    def renew(self, descent: Descent) -> None:
        if not self.objective.penalty.smooth:
            self._renew_proximal(descent)
        else:
            self._renew_smooth(descent)
        if self.used[-1:] != [self.kind]:
            self.used.append(self.kind)

    def follow(self, descent: Descent) -> None:
        """Begin a descent under a new penalty, with the last whole Hessian if there is one."""
        self.used, self._since = [], 0
        if isinstance(self.model, Whole) and self.objective.penalty.smooth:
            self.model = self.model.repenalised()
            self._offer(descent, self.costs.share(self.kind, self.effort))
        elif self.kind is Kind.QR:
            self.effort, self.kind = 1.0, self.plan.kinds[0]

    def linger(self) -> None:
        """The end is in sight, so this step counts half towards the next kind."""
        self._patience += 0.5

    def set_apart(self) -> bool:
        """Follow the huge columns' curvature step by step, as rows that hold fill values lose
        theirs by many orders of magnitude. Returns whether that changes the model."""
        rough = self.kind < Kind.CLASS_SAMPLED and self.costs.k <= MIN_SIZE
        if not rough or len(self._apart):
            return False
        self._apart = self.hessians.huge_columns()
        return len(self._apart) > 0

    def last_resort(self, n_steps: int) -> None:
        """Go to the best kind in the plan, on all the rows that its budget allows."""
        self.effort = math.inf if self.objective.penalty.smooth else MAX_EFFORT
        usable = not self.objective.penalty.smooth or self.plan.qr_share(self.costs)
        kinds = [kind for kind in self.plan.kinds if usable or kind < Kind.QR]
        self._take(kinds[-1], n_steps)

    def _take(self, kind: Kind, n_steps: int) -> None:
        self.kind, self._since = kind, n_steps
        self.running_away = False  # perhaps: then all rows are given a little curvature
        self.objective.detail = self.costs.detail(kind)
        self._patience = math.inf  # the steps after which the next kind is due
        self._next = next((later for later in self.plan.kinds if later > kind), kind)
        if self._next is Kind.QR and kind is not Kind.QR and self.plan.small:
            self._patience = NEWTON_STEPS
        elif self._next is not kind and (self._next < Kind.QR or self.plan.qr_share(self.costs)):
            least = NEWTON_STEPS if self._next is Kind.QR else MIN_STEPS
            price = self.costs.model(self._next) / self.costs.step
            self._patience = min(max(price, least), MAX_STEPS)

    def _position(self, here: Evaluation) -> Position:
        position, detail = here.position, self.objective.detail
        return (
            position if position.detail is detail else replace(position, detail=detail, kept=None)
        )

    def _renew_smooth(self, descent: Descent) -> None:
        here, n_steps = descent.here, len(descent.values)
        if descent.n_blocked or n_steps >= NEWTON_STEPS:
            self.set_apart()
        if n_steps - self._since >= self._patience:
            self._take(self._next, n_steps)
        else:
            self.effort *= MISSED if descent.overshot else 2 if descent.settled else 1
        share = self.costs.share(self.kind, self.effort)
        if self.kind >= Kind.WHOLE:
            self.model = self._whole(descent, share)
            descent.forget()
        else:
            position, age = self._position(here), n_steps - self._since
            rough = age <= (ROUGH_STEPS if self.kind is Kind.FREQUENT else 0)
            before = self.model
            self.model = by_score(self.hessians, self.kind, here, position, share, rough)
            if self.kind is Kind.CLASS_SAMPLED:
                self.model = conjugate.class_sampled(self.hessians, position, self.model)
            elif len(self._apart):
                whole = self.block_on(self._apart, self._sample(descent, 1.0), here)
                self.model.inverse[whole.part] = 0
                self.model = Split(whole, self.model)
                if not (isinstance(before, Split) and self.model.resembles(before)):
                    descent.forget()
        descent.temper = None
        if self.kind < Kind.WHOLE and here.theta.shape[1] > 1:
            columns, varying = self.hessians.columns, self.hessians.varying
            descent.temper = partial(
                temper_classes, columns.mean[varying], columns.variance[varying]
            )
        self._offer(descent, share)

    def _offer(self, descent: Descent, share: float) -> None:
        kind, costs, age = self.kind, self.costs, len(descent.values) - self._since
        price, memory = costs.model(kind, share) / costs.step, costs.memory
        lifetime = min(self._patience - age, 1e9)
        if kind is Kind.CLASS_SAMPLED:  # a few past steps mend the errors of its sample
            lifetime, memory = 1, min(3, age)
        elif isinstance(self.model, Split):
            lifetime = 1
        price *= PRICES.get(kind, 1)
        descent.use(
            self.model,
            price,
            math.ceil(lifetime),
            memory,
            kind >= Kind.CLASS_SAMPLED,
            kind > Kind.DIAGONAL,
        )

    def _sample(self, descent: Descent, share: float) -> Hessian:
        """A row has curvature only near its boundary, so Newton steps can run into rows that they
        did not see: time after time, if those have huge values. As in Levenberg and Marquardt's
        method, every row is then given some, and more while that goes on."""
        lift = LIFT * 100.0 ** (descent.n_blocked - 2) if descent.n_blocked > 1 else 0.0
        lift, metric = max(lift, LIFT * self.running_away), self.hessians.columns.metric
        sampling = Sampling(descent.here.position, share, metric, lift=lift)
        return self.objective.rows.hessian(sampling)

    def _whole(self, descent: Descent, share: float) -> Whole:
        """If its factor has lost its digits, it is made again with more of them."""
        objective, hessians, is_root = self.objective, self.hessians, self.kind is Kind.QR
        if is_root:
            share = min(share, self.plan.qr_share(self.costs))
        sample = self._sample(descent, share)
        whole = hessians.whole(sample, None, is_root, hessians.float32 and not is_root)
        least = SOUND_FLOAT32 if whole.float32 else SOUND_FLOAT64
        sound = is_root or whole.factor.unexplained > least
        if sound and (not hessians.free or share == 1 or whole.matrix.diagonal().all()):
            return whole
        dear = self.costs.model(Kind.WHOLE) > MAX_STEPS * self.costs.step
        if whole.float32:
            hessians.float32 = False
            objective.precision = max(objective.precision, Precision.DOUBLE)
        elif hessians.free and share < 1 and not is_root:  # it may have missed a rare column's rows
            self.effort, share = math.inf, 1.0
        elif hessians.free and dear and not (is_root or self.running_away):
            self.running_away = True  # separation is the usual cause, and QR is no cure for that
        elif not is_root and self.plan.qr_share(self.costs):
            self._take(Kind.QR, len(descent.values))
        else:
            return whole
        return self._whole(descent, share)

    def _renew_proximal(self, descent: Descent) -> None:
        here, n_steps = descent.here, len(descent.values)
        growth = MISSED if descent.overshot else 2 if descent.slow else 1
        self.effort = min(growth * self.effort, MAX_EFFORT)
        chosen = working_set.choose_columns(self.hessians, here)
        costs, share = self.costs_of(chosen, here), self.proximal_share(here, len(chosen))
        qr_share = self.plan.qr_share(costs)
        due = n_steps >= NEWTON_STEPS + costs.model(Kind.QR, share) / self.costs.step
        if qr_share and (self.kind is Kind.QR or due):
            self.kind, share = Kind.QR, min(share, qr_share)
        else:
            self.kind = self.plan.proximal_kind(costs, share, self.effort)
        if self.kind is Kind.WHOLE:
            share = max(share, costs.share(Kind.WHOLE, self.effort))
        sample = self._sample(descent, share)
        if self.kind is Kind.COLUMNS:
            self.model = working_set.ByColumn(
                self.hessians, sample, chosen, self.effort, descent.aim, here.value
            )
        else:
            self.model = self.hessians.whole(sample, chosen, self.kind is Kind.QR)
            self.model.roughness = ROUGH / self.effort**3 if share < 1 else 1e-8
        descent.use(self.model, 0, 1, 0, True, True)

    def block_on(self, huge: Any, hessian: Hessian, here: Evaluation) -> Whole:
        """The whole Hessian on a few columns: by QR, once it has come to compensated passes."""
        cheap = self.costs_of(huge, here).model(Kind.QR, 1.0) <= MAX_STEPS * self.costs.step
        return self.hessians.whole(hessian, huge, cheap and here.extended is not None)

    def costs_of(self, chosen: Any, here: Evaluation) -> Costs:
        return Costs(self.objective.rows.layout, max(1, len(chosen)), here.theta.shape[1])

    def proximal_share(self, here: Evaluation, n_columns: int) -> float:
        """The rows that make a fair model of a working set."""
        rows, n_rows = self.objective.rows, self.objective.rows.layout.n_rows
        n_used = max(n_columns, int((here.theta != 0).sum()))
        wanted = self.effort * max(ROWS_EACH * n_used, MIN_ROWS)
        if self.effort == MAX_EFFORT or rows.layout.n_values < MIN_VALUES:
            return 1.0
        if wanted >= MAX_SHARE * n_rows and self.effort == 1 and n_rows > 2 * MIN_ROWS:
            # Half as many will do, if they include all that still have much curvature.
            wanted = max(rows.n_telling(here.position), wanted / 2)
        return wanted / n_rows if wanted < MAX_SHARE * n_rows else 1.0
