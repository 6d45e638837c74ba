"""What passes and Hessians of each kind cost, in microseconds on a typical pair of cores.

Costs follow from shapes and are never measured, so a fit takes the same steps on every run.
Only their ratios matter.
"""

from enum import IntEnum

from fastlogit.rows.interface import Layout

MAX_ENTRIES = 2**25  # over all of a problem's dense blocks
HEAD = 600  # columns in the dense block of wide sparse rows


class Rung(IntEnum):
    """The ladder of approximations of the Hessian."""

    DIAGONAL = 0
    SHARED = 1  # one dense block for all classes
    HEAD = 2  # sparse rows: a dense block on the most frequent columns
    BLOCKS = 3  # a dense block for each class
    WHOLE = 4


class Costs:
    """For a problem with d varying columns and k scores."""

    def __init__(self, layout: Layout, d: int, k: int) -> None:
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
        )
        self.survey = (
            60
            + layout.latency
            + layout.n_values * (25e-4 if layout.sparse else 3e-4)
            + 0.04 * layout.n_cols
        )
        # Past steps for L-BFGS: as many as cost a fifth of a step to use, within 256 MB.
        self.memory = int(max(6, min(30, self.step / (0.01 * d * k), 2**24 / (d * k))))

    def ladder(self) -> list[Rung]:
        layout, d, k = self.layout, self.d, self.k
        entries = {Rung.DIAGONAL: 0}
        if k > 1:
            entries |= {Rung.SHARED: d**2, Rung.BLOCKS: k * d**2}
        if layout.sparse and d > 2 * HEAD and layout.n_rows > 100 * HEAD:
            entries[Rung.HEAD] = k * HEAD**2
        entries[Rung.WHOLE] = (k * d) ** 2
        return sorted(rung for rung in entries if entries[rung] <= MAX_ENTRIES)

    def pools(self, rung: Rung) -> bool:
        """Whether the rung takes one curvature a row for all classes."""
        many = self.k > 32 or not self.layout.sparse
        return self.k > 1 and (rung == Rung.SHARED or (rung == Rung.DIAGONAL and many))

    def sample_share(self, rung: Rung, effort: float) -> float:
        """Enough rows for the columns, and more while they are cheap beside a pass."""
        cheap = max(0.3 * self.step, 160) / self._n_grams(rung) / self._per_row(rung)
        needed = 8 * max(self._size(rung), 32)
        share = effort * max(needed, cheap) / self.layout.n_rows
        return 1.0 if share > 0.6 else share

    def hessian(self, rung: Rung, effort: float = 1.0) -> float:
        n_blocks = 1 if self.pools(rung) or rung == Rung.WHOLE else self.k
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
