#include "runtime/quant/scale_fit.h"

KERNEL(fit_groups_full_range,
       (QuantLevels levels, GroupParameters *restrict out, const MinMax *min_max, int64_t count),
       (levels, out, min_max, count)) {
    if (levels.symmetric)
        for (int64_t i = 0; i < count; i++)
            out[i] = fit_full_range((QuantLevels){.max_level = levels.max_level, .symmetric = true},
                                    min_max[i]);
    else
        for (int64_t i = 0; i < count; i++)
            out[i] = fit_full_range(
                (QuantLevels){.max_level = levels.max_level, .symmetric = false}, min_max[i]);
}

KERNEL(extract_scales,
       (float *restrict out, const GroupParameters *group_parameters, int64_t count),
       (out, group_parameters, count)) {
    for (int64_t i = 0; i < count; i++) out[i] = group_parameters[i].scale;
}

KERNEL(extract_zero_points,
       (uint8_t *restrict out, const GroupParameters *group_parameters, int32_t lowest,
        int64_t count),
       (out, group_parameters, lowest, count)) {
    for (int64_t i = 0; i < count; i++)
        out[i] = (uint8_t)((int32_t)group_parameters[i].zero_point + lowest);
}

KERNEL(invert_scales, (float *restrict out, const float *scales, int64_t count),
       (out, scales, count)) {
    for (int64_t i = 0; i < count; i++) out[i] = invert_scale(scales[i]);
}

static void map_full_range(const Tensor *tensor, const void *const *inputs, void *out,
                           int64_t count) {
    fit_groups_full_range(*(const QuantLevels *)tensor->expression->attributes, out, inputs[0],
                          count);
}

static void map_scale(const Tensor *, const void *const *inputs, void *out, int64_t count) {
    extract_scales(out, inputs[0], count);
}

static void map_zero_point(const Tensor *tensor, const void *const *inputs, void *out,
                           int64_t count) {
    extract_zero_points(out, inputs[0], (int32_t)dtype_get_min(tensor->type), count);
}

static void map_inverse_scale(const Tensor *, const void *const *inputs, void *out, int64_t count) {
    invert_scales(out, inputs[0], count);
}

static const TensorOpVTable FULL_RANGE = {.name = "nearest fit", .map = map_full_range};
static const TensorOpVTable SCALE = {.name = "fitted scale", .map = map_scale};
static const TensorOpVTable ZERO_POINT = {.name = "fitted zero point", .map = map_zero_point};
static const TensorOpVTable INVERSE = {.name = "inverse scale", .map = map_inverse_scale};

static QuantParameters fit_groups(Context *context, const Tensor *weight, QuantScheme scheme,
                                  Grouping grouping, const Tensor *importance) {
    double lowest = dtype_get_min(scheme.type);
    QuantLevels levels = {.max_level = (float)(dtype_get_max(scheme.type) - lowest),
                          .symmetric = scheme.symmetric};
    DType scale_type = weight->type == DTYPE_F16 || weight->type == DTYPE_BF16 ? weight->type
                       : scheme.scale_type                                     ? scheme.scale_type
                                                                               : DTYPE_F32;
    Shape shape = group_get_shape(weight, grouping);
    int64_t block = weight->count ? group_get_layout(weight, grouping).block : 0;
    const Tensor *group_parameters =
        scheme.scale_method == SCALE_METHOD_MSE && block > 0 && block <= MAX_MSE_BLOCK_SIZE
            ? fit_by_mse_search(context, weight, importance, levels, scale_type, grouping)
            : expression_intern(
                  context, DTYPE_U64, shape,
                  (TensorExpression){.vtable = &FULL_RANGE,
                                     OPERANDS(tensor_reduce_min_max(context, weight, grouping)),
                                     ATTRIBUTES(levels)});
    if (block) expression_mark_memoized(group_parameters);

    const Tensor *exact =
        expression_intern(context, DTYPE_F32, shape,
                          (TensorExpression){.vtable = &SCALE, OPERANDS(group_parameters)});
    const Tensor *scale = tensor_cast(context, tensor_cast(context, exact, scale_type), DTYPE_F32);
    // ONNX Runtime's quantizer rounds a bf16 scale only after it has computed the quantized values.
    const Tensor *divisor = scale_type == DTYPE_BF16 ? exact : scale;
    return (QuantParameters){
        .scale = scale,
        .zero_point =
            scheme.symmetric
                ? tensor_new_filled(context, scheme.type, shape, get_middle_level(levels) + lowest)
                : expression_intern(
                      context, scheme.type, shape,
                      (TensorExpression){.vtable = &ZERO_POINT, OPERANDS(group_parameters)}),
        .inverse_scale = expression_intern(
            context, DTYPE_F32, shape, (TensorExpression){.vtable = &INVERSE, OPERANDS(divisor)})};
}

QuantParameters quant_compute_importance_parameters(Context *context, const Tensor *weight,
                                                    QuantScheme scheme, Grouping grouping,
                                                    const Tensor *importance) {
    if (!is_weight_only_type(scheme.type) || !grouping_is_valid(weight, grouping))
        return (QuantParameters){};
    importance = tensor_broadcast(context, importance, tensor_get_shape(weight));
    return importance ? fit_groups(context, weight, scheme, grouping, importance)
                      : (QuantParameters){};
}

QuantParameters fit_parameters(Context *context, const Tensor *weight, QuantScheme scheme,
                               Grouping grouping) {
    if (!is_weight_only_type(scheme.type) || scheme.reduce_range || scheme.min_range != 0)
        return (QuantParameters){};
    int permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(weight, permutation);
    if (!original || !grouping.block) return fit_groups(context, weight, scheme, grouping, nullptr);

    // Fit the untransposed weight, so that a weight and its transpose share one fit.
    grouping.axis = permutation[grouping.axis];
    QuantParameters parameters = fit_groups(context, original, scheme, grouping, nullptr);
    return (QuantParameters){
        .scale = tensor_transpose(context, parameters.scale, permutation),
        .zero_point = tensor_transpose(context, parameters.zero_point, permutation),
        .inverse_scale = tensor_transpose(context, parameters.inverse_scale, permutation)};
}
