"""What SGDClassifier carries from one batch to the next."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit._kernels.state import State
from fastlogit.data.block import Block
from fastlogit.data.problems import Data, class_factors, label_targets, split_classes
from fastlogit.data.requests import Array, Targets
from fastlogit.solvers import sgd

WARM_UP = 2000  # rows of a stream that use the log loss before the absolute error takes over


@dataclass(eq=False)
class Stream:
    """The optimiser's state, and the running weight that its batches are scaled by."""

    state: State
    seed: int
    total_weights: Array  # of all rows so far, for each problem
    published: Array | None = None  # the model as last read out, to tell if a user has changed it
    # What follows only saves work from call to call.
    schedule: sgd.Schedule | None = None
    parameters: tuple[Any, ...] = ()
    targets: list[Targets] = field(default_factory=list)

    def model(self) -> Array:
        if self.published is None:
            self.published = self.state.coefficients()
        return self.published

    def train(
        self,
        data: Data,
        scheme: str,
        class_weight: Any,
        schedule: sgd.Schedule,
        start: Array | None,
    ) -> float:
        """Run one epoch on a batch, from `start` if given. Returns the mean loss as it was met."""
        state, rows = self.state, data.rows
        assert isinstance(rows, Block)
        n_rows = rows.X.shape[0]
        if not self.targets:
            self.targets = label_targets(len(data.classes), data.multilabel)
            self.targets = split_classes(self.targets[0]) if scheme == "ovr" else self.targets
        targets, totals = self.targets, self.total_weights + n_rows
        observed, mean_is_one = rows, totals.item(0) == state.rows_observed + n_rows
        if class_weight is not None or rows.weights[0] is not None or not mean_is_one:
            rows, targets, totals = self._weighted(rows, data, class_weight)
            # Until some row has a weight, the columns have no weighted mean.
            observed = rows if totals[0] else Block(rows.X, rows.labels, [None])

        settings = state.settings
        if start is None and settings and (settings[0] is None) != (schedule.eta0 is None):
            start = self.model()  # the two rules keep different accumulators
        sgd.observe(state, observed, schedule)
        if start is not None:
            state.assign(start)
        self.total_weights, self.published = totals, None
        warm_up = state.rows_stepped < WARM_UP and start is None
        sgd.run_epoch(state, rows, n_rows, targets, schedule, self.seed, warm_up)
        state.buckets = None
        return state.loss / n_rows

    def _weighted(
        self, rows: Block, data: Data, class_weight: Any
    ) -> tuple[Block, list[Targets], Array]:
        """The batch, with its weights divided by the mean weight of the whole stream so far."""
        by_label = label_targets(len(data.classes), data.multilabel)
        classes = [0, 1] if data.multilabel else data.classes.tolist()
        sums = np.array(rows.class_totals(by_label))
        factors = class_factors(class_weight, classes, sums[0])
        totals = self.total_weights + sums @ factors
        scales = (self.state.rows_observed + rows.X.shape[0]) / np.maximum(totals, 1e-290)
        if rows.weights[0] is None:
            rows = Block(rows.X, rows.labels, [np.ones(rows.X.shape[0])])
        rows = rows.reweighted(
            [(own, factors * scale) for own, scale in zip(by_label, scales, strict=False)]
        )
        return rows, [own._replace(weight=own.label) for own in self.targets], totals
