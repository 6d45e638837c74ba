"""sigmoid and log_sigmoid, as NumPy ufuncs whose inner loops are vectorised and threaded."""
cimport numpy as cnp
from libc.math cimport expl, fabsl, log1pl
from libc.string cimport memcpy

from fastlogit._kernels.core cimport fl_int
from fastlogit._kernels.runtime cimport boundary, reals, spread, threads_for

cdef extern from "<fenv.h>" nogil:
    const int FE_ALL_EXCEPT
    int feclearexcept(int flags)
    int fetestexcept(int flags)

cnp.import_array()
cnp.import_ufunc()

cdef enum:
    RUN = 512

cdef struct Job:
    const char *x
    char *out
    fl_int n, x_stride, out_stride, size, n_tasks
    bint logarithm


cdef inline void copy_values(char *to, fl_int to_stride, const char *source, fl_int stride,
                             fl_int n, fl_int size) noexcept nogil:
    cdef fl_int i
    for i in range(n):
        if size == 4:
            memcpy(to + i * to_stride, source + i * stride, 4)
        else:
            memcpy(to + i * to_stride, source + i * stride, 8)


cdef int map_chunk(void *pointer, fl_int task, char *_scratch) noexcept nogil:
    cdef Job *job = <Job *>pointer
    cdef fl_int first = boundary(job.n, job.n_tasks, task), size = job.size, n
    cdef fl_int last = boundary(job.n, job.n_tasks, task + 1)
    cdef double buffer[RUN]
    cdef char *values
    if job.x_stride == size == job.out_stride:
        reals(size == 4).sigmoid(job.x + first * size, job.out + first * size, last - first,
                                 job.logarithm)
        return 0
    while first < last:
        n = min(<fl_int>RUN, last - first)
        values = job.out + first * size if job.out_stride == size else <char *>buffer
        copy_values(<char *>buffer, size, job.x + first * job.x_stride, job.x_stride, n, size)
        reals(size == 4).sigmoid(buffer, values, n, job.logarithm)
        if job.out_stride != size:
            copy_values(job.out + first * job.out_stride, job.out_stride, values, size, n, size)
        first += n
    return 0


cdef void map_long_doubles(Job *job) noexcept nogil:
    cdef fl_int i
    cdef long double x, e
    cdef long double *out
    for i in range(job.n):
        x = (<long double *>(job.x + i * job.x_stride))[0]
        out = <long double *>(job.out + i * job.out_stride)
        e = expl(-fabsl(x))
        out[0] = (x if x < 0 else 0) - log1pl(e) if job.logarithm else (e if x < 0 else 1) / (1 + e)


cdef void loop(char **arrays, cnp.npy_intp *n, cnp.npy_intp *strides, void *kind) noexcept nogil:
    """`kind` is twice the item size, plus one for the logarithm."""
    cdef Job job = Job(arrays[0], arrays[1], n[0], strides[0], strides[1], <size_t>kind // 2, 1,
                       <size_t>kind % 2)
    cdef double work = 3.0 * job.n * job.size
    # NumPy lets `out` trail x in the same buffer, which is safe only for a loop that runs in order.
    cdef fl_int apart = max(job.out - job.x, job.x - job.out)
    cdef bint in_place = apart == 0 and job.x_stride == job.out_stride
    cdef bint in_order = job.out_stride == 0 or (
        not in_place and apart < job.n * max(job.x_stride, -job.x_stride))
    cdef int n_threads = 1 if in_order else threads_for(work)
    if job.size > 8:
        map_long_doubles(&job)
    else:
        job.n_tasks = n_threads * (8 if work > 1e7 else 1)
        spread(map_chunk, &job, job.n_tasks, n_threads, work, NULL, 0, False)
    # Underflow and comparisons with NaN are part of the method, not something to warn of.
    if fetestexcept(FE_ALL_EXCEPT):
        feclearexcept(FE_ALL_EXCEPT)


cdef cnp.PyUFuncGenericFunction loops[3]
cdef char types[6]
cdef void *kinds[2][3]


cdef make_ufunc(bint logarithm, char *name, char *doc):
    """The loops come in SciPy's order, so that integers and float16 give float64."""
    cdef int i
    for i, (number, size) in enumerate([(cnp.NPY_DOUBLE, 8), (cnp.NPY_FLOAT, 4),
                                        (cnp.NPY_LONGDOUBLE, sizeof(long double))]):
        loops[i] = <cnp.PyUFuncGenericFunction>loop
        types[2 * i] = types[2 * i + 1] = number
        kinds[logarithm][i] = <void *><size_t>(2 * size + logarithm)
    return cnp.PyUFunc_FromFuncAndData(loops, kinds[logarithm], types, 3, 1, 1, -1, name, doc, 0)


sigmoid = make_ufunc(False, "sigmoid", """The logistic function, 1 / (1 + exp(-x)), within 3 ULP.

It never overflows or warns. float32 gives float32; integers and float16 give float64.

Examples
--------
>>> import fastlogit
>>> fastlogit.sigmoid([-1000, 0, 1000])
array([0. , 0.5, 1. ])
""")

log_sigmoid = make_ufunc(True, "log_sigmoid", """log(sigmoid(x)), within 3 ULP in both tails.

Examples
--------
>>> import fastlogit
>>> float(fastlogit.log_sigmoid(-1000.0))
-1000.0
""")
