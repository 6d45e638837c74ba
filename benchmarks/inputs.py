"""Seeded random inputs, in each form that users hold them."""

from typing import Any

import numpy as np
import pytest
from scipy import sparse

FLOATS = ["float32", "float64"]


def normal(shape: int | tuple[int, ...], dtype: str, scale: float = 3.0) -> np.ndarray:
    return scale * np.random.default_rng(0).standard_normal(shape, np.dtype(dtype))


def symbols(shape: int | tuple[int, ...], dtype: str, count: int = 2, seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).integers(count, size=shape).astype(dtype)


def uniform(size: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(2).uniform(0.01, 0.99, size).astype(dtype)


def messages(count: int) -> tuple[list[str], list[str]]:
    """Return texts of 25 words, some with links, and a word list."""
    words = np.array([f"word{index}" for index in range(5000)] + ["http://example.com/a"] * 50)
    texts = [" ".join(row).capitalize() for row in words[symbols((count, 25), "int", len(words))]]
    return texts, words[:200].tolist()


def problem(n_rows: int, width: int, dtype: str, n_classes: int = 2) -> tuple[np.ndarray, ...]:
    X = normal((n_rows, width), dtype, 1.0)
    rng = np.random.default_rng(3)
    logits = X @ rng.normal(0, width**-0.5, (width, n_classes))
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def stored_as(form: str, X: np.ndarray) -> Any:
    """Return X in another layout or container. Other forms leave it as it is."""
    match form:
        case "fortran":
            return np.asfortranarray(X)
        case "strided":
            return np.repeat(X, 2, axis=-1)[..., ::2]
        case "csr" | "csc":
            return sparse.csr_matrix(X * (np.abs(X) > 1.3)).asformat(form)
        case "pandas" | "polars":
            library = pytest.importorskip(form)
            if X.ndim == 1:
                return library.Series(X)
            return library.DataFrame({f"x{j}": column.copy() for j, column in enumerate(X.T)})
    return X
