"""What passes and models of each kind cost, in microseconds.

Costs follow from shapes and never from a clock, so a fit takes the same steps on every run. The
rates are timings of the kernels on two x86-64 cores, and only their ratios matter.
"""

from enum import IntEnum
from typing import NamedTuple

from fastlogit.data.requests import Detail, Layout

CALL = 100  # a step or a Gram matrix, however few the rows
PAIR_CALL = 10  # the Gram matrix of each pair of classes
DENSE_VALUE, DENSE_SCORE = 1.3e-4, 0.15e-4  # a float32 value in a pass, and each of many scores
SPARSE_VALUE, SPARSE_SCORE = 12e-4, 5e-4
ROW, COEFFICIENT = 0.002, 0.015  # the rest of a step, for each score
DENSE_MOMENT, SPARSE_MOMENT, COLUMN_MOMENT = 3e-4, 25e-4, 0.04
GRAM_ROW, GRAM_VALUE, DENSE_PAIR, SPARSE_PAIR = 0.02, 8e-4, 5e-6, 6e-4
ENTRY, CHOLESKY = 0.004, 6e-6  # a matrix's entries; its size cubed, in float32
QR = 1e-4  # rows times size squared
DENSE_SWEEP, SPARSE_SWEEP = 4e-4, 15e-4  # a value in a sweep of coordinate descent

ROWS_EACH = 8  # for each coefficient: a sample's Hessian is then within about a factor of 2
MIN_SIZE = 32  # coefficients that a sample is drawn for, however few there are
SPARE = 0.3  # of a step: what more rows than are needed may cost
MAX_SHARE = 0.6  # of the rows: a larger sample saves nothing over all of them
FREQUENT = 1000  # columns in the dense block of wide sparse rows


class Kind(IntEnum):
    """What a model knows of the Hessian, from the least to the most."""

    DIAGONAL = 0
    SHARED = 1  # one dense block for all classes
    FREQUENT = 2  # sparse rows: a dense block on the most frequent columns
    BLOCKS = 3  # a dense block for each class
    CLASS_SAMPLED = 4  # products with the Hessian of a few classes of each row, on top of SHARED
    COLUMNS = 5  # the columns themselves, for coordinate descent
    WHOLE = 6  # the Gram matrix, and its Cholesky factor
    QR = 7  # the weighted rows' QR factor


class Rates(NamedTuple):
    detail: Detail
    share: float  # of the rows, at the least effort
    fixed: float
    all_rows: float


class Costs:
    """For a problem with d varying columns and k scores."""

    def __init__(self, layout: Layout, d: int, k: int) -> None:
        self.layout, self.d, self.k = layout, d, k
        self._known: dict[Kind, Rates] = {}
        if layout.sparse:
            value, moment = SPARSE_VALUE + SPARSE_SCORE * k, SPARSE_MOMENT
        else:
            value = (DENSE_VALUE + DENSE_SCORE * k * (k > 1)) * (1 if layout.narrow else 2)
            moment = DENSE_MOMENT
        call = CALL + layout.latency
        self.step = call + layout.n_values * value + (ROW * layout.n_rows + COEFFICIENT * d) * k
        self.moments = call + layout.n_values * moment + COLUMN_MOMENT * layout.n_cols
        # A class-sampled product: 16 classes of each row, and a solve with the shared block.
        rows = layout.n_rows * (0.05 + 2e-3 * layout.n_cols)
        self.product = 2 * call + rows + d * k * (COEFFICIENT + 4e-5 * d)
        # Past steps for L-BFGS: as many as cost a fifth of a step to use, within 256 MB.
        self.memory = int(max(6, min(30, self.step / (0.01 * d * k), 2**24 / (d * k))))

    def detail(self, kind: Kind) -> Detail:
        """What a kind needs of each row's curvature."""
        return self._rates(kind).detail

    def share(self, kind: Kind, effort: float = 1.0) -> float:
        """The rows to sample: enough for the columns, and more while they are cheap."""
        share = effort * self._rates(kind).share
        return 1.0 if share > MAX_SHARE else share

    def model(self, kind: Kind, share: float | None = None) -> float:
        _, _, fixed, all_rows = self._rates(kind)
        return fixed + all_rows * (self.share(kind) if share is None else share)

    def sweep(self, share: float) -> float:
        """One of coordinate descent, if the d columns are gathered from a share of the rows."""
        layout = self.layout
        per_row = min(self.d, layout.n_values / layout.n_rows)
        value = SPARSE_SWEEP if layout.sparse else DENSE_SWEEP
        return (layout.n_rows * share * per_row * value + COEFFICIENT * self.d) * self.k

    def _rates(self, kind: Kind) -> Rates:
        return self._known.get(kind) or self._known.setdefault(kind, self._work_out(kind))

    def _work_out(self, kind: Kind) -> Rates:
        layout, k, coupled = self.layout, self.k, kind >= Kind.COLUMNS
        if kind is Kind.CLASS_SAMPLED:  # the first steps are too rough to repay it
            share = ROWS_EACH * max(self.d, MIN_SIZE) / layout.n_rows
            return Rates(Detail.DRAWN, share, max(10 * self.step, self.model(Kind.SHARED)), 0)
        few = k <= MIN_SIZE and layout.sparse  # else a diagonal for each class costs too much
        each = k == 1 or kind in (Kind.FREQUENT, Kind.BLOCKS) or (kind is Kind.DIAGONAL and few)
        detail, n_blocks = (Detail.EACH, k) if each else (Detail.POOLED, 1)
        if kind is Kind.DIAGONAL:
            return Rates(detail, 1.0, self.moments * n_blocks, 0)
        width = FREQUENT if kind is Kind.FREQUENT else self.d
        size, n_grams = (width * k, max(1, k * (k - 1) // 2)) if coupled else (width, n_blocks)
        if layout.sparse:
            pairs = SPARSE_PAIR * min(width, layout.n_values / layout.n_rows) ** 2
        else:
            pairs = GRAM_VALUE * layout.n_cols + DENSE_PAIR * width**2
        row = GRAM_ROW + QR * k * size**2 if kind is Kind.QR else (GRAM_ROW + pairs) * n_grams
        gram = (
            (PAIR_CALL if coupled and k > 1 else 0.6 * CALL)
            + ROW / 2 * layout.n_rows
            + ENTRY * width**2
        )
        factor = 0.4 * CALL + size**3 * CHOLESKY * (1 + layout.sparse) + ENTRY * size**2
        factor += layout.latency + self.moments * (kind is Kind.FREQUENT)
        wanted = max(ROWS_EACH * max(size, MIN_SIZE), max(SPARE * self.step, 1.6 * CALL) / row)
        fixed = gram * n_grams + factor * n_blocks
        return Rates(detail, wanted / layout.n_rows, fixed, row * layout.n_rows)
