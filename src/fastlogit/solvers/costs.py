"""What passes and Hessians of each kind cost, in microseconds on a typical pair of cores.

Costs follow from shapes and are never measured, so a fit takes the same steps on every run.
Only their ratios matter.
"""

from enum import IntEnum

from fastlogit.data.interface import Layout
from fastlogit.data.requests import Detail

MAX_ENTRIES = 2**25  # over all of a problem's dense blocks
MANY = 64  # classes, of which a row's likely ones are a small part
HEAD = 600  # columns in the dense block of wide sparse rows


class Rung(IntEnum):
    """The ladder of approximations of the Hessian."""

    DIAGONAL = 0
    SHARED = 1  # one dense block for all classes
    HEAD = 2  # sparse rows: a dense block on the most frequent columns
    BLOCKS = 3  # a dense block for each class
    LIKELY = 4  # products with the Hessian of each row's likely classes, on top of SHARED
    WHOLE = 5


class Costs:
    """For a problem with d varying columns and k scores. A `proximal` step solves an L1 model."""

    def __init__(self, layout: Layout, d: int, k: int, proximal: bool) -> None:
        self.layout, self.d, self.k = layout, d, k
        if layout.sparse:
            per_value = (12 + 5 * k) * 1e-4
        else:
            per_value = (1.3 + 0.35 * k * (k > 1)) * (1e-4 if layout.narrow else 2e-4)
        self.step = (
            100
            + layout.latency
            + layout.n_values * per_value
            + (0.002 * layout.n_rows + 0.015 * d) * k
            + 0.03 * (d * k) ** 2 * proximal  # about 100 sweeps over the Hessian
        )
        self.survey = (
            60
            + layout.latency
            + layout.n_values * (25e-4 if layout.sparse else 3e-4)
            + 0.04 * layout.n_cols
        )
        per_row, solve = 0.05 + 2e-3 * layout.n_cols, d * k * (0.015 + 4e-5 * d)
        self.product = 200 + layout.latency + layout.n_rows * per_row + solve  # of Rung.LIKELY
        # Past steps for L-BFGS: as many as cost a fifth of a step to use, within 256 MB.
        self.memory = int(max(6, min(30, self.step / (0.01 * d * k), 2**24 / (d * k))))

    def ladder(self, penalised: bool) -> list[Rung]:
        layout, d, k = self.layout, self.d, self.k
        entries = {Rung.DIAGONAL: 0}
        if k > 1:
            entries |= {Rung.SHARED: d**2, Rung.BLOCKS: k * d**2}
        if penalised and k >= MANY and not layout.sparse:
            # Blocks that fit in memory are good enough, unless products are very cheap.
            rival = 4 if entries[Rung.BLOCKS] <= MAX_ENTRIES else 1
            if rival * self.product < self.step:
                entries[Rung.LIKELY] = d**2
                del entries[Rung.BLOCKS]
        if layout.sparse and d > 2 * HEAD and layout.n_rows > 100 * HEAD:
            entries[Rung.HEAD] = k * HEAD**2
        entries[Rung.WHOLE] = (k * d) ** 2
        return sorted(rung for rung in entries if entries[rung] <= MAX_ENTRIES)

    def detail(self, rung: Rung) -> Detail:
        """What the rung needs of each row's curvature."""
        if rung == Rung.LIKELY:
            return Detail.LIKELY
        many = self.k > 32 or not self.layout.sparse
        pooled = self.k > 1 and (rung == Rung.SHARED or (rung == Rung.DIAGONAL and many))
        return Detail.POOLED if pooled else Detail.EACH

    def sample_share(self, rung: Rung, effort: float) -> float:
        """Enough rows for the columns, and more while they are cheap beside a pass."""
        spare = 0 if rung == Rung.LIKELY else max(0.3 * self.step, 160)
        cheap = spare / self._n_grams(rung) / self._per_row(rung)
        needed = 8 * max(self._size(rung), 32)
        share = effort * max(needed, cheap) / self.layout.n_rows
        return 1.0 if share > 0.6 else share

    def hessian(self, rung: Rung, effort: float = 1.0) -> float:
        if rung == Rung.LIKELY:  # the first steps are too rough to repay it
            return max(10 * self.step, self.hessian(Rung.SHARED))
        n_blocks = self.k if self.detail(rung) is Detail.EACH and rung != Rung.WHOLE else 1
        if rung == Rung.DIAGONAL:
            return self.survey * n_blocks
        n_rows, size = self.layout.n_rows, self._size(rung)
        gram = 60 + n_rows * (self.sample_share(rung, effort) * self._per_row(rung) + 0.001)
        gram += 0.004 * self._width(rung) ** 2
        factor = 40 + size**3 * (12e-6 if self.layout.sparse else 6e-6) + 0.004 * size**2
        return (
            gram * self._n_grams(rung)
            + (factor + self.layout.latency + self.survey * (rung == Rung.HEAD)) * n_blocks
        )

    def _width(self, rung: Rung) -> int:
        return HEAD if rung == Rung.HEAD else self.d

    def _size(self, rung: Rung) -> int:
        return self._width(rung) * (self.k if rung == Rung.WHOLE else 1)

    def _n_grams(self, rung: Rung) -> int:
        return {Rung.SHARED: 1, Rung.WHOLE: max(1, self.k * (self.k - 1) // 2)}.get(rung, self.k)

    def _per_row(self, rung: Rung) -> float:
        if self.layout.sparse:
            return (
                0.02 + 6e-4 * min(self._width(rung), self.layout.n_values / self.layout.n_rows) ** 2
            )
        return 0.02 + self.layout.n_cols * (8e-4 + self.layout.n_cols * 1e-5)
