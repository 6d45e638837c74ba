/* SGD's two update rules, on a run of coefficients. Each has a function that brings `coef` up to
 * date and one that takes a step. Neither does any work for a column that a batch lacks. */

/* Shrinks |x| by `amount`, stopping at 0. NaN stays NaN. */
INLINE vec shrink(vec x, vec amount) {
    return flip_sign(larger(splat(0), magnitude(x) - amount), x);
}

/* Adaptive: AdaGrad in its follow-the-regularised-leader form. The `leader` is a closed function of
 * `z` (its past gradients), `sqrt_n` (their norm) and the penalty so far, l1 and l2. `scale` is
 * its column's scale over the step size.
 *
 * `average` integrates scale * leader over a clock that now reads `now`, and may have stood still
 * since `last`. The coefficient is the leader, moved a share `lean` of the way to that average. */
static void adaptive_coef(const fl_coordinates *state, fl_int n, double l1, double l2, double now,
                          double lean) {
    const fl_coordinates s = *state;
    double to_mean = now > 0 ? 1 / now : 0;
    for (fl_int j = 0; j < n; j += LANES) {
        vec scale = load(s.scale + j), stiffness = mul_add(scale, load(s.sqrt_n + j), splat(l2));
        vec coef = keep((mask)(stiffness != 0), shrink(load(s.z + j), splat(l1)) / stiffness);
        vec average = load(s.average + j);
        if (s.last)
            store(s.average + j, average = mul_add(now - load(s.last + j), scale * coef, average));
        store(s.leader + j, coef);
        if (now > 0 && lean > 0)
            coef = mul_add(splat(lean), keep((mask)(scale != 0), average * to_mean / scale) - coef,
                           coef);
        store(s.coef + j, coef);
    }
}

/* The clock advances by `elapsed`. A `caution` below 1 slows the shrinking of steps.
 * Clears the gradient. */
static void adaptive_step(const fl_coordinates *state, fl_int n, double gain, double caution,
                          double elapsed) {
    const fl_coordinates s = *state;
    for (fl_int j = 0; j < n; j += LANES) {
        vec gradient = load(s.gradient + j) * gain, sqrt_n = load(s.sqrt_n + j);
        vec scaled = load(s.scale + j) * load(s.leader + j);
        vec new_sqrt_n = square_root(mul_add(gradient * caution, gradient, sqrt_n * sqrt_n));
        store(s.z + j, mul_add(new_sqrt_n - sqrt_n, scaled, load(s.z + j) - gradient));
        store(s.sqrt_n + j, new_sqrt_n);
        store(s.average + j, mul_add(splat(elapsed), scaled, load(s.average + j)));
        store(s.gradient + j, (vec){0});
    }
}

/* Constant: the textbook step, coef = shrink((1 - l2) coef - gain gradient, l1), with the
 * coefficient kept in `z`. The steps since `last` had no gradient, and are taken at once. */
static void constant_coef(const fl_coordinates *state, fl_int n, double l1, double l2, double now) {
    const fl_coordinates s = *state;
    double log_decay = s.last ? log1p(-l2) : 0;
    for (fl_int j = 0; j < n; j += LANES) {
        vec coef = load(s.z + j);
        if (s.last) {
            vec missed = now - load(s.last + j), x = missed * log_decay, decay = exp_negative(x);
            /* The sum of the decays, (1 - decay) / l2, by its series where that would cancel. */
            vec series =
                missed * (l2 ? -log_decay / l2 : 1) * (1 + x * (0.5 + x * (1. / 6 + x / 24)));
            coef = shrink(coef * decay, l1 * choose((mask)(x > -1e-3), series, (1 - decay) / l2));
        }
        store(s.coef + j, coef);
    }
}

static void constant_step(const fl_coordinates *state, fl_int n, double gain, double l1,
                          double l2) {
    const fl_coordinates s = *state;
    for (fl_int j = 0; j < n; j += LANES) {
        vec coef = load(s.coef + j);
        coef = shrink(coef - mul_add(splat(l2), coef, gain * load(s.gradient + j)), splat(l1));
        store(s.z + j, keep(~(mask)(magnitude(coef) < 1e-250), coef)); /* subnormals are slow */
        store(s.gradient + j, (vec){0});
    }
}
