"""The minimum of a quadratic model plus a penalty with kinks, from the columns of some rows.

Coordinate descent finds which coefficients sit at kinks, and needs no Hessian. Where it converges
slowly, conjugate gradients on the other coefficients take over (More and Toraldo, 1991).
"""
from math import gcd

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, int64_t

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
from fastlogit._kernels.runtime cimport add_parts, boundary, chunks_for, reals, run
from fastlogit._kernels.vectors cimport add, dot

cdef enum:
    SWEEPS = 32  # that coordinate descent gets before conjugate gradients: most models need fewer
    RETURN = 3  # and between two runs of those
    REACH = 3
    GLIMPSE = 32  # values of a column that show their typical size

cdef struct Column:
    fl_int n
    const int32_t *rows
    const double *values


cdef inline double dot_column(Column column, const double *vector) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).add_and_dot(<double *>vector, 0, NULL, column.values, column.n)
    for i in range(0, column.n - 3, 4):
        a += column.values[i] * vector[column.rows[i]]
        b += column.values[i + 1] * vector[column.rows[i + 1]]
        c += column.values[i + 2] * vector[column.rows[i + 2]]
        d += column.values[i + 3] * vector[column.rows[i + 3]]
    for i in range(column.n // 4 * 4, column.n):
        a += column.values[i] * vector[column.rows[i]]
    return (a + b) + (c + d)


cdef inline double dot_column_with(Column column, const double *first,
                                   const double *second) noexcept nogil:
    cdef double total = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).sum_product(column.values, first, second, column.n)
    for i in range(column.n):
        total += column.values[i] * first[column.rows[i]] * second[column.rows[i]]
    return total


cdef inline void add_column(Column column, double factor, const double *scales,
                            double *vector) noexcept nogil:
    cdef fl_int i
    if column.rows == NULL and scales == NULL:
        reals(False).add_and_dot(vector, factor, column.values, NULL, column.n)
    elif column.rows == NULL:
        reals(False).add_product(vector, factor, column.values, scales, column.n)
    elif scales == NULL:
        for i in range(column.n):
            vector[column.rows[i]] += factor * column.values[i]
    else:
        for i in range(column.n):
            vector[column.rows[i]] += factor * column.values[i] * scales[column.rows[i]]


cdef double column_curvature(Column column, const double *curvatures) noexcept nogil:
    cdef double total = 0
    cdef fl_int i
    if column.rows == NULL:
        return reals(False).sum_product(column.values, curvatures, column.values, column.n)
    for i in range(column.n):
        total += column.values[i] * curvatures[column.rows[i]] * column.values[i]
    return total


cdef struct Job:
    void *model
    const int64_t *face
    const double *move
    double *lines
    double *out
    fl_int size, n_chunks


@cython.final
cdef class ColumnModel:
    """The Hessian X' H X on some gathered columns and an intercept: see data/gathered.py.

    For class c, H takes a change u of the rows' scores to weights[c] * (u[c] - mix), where
    mix = sum(proba * u). A binary model has no mix. Columns that most rows store are kept as dense
    lines, less their means, which are in `centre`.
    """
    cdef readonly object centre
    cdef fl_int n, m, k, n_values  # the last is of the face that conjugate gradients work on
    cdef const double[:, ::1] weights, proba, curvatures, gradient
    cdef const double[::1] ones, values
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] rows
    cdef int64_t[::1] line
    cdef double[:, ::1] full, diagonal, x, step, response
    cdef double[::1] mix, ridges, allowed
    cdef Penalty penalty
    cdef fl_int budget  # of sweeps and products
    cdef bint fit_intercept, within  # whether the last sweep met no slope beyond what is allowed

    def __init__(self, values, rows, starts, weights not None, Penalty penalty not None,
                 bint fit_intercept):
        cdef fl_int n_full = 0, i, j
        (self.k, self.n), self.m = weights.shape, len(values if rows is None else starts[1:])
        self.penalty, self.fit_intercept, self.ones = penalty, fit_intercept, np.ones(self.n)
        self.weights = self.curvatures = weights
        if self.k > 1:
            self.proba = weights / (weights.sum(axis=0) + 1e-300)
            self.curvatures = weights * np.subtract(1, self.proba)
        self.diagonal, self.line = np.zeros((self.m + 1, self.k)), np.arange(self.m, dtype=np.int64)
        if rows is None:
            self.full = values
        else:
            self.values, self.rows, self.starts = values, rows, starts
            for j in range(self.m):
                self.line[j] = n_full if 2 * (self.starts[j + 1] - self.starts[j]) > self.n else -1
                n_full += self.line[j] >= 0
            self.full = np.zeros((n_full, self.n))
            for j in range(self.m):
                for i in range(self.starts[j], self.starts[j + 1] if self.line[j] >= 0 else 0):
                    self.full[self.line[j], self.rows[i]] += self.values[i]
        if self.full.shape[1] != self.n:
            raise ValueError(f"Expected lines of {self.n} values.")
        self.centre = np.zeros((self.m, 1))
        if fit_intercept and self.n:
            self.centre_lines(weights[0] if self.k == 1 else np.sum(self.curvatures, axis=0))

    cdef centre_lines(self, const double[::1] pooled):
        cdef double[:, ::1] centre = self.centre
        cdef double total = dot_column(self.column(self.m), &pooled[0]) + 1e-300
        cdef fl_int j
        for j in range(self.m):
            if self.line[j] >= 0:
                centre[j, 0] = dot_column(self.column(j), &pooled[0]) / total
                reals(False).add_and_dot(&self.full[self.line[j], 0], -centre[j, 0], &self.ones[0],
                                         NULL, self.n)

    cdef damp(self, const double[::1] sizes):
        """A rare column whose rows are all near certainty has almost no curvature, and its Newton
        step would be wild. Damping holds a score's change to about REACH, and vanishes at the
        optimum. `sizes` stand in for the values of columns that the rows do not show."""
        cdef double[::1] steepness = np.zeros(self.m + 1)
        cdef double first, second, part, median
        cdef fl_int i, j, c
        cdef Column column
        for j in range(self.m + 1):
            for c in range(self.k):
                steepness[j] = max(steepness[j], violation(
                    self.penalty.term(j, self.m), self.x[j, c], self.gradient[j, c]))
        median = np.partition(steepness.base, self.m // 2)[self.m // 2]
        for j in range(self.m + 1):
            column, first, second = self.column(j), 0, 0
            for i in range(0, column.n, 1 + column.n // GLIMPSE):
                for c in range(self.k):
                    part = self.curvatures[c, column.rows[i] if column.rows else i]
                    first += part * fabs(column.values[i])
                    second += part * column.values[i] * column.values[i]
            steepness[j] += min(median, self.penalty.term(j, self.m).l1)
            part = second / first if first else sizes[j] if j < self.m else 1
            self.ridges[j] += steepness[j] * part / REACH

    cdef prepare(self, double tol, double value):
        """A slope that is off by what is `allowed` adds about tol / 2 to a certificate, in all."""
        cdef const double[:, ::1] centre = self.centre
        cdef fl_int j
        cdef Term term
        self.ridges, self.allowed = np.zeros(self.m + 1), np.full(self.m + 1, tol * value)
        for j in range(self.m):
            term = self.penalty.term(j, self.m)
            self.ridges[j] = term.l2
            self.allowed[j] = max(tol / 3 * term.l1, sqrt(tol * value * term.l2 / self.m / self.k))
            self.allowed[self.m] = min(self.allowed[self.m],
                                       self.allowed[j] / (1 + fabs(centre[j, 0])))

    def minimise(self, gradient, start, double tol, double value, double accuracy,
                 fl_int max_sweeps, sizes):
        """The step to subtract from `start`. With an `accuracy`, it is a damped one.

        It stops when the trend says that under the share `accuracy` of the gain is left, or when
        the slopes are right for a proof of `tol`, on an objective of this `value`.
        """
        cdef double gain, last_gain = 0, total = 0
        cdef fl_int turn = 0, patience = SWEEPS if accuracy else RETURN
        cdef bint everything = True, settled
        if not gradient.shape == start.shape == (len(sizes) + 1, self.k):
            raise ValueError(f"Expected arrays of shape {(len(sizes) + 1, self.k)}.")
        if self.penalty.count(start) != self.m:
            raise ValueError(f"Expected {self.m} columns.")
        self.gradient, self.budget = gradient, max_sweeps
        self.x, self.step = np.array(start), np.zeros((self.m + 1, self.k))
        self.prepare(tol, value)
        if accuracy:
            self.damp(sizes)
        self.response, self.mix = np.zeros((self.k, self.n)), np.zeros(self.n)
        # Neighbours are often correlated, and a sweep that takes them in turn converges slowly.
        cdef int64_t[::1] columns = np.empty(self.m + self.fit_intercept, np.int64)
        cdef fl_int size = columns.shape[0], stride = <fl_int>(0.618 * size) + 1, i
        while gcd(stride, size) > 1 and size:
            stride += 1
        for i in range(size):
            columns[i] = i * stride % size
        while self.budget > 0:
            turn, self.budget = turn + 1, self.budget - 1
            # Going half as far again as each minimum speeds up the slow tail.
            gain = self.sweep(columns, everything, 1.5 if turn > RETURN else 1)
            PyErr_CheckSignals()
            total += gain
            settled = self.within or (
                gain < last_gain and gain * gain / (last_gain - gain) <= accuracy * total)
            if settled and everything:
                break
            everything, last_gain = settled or turn % 4 == 0, gain
            if turn >= patience and not settled:
                total += self.solve_face(accuracy * total)
                turn, patience, last_gain, everything = 0, RETURN, 0, True
        return self.penalty.settle(start, self.x.base, self.step.base)

    cdef inline Column column(self, fl_int j) noexcept nogil:
        if j == self.m:
            return Column(self.n, NULL, &self.ones[0])
        if self.line[j] >= 0:
            return Column(self.n, NULL, &self.full[self.line[j], 0])
        return Column(self.starts[j + 1] - self.starts[j], &self.rows[self.starts[j]],
                      &self.values[self.starts[j]])

    cdef inline double slope(self, Column column, fl_int j, fl_int c) noexcept nogil:
        cdef double slope = self.gradient[j, c] - self.ridges[j] * self.step[j, c]
        slope += dot_column(column, &self.response[c, 0])
        if self.k > 1:
            slope -= dot_column_with(column, &self.weights[c, 0], &self.mix[0])
        return slope

    cdef inline double curvature(self, Column column, fl_int j, fl_int c) noexcept nogil:
        if self.diagonal[j, c] == 0:
            self.diagonal[j, c] = 1e-280 + column_curvature(column, &self.curvatures[c, 0])
        return self.diagonal[j, c] + self.ridges[j]

    cdef double sweep(self, const int64_t[::1] order, bint everything, double stretch) noexcept:
        """Returns the sum of each coefficient's curvature times its squared change."""
        cdef double slope, curvature, change, steepness, gain = 0
        cdef fl_int i, j, c
        cdef Column column
        cdef Term term
        self.within = True
        with nogil:
            for i in range(order.shape[0]):
                j = order[i]
                column, term = self.column(j), self.penalty.term(j, self.m)
                for c in range(self.k):
                    if not everything and at_kink(term, self.x[j, c]):
                        continue
                    slope = self.slope(column, j, c)
                    steepness = violation(term, self.x[j, c], slope)
                    if steepness == 0:
                        continue
                    self.within &= steepness <= self.allowed[j]
                    curvature = self.curvature(column, j, c)
                    change = best_change(term, &self.x[j, c], slope, curvature / stretch)
                    self.step[j, c] -= change
                    gain += curvature * change * change
                    add_column(column, change, &self.weights[c, 0], &self.response[c, 0])
                    if self.k > 1:
                        add_column(column, change, &self.proba[c, 0], &self.mix[0])
        return gain

    cdef scores(self, const int64_t[::1] face, const double[::1] move):
        """How the rows' scores change as the coefficients on a face move."""
        cdef double work = 24.0 * self.n_values
        cdef fl_int n_chunks = chunks_for(work, self.n_values / (16.0 * self.n * self.k + 1))
        cdef double[:, :, ::1] parts = np.zeros((n_chunks, self.k, self.n))
        cdef Job job = Job(<void *>self, &face[0], &move[0], &parts[0, 0, 0], NULL, face.shape[0],
                           n_chunks)
        run(scatter_chunk, &job, n_chunks, work, 0)
        add_parts(job.lines, n_chunks, self.k * self.n)
        return parts.base[0]

    cdef product(self, const int64_t[::1] face, const double[::1] move):
        change = self.scores(face, move)
        if self.k > 1:
            change -= np.einsum("ci,ci->i", self.proba, change)
        cdef double[:, ::1] response = change * self.weights
        cdef double[::1] out = np.empty(face.shape[0])
        cdef double work = 24.0 * self.n_values
        cdef Job job = Job(<void *>self, &face[0], &move[0], &response[0, 0], &out[0],
                           face.shape[0], chunks_for(work, 16))
        run(gather_chunk, &job, job.n_chunks, work, 0)
        return out.base

    cdef double solve_face(self, double enough) except -1:
        """Move the coefficients that are off their kinks, and return about twice the gain.

        One that meets a kink stays there, from which Polak and Ribiere's directions recover.
        """
        inside = self.penalty.face(self.x.base)[0][:self.m + self.fit_intercept]
        cdef const int64_t[::1] face = np.flatnonzero(inside).astype(np.int64)
        cdef fl_int size = face.shape[0], i, j, c, first
        cdef double[::1] pull, inverse, low, high, move, direction, change
        pull, inverse, low, high, move, direction = np.zeros((6, size))
        cdef double length, room, square = 0, before, turn = 0, gain, trend = 0, total = 0
        cdef bint within
        cdef Piece piece
        self.n_values = 0
        for i in range(size):
            j, c = face[i] // self.k, face[i] % self.k
            self.n_values += self.column(j).n
            piece = piece_towards(self.penalty.term(j, self.m), self.x[j, c], 0)
            low[i], high[i] = piece.lower - self.x[j, c], piece.upper - self.x[j, c]
            pull[i] = -self.slope(self.column(j), j, c) - piece.slope
            inverse[i] = 1 / self.curvature(self.column(j), j, c)
            square += pull[i] * inverse[i] * pull[i]
        while self.budget > 1 and square > 0:
            self.budget -= 1
            for i in range(size):
                direction[i] = pull[i] * inverse[i] + turn * direction[i] * (inverse[i] > 0)
            change, first = self.product(face, direction), -1
            before = dot(direction.base, change.base)
            if not before > 0:
                break
            length = dot(direction.base, pull.base) / before
            for i in range(size):
                room = (high[i] if length * direction[i] > 0 else low[i]) - move[i]
                if fabs(room) < fabs(length * direction[i]):
                    length, first = room / direction[i], i
            gain = length * (2 * dot(direction.base, pull.base) - length * before)
            if first >= 0:
                room = high[first] if length * direction[first] > 0 else low[first]
                move[first], inverse[first], direction[first] = room, 0, 0
            before, square, turn, within = square, 0, 0, True
            for i in range(size):
                move[i] += length * direction[i]
                pull[i] -= length * change[i]
                square += pull[i] * inverse[i] * pull[i]
                turn -= pull[i] * inverse[i] * length * change[i]
                within &= inverse[i] == 0 or fabs(pull[i]) <= self.allowed[face[i] // self.k] / 2
            turn, total, trend = max(0, turn / before), total + gain, 0.8 * trend + gain
            if within or 4 * (trend + square) <= enough:
                break
            PyErr_CheckSignals()
        if size:
            self.apply(face, move)
        return total

    cdef apply(self, const int64_t[::1] face, const double[::1] move):
        cdef fl_int i, j, c
        cdef Term term
        for i in range(face.shape[0]):
            j, c = face[i] // self.k, face[i] % self.k
            term = self.penalty.term(j, self.m)
            self.x[j, c] = clipped(self.x[j, c] + move[i], term.lower, term.upper)
            self.step[j, c] -= move[i]
        change = self.scores(face, move)
        add(self.response.base, 1, change * self.weights)
        if self.k > 1:
            add(self.mix.base, 1, np.einsum("ci,ci->i", self.proba, change))


cdef int scatter_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = (<ColumnModel>job.model).n, k = (<ColumnModel>job.model).k, i
    for i in range(boundary(job.size, job.n_chunks, chunk),
                   boundary(job.size, job.n_chunks, chunk + 1)):
        add_column((<ColumnModel>job.model).column(job.face[i] // k), job.move[i], NULL,
                   job.lines + (chunk * k + job.face[i] % k) * n)
    return 0


cdef int gather_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int n = (<ColumnModel>job.model).n, k = (<ColumnModel>job.model).k, i, j
    for i in range(boundary(job.size, job.n_chunks, chunk),
                   boundary(job.size, job.n_chunks, chunk + 1)):
        j = job.face[i] // k
        job.out[i] = (<ColumnModel>job.model).ridges[j] * job.move[i] + dot_column(
            (<ColumnModel>job.model).column(j), job.lines + job.face[i] % k * n)
    return 0
