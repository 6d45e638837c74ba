from libc.stdint cimport int64_t, uint64_t

from fastlogit._kernels.core cimport fl_int, fl_matrix

cdef struct Order:
    fl_int n_rows, run, n_windows, max_window
    const int64_t *index
    bint shuffle
    uint64_t seed

cdef Order plan_order(const fl_matrix *X, fl_int window, fl_int run, fl_int n_lanes, bint shuffle,
                      uint64_t seed) noexcept nogil
cdef fl_int list_window(const Order *order, fl_int turn, int64_t *rows) noexcept nogil
cdef void shuffle_window(const Order *order, fl_int turn, int64_t *rows, int64_t *twin, fl_int n,
                         fl_int group) noexcept nogil
