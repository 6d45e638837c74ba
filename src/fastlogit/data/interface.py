"""What solvers may ask of the data, wherever it lives."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]


class Task(NamedTuple):
    """One classification problem over the rows: binary with one score a row, softmax with more."""

    n_scores: int = 1
    label: int = 0  # which vector of labels
    positive: int = -1  # the label that counts as 1, if labels are not 0 and 1 already
    weight: int = 0  # which vector of weights


class Layout(NamedTuple):
    """The size and kind of X, from which methods and their costs follow."""

    n_rows: int
    n_cols: int
    n_values: float  # stored entries
    sparse: bool
    narrow: bool  # dense, and float32 holds its values exactly
    by_column: bool = False  # dense, with the values of a row far apart
    weighted: bool = False  # some weights may be other than 1
    latency: float = 0.0  # microseconds that any operation takes, however few rows it reads


class Rows(Protocol):
    """Labelled, weighted rows in one or more blocks.

    An operation takes a block first: it is a method of `Block`, or is in `derive` or `sampling`.
    """

    @property
    def layout(self) -> Layout: ...

    def sum(self, operation: Callable[..., T], *args: Any) -> T:
        """Add an operation's results over the blocks, in a fixed order.

        Tuples are added item by item, lists are joined, and None stays None.
        """

    def relay(self, operation: Callable[..., T], state: T, seed: int | None, *args: Any) -> T:
        """Hand a state from block to block: in order, or shuffled by a seed."""

    def map(self, operation: Callable[..., Any], *args: Any) -> "Rows":
        """The rows that an operation makes of each block."""
