cimport numpy as cnp

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.panel cimport Clock, Panel
from fastlogit._kernels.state cimport State

cdef enum:
    MAX_TIERS = 32


cdef class Tiers:
    cdef cnp.ndarray ranks, columns, memory
    cdef fl_int batch, n_rows, n_ranked, n_scores, n_tiers, n_steps
    cdef fl_int ends[MAX_TIERS]  # in ranks
    cdef Clock stepped[MAX_TIERS]  # when each tier last did
    cdef Panel panel
    cdef rank_columns(self, State state)
    cdef void open(self, State state, Panel *panel) noexcept
    cdef void step(self, Panel *panel, double caution, bint every_tier) noexcept nogil
    cdef void close(self, State state, Panel *panel, double caution) noexcept
