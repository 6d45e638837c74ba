/* The compensated sums, on whole numbers whose products need 80 bits and so are exact in 128. */

static double *whole_numbers(fl_int n) {
    double *values = ZEROS(double, n);
    FOR(j, n) values[j] = rint(uniform(-0x1p40, 0x1p40)) + random_bits() % 512;
    return values;
}

/* Its two halves all but cancel. */
static void check_compensated_dot(fl_int n) {
    double *x = whole_numbers(n), *y = whole_numbers(n), sum[3], wanted_size = 0;
    __int128 wanted = 0;
    FOR(j, n / 2) x[n - 1 - j] = x[j], y[n - 1 - j] = 1 - y[j];
    if (n % 2) y[n / 2] = 3;
    FOR(j, n) wanted += (__int128)x[j] * (__int128)y[j], wanted_size += fabs(x[j] * y[j]);
    FL_TABLE.compensated_dot(sum, 1, x, y, n);
    EQUAL(sum[0] + sum[1], (double)wanted);
    NEAR(sum[2], wanted_size, 0);
}

/* One value between the lines must be left alone. */
static void check_compensated_add(fl_int n) {
    enum { N_TERMS = 9 };
    fl_int stride = n + 1;
    double *sums = ZEROS(double, 2 * stride + n), *a = whole_numbers(N_TERMS), *x = whole_numbers(N_TERMS * n);
    sums[n] = sums[stride + n] = 7;
    FOR(i, N_TERMS) FL_TABLE.compensated_add(sums, stride, a[i], x + i * n, n);
    FOR(j, n) {
        __int128 wanted = 0;
        double size = 0;
        FOR(i, N_TERMS) wanted += (__int128)a[i] * (__int128)x[i * n + j], size += fabs(a[i] * x[i * n + j]);
        EQUAL(sums[stride + j], (double)(wanted - (__int128)sums[j]));
        NEAR(sums[2 * stride + j], size, 0);
    }
    EQUAL(sums[n], 7), EQUAL(sums[stride + n], 7);
}

static void check_long_sums(void) {
    EACH(n, 0, 1, 2, 3, 7, 8, 9, 16, 41, 130) {
        CASE_IS("long sums of %td", n);
        check_compensated_dot(n), check_compensated_add(n);
    }
}
