/* Every operation of vector.h that differs by level, lane by lane. */

static void check_arithmetic(void) {
    CASE_IS("arithmetic");
    const real *x = RANDOM(real, 4 * LANES, -9, 9);
    vec v[4] = {load(x), load(x + LANES), load(x + 2 * LANES), load(x + 3 * LANES)};
    vec a = v[0], b = v[1], nan = splat(NAN);
    real sums[4], top = -INFINITY;
    FOR(i, LANES) {
        EQUAL(choose((mask)(a > 0), a, b)[i], a[i] > 0 ? a[i] : b[i]);
        EQUAL(larger(a, b)[i], fmax(a[i], b[i]));
        EQUAL(smaller(a, b)[i], fmin(a[i], b[i]));
        EQUAL(larger(nan, b)[i], b[i]), EQUAL(larger(a, nan)[i], NAN);
        EQUAL(smaller(nan, b)[i], b[i]), EQUAL(smaller(a, nan)[i], NAN);
        EQUAL(square_root(magnitude(a))[i], (real)sqrt(fabs(a[i])));
        EQUAL(flip_sign(a, b)[i], b[i] < 0 ? -a[i] : a[i]);
        EQUAL(in_register(a)[i], a[i]);
#if FL_VECTOR_BYTES > 16 || defined(__aarch64__)
        EQUAL(mul_add(a, b, v[2])[i], BY_TYPE(fmaf, fma)(a[i], b[i], v[2][i]));
#else
        EQUAL(mul_add(a, b, v[2])[i], a[i] * b[i] + v[2][i]);
#endif
        mask one = {0};
        EQUAL(any_lane(one), false);
        one[i] = -1;
        EQUAL(any_lane(one), true);
        top = fmax(top, a[i]);
    }
    EQUAL(largest_lane(a), top);
    sum_four(v, sums);
    FOR(k, 4) {
        double sum = 0;
        FOR(i, LANES) sum += v[k][i];
        NEAR(sums[k], sum, LANES);
        WITHIN(sum_lanes(v[k]), sum, 1e-13);
    }
    quad q[4];
    FOR(i, 16) q[i / 4][i % 4] = i;
    transpose_quads(q);
    FOR(i, 16) EQUAL(q[i % 4][i / 4], i);
}

static void check_tails(fl_int n) {
    CASE_IS("the first %td lanes", n);
    real *x = RANDOM(real, n, 1, 2), *out = ZEROS(real, n);
    float *narrow = RANDOM(float, n, 1, 2), *narrow_out = ZEROS(float, n);
    store_first(out, load_first(x, n), n);
    store_floats(narrow_out, load_first(x, n), n);
    FOR(i, LANES) {
        EQUAL(first_lanes(n)[i], -(i < n));
        EQUAL(load_first(x, n)[i], i < n ? x[i] : 0);
        EQUAL(load_floats(narrow, n)[i], i < n ? narrow[i] : 0);
    }
    FOR(i, n) EQUAL(out[i], i < LANES ? x[i] : 0), EQUAL(narrow_out[i], i < LANES ? (float)x[i] : 0);
}

static void check_counting(int scale) {
    CASE_IS("counting, at 2^%d", scale);
    singles s;
    doubles d;
    bytes b;
    FOR(i, FL_VECTOR_BYTES) b[i] = scale ? random_bits() : 255;
    FOR(i, FL_VECTOR_BYTES / 4) s[i] = ldexp(uniform(-1, 1), scale);
    FOR(i, FL_VECTOR_BYTES / 8) d[i] = ldexp(uniform(-1, 1) + uniform(0, 1e-9), scale);
    FOR(i, FL_VECTOR_BYTES / 4) EQUAL(round_singles(s)[i], rintf(s[i]));
    FOR(i, FL_VECTOR_BYTES / 8) {
        int sum = 0;
        FOR(j, 8) sum += b[8 * i + j];
        EQUAL(round_doubles(d)[i], rint(d[i]));
        EQUAL(sum_bytes(b)[i], sum);
        EQUAL(sum_bytes(count_bits(b))[i], __builtin_popcountll(((words)b)[i]));
        EQUAL(sum_bytes(count_bits(~(bytes){0}) * BIT_COUNTS_IN_BYTE)[i], 64 * BIT_COUNTS_IN_BYTE);
    }
}

static void check_vectors(void) {
    FOR(repeat, 20) check_arithmetic();
    FOR(n, LANES + 2) check_tails(n + 1);
    FOR(scale, 70) check_counting(scale);
}
