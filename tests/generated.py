"""Seeded problems that are hard for a solver."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


def hard_problem(seed, n_rows=None, n_cols=None, n_classes=2):
    """X, y, weights and C, with a random mix of what breaks solvers."""
    rng = np.random.default_rng(seed)
    n = n_rows or int(rng.choice([60, 400, 3_000, 20_000]))
    d = n_cols or int(rng.choice([2, 7, 25, 60]))

    def sometimes(chance=0.35):
        return rng.random() < chance

    X = rng.standard_t(1.5, (n, d)) if sometimes() else rng.normal(size=(n, d))
    if sometimes():
        X += rng.choice([1, 10]) * rng.normal(size=(n, 1))
    if sometimes():
        X[:, -1] = X[:, 0] + rng.choice([0, 1e-5, 1e-2]) * X[:, -1]
    if sometimes():
        rare = slice(1, 2 + d // 4)
        X[:, rare] *= rng.random(X[:, rare].shape) < 4 / n
    truth = rng.normal(size=(d, n_classes)) * rng.choice([0.3, 1, 5]) / np.sqrt(d)
    scores = np.clip(X, -20, 20) @ truth + rng.gumbel(size=(n, n_classes))
    if sometimes():
        scores[:, 1] -= np.quantile(scores[:, 1] - scores[:, 0], 1 - max(1e-4, 3 / n))
    y = scores.argmax(axis=1)
    y[:n_classes] = range(n_classes)
    if sometimes():
        X[rng.integers(n), 0] *= 1e5
    if sometimes():
        X[:, : 1 + d // 3] += rng.choice([10, 1e3, 1e6])
    if sometimes(0.5):
        X *= 10 ** rng.uniform(-6, 6, d)
    if sometimes():
        X = X.astype(np.float32)
    weights = rng.lognormal(size=n) * (rng.random(n) < 0.9) if sometimes(0.2) else np.ones(n)
    weights[:n_classes] = 1
    layout = rng.choice(3, p=[0.6, 0.2, 0.2])
    return (
        [X, np.asfortranarray(X), sparse.csr_array(X)][layout],
        y,
        weights,
        10 ** rng.uniform(-4, 6),
    )


class Problem(NamedTuple):
    X: np.ndarray | sparse.csr_array
    y: np.ndarray
    weights: np.ndarray
    C: float
    l1_ratio: float
    fit_intercept: bool
    traits: tuple[str, ...]


def dirty_problem(seed):
    """A small problem with a random mix of what real tables hold, which `traits` names.

    Every class has weight. An unpenalised problem may be separated, or have aliased columns.
    """
    rng = np.random.default_rng(seed)
    traits = []

    def sometimes(trait, chance):
        if happens := rng.random() < chance:
            traits.append(trait)
        return happens

    def one_of(*options):
        return options[rng.integers(len(options))]

    def between(low, high):
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    n, d, k = between(30, 1_500), between(2, 18), one_of(2, 2, 2, 2, 3, 3, 4, 5)
    if sometimes("tall", 0.03):
        n, d, k = between(3_000, 20_000), between(2, 6), min(k, 3)
    elif sometimes("wide", 0.03):
        n, k = between(30, 45), min(k, 3)
        d = n + between(1, 20)

    signal = rng.normal(size=(n, d))
    X = signal.copy()
    if sometimes("rounded", 0.3):
        X = (40 + 10 * X).round()
    elif sometimes("scaled", 0.3):
        X *= 10 ** rng.uniform(-4, 4, d)
    if sometimes("timestamps", 0.3):
        unit = 1_000 if sometimes("milliseconds", 0.5) else 1
        spread = one_of(3, 1_000) if sometimes("narrow", 0.5) else unit * one_of(1e5, 3e7)
        times = slice(0, min(d, one_of(1, 1, 3)))
        X[:, times] = (1.7e9 * unit + spread * signal[:, times]).round(one_of(0, 3))
        if sometimes("start-end", 0.4):
            X[:, 1] = X[:, 0] + (unit * 60 * np.exp(signal[:, 1])).round()
    if sometimes("twins", 0.25):
        distance = 0 if sometimes("exact-twins", 0.3) else 10.0 ** -rng.integers(2, 11)
        original, u = X[:, rng.integers(d)], rng.normal(size=n)
        X, signal = np.c_[X, original + distance * original.std() * u], np.c_[signal, u]
    if sometimes("totals", 0.2):
        u = rng.normal(size=(n, 2))
        parts = np.exp(one_of(4, 10) + u)
        if sometimes("exact-totals", 0.5):
            parts = parts.round()
        X, signal = np.c_[X, np.c_[parts, parts.sum(axis=1)].round(2)], np.c_[signal, u]
    numeric = X.shape[1]
    if sometimes("nested", 0.2):
        groups, n_levels = one_of(2, 3), one_of(4, 6, 8)
        share = 1 / np.arange(1, n_levels + 1) ** one_of(0, 2)
        level = rng.choice(n_levels, n, p=share / share.sum())
        X = np.c_[X, np.eye(n_levels)[level], np.eye(groups)[level % groups]]
        signal = np.c_[signal, rng.normal(size=n_levels)[level]]

    truth = rng.normal(size=(signal.shape[1], k)) * one_of(0.3, 1, 1, 4) / np.sqrt(signal.shape[1])
    scores = signal @ truth + rng.gumbel(size=(n, k))
    if sometimes("rare-class", 0.15):
        lead = scores[:, -1] - scores[:, :-1].max(axis=1)
        scores[:, -1] -= np.quantile(lead, 1 - one_of(1, 3, 6) / n)
    y = scores.argmax(axis=1)
    y[:k] = range(k)

    if sometimes("fill", 0.45):
        rows = rng.choice(n, one_of(1, 2, 2 + n // 50, n // 5), replace=False)
        value, count = one_of(-999, 9_999, 99_999_999, 999_999_999, 2**31 - 1), 1
        if sometimes("shared-fill", 0.4):
            count = min(numeric, one_of(2, 2, 3, 5))
        elif sometimes("huge-fill", 0.3):
            value = one_of(1e20, 9.97e36)
        X[np.ix_(rows, rng.choice(numeric, count, replace=False))] = value

    weights = np.ones(n)
    if sometimes("wild-weights", 0.2):
        weights = 10 ** (one_of(1, 3, 6) * rng.uniform(-1, 1, n))
    if sometimes("zero-weights", 0.12):
        weights[k:] *= rng.random(n - k) < 0.8
    if sometimes("float32", 0.15):
        X = X.astype(np.float32)
    X = np.ascontiguousarray(X)
    if sometimes("csr", 0.2):
        X = sparse.csr_array(X)
    elif sometimes("fortran", 0.25):
        X = np.asfortranarray(X)

    C, l1_ratio = 10 ** rng.uniform(-4, 6), 0.0
    if sometimes("unpenalised", 0.12):
        C = np.inf
    elif sometimes("l1", 0.33):
        l1_ratio = 1.0
    elif sometimes("elastic-net", 0.3):
        l1_ratio = one_of(0.1, 0.5, 0.9)
    fit_intercept = not sometimes("no-intercept", 0.2)
    return Problem(X, y, weights, C, l1_ratio, fit_intercept, tuple(traits))
