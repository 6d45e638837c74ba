/* All floating-point kernels for one level and one type. Each header builds on those above it. */
#include "vector.h"

#include "elementary.h"
#include "stage.h"
#include "losses.h"
#include "elementwise.h"
#include "lines.h"
#include "products.h"
#include "sparse.h"
#include "dense.h"
#include "moments.h"
#include "class_sample.h"
#include "soft_labels.h"
#if FL_BITS == 64
#include "hessian.h"
#endif
#include "pass.h"
#if FL_BITS == 64
#include "compensated.h"
#include "dual.h"
#include "update.h"
#else
#include "inclusion.h"
#endif

FL_END_TARGET

const fl_real_kernels FL_TABLE = {
    .sigmoid = map_sigmoid,
    .softmax = softmax_rows,
    .softmax_down = softmax_down,
    .logit_loss = logit_loss,
    .absolute_error = sum_absolute_error,
    .pass_scratch = pass_scratch,
    .accumulate = accumulate,
    .sound_rows = sound_rows,
    .copy_rows = copy_rows,
    .gram_scratch = gram_scratch,
    .gram = gram_chunk,
    .class_sample_scratch = class_sample_scratch,
    .class_sample_product = class_sample_product,
#if FL_BITS == 64
    .scatter = scatter,
    .predict = predict,
    .compact = compact,
    .moments_scratch = moments_scratch,
    .moments = moments_chunk,
    .dual_sweep = dual_sweep,
    .sum_and_range = sum_and_range,
    .add_and_dot = add_and_dot,
    .compensated_dot = compensated_dot,
    .compensated_add = compensated_add,
    .add_product = add_product,
    .sum_product = sum_product,
    .adaptive_coef = adaptive_coef,
    .adaptive_step = adaptive_step,
    .constant_coef = constant_coef,
    .constant_step = constant_step,
#else
    .sum_inclusion = sum_inclusion,
    .draw_rows = draw_rows,
#endif
};
