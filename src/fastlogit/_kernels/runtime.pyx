"""The kernel tables in use, and the one OpenMP loop that runs every job.

A job is cut into chunks by its shape alone, and their results are added in order, so the number
of threads never changes a bit. `work` is a job's cost in units of reading one byte from the cache.
"""
import os

from cython.parallel cimport prange, threadid
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc

from fastlogit._kernels.core cimport fl_choose_kernels, fl_kernels, fl_level

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #include <time.h>
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_threads() 1
    #define omp_set_num_threads(n) (void)(n)
    #define omp_get_dynamic() 0
    #define omp_set_dynamic(on) (void)(on)
    #define omp_get_wtime() ((double)clock() / CLOCKS_PER_SEC)
    #endif
    #if defined(__linux__) && defined(__GLIBC__) /* musl would count only our own cores */
    #include <stdio.h>
    #include <unistd.h>
    /* The fourth field of /proc/loadavg begins with the number of threads that want a core now. */
    static int no_core_is_idle(void) {
        static long n_cores;
        long n_running = 0;
        FILE *file = fopen("/proc/loadavg", "re");
        if (file && fscanf(file, "%*s %*s %*s %ld", &n_running) != 1) n_running = 0;
        if (file) fclose(file);
        if (!n_cores) n_cores = sysconf(_SC_NPROCESSORS_ONLN);
        return n_cores > 1 && n_running >= n_cores;
    }
    #else
    #define no_core_is_idle() 0
    #endif
    static _Thread_local long long n_shared_jobs;
    /* Holds a team's first task until a second has begun, so one thread cannot take them all. */
    static void wait_for_second_task(int *n_begun) {
        __atomic_fetch_add(n_begun, 1, __ATOMIC_RELAXED);
        while (omp_get_num_threads() > 1 && __atomic_load_n(n_begun, __ATOMIC_RELAXED) < 2) {}
    }
    #ifdef __clang__
    #define COMPILER "clang " __clang_version__
    #else
    #define COMPILER "gcc " __VERSION__
    #endif
    """
    const bint HAS_OPENMP
    const char *COMPILER
    int omp_get_max_threads()
    void omp_set_num_threads(int n)
    bint omp_get_dynamic()
    void omp_set_dynamic(bint on)
    double omp_get_wtime()
    bint no_core_is_idle()
    long long n_shared_jobs
    void wait_for_second_task(int *n_begun)

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()

cdef enum:
    THREAD_WORK = 96 * 1024  # about what it costs to wake a thread and wait for it
    INTERRUPTED = 1 << 30

LEVELS = ("baseline", "avx2", "avx512")
OPENMP = HAS_OPENMP
COMPILED_BY = COMPILER.decode().strip()


cdef fl_kernels choose_kernels() except *:
    cap = os.environ.get("FASTLOGIT_ISA", "").strip().lower() or "avx512"
    if cap not in LEVELS:
        raise ValueError(f"FASTLOGIT_ISA is {cap!r}. Unset it, or set it to one of {LEVELS}.")
    return fl_choose_kernels(<fl_level><int>LEVELS.index(cap))


cdef fl_kernels kernels = choose_kernels()
cdef int process_cap = 1 << 30
cdef bint teams_forced = False
cdef bint user_chose_dynamic = "OMP_DYNAMIC" in os.environ
LEVEL = LEVELS[<int>kernels.level]


cdef const fl_real_kernels *reals(bint float32) noexcept nogil:
    return kernels.f32 if float32 else kernels.f64


cdef const fl_count_kernels *counters() noexcept nogil:
    return kernels.counts


def cap_process(int n_threads):
    """Never again use more than this many threads in this process."""
    global process_cap
    process_cap = max(1, min(process_cap, n_threads))


def max_threads():
    """The number of threads that a large job started from this thread would use."""
    return threads_for(1e18)


def force_teams(bint on):
    """For tests: share every job that is large enough among threads, however busy the cores are."""
    global teams_forced
    teams_forced = on


def shared_jobs():
    """How many jobs from this thread have had their tasks done by two threads or more."""
    return n_shared_jobs


cdef class limit_threads:
    """Within this context, jobs from this thread use at most n_jobs threads.

    None means no limit. As in joblib, -1 means all, -2 all but one, and so on.
    """
    cdef int before, limit

    def __init__(self, n_jobs):
        self.before = self.limit = omp_get_max_threads()
        if n_jobs is not None:
            wanted = n_jobs if n_jobs > 0 else max_threads() + 1 + n_jobs
            self.limit = max(1, min(self.before, wanted))

    def __enter__(self):
        if self.limit != self.before:
            omp_set_num_threads(self.limit)

    def __exit__(self, *_error):
        if self.limit != self.before:
            omp_set_num_threads(self.before)


cdef int threads_for(double work) noexcept nogil:
    if work < 2 * THREAD_WORK:
        return 1
    return <int>min(work / THREAD_WORK, <double>min(omp_get_max_threads(), process_cap))


cdef fl_int chunks_for(double work, double limit) noexcept nogil:
    """A power of two, which divides evenly among the usual numbers of threads.

    Beyond the first few, chunks are made larger, since each costs a little to hand out.
    """
    cdef fl_int n = 1
    while 2 * n <= min(limit, MAX_CHUNKS) and work >= 2 * n * min(n, 8) * THREAD_WORK:
        n *= 2
    return n


cdef bint interrupted() noexcept with gil:
    return check_signals() != 0  # the exception stays set for `run` to pass on


# When something else holds a core, such as OpenBLAS's threads spinning after a NumPy call, a team
# can wait milliseconds for one member. So short jobs use threads only once they come in a burst
# that finds a core idle, and not for a while after such waits. Races on these times can cost speed,
# never a result.
cdef double last_job = 0, last_team = 0, burst_work = 0, serial_until = 0, time_saved = 0


cdef bint worth_threads(double work) noexcept nogil:
    global last_job, burst_work, serial_until
    cdef double now = omp_get_wtime()
    burst_work = work + (burst_work if now - last_job < 0.005 else 0)
    last_job = now
    if work > 2e8 or teams_forced:
        return True
    if burst_work <= 8e6 or now <= serial_until:
        return False
    if now - last_team > 0.02 and no_core_is_idle():  # our own threads are asleep by then
        serial_until = now + 0.001
        return False
    return True


cdef int spread(task_function function, void *job, fl_int n_tasks, int n_threads, double work,
                char *scratch, fl_int scratch_size, bint interruptible) noexcept nogil:
    global last_job, last_team, n_shared_jobs, serial_until, time_saved
    cdef fl_int task
    cdef int faults = 0, thread
    cdef double began, busy = 0
    cdef double checked[1]
    cdef bint stop[1]
    cdef int n_begun[1]
    cdef uint64_t workers = 0  # a bit for each thread that did a task
    if not interruptible and (n_threads == 1 or not worth_threads(work)):
        for task in range(n_tasks):
            faults |= function(job, task, scratch)
        return faults

    # Some libraries leave dynamic teams on, which libgomp shrinks by the load average.
    cdef bint left_dynamic = omp_get_dynamic() and not user_chose_dynamic
    if left_dynamic:
        omp_set_dynamic(False)
    cdef double start = omp_get_wtime()
    checked[0], stop[0], n_begun[0] = start, False, 0
    for task in prange(n_tasks, num_threads=n_threads, schedule="dynamic",
                       use_threads_if=n_threads > 1):
        if stop[0]:
            continue
        if teams_forced and n_tasks > 1:
            wait_for_second_task(n_begun)
        thread, began = threadid(), omp_get_wtime()
        workers |= <uint64_t>1 << (thread % 64)
        faults |= function(job, task, scratch + thread * scratch_size)
        if interruptible and thread == 0 and omp_get_wtime() - checked[0] > 0.1:
            stop[0], checked[0] = interrupted(), omp_get_wtime()
        busy += omp_get_wtime() - began
    if left_dynamic:
        omp_set_dynamic(True)
    n_shared_jobs += (workers & (workers - 1)) != 0
    last_job = last_team = omp_get_wtime()
    time_saved = min(time_saved + busy - (last_job - start), 0.003)
    if time_saved < -0.002:  # more than waking a thread explains
        serial_until, time_saved = last_job + min(0.1, -10 * time_saved), 0
    return INTERRUPTED if stop[0] else faults


cdef int run(task_function function, void *job, fl_int n_tasks, double work,
             fl_int scratch_size) except -1:
    """Run a job's tasks, each with aligned scratch space, and return all their faults."""
    cdef int faults, n_threads = max(1, min(threads_for(work), n_tasks))
    scratch_size = (scratch_size + 127) // 128 * 128
    cdef char *memory = <char *>malloc(n_threads * scratch_size + 64)
    if memory == NULL:
        raise MemoryError(f"Cannot allocate {n_threads * scratch_size} bytes of scratch space.")
    cdef char *scratch = memory + (-<size_t>memory) % 64
    if work < 16384:  # getting the GIL back from another thread would take longer than the job
        faults = spread(function, job, n_tasks, 1, work, scratch, scratch_size, False)
    else:
        with nogil:
            faults = spread(function, job, n_tasks, n_threads, work, scratch, scratch_size,
                            work > 1e9)
    free(memory)
    return -1 if faults == INTERRUPTED else faults


cdef struct Parts:
    double *values
    fl_int n_parts, size


cdef int add_slice(void *job, fl_int task, char *_scratch) noexcept nogil:
    cdef Parts *parts = <Parts *>job
    cdef double *total = parts.values + 2048 * task
    cdef fl_int part, n = min(2048, parts.size - 2048 * task)
    for part in range(1, parts.n_parts):
        kernels.f64.add_and_dot(total, 1, total + part * parts.size, NULL, n)
    return 0


cdef int add_parts(double *parts, fl_int n_parts, fl_int size) except -1:
    """Add consecutive arrays of `size` values to the first of them, in order."""
    cdef Parts job = Parts(parts, n_parts, size)
    if n_parts < 2:
        return 0
    return run(add_slice, &job, (size + 2047) // 2048, 8.0 * n_parts * size, 0)
