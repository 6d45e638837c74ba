"""An independent solver that proves its minimum, to check fits against.

Scores and gradients are exact: the data are Python integers, and the coefficients are long
decimals. Newton's method proposes coefficients and class probabilities. By weak duality the
probabilities bound the minimum from below, however they were found, so a failed step can make the
proof fail but cannot make it wrong.
"""

import contextlib
import decimal
from itertools import combinations

import numpy as np
from scipy import linalg, optimize, sparse

ACCURACY = 1e-13  # The relative duality gap that counts as a proof.
BITS = 420  # Of fixed point: resolves a step of 1e-40 in a score, through a cell of 1e37.
DIGITS = 130  # Of decimals: the square of a cell of 1e37, with 50 to spare.
MAX_DECIMAL = 250  # The most unknowns that a decimal factorisation takes in about a second.
# The dual asks for a zero gradient in an unpenalised coefficient. What is left of it is charged
# as if the coefficient, in units of its column's typical cell, could be this large.
REACH = 1e20

decimals = np.frompyfunc(decimal.Decimal, 1, 1)
integers = np.frompyfunc(int, 1, 1)


class Unverified(Exception):
    """The reference could not prove its minimum."""


class Separated(Exception):
    """The objective has no minimum at finite coefficients."""


def fixed(values):
    return integers(np.ldexp(values, BITS))


def floats(values):
    return np.ldexp(values.astype(float), -BITS)


def log_softmax(scores):
    """Accurate for probabilities near 1 too."""
    scores = scores - scores.max(axis=1, keepdims=True)
    others = np.exp(scores)
    others[np.arange(len(scores)), scores.argmax(axis=1)] = 0
    return scores - np.log1p(others.sum(axis=1, keepdims=True))


def gram(rows):
    """rows.T @ rows in decimals, from 18-bit pieces whose float64 products do not round."""
    unit = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=0, initial=0))[1])
    rows, pieces = rows / unit, []
    for _ in range(4):
        rows = rows * 2**18
        pieces.append(np.rint(rows.astype(float)))
        rows = rows - pieces[-1]
    total = 0
    for order in range(7):
        pairs = [(pieces[i], pieces[order - i]) for i in range(4) if 0 <= order - i < 4]
        total = (total << 18) + sum((a.T @ b).astype(np.int64) for a, b in pairs).astype(object)
    unit = decimals(unit) / 2**72
    return total * unit * unit[:, None]


def eliminate(matrix):
    """L and D of L D L.T in decimals. A dependent column has a zero in D."""
    lower, pivots = np.eye(len(matrix), dtype=object), np.zeros(len(matrix), object)
    for j in range(len(matrix)):
        column = matrix[j:, j] - lower[j:, :j] @ (pivots[:j] * lower[j, :j])
        if column[0] * 10 ** (DIGITS - 20) > matrix[j, j]:
            pivots[j], lower[j:, j] = column[0], column / column[0]
    return lower, pivots


def substitute(lower, right):
    """Solve lower.T @ x = right in place."""
    for j in reversed(range(len(lower))):
        right[j] -= lower[j + 1 :, j] @ right[j + 1 :]
    return right


class Reference:
    """sum(weights * log loss) + (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2) / C, and its minimum.

    `y` holds class indices. The minimum is over the columns in the mask `columns`, while a model is
    evaluated with all its coefficients. A point has a row for each class, the first of two being
    zero, and the intercept of the centred columns comes last.
    """

    def __init__(
        self, X, y, weights, C, l1_ratio=0.0, fit_intercept=True, columns=None, max_iter=400
    ):
        X, y = X.toarray() if sparse.issparse(X) else np.asarray(X), np.asarray(y, int)
        weights, self.k, self.max_iter = np.asarray(weights, float), y.max() + 1, max_iter
        X, self.y, self.weights = X[weights > 0].astype(float), y[weights > 0], weights[weights > 0]
        self.rows, self.truth = np.arange(len(X)), self.y[:, None] == np.arange(self.k)
        self.centre = np.append(np.sort(X, axis=0)[len(X) // 2] * fit_intercept, 0)
        X = np.column_stack([X, np.ones(len(X))])
        self.shift = int(53 - np.frexp(X)[1].min(initial=0))
        ratios = np.frompyfunc(lambda digits, power: digits << power, 2, 1)
        self.exact, centre = (
            ratios(np.ldexp(digits, 53).astype(np.int64), power + self.shift - 53)
            for digits, power in map(np.frexp, (X, self.centre))
        )
        self.exact -= centre
        self.A = X.astype(np.longdouble) - self.centre
        sizes = np.abs(self.A).T.astype(float)
        self.typical = np.array([np.median(size[size > 0]) if size.any() else 1 for size in sizes])
        penalised = np.append(np.ones(X.shape[1] - 1), 0)
        self.l1, self.l2 = penalised * l1_ratio / C, penalised * (1 - l1_ratio) / C
        self.kept = np.append(penalised[:-1] > 0 if columns is None else columns, fit_intercept)
        self.movable = np.tile(self.kept, (self.k, 1))
        self.movable[0] &= (self.k > 2) & (self.l1 + self.l2 > 0)
        self.first = int(self.k == 2)
        self.lowest, self.bound = np.inf, -np.inf

    def objective(self, model):
        """At the model's coefficients exactly as given; inf if one is not finite."""
        if not np.isfinite(np.append(model.coef_, model.intercept_)).all():
            return np.inf
        with decimal.localcontext(prec=DIGITS):
            point = self._point(model)
            return self._value(point.astype(float), floats(self._margins(point)))

    def minimum(self, start=None):
        """The least objective, proven to ACCURACY. A model to start from saves time."""
        with decimal.localcontext(prec=DIGITS), np.errstate(all="ignore"):
            starts = [decimals(np.zeros(self.movable.shape))]
            if start is not None and self.objective(start) < self.weights.sum() * np.log(self.k):
                starts.insert(0, self._point(start, self.kept))
            for point in starts:
                if not self._proven():
                    self._descend(point)
        if not self._proven():
            raise Unverified(f"The minimum is only known to lie in [{self.bound}, {self.lowest}].")
        return self.lowest

    def gap(self, model):
        """objective / minimum - 1. Raises Unverified or Separated rather than guess."""
        return self.objective(model) / self.minimum(model) - 1

    def least_gap(self, model):
        """A lower bound on the gap, from the lowest objective found, proven or not."""
        with contextlib.suppress(Unverified, Separated, ArithmeticError, ValueError):
            self.minimum(model)
        value = self.objective(model)
        return value / max(self.lowest, 1e-300) - 1 if value > self.lowest else 0.0

    def _proven(self):
        return abs(self.bound / self.lowest - 1) <= ACCURACY

    def _point(self, model, kept=True):
        point = np.zeros(self.movable.shape)
        point[self.first :, :-1], point[self.first :, -1] = model.coef_, model.intercept_
        point = decimals(point * kept)
        point[:, -1] += point @ decimals(self.centre)
        return point

    def _margins(self, point):
        """Each class's score less that of the row's own class, in fixed point."""
        scores = np.zeros(self.truth.shape, object)
        used = (point != 0).any(axis=0)
        point = integers(point[self.first :, used] * 2**BITS)
        scores[:, self.first :] = self.exact[:, used] @ point.T >> self.shift
        return scores - scores[self.rows, self.y, None]

    def _value(self, point, margins):
        losses = -self.weights * log_softmax(margins)[self.truth]
        return losses.sum() + np.sum(self.l1 * np.abs(point) + self.l2 / 2 * point**2)

    def _gradient(self, mass):
        """Of the loss, if `mass` were the weights times the probabilities."""
        residuals = mass.copy()
        residuals[self.truth] -= mass.sum(axis=1)
        gradient = np.zeros(self.movable.shape, object)
        gradient[self.first :] = residuals.T[self.first :] @ self.exact
        return decimals(gradient) / 2 ** (BITS + self.shift)

    def _dual(self, mass, gradient):
        """A lower bound on the minimum: the entropy, less the penalty's conjugate."""
        if (mass < 0).any():
            return -np.inf
        mass = floats(mass)
        entropy = -np.sum(mass * log_softmax(np.log(mass)), where=mass > 0)
        excess = np.maximum((abs(gradient) - decimals(self.l1)).astype(float), 0) * self.kept
        reach = np.where(self.l1 > 0, self.lowest / self.l1, REACH / self.typical)
        return entropy - np.where(self.l2 > 0, excess**2 / self.l2 / 2, excess * reach).sum()

    def _hessian(self, pair_gram):
        hessian = np.zeros(self.movable.shape * 2, object)
        for a, b in combinations(range(self.k), 2):
            block = pair_gram(a, b)
            for i, j, sign in (a, a, 1), (b, b, 1), (a, b, -1), (b, a, -1):
                hessian[i, :, j] += sign * block
        return hessian.reshape(self.movable.size, -1)

    def _solver(self, proba, ridge, free):
        """solve(subset of free, right side) for the Hessian: by QR if that is accurate enough."""
        classes, columns = np.nonzero(free)
        root = -proba[:, None, :] + np.zeros((self.k, 1))
        root[:, range(self.k), range(self.k)] = proba @ (1 - np.eye(self.k))
        root *= np.sqrt(self.weights[:, None] * proba)[:, :, None]
        root = root[:, :, classes] * self.A.astype(float)[:, None, columns]
        root = np.vstack([*root.swapaxes(0, 1), np.diag(np.sqrt(ridge[columns]))])
        unit = np.linalg.norm(root, axis=0)
        unit[unit == 0] = 1
        upper = np.linalg.qr(root / unit, "r")
        rough = len(unit) > MAX_DECIMAL or not free.any() or linalg.lapack.dtrcon(upper)[0] > 1e-12
        if not rough:
            scale = np.sqrt(self.weights[:, None, None] * proba[:, :, None] * proba[:, None])
            hessian = self._hessian(lambda a, b: gram(self.A * scale[:, a, b, None]))
            hessian = hessian[np.ix_(free.ravel(), free.ravel())]
            hessian += np.diag(decimals(ridge[columns]) + hessian.diagonal() * decimals(1e-100))
        factors = {}

        def solve(subset, right):
            at, key = subset[free], subset.tobytes()
            if rough:
                if key not in factors:
                    padded = np.vstack([upper[:, at], 1e-16 * np.eye(at.sum())])
                    factors[key] = np.linalg.qr(padded, "r"), False
                right = right.astype(float) / unit[at]
                return decimals(linalg.cho_solve(factors[key], right) / unit[at])
            if key not in factors:
                factors[key] = eliminate(hessian[np.ix_(at, at)])
            lower, pivots = factors[key]
            right = substitute(lower.T[::-1, ::-1], right[::-1])[::-1]
            return substitute(lower, right * (pivots != 0) / np.where(pivots != 0, pivots, 1))

        return solve

    def _step(self, solve, free, point, slope, signs):
        """Newton's step, bent so that a coefficient under L1 stops where it reaches zero."""
        free, end, right = free.copy(), point.copy(), -slope
        while free.any():
            step = np.zeros_like(point)
            step[free] = solve(free, right[free])
            crossing = ((end + step) * signs < 0) & (self.l1 > 0)
            if not crossing.any():
                return end + step - point
            lengths = -end[crossing] / step[crossing]
            length = lengths.min()
            end, right = end + length * step, right * (1 - length)
            crossing[crossing] = lengths == length
            end[crossing], free[crossing] = decimal.Decimal(0), False
        return end - point

    def _descend(self, point):
        """Damped Newton steps, then refinement of the last linear model until the dual meets it.

        Probabilities too faint to change the objective leave the model, since through a huge cell
        their curvature would hide all else. One that blocks a step is held, as a constraint is in
        an active-set method, until its multiplier turns negative.
        """
        l1, l2, weights = decimals(self.l1), decimals(self.l2), self.weights[:, None]
        unpenalised = not (self.l1 + self.l2).any()
        margins, held, stale = self._margins(point), np.zeros_like(self.truth), True
        for _ in range(self.max_iter):
            near, scores = point.astype(float), floats(margins)
            value, logs = self._value(near, scores), log_softmax(scores)
            self.lowest = min(self.lowest, value)
            if unpenalised and (scores[~self.truth] < 0).all():
                raise Separated("The columns separate all the rows.")
            if stale:
                floor = np.minimum(ACCURACY / 10 * value / logs.size / weights, 1e-4)
                faint, top = logs < np.log(floor) + 2 * held, (self.rows, logs.argmax(axis=1))
                held &= faint
                proba = np.where(faint, held * floor, np.exp(logs))
                mass, factored = fixed(weights * proba * ~faint), None
                mass[top] += fixed(self.weights) - mass.sum(axis=1)
            gradient = self._gradient(mass)
            self.bound = max(self.bound, self._dual(mass, gradient))
            if self._proven():
                if unpenalised:
                    # A mass that refinement has all but cancelled may truly be zero.
                    support = ~faint & (floats(mass) > weights * proba / 1_000)
                    self._check_finite(support | self.truth)
                return

            slope = gradient + l2 * point
            signs = np.sign(np.where(point == 0, -slope, point))
            entering = np.where(self.movable & (point == 0), abs(slope) - l1, 0).astype(float)
            entering /= self.typical
            cut = np.sort(entering, axis=None)[-10 - np.count_nonzero(near) // 4 :][0]
            free = self.movable & ((point != 0) | (l1 == 0) | (entering > 0) & (entering >= cut))
            slope += l1 * signs
            if factored is None or (free & ~factored).any():
                # Under L1, a slight ridge sends a flat direction to the nearest zero.
                slight = 1e-11 * self.l1 / (np.abs(near).max(axis=0) + 1 / self.typical)
                ridge = np.where(self.l2 > 0, self.l2, slight)
                solve, factored = self._solver(proba, ridge, free), free
            step = self._step(solve, free, point, slope, signs)
            descent, change = -float(np.sum(slope * step)), self._margins(step)
            rise = floats(change - change[top][:, None])
            rise -= np.sum(proba * rise, axis=1, keepdims=True)

            # No further than where one probability's slope would cancel the whole descent.
            level = np.log(np.exp(logs) * ~faint + abs(descent) / weights / rise)
            level = np.where(faint, np.maximum(level, np.log(floor) + 1 + 2 * held), level)
            steep = (rise > np.where(faint, 1, 30)) & (level < 0)
            walls = np.where(steep, (level - logs) / rise, np.inf)
            wall = np.unravel_index(walls.argmin(), walls.shape)
            length = min(1.0, walls[wall] * (1 - 1e-14))
            blocked = length < 1 and faint[wall] and not held[wall]
            if blocked and descent / weights[wall[0], 0] / rise[wall] < floor[wall[0], 0]:
                length = max(0.0, min(length * (1 - 1e-14), length - 2 / rise[wall]))
            held[wall] |= blocked
            stale = length < 1 or descent > ACCURACY / 100 * value or (rise[~faint] < -0.3).any()
            if stale:
                length = self._search(near, scores, step.astype(float), floats(change), length)
                step, change = step * decimals(length), change * fixed(length) >> BITS
            else:
                more = fixed(weights * proba * rise)
                more[top] -= more.sum(axis=1)
                mass = mass + more
                # A multiplier's sign means something only once it has settled.
                released = held & (mass < 0) & (abs(more) * 4 < abs(mass))
                held &= ~released
                stale = released.any() or (mass[~faint] < 0).any()
                stale = stale or (faint & ~held & (logs + rise > np.log(floor) + 1)).any()
            margins = margins + change
            point = np.where(abs(point + step) * 10**120 < abs(point), point * 0, point + step)

    def _search(self, point, scores, step, change, length):
        """Halve a step that raises the objective; double a full one while that clearly pays."""

        def value(length):
            return self._value(point + length * step, scores + length * change)

        allowed, best = value(0) * (1 + 2e-15), value(length)
        while not best <= allowed and length > 1e-60:
            length /= 2
            best = value(length)
        while 1 <= length < 64 and (further := value(2 * length)) < best * (1 - 1e-15):
            length, best = 2 * length, further
        return length

    def _check_finite(self, support):
        """Raise if a direction moves no score that the dual supports, and only helps the others."""
        if support.all():
            return

        def pair_gram(a, b):
            rows = self.exact[support[:, a] & support[:, b]]
            return decimals(rows.T @ rows)

        free = self.movable.ravel()
        lower, pivots = eliminate(self._hessian(pair_gram)[np.ix_(free, free)])
        moves = []
        for j in np.flatnonzero(pivots == 0):
            direction = decimals(np.zeros(self.movable.shape))
            direction[self.movable] = substitute(lower, np.eye(len(lower), dtype=object)[j])
            direction /= abs(direction * decimals(self.typical)).max()
            moves.append(floats(self._margins(direction)[~support]))
        moves = np.where(np.abs(moves) > 1e-50, moves, 0).T
        if moves.any():
            moves = moves[moves.any(axis=1)]
            moves /= np.abs(moves).max(axis=1, keepdims=True)
            program = optimize.linprog(moves.sum(axis=0), moves, 0 * moves[:, 0], bounds=(-1, 1))
            if not program.success or program.fun < -1e-6:
                self.bound = -np.inf
                if program.success:
                    raise Separated("The columns separate some of the rows.")
