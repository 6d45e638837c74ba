"""The result of `summary`, as arrays, as text and as HTML."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from scipy.special import ndtr, ndtri

from fastlogit.data.requests import Array

HEADINGS = ["", "coef", "std err", "z", "p-value", "[2.5%", "97.5%]", "odds ratio"]
FORMATS = [".6g", ".6g", ".3f", ".3g", ".4g", ".4g", ".4g"]


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The coefficient table of an unpenalised fit. Print it, or show it in a notebook.

    Attributes
    ----------
    names : list of str
        The terms: "intercept", if there is one, and then the columns.
    outcomes : list of str
        What each table gives the log odds of. Two classes have one.
    coef, std_err, z, p_value, odds_ratio : ndarray
        Of shape (n_terms,) for two classes, and otherwise (n_outcomes, n_terms).
    conf_int : ndarray
        95% Wald intervals of `coef`, with the two ends on a last axis.
    deviance, aic : float or ndarray
        Arrays for one-vs-rest and multilabel, where each outcome is a model of its own.
    n_obs : float
        The number of rows, or their total weight.
    notes : list of str
        Cautions, which are also shown under the table.
    """

    names: list[str]
    outcomes: list[str]
    coef: Array
    std_err: Array
    deviance: float | Array
    n_obs: float
    notes: list[str]

    @property
    def z(self) -> Array:
        return self.coef / self.std_err

    @property
    def p_value(self) -> Array:
        return 2 * ndtr(-np.abs(self.z))

    @property
    def conf_int(self) -> Array:
        return self.coef[..., None] + self.std_err[..., None] * ndtri([0.025, 0.975])

    @property
    def odds_ratio(self) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return np.exp(self.coef)

    @property
    def aic(self) -> float | Array:
        return self.deviance + 2 * self.coef.size / np.size(self.deviance)

    def __repr__(self) -> str:
        parts = []
        for title, rows in self._tables():
            first, *widths = (max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True))
            lines = (
                "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
                for name, *cells in [HEADINGS, *rows]
            )
            parts.append("\n".join([title, *lines]))
        return "\n\n".join(parts + self.notes)

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        parts = ['<div class="tex2jax_ignore mathjax_ignore">']
        for title, rows in self._tables():
            parts += [
                f"<table>{cells('caption', [title])}",
                f"<thead><tr>{cells('th', HEADINGS)}</tr></thead><tbody>",
                *(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows),
                "</tbody></table>",
            ]
        return "\n".join([*parts, cells("p", self.notes) + "</div>"])

    def _tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        """Each outcome's title, and its rows of cells."""
        low, high = np.moveaxis(self.conf_int, -1, 0)
        columns = self.coef, self.std_err, self.z, self.p_value, low, high, self.odds_ratio
        tables = np.stack([np.atleast_2d(column) for column in columns], axis=-1)
        fits = np.broadcast_to(np.column_stack([self.deviance, self.aic]), (len(tables), 2))
        for outcome, table, (deviance, aic) in zip(self.outcomes, tables, fits, strict=True):
            title = (
                f"Log odds of {_printable(outcome)}: {self.n_obs:.10g} observations, "
                f"deviance {deviance:.2f}, AIC {aic:.2f}"
            )
            lines = zip(self.names, table, strict=True)
            yield title, [[_printable(name), *map(format, line, FORMATS)] for name, line in lines]


def _printable(text: str) -> str:
    """With line breaks and terminal controls spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listing(items: Sequence[object]) -> str:
    """A list for a message, cut short if it is long."""
    return f"{items[:30]}" + (f" and {len(items) - 30} more" if len(items) > 30 else "")
