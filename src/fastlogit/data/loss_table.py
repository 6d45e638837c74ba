"""The losses that estimators take. csrc/losses.h has their mathematics, by the same numbers."""

from typing import NamedTuple


class Loss(NamedTuple):
    number: int
    convex: bool  # if not, training warms up on the log loss, and has no minimum to stop at
    multinomial: bool  # if not, many classes are always one-vs-rest


LOG_LOSS = Loss(0, convex=True, multinomial=True)
LOSSES = {
    "log_loss": LOG_LOSS,
    "absolute_error": Loss(1, convex=False, multinomial=False),
}
