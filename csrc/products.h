/* Products of a set of lines with any number of vectors, blocked for the registers.
 *
 *                  scores      gradient
 *   lines = rows   dot_lines   add_lines
 *   lines = cols   add_lines   dot_lines
 */

enum {
    PANEL = 48,                             /* vectors taken together, within the L2 cache */
    ADD_HEIGHT = 6,                         /* a block of sums has so many outputs */
    STRIP = REGISTERS / 8,                  /* and so many vectors of each */
    ADD_PACE = STRIP * FL_VECTOR_BYTES / 2, /* the most bytes that it prefetches for a line */
    DOT_AHEAD = DOT_HEIGHT / 3,             /* lines that a block of dot products prefetches */
};

/* The size of the next of the nearly equal blocks, each up to `limit`, that cover n. */
INLINE int next_block(fl_int n, int limit) {
    return n > 2 * limit ? limit : n > limit ? (n + 1) / 2 : n;
}

/* Each block has a function for each height. They are never 1, since next_block halves the rest.
 * Dot products taller than DOT_HEIGHT are never asked for, and compile to nothing. */
_Static_assert(ADD_HEIGHT == 6 && DOT_HEIGHT <= 6, "EACH_HEIGHT must list every height");
#define EACH_HEIGHT(DEFINE) DEFINE(2) DEFINE(3) DEFINE(4) DEFINE(5) DEFINE(6)
#define BY_HEIGHT(name) {NULL, NULL, name##2, name##3, name##4, name##5, name##6}

#define DEFINE_DOT(height)                                                                         \
    APART void dot_block_##height(const char *const *lines, const char *const next[2],             \
                                  fl_int length, const real *vectors, fl_int stride, real *out,    \
                                  fl_int out_stride) {                                             \
        lookahead ahead = {.start = {next[0], next[1]}, .pace = sizeof(real), .count = DOT_AHEAD}; \
        if (height <= DOT_HEIGHT)                                                                  \
            dot_block(lines, ahead, false, length, vectors, stride, height, out, out_stride);      \
    }
EACH_HEIGHT(DEFINE_DOT)

/* out[c][i] = line i . vector c. The vectors are padded with finite values. */
static void dot_lines(const line_set *set, prefetch_share share, const real *vectors, fl_int stride,
                      fl_int n_vectors, real *out, fl_int out_stride) {
    static __typeof__(dot_block_2) *const blocks[] = BY_HEIGHT(dot_block_);
    if (n_vectors == 1) {
        dot_one(set, share, vectors, out);
        return;
    }
    /* The blocks for four lines take turns to prefetch four of the next tile, or two. Either
     * way they stay within `ahead`, which is padded to a multiple of 4. */
    fl_int n_ahead = share == FIRST_HALF && set->adjacent ? 2 : 4;
    for (fl_int first = 0, last; first < n_vectors; first = last) {
        last = first + next_block(n_vectors - first, PANEL);
        /* With too few blocks for a line each, a block takes two. */
        fl_int step = DOT_AHEAD == 2 && last - first <= (n_ahead - 1) * DOT_HEIGHT ? 2 : 1;
        for (fl_int i = 0; i < set->n_lines; i += 4) {
            const char *const *ahead = set->ahead + i * n_ahead / 4;
            for (fl_int c = first, size, turn = 0; c < last; c += size, turn += step) {
                const char *next[2] = {ahead[turn & (n_ahead - 1)],
                                       ahead[(turn + step - 1) & (n_ahead - 1)]};
                size = next_block(last - c, DOT_HEIGHT);
                blocks[size](set->line + i, next, set->length, vectors + c * stride, stride,
                             out + c * out_stride + i, out_stride);
            }
        }
    }
}

/* A sum of lines: out[c] += sum_i factors[c * per_out + i * per_line] * line i. */
typedef struct {
    const real *factors;
    fl_int per_out, per_line;
    real *out;
    fl_int out_stride;
    const char *ahead; /* if set, prefetched as the sum goes: `pace` bytes with each line */
    fl_int pace;
} line_sum;

/* The part of a sum in outputs [first, first + n_out), and in `width` <= STRIP vectors from j. */
INLINE void add_block(const line_set *set, const line_sum *job, fl_int first, int n_out, fl_int j,
                      int width, fl_int n) {
    const fl_int per_out = job->per_out, per_line = job->per_line, out_stride = job->out_stride;
    const real *factors = job->factors + first * per_out;
    const char *ahead = job->ahead;
    real *out = job->out + first * out_stride;
    vec sum[ADD_HEIGHT][STRIP];
    UNROLL
    for (int c = 0; c < n_out; c++) {
        UNROLL
        for (int w = 0; w < width; w++) {
            if (w * FL_VECTOR_BYTES % 64 == 0)
                __builtin_prefetch(out + c * out_stride + j + w * LANES);
            sum[c][w] = (vec){0};
        }
    }
    for (fl_int i = 0; i < set->n_lines; i++, factors += per_line, ahead += job->pace) {
        vec x[STRIP];
        UNROLL
        for (int at = 0; at < ADD_PACE; at += 64) __builtin_prefetch(ahead + at, 0, 2);
        UNROLL
        for (int w = 0; w < width; w++) x[w] = load_line(set->line[i], j + w * LANES, n, false);
        UNROLL
        for (int c = 0; c < n_out; c++) {
            vec f = splat(factors[c * per_out]);
            UNROLL
            for (int w = 0; w < width; w++) sum[c][w] = mul_add(f, x[w], sum[c][w]);
        }
    }
    UNROLL
    for (int c = 0; c < n_out; c++) {
        UNROLL
        for (int w = 0; w < width; w++) {
            real *p = out + c * out_stride + j + w * LANES;
            store(p, load(p) + sum[c][w]);
        }
    }
}

/* The widest strip that fits in the values left: STRIP or 2 whole vectors, or up to 1. */
INLINE int strip_width(fl_int left) {
    return left >= STRIP * LANES ? STRIP : left >= 2 * LANES ? 2 : 1;
}

#define DEFINE_ADD(height)                                                                \
    APART void add_block_##height(const line_set *set, const line_sum *job, fl_int first, \
                                  fl_int j) {                                             \
        int width = strip_width(set->length - j);                                         \
        if (width == STRIP) add_block(set, job, first, height, j, STRIP, LANES);          \
        else if (width == 2) add_block(set, job, first, height, j, 2, LANES);             \
        else add_block(set, job, first, height, j, 1, set->length - j);                   \
    }
EACH_HEIGHT(DEFINE_ADD)

/* A sum with 2 <= n_out <= PANEL outputs. */
static void add_panel(const line_set *set, line_sum job, fl_int n_out) {
    static __typeof__(add_block_2) *const blocks[] = BY_HEIGHT(add_block_);
    if (!job.ahead) job.ahead = (const char *)job.out; /* cheaper than a branch in the blocks */
    for (fl_int j = 0; j < set->length; j += strip_width(set->length - j) * LANES) {
        for (fl_int i = 0; set->spills && i < set->n_lines; i++)
            for (int at = 0; at < STRIP * FL_VECTOR_BYTES; at += 64)
                __builtin_prefetch(set->ahead[i] + j * sizeof(real) + at, 0, 2);
        for (fl_int c = 0, size; c < n_out; c += size, job.ahead += job.pace * set->n_lines)
            blocks[size = next_block(n_out - c, ADD_HEIGHT)](set, &job, c, j);
    }
}

/* out[c] += sum_i factors[c][i] * line i. Factors are zero for the lines of padding. */
static void add_lines(const line_set *set, prefetch_share share, const real *factors, fl_int stride,
                      fl_int n_out, real *out, fl_int out_stride) {
    if (n_out == 1) {
        add_one(set, share, factors, out);
        return;
    }
    /* Lines are taken together so that a strip of them stays in the cache; only a few if they
     * come from memory, and the next few are then prefetched. */
    for (fl_int i = 0, depth = set->spills ? 16 : 256; i < set->n_lines; i += depth) {
        line_set part = {.line = set->line + i,
                         .ahead = set->line + least(i + depth, set->n_lines),
                         .n_lines = least(depth, set->n_lines - i),
                         .length = set->length,
                         .spills = set->spills && i + 2 * depth <= set->n_lines};
        for (fl_int c = 0, size; c < n_out; c += size) {
            size = next_block(n_out - c, PANEL);
            line_sum job = {.factors = factors + c * stride + i,
                            .per_out = stride,
                            .per_line = 1,
                            .out = out + c * out_stride,
                            .out_stride = out_stride};
            if (share == SECOND_HALF && set->adjacent && c == 0) {
                job.ahead = set->ahead[set->n_lines / 2];
                job.pace = ADD_PACE / ((size + ADD_HEIGHT - 1) / ADD_HEIGHT);
            }
            add_panel(&part, job, size);
        }
    }
}
