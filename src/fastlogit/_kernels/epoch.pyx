"""One epoch of SGD.

Dense rows go to a few lanes. Each trains its own copy of the state on a window of rows, and the
copies are then averaged. Sparse rows have one lane, while a second thread prepares the next window.
The number of lanes follows from the shape of X alone, so threads never change the result.
"""
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport pow, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from fastlogit._kernels cimport core
from fastlogit._kernels.arrays cimport Matrix, Problems, empty, raise_faults
from fastlogit._kernels.buckets cimport FrequencyBuckets
from fastlogit._kernels.core cimport fl_compact, fl_int, fl_matrix, fl_padded, fl_pass, fl_sums
from fastlogit._kernels.order cimport Order, list_window, plan_order, shuffle_window
from fastlogit._kernels.panel cimport Panel, Rule, lay_out, panel_bytes, update_coef
from fastlogit._kernels.runtime cimport reals, run
from fastlogit._kernels.state cimport State

cnp.import_array()

cdef enum:
    MAX_LANES = 8
    OUT_OF_MEMORY = 1 << 20

cdef struct Lane:
    Panel panel
    fl_sums *sums
    float *narrow_coef
    int64_t *rows
    int64_t *places
    char *copy
    double loss
    char padding[64]

# A window of sparse rows in the order of visit, each batch with its columns renumbered from 0.
cdef struct Prepared:
    fl_int n_rows, capacity, widest
    int64_t *rows
    int32_t *indptr
    int32_t *starts  # where each batch's list begins in `columns`
    fl_compact copy

cdef struct Epoch:
    void *state
    void *buckets  # if sparse columns step by frequency, not with each batch that has them
    const Rule *rule
    fl_pass scores
    Order order
    fl_int batch, turn, n_lanes
    double caution, lean
    bint float32, staged, mapped
    Lane lanes[MAX_LANES]
    Prepared windows[2]


cdef void centre_gradient(Panel *panel, const fl_sums *sums, fl_int k) noexcept nogil:
    cdef double *gradient = panel.weights.gradient
    cdef fl_int c, j
    for c in range(k):
        if panel.centred and panel.per_column == 1:
            reals(False).add_and_dot(gradient + c * panel.per_score, -sums[c].residual,
                                     panel.centre, NULL, panel.n_columns)
        elif panel.centred:
            for j in range(panel.n_columns):
                gradient[c + j * k] -= sums[c].residual * panel.centre[j]
        for j in range(panel.n_constant):  # all that is left of theirs is rounding
            gradient[c * panel.per_score + panel.constant[j] * panel.per_column] = 0


cdef void step(Epoch *epoch, Lane *lane, fl_pass *scores, fl_int first, fl_int last,
               char *scratch) noexcept nogil:
    """Take one step on the rows [first, last), whose columns are all in the lane's panel."""
    cdef const Rule *rule = epoch.rule
    cdef Panel *panel = &lane.panel
    cdef fl_int k = rule.n_scores, n = last - first, i
    cdef double gain, elapsed, before = panel.clock.now
    cdef double *coef = panel.weights.coef
    cdef float *narrow = lane.narrow_coef
    update_coef(rule, panel, epoch.lean)
    scores.coef, scores.intercept = coef, panel.offsets
    if epoch.float32:
        for i in range(panel.size):
            narrow[i] = coef[i]
        scores.coef = narrow
    memset(lane.sums, 0, k * sizeof(fl_sums))
    reals(epoch.float32).accumulate(scores, first, last, scratch, lane.sums, panel.weights.gradient)
    centre_gradient(panel, lane.sums, k)
    for i in range(k):
        lane.loss += lane.sums[i].loss
        panel.intercepts.gradient[i] = lane.sums[i].residual if rule.fit_intercept else 0

    panel.clock.rows += n
    if rule.adaptive:
        # Later steps weigh more, and much more in the average, so the poor start is forgotten.
        gain = panel.clock.rows
        panel.clock.penalty += gain * n
        panel.clock.now += gain * gain * gain * n
        elapsed = panel.clock.now - before
        if epoch.buckets:
            (<FrequencyBuckets>epoch.buckets).step(panel, epoch.caution, False)
        else:
            reals(False).adaptive_step(&panel.weights, panel.size, gain, epoch.caution, elapsed)
        reals(False).adaptive_step(&panel.intercepts, k, gain, epoch.caution, elapsed)
    else:
        panel.clock.now += 1
        reals(False).constant_step(&panel.weights, panel.size, rule.step / n, rule.step * rule.l1,
                                   rule.step * rule.l2)
        reals(False).constant_step(&panel.intercepts, k, rule.step / n, 0, 0)
    panel.weights.last = NULL


cdef void read_in_order(const fl_matrix *X, const int64_t *rows, fl_int n) noexcept nogil:
    """Touch a memory map's pages in rising order, which the system turns into long reads."""
    cdef const volatile char *row
    cdef fl_int i, page
    for i in range(n):
        row = X.data + rows[i] * X.row_stride
        for page in range((X.n_cols - 1) * X.col_stride // 4096 + 1):
            row[4096 * page]


cdef fl_pass dense_window(Epoch *epoch, Lane *lane, fl_int n) noexcept nogil:
    """The pass over a lane's window: in place, or over a copy with contiguous rows."""
    cdef fl_pass scores = epoch.scores
    scores.X.index, scores.X.n_rows, scores.label_index = lane.rows, n, lane.rows
    if epoch.staged:
        scores.X.data, scores.X.index, scores.X.indptr = lane.copy, lane.places, NULL
        scores.X.dtype = core.FL_F32 if epoch.float32 else core.FL_F64
        scores.X.col_stride = 4 if epoch.float32 else 8
        scores.X.row_stride = scores.X.n_cols * scores.X.col_stride
    return scores


cdef int train_dense_window(void *pointer, fl_int number, char *scratch) noexcept nogil:
    cdef Epoch *epoch = <Epoch *>pointer
    cdef Lane *lane = &epoch.lanes[number]
    cdef fl_int turn = epoch.turn + number, n = list_window(&epoch.order, turn, lane.rows), i
    cdef fl_matrix source = epoch.scores.X
    cdef fl_pass scores = dense_window(epoch, lane, n)
    if epoch.staged:
        source.index, source.n_rows = lane.rows, n
        if reals(epoch.float32).copy_rows(&source, 0, n, lane.copy, source.n_cols):
            return core.FL_BROKEN_CSR
        for i in range(n):
            lane.places[i] = i
    elif epoch.mapped:
        read_in_order(&source, lane.rows, n)
    shuffle_window(&epoch.order, turn, lane.rows, lane.places if epoch.staged else NULL, n, 1)
    cdef fl_int size = epoch.batch
    for i in range((n + size - 1) // size):
        step(epoch, lane, &scores, i * size, min(n, (i + 1) * size), scratch)
    return 0


cdef void average(double **arrays, fl_int n_arrays, fl_int size) noexcept nogil:
    cdef fl_int i
    reals(False).add_and_dot(arrays[0], 1.0 / n_arrays - 1, arrays[0], NULL, size)
    for i in range(1, n_arrays):
        reals(False).add_and_dot(arrays[0], 1.0 / n_arrays, arrays[i], NULL, size)
    for i in range(1, n_arrays):
        memcpy(arrays[i], arrays[0], size * sizeof(double))


cdef void merge_lanes(Epoch *epoch) noexcept nogil:
    """Replace each lane's accumulators and clock with their means over the lanes."""
    cdef double *arrays[5][MAX_LANES]
    cdef Panel *panel = NULL
    cdef fl_int i
    for i in range(epoch.n_lanes):
        panel = &epoch.lanes[i].panel
        arrays[0][i], arrays[1][i] = panel.weights.z, panel.weights.sqrt_n
        arrays[2][i], arrays[3][i] = panel.weights.average, panel.intercepts.z
        arrays[4][i] = <double *>&panel.clock
    for i in range(3):
        average(arrays[i], epoch.n_lanes, panel.size)
    average(arrays[3], epoch.n_lanes, 3 * fl_padded(epoch.rule.n_scores))
    average(arrays[4], epoch.n_lanes, 3)


cdef int dense_epoch(Epoch *epoch, State state, double work) except -1:
    cdef fl_int d = state.n_cols, k = epoch.rule.n_scores, n = epoch.order.max_window, i
    cdef fl_int size = fl_padded(panel_bytes(d, k) // 8 + k * fl_padded(d) // 2 + 3 * k + 2 * n)
    cdef fl_int per_double = 2 if epoch.float32 else 1
    cdef fl_int copy_size = fl_padded(n * d // per_double + 1) if epoch.staged else 0
    cdef cnp.ndarray memory = empty(1, epoch.n_lanes * (size + copy_size) + 8, cnp.NPY_DOUBLE)
    cdef char *start = memory.data + (-<size_t>memory.data) % 64
    cdef Lane *lane
    for i in range(epoch.n_lanes):
        lane = &epoch.lanes[i]
        lane.copy = start + 8 * i * (size + copy_size)
        lay_out(&lane.panel, lane.copy + 8 * copy_size, d, k)
        lane.narrow_coef = <float *>(lane.copy + 8 * copy_size + panel_bytes(d, k))
        lane.sums = <fl_sums *>(lane.narrow_coef + k * fl_padded(d))
        lane.rows = <int64_t *>(lane.sums + k)
        lane.places = lane.rows + n
        state.open(&lane.panel)
        state.gather(&lane.panel, NULL, 0, d, True)

    cdef fl_pass largest = dense_window(epoch, &epoch.lanes[0], n)
    cdef fl_int scratch = reals(epoch.float32).pass_scratch(&largest)
    while epoch.turn < epoch.order.n_windows:
        raise_faults(run(train_dense_window, epoch, epoch.n_lanes,
                         work * epoch.n_lanes / epoch.order.n_windows, scratch))
        if epoch.n_lanes > 1:
            merge_lanes(epoch)
        epoch.turn += epoch.n_lanes
        if epoch.turn < epoch.order.n_windows:
            PyErr_CheckSignals()
    state.put_back(&epoch.lanes[0].panel, NULL)
    state.close(&epoch.lanes[0].panel)
    return 0


cdef int prepare_window(Epoch *epoch, Prepared *window, fl_int turn) noexcept nogil:
    cdef fl_matrix X = epoch.scores.X
    cdef fl_int n = list_window(&epoch.order, turn, window.rows), size = 1
    cdef fl_int i, start, end, n_columns
    for i in range(n):
        start = core.fl_integer_at(X.indptr, X.wide_indices, window.rows[i])
        end = core.fl_integer_at(X.indptr, X.wide_indices, window.rows[i] + 1)
        if not 0 <= start <= end <= X.n_stored:
            return core.FL_BROKEN_CSR
        size += end - start
    if size >= INT32_MAX:
        return OUT_OF_MEMORY
    if size > window.capacity:
        free(window.copy.values)
        window.capacity = size + size // 8
        # An entry takes 8 bytes as a value, 4 as an index, 4 as a column and 64 in the table.
        window.copy.values = <double *>malloc(80 * window.capacity + 128)
        if window.copy.values == NULL:
            return OUT_OF_MEMORY
        window.copy.indices = <int32_t *>(window.copy.values + window.capacity)
        window.copy.columns = window.copy.indices + window.capacity
        window.copy.table = <uint64_t *>(window.copy.columns + window.capacity)

    # Neighbours are quicker to read, and 64 groups of them mix a batch well.
    shuffle_window(&epoch.order, turn, window.rows, NULL, n,
                   max(1, epoch.batch // 64) if epoch.buckets else 1)
    cdef fl_compact part = window.copy
    X.index, X.n_rows = window.rows, n
    window.n_rows, window.widest, window.indptr[0], window.starts[0] = n, 0, 0, 0
    for i in range((n + epoch.batch - 1) // epoch.batch):
        start, end = i * epoch.batch, min(n, (i + 1) * epoch.batch)
        part.indptr, part.columns = window.indptr + start, window.copy.columns + window.starts[i]
        n_columns = reals(False).compact(&X, start, end, &part)
        window.copy.bits = part.bits
        if n_columns < 0:
            return core.FL_BROKEN_CSR
        window.starts[i + 1] = window.starts[i] + n_columns
        window.widest = max(window.widest, n_columns)
    return 0


cdef void train_sparse_window(Epoch *epoch, Prepared *window, char *scratch) noexcept nogil:
    cdef Lane *lane = &epoch.lanes[0]
    cdef fl_pass scores = epoch.scores
    cdef fl_int n = window.n_rows, k = epoch.rule.n_scores, i
    cdef const int32_t *columns
    scores.X = fl_matrix(<char *>window.copy.values, core.FL_F64, n, 0, 0, 0, window.indptr,
                         window.copy.indices, False, window.indptr[n], NULL, True)
    scores.label_index = window.rows
    if epoch.buckets:
        scores.X.n_cols = (<FrequencyBuckets>epoch.buckets).n_ranked
        for i in range((n + epoch.batch - 1) // epoch.batch):
            step(epoch, lane, &scores, i * epoch.batch, min(n, (i + 1) * epoch.batch), scratch)
        return
    lay_out(&lane.panel, scratch, window.widest, k)
    scratch += panel_bytes(window.widest, k)
    (<State>epoch.state).open(&lane.panel)
    for i in range((n + epoch.batch - 1) // epoch.batch):
        columns = window.copy.columns + window.starts[i]
        scores.X.n_cols = window.starts[i + 1] - window.starts[i]
        (<State>epoch.state).gather(&lane.panel, columns, 0, scores.X.n_cols, False)
        step(epoch, lane, &scores, i * epoch.batch, min(n, (i + 1) * epoch.batch), scratch)
        (<State>epoch.state).put_back(&lane.panel, columns)
    (<State>epoch.state).close(&lane.panel)


cdef int sparse_stage(void *pointer, fl_int stage, char *scratch) noexcept nogil:
    """Stage 0 trains on the window before epoch.turn, while stage 1 prepares that one."""
    cdef Epoch *epoch = <Epoch *>pointer
    if stage == 0 and epoch.turn > 0:
        train_sparse_window(epoch, &epoch.windows[(epoch.turn - 1) % 2], scratch)
    if stage == 1 and epoch.turn < epoch.order.n_windows:
        return prepare_window(epoch, &epoch.windows[epoch.turn % 2], epoch.turn)
    return 0


cdef int sparse_epoch(Epoch *epoch, double work, const int32_t *ranks) except -1:
    cdef fl_int k = epoch.rule.n_scores, n = epoch.order.max_window + 1, i
    cdef cnp.ndarray memory = empty(1, 4 * n + 3 * k, cnp.NPY_INT64)
    cdef fl_int scratch = reals(False).pass_scratch(&epoch.scores)
    cdef int faults
    for i in range(2):
        epoch.windows[i].rows = <int64_t *>memory.data + 2 * n * i
        epoch.windows[i].indptr = <int32_t *>(epoch.windows[i].rows + n)
        epoch.windows[i].copy.ranks = ranks
        epoch.windows[i].starts = epoch.windows[i].indptr + n
    epoch.lanes[0].sums = <fl_sums *>(<int64_t *>memory.data + 4 * n)
    try:
        while epoch.turn <= epoch.order.n_windows:
            faults = run(sparse_stage, epoch, 2, work / epoch.order.n_windows,
                         scratch + panel_bytes(epoch.windows[(epoch.turn + 1) % 2].widest, k))
            if faults & OUT_OF_MEMORY:
                raise MemoryError("A batch of sparse rows is too large. Lower batch_size.")
            raise_faults(faults)
            epoch.turn += 1
            if epoch.turn < epoch.order.n_windows:
                PyErr_CheckSignals()
    finally:
        free(epoch.windows[0].copy.values)
        free(epoch.windows[1].copy.values)
    return 0


cdef int bucketed_epoch(Epoch *epoch, State state, FrequencyBuckets buckets,
                        double work) except -1:
    if buckets is None or (buckets.n_rows, buckets.batch) != (epoch.order.n_rows, epoch.batch):
        buckets = FrequencyBuckets(state, epoch.order.n_rows, epoch.batch)
    epoch.buckets = <void *>buckets
    buckets.open(state, &epoch.lanes[0].panel)
    sparse_epoch(epoch, work, <int32_t *>buckets.ranks.data)
    buckets.close(state, &epoch.lanes[0].panel, epoch.caution)
    state.buckets = buckets
    return 0


def run_epoch(State state not None, Matrix X not None, Problems problems not None, fl_int batch,
              bint shuffle, uint64_t seed, bint densify=False, bint float32=False,
              bint bucketed=False, bint mapped=False):
    """Step through all rows of X once, adding their losses, as they were met, to state.loss.

    `densify` treats CSR rows as dense ones, `float32` does dense arithmetic in that type,
    `bucketed` lets adaptive steps on sparse rows go by FrequencyBuckets, and `mapped` says that X
    may be on disk.
    """
    cdef Epoch epoch
    cdef fl_int n = X.view.n_rows, d = X.view.n_cols, k = state.rule.n_scores, i
    cdef fl_int window, cached_rows, run_length
    cdef bint sparse = X.view.indptr != NULL and not densify
    cdef double work = 2 * X.work(k), passes
    if d != state.n_cols or problems.n_scores != k or batch < 1 or n < 1:
        raise ValueError("These rows and problems do not match the state of SGD.")
    memset(&epoch, 0, sizeof(Epoch))
    epoch.state, epoch.rule, epoch.batch = <void *>state, &state.rule, min(batch, n)
    epoch.scores.X, epoch.scores.n_scores = X.view, k
    epoch.scores.problems, epoch.scores.n_problems = problems.items, problems.count
    epoch.float32, epoch.n_lanes = float32 and not sparse, 1
    epoch.staged = not sparse and (X.view.indptr != NULL
                                   or 0 < X.view.row_stride < X.view.col_stride)
    epoch.mapped = mapped and not (sparse or epoch.staged) and X.view.col_stride > 0
    if shuffle and state.rule.adaptive and not sparse:
        while (epoch.n_lanes < MAX_LANES and work > 2e7 * epoch.n_lanes
               and n > 4096 * epoch.n_lanes**3):
            epoch.n_lanes *= 2

    # Rows that come round again bring no new noise, so what remains is slow, steady progress along
    # correlated columns. Steps then stop shrinking, and leaning on the average keeps them stable.
    passes = max(1, state.clock.rows * epoch.n_lanes / max(1, state.rows_observed))
    epoch.caution, epoch.lean = max(pow(passes, -1.3), 1e-3), 1 - 1 / sqrt(min(passes, 400))

    # A window is 64 runs: of 32 rows in memory, and of half a megabyte on disk. If it is to be
    # copied, the copy must stay in the cache.
    window = 64 * min(1024, max(32, 2**19 // max(1, X.view.row_stride))) if epoch.mapped else 2048
    if epoch.staged or sparse:
        cached_rows = <fl_int>((2.0**17 if sparse else 2.0**18) * n / max(1, X.n_values()))
        window = max(64 if sparse else 256, min(2 * window, cached_rows))
    window = (window + epoch.batch - 1) // epoch.batch * epoch.batch
    run_length = max(32 if epoch.staged else 1, window // 64)
    epoch.order = plan_order(&X.view, window, run_length, epoch.n_lanes, shuffle,
                             seed + <uint64_t>state.clock.rows)
    buckets, state.buckets = state.buckets, None  # only a whole, bucketed epoch leaves them in step
    if sparse and bucketed and state.rule.adaptive:
        bucketed_epoch(&epoch, state, buckets, work)
    elif sparse:
        sparse_epoch(&epoch, work, NULL)
    else:
        dense_epoch(&epoch, state, work)
    for i in range(epoch.n_lanes):
        state.loss += epoch.lanes[i].loss
