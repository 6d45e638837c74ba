/* Products of a set of lines with some vectors. A line is a row of X in C order, or a piece of a
 * column in Fortran order, and is given by its address, so shuffled rows cost no copy.
 *
 *                  scores      gradient
 *   lines = rows   dot_lines   add_lines
 *   lines = cols   add_lines   dot_lines
 *
 * With one vector these run at the speed of memory: they take four lines at a time and prefetch
 * the next tile as they go. With many they are matrix products, blocked for the registers.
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

/* out[c][i] = line i . vector c, for four lines and n_vectors <= 3. */
INLINE void dot_block(const char *const *lines, lookahead ahead, bool narrow, fl_int length,
                      const real *vectors, fl_int stride, int n_vectors, real *out,
                      fl_int out_stride) {
    vec sum[3][4];
    UNROLL
    for (int c = 0; c < n_vectors; c++) {
        UNROLL
        for (int i = 0; i < 4; i++) sum[c][i] = (vec){0};
    }
#define STEP(j, n)                                                                       \
    do {                                                                                 \
        vec v[3];                                                                        \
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

/* out[c][j:] += sum_i factor(c, i) * line i[j:], for n_out <= 6 and `width` <= 2 vectors. */
INLINE void add_block(const line_set *set, fl_int j, fl_int n, int width, const real *factors,
                      fl_int per_out, fl_int per_line, int n_out, real *out, fl_int out_stride) {
    vec sum[6][2];
    UNROLL
    for (int c = 0; c < n_out; c++) {
        __builtin_prefetch(out + c * out_stride + j);
        sum[c][0] = sum[c][1] = (vec){0};
    }
    for (fl_int i = 0; i < set->n_lines; i++, factors += per_line) {
        vec x[2];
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

enum { PANEL = 48 }; /* vectors taken together, so that they stay in the L2 cache */

/* The size of the next of the nearly equal blocks, each up to `limit`, that cover n. */
INLINE int next_block(fl_int n, int limit) {
    return n > 2 * limit ? limit : n > limit ? (n + 1) / 2 : n;
}

/* A fused pass prefetches half of the next tile in each of its two products. */
typedef enum { FIRST_HALF, SECOND_HALF, WHOLE_TILE } prefetch_share;

#define EACH_FOUR_AS(set, share, narrow, call)                                                    \
    if (share == WHOLE_TILE || set.spills)                                                        \
        for (fl_int i = 0; i < set.n_lines; i += 4) call(look_ahead(&set, i, 4, narrow), narrow); \
    else                                                                                          \
        for (fl_int i = 0, skip = share == SECOND_HALF ? round_up(set.n_lines, 4) : 0;            \
             i < set.n_lines; i += 4)                                                             \
        call(look_ahead(&set, (skip + i) / 2, 2, narrow), narrow)
#define EACH_FOUR(set, share, call)            \
    if (FL_BITS == 64 && set.narrow) {         \
        EACH_FOUR_AS(set, share, true, call);  \
    } else {                                   \
        EACH_FOUR_AS(set, share, false, call); \
    }

/* out[c][i] = line i . vector c. The vectors are padded with finite values. */
static void dot_lines(line_set set, prefetch_share share, const real *vectors, fl_int stride,
                      fl_int n_vectors, real *out, fl_int out_stride) {
    if (n_vectors == 1) {
#define CALL(ahead, narrow) \
    dot_block(set.line + i, ahead, narrow, set.length, vectors, 0, 1, out + i, 0)
        EACH_FOUR(set, share, CALL)
#undef CALL
        return;
    }
    for (fl_int first = 0, last; first < n_vectors; first = last) {
        last = first + next_block(n_vectors - first, PANEL);
        for (fl_int i = 0; i < set.n_lines; i += 4)
            for (fl_int c = first, size; c < last; c += size) {
                /* Each block of vectors prefetches one of the four lines that come next. */
                const char *const *next = i + 4 < set.n_lines ? set.line + i + 4 : set.ahead;
                next += (c - first + 1) / 3 % 4;
#define CALL(n)                                                                              \
    dot_block(set.line + i, (lookahead){.start = {*next}, .pace = sizeof(real), .count = 1}, \
              false, set.length, vectors + c * stride, stride, n, out + c * out_stride + i,  \
              out_stride)
                size = next_block(last - c, 3);
                size == 3 ? CALL(3) : CALL(2);
#undef CALL
            }
    }
}

/* out[c] += sum_i factors[c * per_out + i * per_line] * line i, for 2 <= n_out <= PANEL. */
static void add_panel(const line_set *set, const real *factors, fl_int per_out, fl_int per_line,
                      fl_int n_out, real *out, fl_int out_stride) {
    for (fl_int j = 0; j < set->length;) {
        bool whole = j + 2 * LANES <= set->length;
        for (fl_int i = 0; set->spills && i < set->n_lines; i++)
            for (int at = 0; at < 2 * FL_VECTOR_BYTES; at += 64)
                __builtin_prefetch(set->ahead[i] + j * sizeof(real) + at, 0, 2);
        for (fl_int c = 0, size; c < n_out; c += size) {
#define CASE(n_block)                                                                       \
    case n_block:                                                                           \
        if (whole)                                                                          \
            add_block(set, j, LANES, 2, factors + c * per_out, per_out, per_line, n_block,  \
                      out + c * out_stride, out_stride);                                    \
        else                                                                                \
            add_block(set, j, set->length - j, 1, factors + c * per_out, per_out, per_line, \
                      n_block, out + c * out_stride, out_stride);                           \
        break
            switch (size = next_block(n_out - c, 6)) {
                CASE(2);
                CASE(3);
                CASE(4);
                CASE(5);
                CASE(6);
            }
#undef CASE
        }
        j += whole ? 2 * LANES : LANES;
    }
}

/* out[c] += sum_i factors[c][i] * line i. Factors are zero for the lines of padding. */
static void add_lines(line_set set, prefetch_share share, const real *factors, fl_int stride,
                      fl_int n_out, real *out, fl_int out_stride) {
    if (n_out == 1) {
#define CALL(ahead, narrow) add_four(set.line + i, ahead, narrow, set.length, factors + i, out)
        EACH_FOUR(set, share, CALL)
#undef CALL
        return;
    }
    /* Lines are taken together so that a strip of them stays in the cache; only a few if they
     * come from memory, and the next few are then prefetched. */
    for (fl_int i = 0, depth = set.spills ? 16 : 256; i < set.n_lines; i += depth) {
        line_set part = {.line = set.line + i,
                         .ahead = set.line + i + depth,
                         .n_lines = least(depth, set.n_lines - i),
                         .length = set.length,
                         .spills = set.spills && i + 2 * depth <= set.n_lines};
        for (fl_int c = 0, size; c < n_out; c += size) {
            size = next_block(n_out - c, PANEL);
            add_panel(&part, factors + c * stride + i, stride, 1, size, out + c * out_stride,
                      out_stride);
        }
    }
}
