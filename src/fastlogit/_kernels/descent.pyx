"""The one descent loop: preconditioned L-BFGS or proximal Newton steps, and a line search.

It touches no rows and never judges convergence. `Descent.run` yields what it needs next, and
whoever drives it supplies that before asking again.
"""
cimport numpy as cnp
from libc.math cimport INFINITY, fabs, isfinite, log

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.penalty cimport Penalty
from fastlogit._kernels.vectors cimport add, dot

cnp.import_array()

cpdef enum Need:
    EVALUATION  # set `there` to the evaluation of `trial`
    MODEL  # call `use` with a model of the objective around `here`
    PROOF  # little is left to gain: the time to try for a proof
    HELP  # steps gain nothing. Unless something is changed, the loop should be left

# The weak Wolfe conditions, with the usual constants (Nocedal and Wright, section 3.1).
cdef double SUFFICIENT = 1e-4, FLATTER = 0.9
# A Newton step on a vanishing curvature leaves 1/e of the slope and of the gain; elsewhere, near
# the optimum, it leaves almost none.
cdef double SLOW = 0.3
cdef double STRETCH = 8  # the longest such step: longer ones leave too little curvature to factor
cdef double NARROW = 0.01  # of the predicted gain: what may be left within a bracket
cdef double SETTLED = 1e-3  # a relative fall of the objective that hardly changes the Hessian
cdef double BLOCKED = 0.01, OVERSHOT = 0.25  # of a step
cdef double FAR = 5e-6  # a relative gain below which no step is wild
cdef int MAX_TRIALS = 80, MAX_IDLE = 3, MIN_AGE = 6, MAX_BLOCKED = 6


cdef class Evaluation:
    """The objective at theta. `gradient` is the smooth part's: all but L1 and the bounds.

    It is given the loss's gradient, and changes that in place. `noise` is the share of the value
    that may be rounding, and `grain` what rounding theta itself may do to it.
    """
    cdef readonly cnp.ndarray theta, gradient
    cdef readonly double loss, value, noise
    cdef public double grain
    cdef public object position, curvature, extended  # the rest of its pass, for models and proofs

    def __init__(self, cnp.ndarray theta not None, double loss, cnp.ndarray gradient not None,
                 Penalty penalty not None, double noise):
        penalty.add_ridge(gradient, 1, theta)
        self.theta, self.gradient = theta, gradient
        self.loss, self.value, self.noise = loss, loss + penalty.value(theta), noise


cdef struct Trial:
    double t, change, slope


cdef double between(Trial short, Trial far, double noise) noexcept:
    cdef double width = far.t - short.t, turn = far.slope - short.slope
    if not (isfinite(far.change + turn) and turn > 0):
        return short.t + width * (0.5 if short.t else 1e-3)
    # Where the two tangents cross: halfway for a parabola, and elsewhere at the sharp bend that
    # a row with huge values makes as it changes sides.
    cdef double bend = (far.slope - (far.change - short.change) / width) / turn
    if fabs(bend - 0.5) < 0.15 or turn * width < 100 * noise or not 0 < bend < 1:
        return short.t + width * min(max(-short.slope / turn, 0.1), 0.9)
    return short.t + width * bend


cdef class LineSearch:
    """Seeks a point theta - t * step that is low enough and far enough.

    Near the optimum, changes in value are lost in rounding long before slopes are. A convex
    function has gone down if it has not yet turned up by much, so there the slope decides.
    """
    cdef Evaluation start, best
    cdef Penalty penalty
    cdef cnp.ndarray step, means
    cdef Trial short, far
    cdef double t, slope, width
    cdef bint eager, stretching

    def __init__(self, Evaluation start, step, double slope, Penalty penalty, bint eager):
        self.start, self.step, self.slope, self.penalty = start, step, slope, penalty
        self.short, self.far = Trial(0, 0, slope), Trial(INFINITY, 0, 0)
        self.t = min(1, 4 * start.value / fabs(slope))  # the objective cannot fall below 0
        self.eager, self.width = eager, INFINITY

    cdef cnp.ndarray trial(self):
        theta = cnp.PyArray_NewCopy(self.start.theta, cnp.NPY_CORDER)
        add(theta, -self.t, self.step)
        if self.means is not None:  # the intercepts make up for the rounding of the coefficients
            errors = theta - self.start.theta + self.t * self.step
            theta[len(theta) - 1] -= (self.means * errors[:len(theta) - 1]).sum(axis=0)
        self.penalty.clip(theta)
        return theta

    cdef bint goes_on(self, Evaluation there) except -1:
        """Take the evaluation of the trial. `best` is the answer so far, or None."""
        cdef double t = self.t, grain = self.start.grain
        cdef double noise = self.start.noise * self.start.value + grain
        cdef Trial trial = Trial(
            t, there.value - self.start.value,
            self.penalty.l1_slope(there.theta, self.step) - dot(there.gradient, self.step))
        cdef bint fell = trial.change <= SUFFICIENT * t * self.slope and -t * self.slope > noise
        if self.stretching and not (trial.slope <= 0 and trial.change <= noise):
            return False
        if not (fell or (trial.change <= noise and trial.slope <= grain - 0.8 * self.slope)):
            self.far = trial
        else:
            self.short, self.best = trial, there
            if trial.slope >= FLATTER * self.slope - grain:
                self.stretching |= self.eager and trial.slope < SLOW * self.slope
                if not (self.stretching and t < STRETCH and self.far.t == INFINITY):
                    return False
        if self.far.t < INFINITY:
            # A loss that grows exponentially would move one end by very little, time after time.
            left, self.width = self.width, self.far.t - self.short.t
            self.t = between(self.short, self.far, noise)
            if self.width > 0.9 * left:
                self.t = self.short.t + self.width / 2
            # Rounding theta makes the slope jump, so a bracket may close with no flat point in it.
            # A bend at a tiny t is real, and the curvature that it hides is worth finding.
            left = fabs(self.far.slope - self.short.slope) * self.width
            if left < -NARROW * self.slope and self.far.t > BLOCKED and self.best is not None:
                return False
        elif t < 100:
            self.t = min((2 if self.stretching else 4) * t,
                         self.penalty.longest(self.start.theta, self.step))
        return self.short.t < self.t < self.far.t


cdef class Descent:
    """Steps from `here`, by a model whose `minimise(gradient, theta)` gives a step to subtract.

    `gain` is what the next step should take off the objective. A proof is asked for once that is
    below the share `aim` of it, or below `enough` and no longer falling quickly.
    """
    cdef readonly Evaluation here
    cdef readonly cnp.ndarray trial, step
    cdef readonly list values
    cdef readonly double gain, last_gain
    cdef readonly bint slow  # the last gain fell little, though the objective has all but settled
    cdef readonly bint settled  # a model is due for its slow steps, not because the point has moved
    cdef readonly bint overshot  # a Newton step near the optimum was several times too long
    cdef readonly fl_int n_blocked  # steps of late that a bend, unseen by the model, cut short
    cdef readonly fl_int age  # of the model, in steps
    cdef public Evaluation there
    cdef public cnp.ndarray means  # of the columns, if their offsets may magnify rounding
    cdef public object temper  # may give a safer form of a step, while the optimum is far
    cdef public double aim, enough
    cdef Penalty penalty
    cdef object model
    cdef list pairs
    cdef double price, model_value, first_gain, least_gain
    cdef fl_int lifetime, memory, max_iter, n_idle
    cdef bint newton, renewable, proposed

    def __init__(self, Evaluation here not None, Penalty penalty not None, fl_int max_iter):
        self.here, self.penalty, self.max_iter = here, penalty, max_iter
        self.values, self.pairs = [], []
        self.gain = self.last_gain = self.least_gain = INFINITY

    def use(self, model, double price, fl_int lifetime, fl_int memory, bint newton,
            bint renewable):
        """Take a model that cost `price` steps, for at most `lifetime` of them.

        L-BFGS corrects it by `memory` past steps. A `newton` model gives a step its length. One
        that is `renewable` would be better for more rows.
        """
        self.model, self.price, self.lifetime = model, price, lifetime
        self.memory, self.newton, self.renewable = memory, newton, renewable
        self.model_value, self.age, self.proposed = self.here.value, 0, False

    def forget(self):
        """Drop the past steps, which a new model makes stale."""
        self.pairs.clear()

    def restart(self, Evaluation here not None, bint keep_model=False):
        """Go on from another evaluation of the same point."""
        self.here, self.least_gain, self.n_idle, self.proposed = here, INFINITY, 0, False
        if not keep_model:
            self.model = None

    def run(self):
        """Yield needs, until `max_iter` steps have been taken."""
        cdef LineSearch search
        cdef bint asked = False
        while True:
            if self.is_due():
                yield Need.MODEL
            self.propose()
            if self.temper is not None and self.gain > FAR * self.here.value:
                self.try_tempering()
            if not self.age:
                self.first_gain = self.gain
            self.slow = SLOW * self.last_gain < self.gain < SETTLED * self.here.value
            if not asked and (self.gain <= self.aim * self.here.value
                              or SLOW * self.last_gain < self.gain <= self.enough):
                asked = True
                yield Need.PROOF
                if not self.proposed:
                    continue
            if len(self.values) >= self.max_iter:
                return
            search = LineSearch(self.here, self.step, -2 * self.gain, self.penalty,
                                self.newton and self.age == 0 and self.slow)
            search.means = self.means
            for _ in range(MAX_TRIALS if self.gain > 0 else 0):
                self.trial = search.trial()
                yield Need.EVALUATION
                if not search.goes_on(self.there):
                    break
            self.overshot = self.newton and search.short.t < OVERSHOT and (
                search.short.change > -SETTLED * self.here.value)
            if search.best is not None:
                asked = False
                self.advance(search.best)
            blocked = search.short.t < BLOCKED and self.gain > self.here.noise * self.here.value
            if blocked:
                self.n_blocked = min(self.n_blocked + 1, MAX_BLOCKED)
            else:
                self.n_blocked //= 2
            if search.best is None or self.n_idle >= MAX_IDLE:
                yield Need.HELP

    cdef bint is_due(self) except -1:
        """A model is renewed once its steps have cost as much as it did, if the objective has moved
        since, and later if it has not. The end may be too near to repay a new one."""
        self.settled = False
        if self.model is None or self.age >= self.lifetime or (self.newton and self.n_blocked):
            return True
        cdef double moved = (self.model_value - self.here.value) / self.here.value
        cdef double fall = log(self.first_gain / self.gain) / max(1, self.age - 1)
        cdef bint repaid = not log(self.gain / (self.aim * self.here.value / 100)) < (
            3 * self.price * fall)
        if moved >= SETTLED and self.age >= self.price * (1 if moved > 10 * SETTLED else 2):
            return repaid
        if self.renewable and self.age >= max(2 * self.price, 1 if self.slow else MIN_AGE):
            self.settled = repaid or self.age > 8 * max(self.price, 1)
        return self.settled

    cdef propose(self):
        """The two loops of L-BFGS (Nocedal and Wright, algorithm 7.4) around the model's step."""
        cdef list pairs = self.pairs, shares = []
        cdef cnp.ndarray theta = self.here.theta, gradient = self.here.gradient
        cdef double product
        cdef fl_int i, n
        del pairs[:max(0, len(pairs) - self.memory)]
        n, self.proposed = len(pairs), True
        if not n:
            self.step = self.model.minimise(gradient, theta)
            self.gain = (dot(self.step, gradient) + self.penalty.l1_fall(theta, self.step)) / 2
            return
        # Each update of `step` also makes the dot product that the next one needs.
        step = cnp.PyArray_NewCopy(gradient, cnp.NPY_CORDER)
        product = dot(step, pairs[n - 1][0])
        for i in reversed(range(n)):
            shares.append(product / pairs[i][2])
            product = add(step, -product / pairs[i][2], pairs[i][1], pairs[i - 1][0] if i else None)
        step = self.model.minimise(step, theta)
        if not self.newton:
            _, change, along = pairs[n - 1]
            step *= along / dot(change, self.model.minimise(change, theta))
        product = dot(step, pairs[0][1])
        for i in range(n):
            product = add(step, shares.pop() - product / pairs[i][2], pairs[i][0],
                          pairs[i + 1][1] if i + 1 < n else gradient)
        self.step, self.gain = step, product / 2

    cdef try_tempering(self):
        step = self.temper(self.step)
        cdef double gain = dot(step, self.here.gradient) / 2
        if gain > self.gain / 10:
            self.step, self.gain = step, gain

    cdef advance(self, Evaluation there):
        cdef Evaluation here = self.here
        cdef double along
        if self.memory:
            moved, change = there.theta - here.theta, there.gradient - here.gradient
            along = dot(moved, change)
            if along > 0:
                self.pairs.append((moved, change, along))
        fell = there.value < here.value * (1 - here.noise / 100) - here.grain
        if fell or self.gain < self.least_gain / 2:
            self.n_idle, self.least_gain = 0, self.gain
        else:
            self.n_idle += 1
        self.here, self.last_gain, self.age = there, self.gain, self.age + 1
        self.values.append(there.value)
