"""What SGD remembers between batches: column statistics, and each coefficient's accumulators.

A column has one record, so a sparse batch touches a cache line or two for each column in it:

    centre, spread, stamp, z[k], sqrt_n[k], average[k]

The intercepts have a last record of the same form. csrc/update.h explains the accumulators.
"""
import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastlogit._kernels cimport core
from fastlogit._kernels.arrays cimport Matrix, column_of, empty, raise_faults
from fastlogit._kernels.core cimport fl_column, fl_compact, fl_coordinates, fl_matrix, fl_padded
from fastlogit._kernels.panel cimport lay_out, panel_bytes, update_coef
from fastlogit._kernels.runtime cimport reals, run

from fastlogit._kernels.logits import sum_and_range
from fastlogit._kernels.moments import column_moments

cnp.import_array()

cdef extern from * nogil:
    void __builtin_prefetch(const void *address)

cdef enum:
    CENTRE, SPREAD, STAMP, HEADER  # the start of a record
cdef enum:
    WEIGHT, FIRST, SECOND, N_MOMENTS  # a column's sums, about `pivot`, which is the first row seen
cdef enum:
    SEEN_ROWS = 3, SEEN_WEIGHT, SEEN_VALUES, N_TOTALS  # `totals` begins with the Clock
cdef enum:
    READ_OUT = 512, MERGED = 4096  # columns at a time


cdef inline void load_column(const fl_coordinates *own, const double *record, double scale,
                             fl_int k, fl_int at, fl_int per_score) noexcept nogil:
    cdef fl_int c
    for c in range(k):
        own.z[at], own.sqrt_n[at] = record[HEADER + c], record[HEADER + k + c]
        own.average[at] = record[HEADER + 2 * k + c]
        own.scale[at], own.last[at] = scale, record[STAMP]
        at += per_score


cdef inline void store_column(const fl_coordinates *own, double *record, fl_int k, fl_int at,
                              fl_int per_score) noexcept nogil:
    cdef fl_int c
    for c in range(k):
        record[HEADER + c], record[HEADER + k + c] = own.z[at], own.sqrt_n[at]
        record[HEADER + 2 * k + c] = own.average[at]
        at += per_score


cdef class State:
    """SGD's state for n_cols columns and n_scores scores, from scratch or from `arrays`."""

    def __init__(self, fl_int n_cols, fl_int n_scores, arrays=None):
        self.n_cols, self.rule.n_scores = n_cols, n_scores
        self.width = (HEADER + 3 * n_scores + 7) // 8 * 8
        if n_cols >= 2**31 - 16:
            raise ValueError(f"SGD takes fewer than 2^31 columns, but X has {n_cols}.")
        shapes = (n_cols + 1, self.width), (n_cols, N_MOMENTS), (n_cols,), (N_TOTALS,)
        if arrays is not None and tuple([array.shape for array in arrays]) != shapes:
            raise ValueError("The saved state of SGD does not match the model's shape.")
        memory = np.zeros((n_cols + 1) * self.width + 8)
        start = (-<size_t>cnp.PyArray_DATA(memory)) % 64 // 8  # records begin on cache lines
        self.records = memory[start:start + (n_cols + 1) * self.width].reshape(shapes[0])
        self.moments, self.pivot, self.totals = [np.zeros(shape) for shape in shapes[1:]]
        for own, given in zip(self.arrays, arrays or ()):
            own[...] = given
        self.record_data, self.clock = <double *>self.records.data, <Clock *>self.totals.data

    @property
    def arrays(self):
        return self.records, self.moments, self.pivot, self.totals

    @property
    def n_scores(self):
        return self.rule.n_scores

    @property
    def rows_stepped(self):
        return self.clock.rows

    @property
    def rows_observed(self):
        return (<double *>self.totals.data)[SEEN_ROWS]

    @property
    def total_weight(self):
        return (<double *>self.totals.data)[SEEN_WEIGHT]

    @property
    def column_weights(self):
        """The total weight of the rows that have stored each column."""
        return self.moments[:, <int>WEIGHT]

    @property
    def standardisation(self):
        """Each column's centre and spread."""
        return self.records[:self.n_cols, CENTRE], self.records[:self.n_cols, SPREAD]

    def __reduce__(self):
        return State, (self.n_cols, self.rule.n_scores, self.arrays), (self.settings, self.loss)

    def __setstate__(self, extras):
        settings, self.loss = extras
        if settings:
            self.configure(*settings)

    def configure(self, eta0, double l1, double l2, bint fit_intercept):
        """Set the rule: constant steps of eta0, or adaptive ones if it is None."""
        cdef double *totals = <double *>self.totals.data
        self.settings, self.buckets = (eta0, l1, l2, fit_intercept), None
        self.rule.adaptive, self.rule.fit_intercept = eta0 is None, fit_intercept
        self.rule.l1, self.rule.l2 = l1, l2
        # A step of this size in every standardised column of a row moves its score by about 2.5.
        self.rule.step = eta0 if eta0 is not None else (
            2.5 / sqrt(max(1, totals[SEEN_VALUES] / max(1, totals[SEEN_ROWS]))))

    def observe(self, Matrix X not None, weights, double total_weight):
        """Add rows to the column statistics. If it raises, nothing has changed."""
        cdef double *totals = <double *>self.totals.data
        cdef double *pivot = <double *>self.pivot.data
        cdef cnp.ndarray columns = None, centre = self.pivot
        cdef fl_int n = self.n_cols, i
        cdef double n_values = X.n_values()
        cdef Matrix part = X
        if X.view.n_cols != n or X.view.n_rows == 0:
            raise ValueError(f"Expected some rows of {n} columns, but got shape {X.shape}.")
        if totals[SEEN_ROWS] == 0:
            raise_faults(reals(False).copy_rows(&X.view, 0, 1, pivot, n))
        if X.view.indptr != NULL and X.view.index == NULL and 0 < X.view.n_stored < n:
            part, columns = self.compacted(X)
            n, centre = part.view.n_cols, empty(1, part.view.n_cols, cnp.NPY_DOUBLE)
            for i in range(n):
                (<double *>centre.data)[i] = pivot[(<int32_t *>columns.data)[i]]

        stored, first, second = column_moments(part, weights, centre)
        if not (sum_and_range(second)[0] if n else 0) < 1e200:
            raise_faults(core.FL_NOT_FINITE)
        totals[SEEN_ROWS] += X.view.n_rows
        totals[SEEN_WEIGHT] += total_weight
        totals[SEEN_VALUES] += n_values
        cdef Merge job
        job.state, job.n, job.total_weight = <void *>self, n, total_weight
        job.sums[WEIGHT], job.sums[FIRST] = column_of(stored, n, 1), column_of(first, n, 1)
        job.sums[SECOND], job.columns = column_of(second, n, 1), NULL
        if columns is not None:
            job.columns = <int32_t *>columns.data
        run(merge_moments, &job, (n + MERGED - 1) // MERGED, 200.0 * n, 0)
        self.configure(*self.settings)

    cdef tuple compacted(self, Matrix X):
        """X without its empty columns, and which columns are left."""
        cdef fl_int n = X.view.n_rows, size = X.view.n_stored + 1
        cdef cnp.ndarray integers = empty(1, n + 1 + 2 * size, cnp.NPY_INT32)
        cdef cnp.ndarray values = empty(1, 9 * size + 16, cnp.NPY_DOUBLE)
        cdef int32_t *indptr = <int32_t *>integers.data + size
        cdef fl_compact out = fl_compact(indptr, indptr + n + 1, <double *>values.data,
                                         <int32_t *>integers.data, <uint64_t *>values.data + size,
                                         0, NULL)
        indptr[0] = 0
        while <fl_int>1 << out.bits < 4 * size:
            out.bits += 1
        cdef fl_int n_columns = reals(False).compact(&X.view, 0, n, &out)
        raise_faults(core.FL_BROKEN_CSR if n_columns < 0 else 0)
        cdef Matrix part = Matrix.__new__(Matrix)
        part.view = fl_matrix(values.data, core.FL_F64, n, n_columns, 0, 0, indptr, indptr + n + 1,
                              False, indptr[n], NULL, True)
        part.n_source_rows, part.buffers = n, (integers, values)
        return part, integers

    cdef void standardise(self, fl_int j) noexcept nogil:
        """Only a column that every row stores is centred: centring others would fill them in."""
        cdef double *moments = <double *>self.moments.data + j * N_MOMENTS
        cdef double *record = self.record_data + j * self.width
        cdef double shift = moments[FIRST] / moments[WEIGHT]
        cdef double mean = (<double *>self.pivot.data)[j] + shift
        cdef double variance = max(0, moments[SECOND] / moments[WEIGHT] - shift * shift)
        cdef double total_weight = (<double *>self.totals.data)[SEEN_WEIGHT]
        if self.rule.fit_intercept and moments[WEIGHT] > total_weight * (1 - 1e-9):
            record[CENTRE], record[SPREAD] = mean, sqrt(variance)
        else:
            record[CENTRE], record[SPREAD] = 0, sqrt(variance + mean * mean)

    cdef void open(self, Panel *panel) noexcept nogil:
        """Load the clock and the intercepts."""
        cdef fl_int c, k = self.rule.n_scores
        cdef double *record = self.record_data + self.n_cols * self.width + HEADER
        memset(panel.intercepts.z, 0, 6 * fl_padded(k) * sizeof(double))
        panel.clock = self.clock[0]
        for c in range(k):
            panel.intercepts.z[c], panel.intercepts.sqrt_n[c] = record[c], record[k + c]
            panel.intercepts.average[c], panel.intercepts.scale[c] = record[2 * k + c], 1

    cdef void close(self, Panel *panel) noexcept nogil:
        cdef fl_int c, k = self.rule.n_scores
        cdef double *record = self.record_data + self.n_cols * self.width + HEADER
        self.clock[0] = panel.clock
        for c in range(k):
            record[c], record[k + c] = panel.intercepts.z[c], panel.intercepts.sqrt_n[c]
            record[2 * k + c] = panel.intercepts.average[c]

    cdef void gather(self, Panel *panel, const int32_t *columns, fl_int first, fl_int n,
                     bint by_score) noexcept nogil:
        """Load n columns: those listed, or those from `first` on. Dense rows want them by score."""
        cdef fl_int k = self.rule.n_scores, width = self.width, i, c, at, end, n_constant = 0
        cdef fl_int ahead = 2 + 512 // width
        cdef fl_int per_score = fl_padded(n) if by_score else 1, per_column = 1 if by_score else k
        cdef fl_int size = fl_padded(n) * k if by_score else fl_padded(n * k)
        cdef double inverse_step = 1 / self.rule.step, scale
        cdef bint adaptive = self.rule.adaptive, centred = False
        cdef const double *records = self.record_data + first * width
        cdef const double *record
        panel.weights.last = panel.stamps
        cdef fl_coordinates own = panel.weights
        for c in range(k if by_score else 1):  # the padding
            end = (c + 1) * per_score if by_score else size
            for at in range(c * per_score + n * per_column, end):
                own.z[at] = own.sqrt_n[at] = own.average[at] = own.scale[at] = own.last[at] = 0
        memset(own.gradient, 0, size * sizeof(double))
        for i in range(n):
            record = records + (columns[i] if columns else i) * width
            if columns and i + ahead < n:
                __builtin_prefetch(records + columns[i + ahead] * width)
                for c in range(1, width // 8):
                    __builtin_prefetch(records + columns[i + ahead] * width + 8 * c)
            panel.centre[i], scale = record[CENTRE], record[SPREAD] * inverse_step
            centred |= record[CENTRE] != 0
            if scale == 0:
                panel.constant[n_constant], scale = i, inverse_step
                n_constant += 1
            if k == 1:  # the same, in a form that the compiler strips of its loop
                load_column(&own, record, scale, 1, i, 0)
            else:
                load_column(&own, record, scale, k, i * per_column, per_score)
        panel.n_columns, panel.size = n, size
        panel.per_score, panel.per_column = per_score, per_column
        panel.centred, panel.n_constant = centred and adaptive, n_constant * adaptive

    cdef void put_back(self, Panel *panel, const int32_t *columns) noexcept nogil:
        """Store the columns of a panel that has just taken a step."""
        cdef fl_int k = self.rule.n_scores, width = self.width, i
        cdef Panel own = panel[0]
        cdef double *records = self.record_data
        cdef double *record
        for i in range(own.n_columns):
            record = records + (columns[i] if columns else i) * width
            record[STAMP] = own.clock.now
            if k == 1:
                store_column(&own.weights, record, 1, i, 0)
            else:
                store_column(&own.weights, record, k, i * own.per_column, own.per_score)

    cdef void forget_centres(self) noexcept nogil:
        """Stop centring the columns that a small sparse batch has since left out."""
        cdef fl_int j
        for j in range(self.n_cols):
            if self.record_data[j * self.width + CENTRE] != 0:
                self.standardise(j)

    def coefficients(self):
        """The model as a (d + 1, k) array, the intercepts last. Adaptive steps are averaged."""
        cdef fl_int d = self.n_cols, k = self.rule.n_scores, n_tasks = d // READ_OUT + 1, c, task
        cdef cnp.ndarray point = empty(d + 1, k, cnp.NPY_DOUBLE)
        cdef cnp.ndarray shifts = empty(n_tasks, k, cnp.NPY_DOUBLE)
        cdef ReadOut job = ReadOut(<void *>self, <double *>point.data, <double *>shifts.data)
        self.forget_centres()
        run(read_out, &job, n_tasks, 64.0 * d * k, panel_bytes(min(d, READ_OUT), k))
        for c in range(k):
            job.point[d * k + c] = 0
            for task in range(n_tasks):
                job.point[d * k + c] += job.shifts[task * k + c]
        return point

    def assign(self, point):
        """Make `point` both the present coefficients and their average so far."""
        cdef fl_int d = self.n_cols, k = self.rule.n_scores
        self.forget_centres()
        records, self.buckets = self.records, None
        z, sqrt_n, average = (records[:, HEADER + i * k:HEADER + (i + 1) * k] for i in range(3))
        if not self.rule.adaptive:
            z[:], records[:, STAMP] = point, self.clock.now
            return
        spread = records[:, SPREAD:SPREAD + 1]
        scale = np.where(spread == 0, 1, spread) / self.rule.step
        point, penalised = np.array(point), np.ones_like(scale) * self.clock.penalty
        point[d] += np.einsum("j,jc->c", records[:d, CENTRE], point[:d])
        scale[d], penalised[d] = 1, 0
        # Without a history, the first step would be as large as any. Credit it with a short one.
        credit = scale * self.rule.step * 1e3 * (point != 0)
        np.maximum(sqrt_n, credit, out=sqrt_n, where=sqrt_n == 0)
        z[:] = point * (scale * sqrt_n + self.rule.l2 * penalised)
        z += np.sign(point) * self.rule.l1 * penalised
        average[:], records[:, STAMP] = scale * point * self.clock.now, self.clock.now


cdef struct Merge:
    void *state
    fl_column sums[N_MOMENTS]
    const int32_t *columns
    fl_int n
    double total_weight


cdef inline double item(const fl_column *sums, fl_int i) noexcept nogil:
    return (<double *>(sums.data + i * sums.stride))[0]


cdef int merge_moments(void *pointer, fl_int task, char *_scratch) noexcept nogil:
    cdef Merge *job = <Merge *>pointer
    cdef double *moments
    cdef double weight
    cdef fl_int i, j
    for i in range(task * MERGED, min(job.n, (task + 1) * MERGED)):
        j = job.columns[i] if job.columns else i
        moments = <double *>(<State>job.state).moments.data + j * N_MOMENTS
        weight = item(&job.sums[WEIGHT], i) if job.sums[WEIGHT].data else job.total_weight
        if weight > 0 or moments[WEIGHT] > 0:
            moments[WEIGHT] += weight
            moments[FIRST] += item(&job.sums[FIRST], i)
            moments[SECOND] += item(&job.sums[SECOND], i)
            (<State>job.state).standardise(j)
    return 0


cdef struct ReadOut:
    void *state
    double *point
    double *shifts  # each task's share of the intercepts


cdef inline double mean_square(ReadOut *job, fl_int j) noexcept nogil:
    """Of a column about its centre, over all rows."""
    cdef double spread = (<State>job.state).record_data[j * (<State>job.state).width + SPREAD]
    cdef double stored = (<double *>(<State>job.state).moments.data)[j * N_MOMENTS + WEIGHT]
    return spread * spread * stored / (<double *>(<State>job.state).totals.data)[SEEN_WEIGHT]


cdef int read_out(void *pointer, fl_int task, char *scratch) noexcept nogil:
    cdef ReadOut *job = <ReadOut *>pointer
    cdef const Rule *rule = &(<State>job.state).rule
    cdef fl_int d = (<State>job.state).n_cols, k = rule.n_scores, first = task * READ_OUT, i, c
    cdef Panel panel
    cdef double coef, shift
    lay_out(&panel, scratch, min(d, READ_OUT), k)
    (<State>job.state).open(&panel)
    (<State>job.state).gather(&panel, NULL, first, min(<fl_int>READ_OUT, d - first), False)
    update_coef(rule, &panel, 1)
    for c in range(k):
        shift = panel.intercepts.coef[c] if task == 0 else 0
        for i in range(panel.n_columns):
            coef = panel.weights.coef[i * k + c]
            if rule.adaptive and rule.l1 > 0 and panel.weights.leader[i * k + c] == 0:
                # The L1 penalty holds it at 0 for now. That is trusted if the average, which
                # only nears 0, makes little difference to the scores.
                if coef * coef * mean_square(job, first + i) < 1e-3:
                    coef = 0
            job.point[(first + i) * k + c] = coef
            if panel.centred:
                shift -= panel.centre[i] * coef
        job.shifts[task * k + c] = shift
    return 0
