/* Sums of products with twice the digits of float64 (Ogita, Rump and Oishi, 2005).
 *
 * A sum is high + low, within (n eps)^2 of `size`, the sum of its n terms' magnitudes. Factors are
 * split as by Dekker, which needs no fused multiply-add, and holds below 1e300. */

typedef struct {
    vec high, low, size;
} long_total;

INLINE vec upper_half(vec x) {
    vec spread = x * (0x1p27 + 1);
    return spread - (spread - x);
}

INLINE long_total add_exactly(long_total total, vec term, vec error) {
    vec high = total.high + term, part = high - total.high;
    error += (total.high - (high - part)) + (term - part);
    return (long_total){high, total.low + error, total.size + magnitude(term)};
}

INLINE long_total add_exact_product(long_total total, vec a, vec b) {
    vec a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1, product = a * b;
    return add_exactly(total, product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2);
}

static void compensated_dot(double *sum, fl_int stride, const double *x, const double *y,
                            fl_int n) {
    long_total lanes = {{0}, {0}, {0}}, total = lanes;
    for (fl_int j = 0; j < n; j += LANES)
        lanes = add_exact_product(lanes, load_first(x + j, n - j), load_first(y + j, n - j));
    for (int lane = 0; lane < LANES; lane++)
        total = add_exactly(total, splat(lanes.high[lane]), splat(lanes.low[lane]));
    sum[0] = total.high[0], sum[stride] = total.low[0], sum[2 * stride] = sum_lanes(lanes.size);
}

static void compensated_add(double *sums, fl_int stride, double a, const double *x, fl_int n) {
    for (fl_int j = 0; j < n; j += LANES) {
        double *high = sums + j, *low = high + stride, *size = low + stride;
        long_total total = {load_first(high, n - j), load_first(low, n - j),
                            load_first(size, n - j)};
        total = add_exact_product(total, splat(a), load_first(x + j, n - j));
        store_first(high, total.high, n - j), store_first(low, total.low, n - j);
        store_first(size, total.size, n - j);
    }
}
