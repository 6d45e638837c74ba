"""Hard generated problems, and an independent float64 solver to check fits against."""

import numpy as np
from scipy import sparse, special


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


class Reference:
    """The objective on centred, scaled columns, and Newton's method with exact Hessians."""

    def __init__(self, X, y, weights, C, l1_ratio=0.0):
        X = (X.toarray() if sparse.issparse(X) else X).astype(np.float64)
        self.centre = np.median(X, axis=0)
        self.scale = np.abs(X - self.centre).mean(axis=0)
        self.scale[self.scale == 0] = 1
        self.A = np.column_stack([(X - self.centre) / self.scale, np.ones(len(X))])
        self.truth = y[:, None] == np.arange(y.max() + 1)
        self.weights, self.k = weights, 1 if y.max() == 1 else y.max() + 1
        self.l1 = np.append(l1_ratio / C / self.scale, 0)
        self.l2 = np.append((1 - l1_ratio) / C / self.scale**2, 0)

    def point(self, model):
        intercept = model.intercept_ + model.coef_.astype(np.longdouble) @ self.centre
        return np.column_stack([model.coef_ * self.scale, intercept.astype(np.float64)])

    def scores(self, point):
        scores = self.A @ point.T
        return np.column_stack([np.zeros(len(scores)), scores]) if self.k == 1 else scores

    def value(self, point):
        scores = self.scores(point)
        others = np.where(self.truth, -np.inf, scores - scores[self.truth][:, None])
        losses = np.logaddexp(0, special.logsumexp(others, axis=1))
        return self.weights @ losses + np.sum(self.l1 * np.abs(point) + self.l2 / 2 * point**2)

    def newton_step(self, point):
        """With an L1 penalty, a step within the orthant that descent leads into."""
        proba = special.softmax(self.scores(point), axis=1)
        rest = proba @ (1 - np.eye(proba.shape[1]))
        residuals = np.where(self.truth, -rest, proba)[:, -self.k :]
        proba, rest = proba[:, -self.k :], rest[:, -self.k :]
        gradient = (self.weights * residuals.T) @ self.A + self.l2 * point
        gradient += np.where(
            point == 0, np.clip(-gradient, -self.l1, self.l1), self.l1 * np.sign(point)
        )
        blocks = [
            [
                (self.A.T * (self.weights * proba[:, a] * (rest[:, a] if a == b else -proba[:, b])))
                @ self.A
                for b in range(self.k)
            ]
            for a in range(self.k)
        ]
        hessian = np.block(blocks) + np.diag(np.tile(self.l2, self.k))
        free = ((point != 0) | (gradient != 0)).ravel()
        hessian = hessian[np.ix_(free, free)]
        unit = 1 / np.sqrt(hessian.diagonal() + 1e-300)
        hessian = hessian * unit * unit[:, None] + 1e-13 * np.eye(len(unit))
        step = np.zeros(point.size)
        step[free] = unit * np.linalg.solve(hessian, unit * gradient.ravel()[free])
        return step.reshape(point.shape), np.where(point == 0, -np.sign(gradient), np.sign(point))

    def gap(self, model):
        """How far Newton's method, started at the model, lowers the objective."""
        point = self.point(model)
        first = value = self.value(point)
        for _ in range(100):
            step, signs = self.newton_step(point)
            for length in 0.25 ** np.arange(20):
                trial = point - length * step
                trial[(trial * signs < 0) & (self.l1 > 0)] = 0
                if (lower := self.value(trial)) < value * (1 - 1e-14):
                    break
            else:
                break
            point, value = trial, lower
        return first / value - 1
