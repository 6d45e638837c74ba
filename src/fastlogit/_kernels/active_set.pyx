"""The minimum of a quadratic model plus a penalty with kinks, from the model's whole Hessian.

Coordinate descent finds which coefficients sit at kinks. A direct solve on the others finishes.
"""
import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite
from libc.stdint cimport int64_t

from fastlogit._kernels.cholesky cimport Factor
from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.penalty cimport (
    Penalty,
    Piece,
    Term,
    at_kink,
    best_change,
    clipped,
    piece_towards,
    violation,
)
from fastlogit._kernels.runtime cimport reals

cdef enum:
    SWEEPS = 30  # about the cost of a direct solve on a few hundred coefficients
    MAX_SOLVES = 50  # ties can make a coefficient come and go for ever


cdef class ActiveSet:
    """`slope` is the smooth part's at x, which is the start less `step`."""
    cdef object hessian, root
    cdef double[::1] slope, x, step
    cdef Penalty penalty
    cdef fl_int d, k, size

    cdef inline Term term(self, fl_int at) noexcept nogil:
        return self.penalty.term(at // self.k, self.d)

    cdef bint sweep(self, double accuracy) except -1:
        """Returns whether a sweep has gained under the share `accuracy` of what all have."""
        cdef const double[:, ::1] hessian = self.hessian
        cdef double change, gain = 0, total = 0
        cdef fl_int j, _
        with nogil:
            for _ in range(SWEEPS):
                gain = 0
                for j in range(self.size):
                    change = best_change(self.term(j), &self.x[j], self.slope[j],
                                         max(hessian[j, j], 1e-280))
                    if change != 0:
                        reals(False).add_and_dot(&self.slope[0], change, &hessian[j, 0], NULL,
                                                 self.size)
                        self.step[j] -= change
                        gain += hessian[j, j] * change * change
                total += gain
                if gain <= accuracy * total:
                    break
        return gain <= accuracy * total

    cdef solve_face(self):
        """Move to the minimum with the present kinks. A coefficient that meets one stays there."""
        face = np.flatnonzero(self.penalty.face(self.x.base.reshape(-1, self.k))[0])
        cdef Factor factor = (
            Factor(self.hessian.take(face, 0).take(face, 1)) if self.root is None
            else Factor(self.root[:, face], False, True))
        # A root's second solve takes back the rounding of the first.
        for _ in range(1 if self.root is None else 2):
            move = self.walk(factor, face.astype(np.int64))
            self.step.base[:] -= move
            self.slope.base[:] += (
                self.hessian @ move if self.root is None else (self.root @ move) @ self.root)

    cdef walk(self, Factor factor, const int64_t[::1] face):
        cdef double[::1] pull = np.zeros(face.shape[0]), total = np.zeros(self.size), move
        cdef double share, end, edge = 0
        cdef fl_int i, j, first
        cdef Piece piece
        for i in range(face.shape[0]):
            j = face[i]
            if not at_kink(self.term(j), self.x[j]):
                pull[i] = -self.slope[j] - piece_towards(self.term(j), self.x[j], 0).slope
        while True:
            move, share, first = factor.solve(pull.base), 1, -1
            for i in range(face.shape[0]):
                j = face[i]
                if not isfinite(move[i]):  # the face is singular, so it is left to the sweeps
                    return total.base
                piece = piece_towards(self.term(j), self.x[j], 0)
                end = clipped(self.x[j] + move[i], piece.lower, piece.upper)
                if end != self.x[j] + move[i] and (end - self.x[j]) / move[i] < share:
                    share, first, edge = (end - self.x[j]) / move[i], i, end
            for i in range(face.shape[0]):
                j = face[i]
                piece = piece_towards(self.term(j), self.x[j], 0)
                end = edge if i == first else clipped(self.x[j] + share * move[i], piece.lower,
                                                      piece.upper)
                pull[i] *= 1 - share
                if move[i] != 0 and at_kink(self.term(j), end):
                    total[j], self.x[j], pull[i] = total[j] + (end - self.x[j]), end, 0
                    factor.drop(i)
                else:
                    total[j], self.x[j] = total[j] + share * move[i], end
            if first < 0:
                return total.base

    cdef double worst_violation(self, bint at_kinks) noexcept:
        """As a share of the L1 strength."""
        cdef double worst = 0
        cdef fl_int j
        cdef Term term
        for j in range(self.size):
            term = self.term(j)
            if at_kink(term, self.x[j]) or (term.l1 > 0 and not at_kinks):
                worst = max(worst, violation(term, self.x[j], self.slope[j]) / (term.l1 + 1e-300))
        return worst


def minimise(hessian, root, gradient, start, Penalty penalty not None, double roughness):
    """The step to subtract from `start`. `hessian` includes the L2 part.

    If `root` is given, it is an A with A'A the Hessian, and direct solves use it. Coordinate
    descent is enough if a sweep gains under the share `roughness`.
    """
    cdef ActiveSet solver = ActiveSet()
    solver.d, solver.k, solver.size = penalty.count(start), start.shape[1], start.size
    if hessian.shape != (start.size, start.size) or gradient.shape != start.shape:
        raise ValueError(f"The Hessian and the gradient must match {start.size} coordinates.")
    solver.hessian, solver.root, solver.penalty = hessian, root, penalty
    solver.slope, solver.x, solver.step = gradient.flatten(), start.flatten(), np.zeros(start.size)
    cdef double enough = 1e-14 + 1e-9 * min(1, solver.worst_violation(False))
    for _ in range(MAX_SOLVES):
        if solver.sweep(max(roughness, 1e-14)) and roughness:
            break
        solver.solve_face()
        PyErr_CheckSignals()
        if solver.worst_violation(True) <= enough:
            break
    return penalty.settle(start, solver.x.base, solver.step.base.reshape(start.shape))
