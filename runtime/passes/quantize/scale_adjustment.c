// Applies the rules' `adjust_scale` function to the scales that the solver computes.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/passes/quantize/solver.h"

#include <math.h>

static bool are_finite_and_positive(Context *context, const Tensor *scales) {
    return !scales->count ||
           (tensor_read_first(context, tensor_reduce(context, REDUCE_MIN, scales, WHOLE_TENSOR)) >
                0 &&
            isfinite(tensor_read_first(context,
                                       tensor_reduce(context, REDUCE_MAX, scales, WHOLE_TENSOR))));
}

// Returns nullptr after `fail`.
static const Tensor *call_adjuster(Engine *engine, const Tensor *scales) {
    Context *context = engine->context;
    const Expr *body = engine->rules->scale_adjuster->body;
    EvalContext eval = eval_context_new(engine, nullptr, BUILD_NOTHING);
    Frame frame = {datum_tensor(scales)};
    const Tensor *result = convert_to_tensor(&eval, evaluate(&eval, frame, body), DTYPE_F32);
    if (!ensure_no_rule_error(&eval)) return nullptr;
    result = tensor_broadcast(context, tensor_cast(context, result, DTYPE_F32),
                              tensor_get_shape(scales));
    if (result && are_finite_and_positive(context, result)) return result;
    fail_at(context, body->span,
            "`adjust_scale` must give a finite, positive number for each scale");
    return nullptr;
}

// The zero point stays, so a larger scale still covers the range. The function sees only positive
// scales: a block's scale may be negative, or 0 if the block is all zeros.
QuantParameters adjust_scales(Solver *solver, QuantParameters parameters) {
    Context *context = solver->context;
    const Tensor *scales = parameters.scale;
    if (!scales || !solver->engine->rules->scale_adjuster) return parameters;
    const Tensor *zero = tensor_new_filled(context, DTYPE_F32, (Shape){}, 0);
    const Tensor *magnitudes =
        tensor_apply_binary(context, BINARY_ADD, tensor_apply_unary(context, UNARY_ABS, scales),
                            tensor_apply_binary(context, BINARY_EQUAL, scales, zero));
    const Tensor *adjusted = call_adjuster(solver->engine, magnitudes);
    if (!adjusted) return parameters;
    const Tensor *signs = tensor_apply_binary(context, BINARY_DIVIDE, scales, magnitudes);
    return (QuantParameters){.scale =
                                 tensor_apply_binary(context, BINARY_MULTIPLY, signs, adjusted),
                             .zero_point = parameters.zero_point};
}
