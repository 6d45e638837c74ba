"""Adaptive SGD on many sparse rows, with the columns in buckets by how often they occur.

Frequent columns step after every batch. The next bucket adds up its gradient and steps after every
second batch, the next after every fourth, and so on, so each steps once it has been met a few
times. Every step then works on the start of one panel, and no batch needs a list of its columns.
"""
import numpy as np

from libc.math cimport frexp
from libc.stdint cimport int32_t

from fastlogit._kernels.arrays cimport empty
from fastlogit._kernels.core cimport fl_coordinates, fl_padded
from fastlogit._kernels.panel cimport lay_out, panel_bytes
from fastlogit._kernels.runtime cimport reals

cnp.import_array()

cdef double MEETINGS = 16  # the most that a column expects between its steps


cdef class FrequencyBuckets:
    """The state's columns, in a panel that lasts from epoch to epoch."""

    def __init__(self, State state not None, fl_int n_rows, fl_int batch):
        self.batch, self.n_rows, self.n_scores = batch, n_rows, state.rule.n_scores
        self.rank_columns(state)
        # One more column takes the entries of those with no weight. It is never stepped.
        cdef fl_int width = fl_padded(self.n_ranked) + 1
        self.memory = np.zeros(panel_bytes(width, self.n_scores) + 64, np.uint8)
        lay_out(&self.panel, self.memory.data + (-<size_t>self.memory.data) % 64, width,
                self.n_scores)
        state.gather(&self.panel, <int32_t *>self.columns.data, 0, self.n_ranked, False)

        # Only a column that every row stores is centred, or constant.
        cdef Panel *panel = &self.panel
        panel.n_columns = min(self.ends[0], self.n_ranked)
        while panel.n_constant and panel.constant[panel.n_constant - 1] >= self.ends[0]:
            panel.n_constant -= 1

    cdef rank_columns(self, State state):
        cdef const double[:] weights = state.column_weights
        cdef fl_int d = state.n_cols, j, bucket
        cdef fl_int places[MAX_BUCKETS + 1]
        cdef double once = state.total_weight / self.batch * MEETINGS
        cdef int exponent
        self.ranks = empty(1, d, cnp.NPY_INT32)
        cdef int32_t *ranks = <int32_t *>self.ranks.data
        frexp(self.n_rows / (2.0 * self.batch), &exponent)  # the rarest step twice an epoch
        self.n_buckets = min(max(1, exponent), <int>MAX_BUCKETS)
        for bucket in range(self.n_buckets + 1):
            places[bucket] = 0
        for j in range(d):
            ranks[j] = -1
            if weights[j] > 0:
                frexp(min(once / weights[j], 1e18), &exponent)
                ranks[j] = min(max(0, exponent - 1), self.n_buckets - 1)
                places[ranks[j] + 1] += 1
        for bucket in range(self.n_buckets):
            places[bucket + 1] += places[bucket]
            self.ends[bucket] = fl_padded(places[bucket + 1])
        self.n_ranked = places[self.n_buckets]
        self.columns = empty(1, self.n_ranked, cnp.NPY_INT32)
        for j in range(d):
            bucket, ranks[j] = ranks[j], fl_padded(self.n_ranked)
            if bucket >= 0:
                ranks[j], places[bucket] = places[bucket], places[bucket] + 1
                (<int32_t *>self.columns.data)[ranks[j]] = j

    cdef void open(self, State state, Panel *panel) noexcept:
        panel[0], self.n_steps = self.panel, 0
        state.open(panel)
        for bucket in range(self.n_buckets):
            self.stepped[bucket] = panel.clock

    cdef void step(self, Panel *panel, double caution, bint every_bucket) noexcept nogil:
        """Step the buckets that are due, and leave them as the part of the panel to update.

        A bucket's gradient gets the mean gain of the batches that it came from.
        """
        cdef fl_coordinates part = panel.weights
        cdef Clock *since
        cdef fl_int bucket, size
        cdef double gain
        self.n_steps, panel.size = self.n_steps + 1, 0
        for bucket in range(self.n_buckets):
            if self.n_steps % (<fl_int>1 << bucket) and not every_bucket:
                break
            since, size = &self.stepped[bucket], self.ends[bucket] * self.n_scores - panel.size
            if panel.clock.rows > since.rows:
                gain = (panel.clock.penalty - since.penalty) / (panel.clock.rows - since.rows)
                reals(False).adaptive_step(&part, size, gain, caution, panel.clock.now - since.now)
            since[0], panel.size = panel.clock, panel.size + size
            part.z, part.sqrt_n, part.scale = part.z + size, part.sqrt_n + size, part.scale + size
            part.average, part.gradient = part.average + size, part.gradient + size
            part.leader += size

    cdef void close(self, State state, Panel *panel, double caution) noexcept:
        self.step(panel, caution, True)
        self.panel.weights.last, panel.n_columns = NULL, self.n_ranked
        state.put_back(panel, <int32_t *>self.columns.data)
        state.close(panel)
