/* Comparisons, random numbers, and arrays that end where memory does. */

#define EPSILON BY_TYPE(FLT_EPSILON, DBL_EPSILON)
#define FOR(i, n) for (fl_int i = 0; i < (n); i++)
#define EACH(x, ...)                                                             \
    for (fl_int x##_all[] = {__VA_ARGS__}, *x##_at = x##_all, x;                 \
         x##_at < x##_all + sizeof x##_all / sizeof(fl_int) && (x = *x##_at, 1); x##_at++)

static char context[100]; /* the case under test, for reports */
#define CASE_IS(...) (free_arrays(), snprintf(context, sizeof context, __VA_ARGS__))

static void compare(double got, long double wanted, long double slack, const char *text, const char *file, int line) {
    n_checks++;
    if (got == wanted || fabsl(got - wanted) <= slack || (isnan(got) && isnan(wanted))) return;
    if (n_failures++ < 20)
        printf("%s:%d: %s is %.17g, not %.17g (%s)\n", file, line, text, got, (double)wanted, context);
}

#define WITHIN(got, wanted, slack) compare(got, wanted, slack, #got, __FILE__, __LINE__)
#define EQUAL(got, wanted) WITHIN(got, wanted, 0)
/* For sums of n terms whose size is about 1. */
#define NEAR(got, wanted, n) WITHIN(got, wanted, 32 * EPSILON * ((n) + fabsl((long double)(wanted))))

static uint32_t random_bits(void) {
    static uint64_t state = 1;
    return (state = state * 6364136223846793005u + 1442695040888963407u) >> 32;
}

static double uniform(double low, double high) { return low + (high - low) * (random_bits() / 4294967295.); }

static struct { char *start; size_t size; } arrays[256];
static int n_arrays;

/* Zeros followed by a forbidden page: reading or writing past the end is a crash. */
static void *guarded(size_t n_bytes) {
    size_t page = sysconf(_SC_PAGESIZE), size = round_up(n_bytes, page) + page;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (n_arrays == 256 || start == MAP_FAILED || mprotect(start + size - page, page, PROT_NONE)) abort();
    arrays[n_arrays].start = start, arrays[n_arrays++].size = size;
    return start + size - page - n_bytes;
}

static void free_arrays(void) {
    while (n_arrays) n_arrays--, munmap(arrays[n_arrays].start, arrays[n_arrays].size);
}

#define ZEROS(type, n) ((type *)guarded((n) * sizeof(type)))
#define RANDOM(type, n, low, high)                   \
    ({                                               \
        type *array = ZEROS(type, n);                \
        FOR(at, n) array[at] = uniform(low, high);   \
        array;                                       \
    })
/* Callers do not clear scratch, so it starts as NaN. */
#define SCRATCH(n_bytes) memset(guarded(round_up(n_bytes, 64)), 0xff, round_up(n_bytes, 64))
