"""Hamming counts between contiguous arrays of one type."""
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

from fastlogit._kernels cimport core
from fastlogit._kernels.arrays cimport empty
from fastlogit._kernels.core cimport FL_PAIR_TILE, fl_int, fl_symbol
from fastlogit._kernels.runtime cimport MAX_CHUNKS, boundary, chunks_for, counters, run

cnp.import_array()

cpdef enum Unit:
    SYMBOLS  # any values
    LABELS  # floats must be whole numbers
    BITS


cdef int symbol_of(a, b, Unit unit, bint any_order=False) noexcept:
    """The fl_symbol of two arrays, or -1 if the core cannot compare them as they are."""
    if not (cnp.PyArray_CheckExact(a) and cnp.PyArray_CheckExact(b)):
        return -1
    cdef int number = cnp.PyArray_TYPE(a), size = cnp.PyArray_ITEMSIZE(a)
    cdef bint in_order = (cnp.PyArray_ISCARRAY_RO(a) and cnp.PyArray_ISCARRAY_RO(b)) or (
        any_order and cnp.PyArray_ISFARRAY_RO(a) and cnp.PyArray_ISFARRAY_RO(b))
    if number != cnp.PyArray_TYPE(b) or not in_order:
        return -1
    if unit == BITS:
        return <int>core.FL_BITS1 if cnp.PyTypeNum_ISUNSIGNED(number) else -1
    if number == cnp.NPY_BOOL:
        return core.FL_TRUTHS
    if cnp.PyTypeNum_ISINTEGER(number):
        return <int>core.FL_BYTES1 + (size > 1) + (size > 2) + (size > 4)
    if number == cnp.NPY_FLOAT or number == cnp.NPY_DOUBLE:
        return <int>(core.FL_WHOLE4 if unit == LABELS else core.FL_FLOATS4) + (size == 8)
    return -1


cdef struct Job:
    fl_symbol symbol
    const char *a
    const char *b
    void *out
    fl_int n_a, n_b, row_bytes, n_chunks


cdef int count_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int first = boundary(job.row_bytes, job.n_chunks, chunk)
    cdef int64_t count = counters().count(job.symbol, job.a + first, job.b + first,
                                          boundary(job.row_bytes, job.n_chunks, chunk + 1) - first)
    (<int64_t *>job.out)[chunk] = count
    return count < 0


cdef int count_string_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    """Strings of one width are padded with zeros, so equal ones have equal bytes."""
    cdef Job *job = <Job *>pointer
    cdef fl_int size = job.row_bytes, total = 0, i
    for i in range(boundary(job.n_a, job.n_chunks, chunk),
                   boundary(job.n_a, job.n_chunks, chunk + 1)):
        total += memcmp(job.a + i * size, job.b + i * size, size) != 0
    (<int64_t *>job.out)[chunk] = total
    return 0


cdef bint are_strings(cnp.ndarray a, cnp.ndarray b) noexcept:
    return (cnp.PyArray_ISSTRING(a) and cnp.PyArray_EquivArrTypes(a, b)
            and cnp.PyArray_IS_C_CONTIGUOUS(a) and cnp.PyArray_IS_C_CONTIGUOUS(b))


def count(a, b, Unit unit):
    """The positions that differ, or -1 if the arrays must first be checked or converted."""
    if not (cnp.PyArray_CheckExact(a) and cnp.PyArray_CheckExact(b)
            and cnp.PyArray_SAMESHAPE(a, b)):
        return -1
    cdef int symbol = symbol_of(a, b, unit, True)
    if symbol < 0 and cnp.PyArray_NBYTES(a) <= 16384:  # a copy takes less than any other way
        a, b = cnp.PyArray_GETCONTIGUOUS(a), cnp.PyArray_GETCONTIGUOUS(b)
        symbol = symbol_of(a, b, unit)
    if symbol < 0 and (unit == BITS or not are_strings(a, b)):
        return -1
    cdef int64_t counts[MAX_CHUNKS]
    cdef fl_int n_bytes = cnp.PyArray_NBYTES(a), n = cnp.PyArray_SIZE(a), chunk
    cdef double work = 0.75 * n_bytes + (64.0 * n if symbol < 0 else 0)
    cdef Job job = Job(<fl_symbol>symbol, cnp.PyArray_BYTES(a), cnp.PyArray_BYTES(b), &counts[0],
                       n, n, n_bytes if symbol >= 0 else cnp.PyArray_ITEMSIZE(a),
                       chunks_for(work, 1e9))
    if run(count_chunk if symbol >= 0 else count_string_chunk, &job, job.n_chunks, work, 0):
        return -1
    for chunk in range(1, job.n_chunks):
        counts[0] += counts[chunk]
    return counts[0]


def comparable(a, b, Unit unit):
    """Whether the core can compare these two arrays as they are."""
    return symbol_of(a, b, unit) >= 0


cdef Job rows_job(cnp.ndarray A, cnp.ndarray B, Unit unit) except *:
    cdef int symbol = symbol_of(A, B, unit)
    if symbol < 0 or A.ndim != 2 or B.ndim != 2 or A.shape[1] != B.shape[1]:
        raise TypeError("Expected contiguous matrices of one type and width.")
    return Job(<fl_symbol>symbol, A.data, B.data, NULL, A.shape[0], B.shape[0],
               A.shape[1] * cnp.PyArray_ITEMSIZE(A), 1)


cdef int count_row_chunk(void *pointer, fl_int chunk, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int i
    for i in range(job.n_a * chunk // job.n_chunks, job.n_a * (chunk + 1) // job.n_chunks):
        (<int64_t *>job.out)[i] = counters().count(job.symbol, job.a + i * job.row_bytes,
                                                   job.b + i * job.row_bytes, job.row_bytes)
    return 0


def count_rows(A, B, Unit unit):
    """The count between each row of A and the same row of B, as a column."""
    cdef Job job = rows_job(A, B, unit)
    cdef cnp.ndarray out = empty(job.n_a, 1, cnp.NPY_INT64)
    cdef double work = job.n_a * (job.row_bytes + 200.0)
    job.n_a = min(job.n_a, job.n_b)
    job.out, job.n_chunks = out.data, chunks_for(work, job.n_a)
    run(count_row_chunk, &job, job.n_chunks, work, 0)
    return out


cdef enum:
    BAND = 128  # rows of A that share one transposed tile of B
    SPAN = 64 * FL_PAIR_TILE  # rows of B in one task


cdef int count_pair_block(void *pointer, fl_int task, char *scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int i = task // job.n_chunks * BAND, j = task % job.n_chunks * SPAN
    cdef fl_int last = min(j + SPAN, job.n_b)
    while j < last:
        counters().count_pairs(
            job.symbol, job.a + i * job.row_bytes, min(<fl_int>BAND, job.n_a - i),
            job.b + j * job.row_bytes, min(<fl_int>FL_PAIR_TILE, last - j), job.row_bytes, scratch,
            <int32_t *>job.out + i * job.n_b + j, job.n_b)
        j += FL_PAIR_TILE
    return 0


def count_pairs(A, B, Unit unit):
    """The counts between all rows of A and all rows of B."""
    cdef Job job = rows_job(A, B, unit)
    cdef cnp.ndarray out = empty(job.n_a, job.n_b, cnp.NPY_INT32)
    cdef fl_int tile_rows = min(<fl_int>FL_PAIR_TILE, job.n_b + 32) + 1
    job.out, job.n_chunks = out.data, (job.n_b + SPAN - 1) // SPAN
    run(count_pair_block, &job, (job.n_a + BAND - 1) // BAND * job.n_chunks,
        (job.n_a + 8.0) * job.n_b * (job.row_bytes + 8), tile_rows * (job.row_bytes + 8))
    return out
