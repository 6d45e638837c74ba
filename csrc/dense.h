/* Tiles of a dense matrix: a few rows, small enough to be read twice from the cache. */

typedef struct {
    const fl_matrix *X;
    bool by_column, staged;
    fl_int max_rows;
    real *copy;
    line_set set;
} dense_tiles;

/* Chooses how to read X for products with n_vectors vectors, and takes the scratch for it. */
static dense_tiles plan_tiles(const fl_matrix *X, fl_int n_vectors, uintptr_t *scratch) {
    dense_tiles tiles = {.X = X};
    fl_int size = item_size(X->dtype), d = X->n_cols;
    fl_int down = most(X->row_stride, -X->row_stride), across = most(X->col_stride, -X->col_stride);
    /* Rows of under half a vector would leave most lanes empty, so they go by column too. */
    tiles.by_column = !X->indptr && !X->index && X->n_rows > 1 && (down < across || d < 4);
    tiles.set.narrow = FL_BITS == 64 && X->dtype == FL_F32 && n_vectors == 1;
    tiles.staged = X->indptr || (tiles.by_column ? X->row_stride : X->col_stride) != size ||
                   !(X->dtype == REAL_DTYPE || tiles.set.narrow);
    if (tiles.staged) tiles.set.narrow = false, size = sizeof(real);

    fl_int row_bytes = most(d, 1) * size;
    /* For one vector, rows of about a page come in quicker as several streams than as one. */
    tiles.set.adjacent = !tiles.staged && !tiles.by_column && !X->index &&
                         X->row_stride == row_bytes && (row_bytes < 3000 || n_vectors > 1);
    /* Memory streams well only in pieces of 2 KB or more. If such a tile would not stay in the
     * L3 cache, it is read twice anyway, so the pieces may as well be long. */
    if (tiles.by_column && tiles.staged)
        tiles.max_rows =
            most(most(16, least(64, (4 << 20) / row_bytes)), least(512, (256 << 10) / row_bytes));
    else if (tiles.by_column)
        tiles.max_rows = n_vectors > 16 ? 128 : (d > 4000 && n_vectors == 1 ? 16384 : 2048) / size;
    else if (n_vectors == 1) /* in the L1 cache, with the next tile too if rows are shuffled */
        tiles.max_rows = most(4, least(256, ((X->index ? 12 : 24) << 10) / row_bytes));
    else /* enough rows to repay reading the coefficients, within the L2 cache */
        tiles.max_rows = most(16, least(128, ((n_vectors > 16 ? 256 : 160) << 10) / row_bytes));
    tiles.max_rows = round_up(tiles.max_rows, tiles.max_rows > LANES ? FL_PAD : 4);
    tiles.max_rows = least(tiles.max_rows, round_up(X->n_rows, 4));

    tiles.set.spills = tiles.by_column && tiles.max_rows * row_bytes > 512 << 10;

    fl_int n_lines = round_up(tiles.by_column ? d : tiles.max_rows, 4);
    tiles.set.line = take(scratch, n_lines * sizeof(char *));
    tiles.set.ahead = tiles.staged ? tiles.set.line : take(scratch, n_lines * sizeof(char *));
    if (tiles.staged)
        tiles.copy =
            take(scratch, n_lines * fl_padded(tiles.by_column ? tiles.max_rows : d) * size);
    return tiles;
}

static int copy_rows(const fl_matrix *X, fl_int first, fl_int last, void *out, fl_int stride) {
    if (X->indptr) return copy_sparse_rows(X, first, last, out, stride);
    copy_dense_rows(X, first, last, out, stride);
    return 0;
}

/* Points the tile's lines at rows [first, first + n). */
static int fetch_tile(dense_tiles *tiles, fl_int first, fl_int n) {
    const fl_matrix *X = tiles->X;
    line_set *set = &tiles->set;
    const char **line = set->line, **ahead = set->ahead, *data = X->data;
    fl_int n_lines = set->n_lines = tiles->by_column ? X->n_cols : n, row_stride = X->row_stride;
    set->length = tiles->by_column ? n : X->n_cols;
    int fault = 0;
    if (tiles->staged) {
        fl_int stride = fl_padded(set->length);
        for (fl_int i = 0; i < n_lines; i++) line[i] = (const char *)(tiles->copy + i * stride);
        if (tiles->by_column)
            for (fl_int j = 0; j < n_lines; j++) {
                const char *piece = data + first * row_stride + j * X->col_stride;
                if (j + 8 < n_lines && row_stride > 0 && n * row_stride <= 1024)
                    prefetch_bytes(piece + 8 * X->col_stride, n * row_stride);
                convert(tiles->copy + j * stride, piece, X->dtype, row_stride, NULL, n);
            }
        else fault = copy_rows(X, first, first + n, tiles->copy, stride);
    } else if (X->index) {
        const int64_t *index = X->index + first;
        for (fl_int i = 0, last = X->n_rows - 1 - first; i < n; i++) {
            line[i] = data + index[i] * row_stride;
            ahead[i] = data + index[least(i + n, last)] * row_stride;
        }
    } else {
        fl_int step = tiles->by_column ? X->col_stride : row_stride;
        const char *next = data + first * row_stride;
        for (fl_int i = 0; i < n_lines; i++, next += step) line[i] = next;
        fl_int distance = set->spills ? 4 * step : n * row_stride;
        for (fl_int i = 0; i < n_lines; i++) ahead[i] = line[i] + distance;
    }
    for (fl_int i = n_lines; i % 4; i++) line[i] = line[i - 1], ahead[i] = ahead[i - 1];
    return fault;
}
