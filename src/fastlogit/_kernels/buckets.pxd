cimport numpy as cnp

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.panel cimport Clock, Panel
from fastlogit._kernels.state cimport State

cdef enum:
    MAX_BUCKETS = 32


cdef class FrequencyBuckets:
    cdef cnp.ndarray ranks, columns, memory
    cdef fl_int batch, n_rows, n_ranked, n_scores, n_buckets, n_steps
    cdef fl_int ends[MAX_BUCKETS]  # in ranks
    cdef Clock stepped[MAX_BUCKETS]  # when each bucket last did
    cdef Panel panel
    cdef rank_columns(self, State state)
    cdef void open(self, State state, Panel *panel) noexcept
    cdef void step(self, Panel *panel, double caution, bint every_bucket) noexcept nogil
    cdef void close(self, State state, Panel *panel, double caution) noexcept
