/* Products of a set of lines with one vector. A line is a row of X in C order, or a piece of a
 * column in Fortran order, and is given by its address, so shuffled rows cost no copy.
 *
 * These run at the speed of memory: they take four lines at a time and prefetch the next tile as
 * they go. products.h builds on dot_block for many vectors.
 */

typedef struct {
    const char **line;  /* padded to a multiple of 4 by repeating the last */
    const char **ahead; /* as many lines, to prefetch */
    fl_int n_lines, length;
    bool adjacent; /* each line of `ahead` follows the one before in memory */
    bool spills;   /* the tile is too large for the L2 cache, so `ahead` points further into it */
    bool narrow;   /* stored as float32 though computed in float64; for one vector only */
} line_set;

INLINE vec load_line(const char *line, fl_int j, fl_int n, bool narrow) {
    return narrow ? load_floats((const float *)line + j, n) : load_first((const real *)line + j, n);
}

/* The addresses to prefetch while a loop is at value j are start[a] + j * pace. */
typedef struct {
    const char *start[4];
    fl_int pace;
    int count;
    bool adjacent; /* then the addresses are a vector apart, and one in each cache line will do */
    int vector_bytes;
} lookahead;

/* Covers `count` lines of set->ahead. Adjacent ones are swept in a single run of rising addresses,
 * which the hardware's own prefetcher then follows. */
INLINE lookahead look_ahead(const line_set *set, fl_int first, int count, bool narrow) {
    fl_int size = narrow ? sizeof(float) : sizeof(real);
    lookahead plan = {.pace = set->adjacent ? count * size : size,
                      .count = count,
                      .adjacent = set->adjacent,
                      .vector_bytes = LANES * size};
    UNROLL
    for (int a = 0; a < count; a++)
        plan.start[a] =
            set->adjacent ? set->ahead[first] + a * LANES * size : set->ahead[first + a];
    return plan;
}

INLINE void prefetch_at(lookahead plan, fl_int j) {
    UNROLL
    for (int a = 0; a < plan.count; a++)
        if (a * plan.vector_bytes % 64 == 0 || !plan.adjacent)
            __builtin_prefetch(plan.start[a] + j * plan.pace, 0, 2);
}

enum { DOT_HEIGHT = REGISTERS == 32 ? 6 : 3 }; /* the most vectors whose sums fit in registers */

/* out[c][i] = line i . vector c, for four lines and n_vectors <= DOT_HEIGHT. */
INLINE void dot_block(const char *const *lines, lookahead ahead, bool narrow, fl_int length,
                      const real *vectors, fl_int stride, int n_vectors, real *out,
                      fl_int out_stride) {
    vec sum[DOT_HEIGHT][4];
    UNROLL
    for (int c = 0; c < n_vectors; c++) {
        UNROLL
        for (int i = 0; i < 4; i++) sum[c][i] = (vec){0};
    }
#define STEP(j, n)                                                                       \
    do {                                                                                 \
        vec v[DOT_HEIGHT];                                                               \
        prefetch_at(ahead, j);                                                           \
        UNROLL                                                                           \
        for (int c = 0; c < n_vectors; c++) v[c] = load(vectors + c * stride + j);       \
        UNROLL                                                                           \
        for (int i = 0; i < 4; i++) {                                                    \
            vec x = in_register(load_line(lines[i], j, n, narrow));                      \
            UNROLL                                                                       \
            for (int c = 0; c < n_vectors; c++) sum[c][i] = mul_add(x, v[c], sum[c][i]); \
        }                                                                                \
    } while (0)
    ALONG(length, STEP);
#undef STEP
    UNROLL
    for (int c = 0; c < n_vectors; c++) sum_four(sum[c], out + c * out_stride);
}

/* out += sum_i factor[i] * line i, for four lines. */
INLINE void add_four(const char *const *line, lookahead ahead, bool narrow, fl_int length,
                     const real *factor, real *restrict out) {
    const char *lines[4] = {line[0], line[1], line[2], line[3]};
    vec f[4] = {splat(factor[0]), splat(factor[1]), splat(factor[2]), splat(factor[3])};
#define STEP(j, n)                                                                               \
    do {                                                                                         \
        prefetch_at(ahead, j);                                                                   \
        vec sum = f[0] * load_line(lines[0], j, n, narrow);                                      \
        UNROLL                                                                                   \
        for (int i = 1; i < 4; i++) sum = mul_add(f[i], load_line(lines[i], j, n, narrow), sum); \
        store(out + j, load(out + j) + sum);                                                     \
    } while (0)
    ALONG(length, STEP);
#undef STEP
}

/* A fused pass prefetches half of the next tile in each of its two products. */
typedef enum { FIRST_HALF, SECOND_HALF, WHOLE_TILE } prefetch_share;

/* `out` gets a dot product for each line, or the sum of the lines times `given`. */
INLINE void stream_lines(bool dot, bool narrow, int n_ahead, const line_set *lines, fl_int skip,
                         const real *given, real *out) {
    const line_set set = *lines;
    for (fl_int i = 0; i < set.n_lines; i += 4) {
        lookahead ahead = look_ahead(&set, n_ahead == 4 ? i : (skip + i) / 2, n_ahead, narrow);
        if (dot) dot_block(set.line + i, ahead, narrow, set.length, given, 0, 1, out + i, 0);
        else add_four(set.line + i, ahead, narrow, set.length, given + i, out);
    }
}

/* dot_one and add_one pick among copies of stream_lines, one for each storage and prefetch. */
#define DEFINE_STREAM(name, dot, narrow, n_ahead)                                     \
    APART void name(const line_set *set, fl_int skip, const real *given, real *out) { \
        stream_lines(dot, narrow, n_ahead, set, skip, given, out);                    \
    }
#define DEFINE_STREAMS(name, dot)                                                               \
    DEFINE_STREAM(name##_half, dot, false, 2)                                                   \
    DEFINE_STREAM(name##_whole, dot, false, 4)                                                  \
    DEFINE_STREAM(name##_narrow_half, dot, true, 2)                                             \
    DEFINE_STREAM(name##_narrow_whole, dot, true, 4)                                            \
    INLINE void name(const line_set *set, prefetch_share share, const real *given, real *out) { \
        bool whole = share == WHOLE_TILE || set->spills;                                        \
        fl_int skip = share == SECOND_HALF ? round_up(set->n_lines, 4) : 0;                     \
        if (FL_BITS == 64 && set->narrow)                                                       \
            (whole ? name##_narrow_whole : name##_narrow_half)(set, skip, given, out);          \
        else (whole ? name##_whole : name##_half)(set, skip, given, out);                       \
    }
DEFINE_STREAMS(dot_one, true)
DEFINE_STREAMS(add_one, false)
