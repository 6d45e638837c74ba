"""The order in which an epoch visits rows.

Rows are cut into runs of neighbours. A window takes evenly spaced runs from the whole of X, so it
holds a fair share of every class even if rows are sorted by label. Windows come in a random order,
and rows are shuffled within each: memory is read in runs, and no permutation of all rows is held.
"""


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef Order plan_order(const fl_matrix *X, fl_int window, fl_int run, fl_int n_lanes, bint shuffle,
                      uint64_t seed) noexcept nogil:
    """Windows of up to about `window` rows. Shuffled ones come in a multiple of n_lanes."""
    cdef Order order = Order(X.n_rows, run, (X.n_rows + window - 1) // window, window, X.index,
                             shuffle, scramble(seed))
    if shuffle:
        order.n_windows = (order.n_windows + n_lanes - 1) // n_lanes * n_lanes
        order.run = max(1, min(run, X.n_rows // order.n_windows // 8))
        order.max_window = X.n_rows // order.n_windows + order.run
    order.max_window = min(order.max_window, X.n_rows)
    return order


cdef fl_int window_at(const Order *order, fl_int turn) noexcept nogil:
    """Permute the windows by a random bijection on a power of two, repeated until in range."""
    cdef uint64_t at = turn, mask = 1
    cdef int half = 1, step
    while mask < <uint64_t>order.n_windows:
        mask, half = 4 * mask + 3, half + 1
    while True:
        for step in range(3):
            at = (at * (scramble(order.seed + step) | 1) + (order.seed >> (8 * step))) & mask
            at ^= at >> half
        if at < <uint64_t>order.n_windows:
            return at


cdef fl_int list_window(const Order *order, fl_int turn, int64_t *rows) noexcept nogil:
    """List, in rising order, the rows of the window whose turn it is. Returns how many."""
    cdef fl_int n = 0, i, first = turn * order.max_window, run = order.max_window
    if order.shuffle:
        first, run = window_at(order, turn) * order.run, order.run
    while first < order.n_rows:
        for i in range(first, min(first + run, order.n_rows)):
            rows[n] = order.index[i] if order.index else i
            n += 1
        first += run * order.n_windows
    return n


cdef void shuffle_window(const Order *order, fl_int turn, int64_t *rows, int64_t *twin, fl_int n,
                         fl_int group) noexcept nogil:
    """Fisher and Yates's shuffle of groups of neighbours, applied to `twin` too if it is given."""
    cdef uint64_t counter = scramble(order.seed + 3 + turn)
    cdef fl_int i, at, other
    for i in range(1, n // group if order.shuffle else 0):
        counter += 0x9E3779B97F4A7C15ULL
        other = (((scramble(counter) >> 32) * <uint64_t>(i + 1)) >> 32) * group
        for at in range(i * group, (i + 1) * group):
            rows[at], rows[other] = rows[other], rows[at]
            if twin:
                twin[at], twin[other] = twin[other], twin[at]
            other += 1
