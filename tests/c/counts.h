/* The table of Hamming counts. */

static const int symbol_sizes[] = {1, 1, 1, 2, 4, 8, 4, 8, 4, 8};

static int64_t plain_count(fl_symbol symbol, const char *a, const char *b, fl_int n) {
    int64_t total = 0, size = symbol_sizes[symbol];
    FOR(i, n) {
        if (symbol == FL_BITS1) total += __builtin_popcount((uint8_t)(a[i] ^ b[i]));
        else if (symbol == FL_TRUTHS) total += !a[i] != !b[i];
        else if (symbol < FL_FLOATS4) total += memcmp(a + i * size, b + i * size, size) != 0;
        else if (size == 4) total += ((const float *)a)[i] != ((const float *)b)[i];
        else total += ((const double *)a)[i] != ((const double *)b)[i];
    }
    return total;
}

static void set_float(fl_symbol symbol, char *data, fl_int i, double value) {
    if (symbol_sizes[symbol] == 4) ((float *)data)[i] = value;
    else ((double *)data)[i] = value;
}

/* About half of all pairs are equal, and the others often differ in one byte alone. */
static char *random_symbols(fl_symbol symbol, fl_int n) {
    fl_int size = symbol_sizes[symbol];
    char *data = guarded(n * size);
    FOR(i, n) {
        const double floats[] = {0.0, -0.0, -3, symbol < FL_WHOLE4 ? NAN : 1e20};
        if (symbol >= FL_FLOATS4) set_float(symbol, data, i, floats[random_bits() % 4]);
        else if (random_bits() % 3 == 0) data[i * size + random_bits() % size] = random_bits();
    }
    return data;
}

static void check_count(fl_symbol symbol, fl_int n) {
    CASE_IS("count, symbol %d, length %td", symbol, n);
    fl_int n_bytes = n * symbol_sizes[symbol];
    char *a = random_symbols(symbol, n), *b = random_symbols(symbol, n);
    EQUAL(FL_TABLE.count(symbol, a, b, n_bytes), plain_count(symbol, a, b, n));
    if (symbol < FL_WHOLE4) { /* everything differs, which fills the tallies */
        memset(a, 0, n_bytes), memset(b, 255, n_bytes);
        EQUAL(FL_TABLE.count(symbol, a, b, n_bytes), symbol == FL_BITS1 ? 8 * n : n);
    } else if (n) {
        const double not_whole[] = {0.5, NAN, INFINITY, -1e-30};
        set_float(symbol, b, random_bits() % n, not_whole[n % 4]);
        EQUAL(FL_TABLE.count(symbol, a, b, n_bytes), -1);
    }
}

static void check_pairs(fl_symbol symbol, fl_int n_b, fl_int n) {
    CASE_IS("count_pairs, symbol %d, %td rows of %td", symbol, n_b, n);
    fl_int n_a = 3, row = n * symbol_sizes[symbol];
    char *A = random_symbols(symbol, n_a * n), *B = random_symbols(symbol, n_b * n);
    memset(A, 0, row), memset(B, 255, row);
    int32_t *out = ZEROS(int32_t, n_a * n_b);
    FL_TABLE.count_pairs(symbol, A, n_a, B, n_b, row, SCRATCH((FL_PAIR_TILE + 1) * round_up(row, 8)), out, n_b);
    FOR(i, n_a) FOR(j, n_b) EQUAL(out[i * n_b + j], plain_count(symbol, A + i * row, B + j * row, n));
}

static void check_counts(void) {
    for (fl_symbol symbol = FL_BITS1; symbol <= FL_WHOLE8; symbol++) {
        FOR(n, 131) check_count(symbol, n);
        EACH(n, 1001, 40001) check_count(symbol, n);
        EACH(n_b, 1, 7, 33, FL_PAIR_TILE) EACH(n, 1, 3, 17, 32, 130) check_pairs(symbol, n_b, n);
        check_pairs(symbol, 5, 2101);
    }
}
