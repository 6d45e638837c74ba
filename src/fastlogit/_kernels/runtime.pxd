from fastlogit._kernels.core cimport fl_count_kernels, fl_int, fl_real_kernels

# Does task number `task` of a job, and returns its faults.
ctypedef int (*task_function)(void *job, fl_int task, char *scratch) noexcept nogil

cdef enum:
    MAX_CHUNKS = 256

cdef const fl_real_kernels *reals(bint float32) noexcept nogil
cdef const fl_count_kernels *counters() noexcept nogil
cdef int threads_for(double work) noexcept nogil
cdef fl_int chunks_for(double work, double limit) noexcept nogil
cdef int spread(task_function function, void *job, fl_int n_tasks, int n_threads, double work,
                char *scratch, fl_int scratch_size, bint interruptible) noexcept nogil
cdef int run(task_function function, void *job, fl_int n_tasks, double work,
             fl_int scratch_size) except -1
cdef int add_parts(double *parts, fl_int n_parts, fl_int size) except -1


cdef inline fl_int boundary(fl_int n, fl_int n_chunks, fl_int chunk) noexcept nogil:
    """Where a chunk of n items begins: on a multiple of 16, so only the last has a tail."""
    return min(n, (n + 15) // 16 * chunk // n_chunks * 16)
