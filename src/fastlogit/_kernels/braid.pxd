"""An order for long passes over dense rows, with one score a row.

Memory delivers several distant streams of addresses quicker than one. So a block of rows is cut
into strands, and read by taking a row from each in turn.
"""
from libc.stdint cimport int64_t

from fastlogit._kernels.core cimport FL_F32, FL_F64, fl_int, fl_matrix

cdef enum:
    STRANDS = 4
    BRAID = 8192  # the most rows in a block


cdef inline bint suits_braid(const fl_matrix *X, fl_int n_scores) noexcept nogil:
    """Shorter rows would not repay their index, and longer ones are streams by themselves."""
    cdef fl_int row_bytes = X.n_cols * X.col_stride
    cdef bint by_row = X.indptr == NULL and X.index == NULL and X.dtype in (FL_F32, FL_F64)
    return (by_row and n_scores == 1 and X.col_stride <= 8
            and 128 <= row_bytes <= min(X.row_stride, 8192) and X.n_rows * row_bytes > 1 << 23)


cdef inline fl_int braid(fl_matrix *X, fl_int first, fl_int last, int64_t *index) noexcept nogil:
    """Make X visit the next block of the rows [first, last). Returns its size."""
    cdef fl_int n = min(last - first, <fl_int>BRAID), length = n // STRANDS, i, strand
    for i in range(length):
        for strand in range(STRANDS):
            index[i * STRANDS + strand] = first + strand * length + i
    for i in range(length * STRANDS, n):
        index[i] = first + i
    X.index, X.n_rows = index, n
    return n
