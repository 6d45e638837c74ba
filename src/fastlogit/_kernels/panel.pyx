"""The part of SGD's state that a step works on, in contiguous arrays for the vector kernels."""
from fastlogit._kernels.core cimport fl_padded
from fastlogit._kernels.runtime cimport reals


cdef fl_int panel_bytes(fl_int n_columns, fl_int n_scores) noexcept nogil:
    cdef fl_int width = fl_padded(n_columns) + 16
    return 8 * ((8 * n_scores + 2) * width + 9 * fl_padded(n_scores))


cdef double *lay_out_run(fl_coordinates *run, double *memory, fl_int size) noexcept nogil:
    run.z, run.sqrt_n, run.average = memory, memory + size, memory + 2 * size
    run.coef, run.gradient = memory + 3 * size, memory + 4 * size
    run.scale, run.leader, run.last = memory + 5 * size, memory + 6 * size, memory + 7 * size
    return memory + 8 * size


cdef void lay_out(Panel *panel, char *memory, fl_int n_columns, fl_int n_scores) noexcept nogil:
    """Share panel_bytes of memory among a panel's arrays."""
    cdef fl_int width = fl_padded(n_columns) + 16
    panel.offsets = lay_out_run(&panel.intercepts, <double *>memory, fl_padded(n_scores))
    panel.centre = lay_out_run(&panel.weights, panel.offsets + fl_padded(n_scores),
                               width * n_scores)
    panel.constant, panel.stamps = <int32_t *>(panel.centre + width), panel.weights.last
    panel.intercepts.last = NULL


cdef void update_coef(const Rule *rule, Panel *panel, double lean) noexcept nogil:
    """Bring the coefficients up to the clock, and find the intercepts that undo the centring."""
    cdef fl_int c, j, k = rule.n_scores
    cdef double *coef = panel.weights.coef
    if rule.adaptive:
        reals(False).adaptive_coef(&panel.weights, panel.size, rule.l1 * panel.clock.penalty,
                                   rule.l2 * panel.clock.penalty, panel.clock.now, lean)
        reals(False).adaptive_coef(&panel.intercepts, k, 0, 0, panel.clock.now, lean)
    else:
        reals(False).constant_coef(&panel.weights, panel.size, rule.step * rule.l1,
                                   rule.step * rule.l2, panel.clock.now)
        reals(False).constant_coef(&panel.intercepts, k, 0, 0, 0)
    for c in range(k):
        panel.offsets[c] = panel.intercepts.coef[c]
        if panel.centred and panel.per_column == 1:
            panel.offsets[c] -= reals(False).add_and_dot(coef + c * panel.per_score, 0, NULL,
                                                         panel.centre, panel.n_columns)
        elif panel.centred:
            for j in range(panel.n_columns):
                panel.offsets[c] -= coef[c + j * k] * panel.centre[j]
