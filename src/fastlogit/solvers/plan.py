"""Which methods a problem gets: a pure function of its shape and its penalty.

A plan only chooses the way. Whether a fit has arrived is for the certificate to say.
"""

from functools import lru_cache
from typing import NamedTuple

from fastlogit.data.requests import MAX_FETCHED, Layout
from fastlogit.solvers.costs import CALL, FREQUENT, ROWS_EACH, Costs, Kind

# The budget, which docs/methods.md states.
MAX_ENTRIES = 2**25  # over all of a model's dense blocks: 256 MB
MAX_WIDE = 500  # free columns, if there are fewer rows: then nearly all are aliased, or separate
MAX_QR = 2e7  # microseconds for one factorisation: 2e11 times rows times coefficients squared

SMALL = 1e7  # rows * coefficients^2 up to which polishing to rounding takes under a millisecond
FIRST_MODEL = 8  # passes that the first model may cost
MANY_CLASSES = 64  # beyond which the few drawn for a row are a small part of them
THINNING = 8  # each rough fit has this many times the rows of the one that starts it
MIN_THINNED = 4e4  # values: on fewer, a call costs more than its pass
SWEEPS = 20  # about what coordinate descent takes on a model


class Shape(NamedTuple):
    """What a plan may know of a problem."""

    layout: Layout
    n_columns: int  # that vary
    n_scores: int
    kinked: bool  # the penalty has an L1 part or bounds
    free: bool  # it leaves some column free
    plain: bool  # it is the same for all columns, and labels are hard, with no offset
    rarest: float  # the least weight of a class
    n_problems: int = 1  # that share their passes
    tol: float = 1e-6


class Plan(NamedTuple):
    costs: Costs
    kinds: tuple[Kind, ...]  # of model, from the first to the last resort
    dual: bool = False  # try dual coordinate ascent first
    thinning: tuple[int, ...] = ()  # start from rough fits to one row in each of these
    single: bool = False  # passes may be in float32 until a proof is near
    small: bool = False  # polish to rounding

    def qr_share(self, costs: Costs) -> float:
        """The most rows, as a share, that QR may take for some columns; or 0 if too few."""
        size = (costs.d + 1) * costs.k
        if Kind.QR not in self.kinds or size**2 > MAX_ENTRIES:
            return 0.0
        share = min(1.0, MAX_QR / (costs.model(Kind.QR, 1.0) - costs.model(Kind.QR, 0.0)))
        return share if share >= min(1, ROWS_EACH / 2 * size / costs.layout.n_rows) else 0.0

    def proximal_kind(self, costs: Costs, share: float, effort: float) -> Kind:
        """For a working set. `effort` grows while coordinate descent converges slowly."""
        if Kind.WHOLE not in self.kinds or ((costs.d + 1) * costs.k) ** 2 > MAX_ENTRIES:
            return Kind.COLUMNS
        sweeps = 5 * CALL + SWEEPS * effort * costs.sweep(share)
        cheaper = Kind.COLUMNS in self.kinds and sweeps < costs.model(Kind.WHOLE, share)
        return Kind.COLUMNS if cheaper else Kind.WHOLE


@lru_cache(maxsize=256)  # labels, folds and searches ask again and again
def make_plan(shape: Shape) -> Plan:
    layout, d, k = shape[:3]
    costs, small = Costs(layout, d, k), layout.n_rows * ((d + 1) * k) ** 2 <= SMALL
    ridge = shape.plain and not (shape.kinked or shape.free)
    wide = layout.n_cols >= max(1000, 2 * layout.n_rows)  # else rows overlap too much
    return Plan(
        costs,
        (Kind.COLUMNS, Kind.WHOLE, Kind.QR) if shape.kinked else _preconditioners(shape, costs),
        dual=ridge and wide and not (small or layout.latency) and shape.tol >= 1e-12,
        thinning=() if small else _thinning(shape),
        # With one score, a pass waits for memory in either type.
        single=layout.narrow and k * shape.n_problems > 1 and shape.tol >= 1e-8 and not small,
        small=small,
    )


def too_wide(n_free: int, layout: Layout) -> bool:
    return n_free > max(MAX_WIDE, layout.n_rows)


def _preconditioners(shape: Shape, costs: Costs) -> tuple[Kind, ...]:
    """Those that fit in memory, from the best that costs no more than a few passes."""
    layout, d, k = shape[:3]
    if shape.free and shape.plain and too_wide(d, layout):
        return (Kind.DIAGONAL,)
    entries = {Kind.DIAGONAL: 0, Kind.WHOLE: (k * d) ** 2, Kind.QR: (k * d) ** 2}
    if k > 1:
        entries |= {Kind.SHARED: d**2, Kind.BLOCKS: k * d**2}
    if k >= MANY_CLASSES and shape.plain and not (shape.free or layout.sparse):
        # Blocks that fit in memory are good enough, unless products are very cheap.
        rival = 4 if entries[Kind.BLOCKS] <= MAX_ENTRIES else 1
        if rival * costs.product < costs.step:
            entries[Kind.CLASS_SAMPLED] = d**2
            del entries[Kind.BLOCKS]
    if layout.sparse and d > 2 * FREQUENT and layout.n_rows > 60 * FREQUENT:
        entries[Kind.FREQUENT] = k * FREQUENT**2
    kinds = sorted(kind for kind in entries if entries[kind] <= MAX_ENTRIES)
    budget = FIRST_MODEL * costs.step + 10 * CALL
    cheap = (kind for kind in kinds if kind < Kind.QR and costs.model(kind) <= budget)
    first = max(cheap, default=Kind.DIAGONAL)
    return tuple(kind for kind in kinds if kind >= first)


def _thinning(shape: Shape) -> tuple[int, ...]:
    """Steps that leave enough rows, and enough of the rarest class, to come near the optimum."""
    layout, d = shape[:2]
    step = max(THINNING, int(layout.n_values // MAX_FETCHED) if layout.latency else 0)
    steps = []
    while (
        layout.n_rows >= step * 12 * d
        and shape.rarest >= step * (3 * d + 20)
        and layout.n_values >= step * MIN_THINNED
    ):
        steps.append(step)
        step *= THINNING
    return tuple(reversed(steps))
