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
#include "likely.h"
#include "pass.h"
#if FL_BITS == 64
#include "dual.h"
#include "update.h"
#else
#include "chances.h"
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
    .likely_scratch = likely_scratch,
    .likely_product = likely_product,
#if FL_BITS == 64
    .scatter = scatter,
    .predict = predict,
    .compact = compact,
    .survey_scratch = survey_scratch,
    .survey = survey_chunk,
    .dual_sweep = dual_sweep,
    .summarise = summarise,
    .add_and_dot = add_and_dot,
    .add_product = add_product,
    .sum_product = sum_product,
    .adaptive_coef = adaptive_coef,
    .adaptive_step = adaptive_step,
    .constant_coef = constant_coef,
    .constant_step = constant_step,
#else
    .sum_chances = sum_chances,
    .draw_rows = draw_rows,
#endif
};
