cimport numpy as cnp
from libc.stdint cimport int32_t

from fastlogit._kernels.arrays cimport Matrix
from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.panel cimport Clock, Panel, Rule


cdef class State:
    cdef Rule rule
    cdef readonly cnp.ndarray records, moments, pivot, totals
    cdef readonly object settings
    cdef public double loss
    cdef public object buckets  # kept between epochs to save work, and dropped on any other change
    cdef readonly fl_int n_cols
    cdef double *record_data
    cdef Clock *clock
    cdef fl_int width
    cdef tuple compacted(self, Matrix X)
    cdef void forget_centres(self) noexcept nogil
    cdef void standardise(self, fl_int j) noexcept nogil
    cdef void open(self, Panel *panel) noexcept nogil
    cdef void close(self, Panel *panel) noexcept nogil
    cdef void gather(self, Panel *panel, const int32_t *columns, fl_int first, fl_int n,
                     bint by_score) noexcept nogil
    cdef void put_back(self, Panel *panel, const int32_t *columns) noexcept nogil
