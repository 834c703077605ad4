// Quantization and dequantization of tensors.
#include "runtime/quant/scale_fit.h"
#include "runtime/tensor/group.h"

#include <math.h>

// Rounds `value` / `scale` to nearest, ties to even, clamped to [-`limit`, `limit`]. NaN gives 0.
INLINE int32_t round_quotient(float value, float scale, float limit) {
    const float rounding_bias = 0x1.8p23F; // 1 ULP of rounding_bias is 1
    float quotient = value / scale, clamped = quotient < limit ? quotient : limit;
    clamped = clamped > -limit ? clamped : -limit;
    int32_t rounded = (int32_t)bitcast_to_uint32(clamped + rounding_bias) -
                      (int32_t)bitcast_to_uint32(rounding_bias);
    return quotient == quotient ? rounded : 0;
}

#define QUANTIZE(Quantized)                                                                        \
    for (int64_t i = 0; i < count; i++) {                                                          \
        int32_t quantized =                                                                        \
            round_quotient(values[i], scales[i], limit) + ((const Quantized *)zero_points)[i];     \
        quantized = quantized < lowest ? lowest : quantized;                                       \
        ((Quantized *)out)[i] = (Quantized)(quantized > highest ? highest : quantized);            \
    }                                                                                              \
    break

KERNEL(quantize_elements,
       (DType type, void *restrict out, const float *values, const float *scales,
        const void *zero_points, int64_t count),
       (type, out, values, scales, zero_points, count)) {
    int32_t lowest = (int32_t)dtype_get_min(type), highest = (int32_t)dtype_get_max(type);
    float limit = (float)(highest - lowest); // saturates with every zero point
    switch (type) {
    case DTYPE_U16: QUANTIZE(uint16_t);
    case DTYPE_S16: QUANTIZE(int16_t);
    case DTYPE_U2:
    case DTYPE_U4:
    case DTYPE_U8: QUANTIZE(uint8_t);
    default: QUANTIZE(int8_t);
    }
}

// Offsets quantized values to start at 0, so that signed and unsigned types round identically.
#define QUANTIZE_BY_INVERSE(Quantized)                                                             \
    for (int64_t i = 0; i < count; i++) {                                                          \
        float scaled = values[i] * inverse_scales[i];                                              \
        float quantized = (scaled == scaled ? scaled : 0) +                                        \
                          (float)(((const Quantized *)zero_points)[i] - lowest);                   \
        quantized = quantized > 0 ? quantized : 0;                                                 \
        ((Quantized *)out)[i] =                                                                    \
            (Quantized)(round_half_up(quantized < max_level ? quantized : max_level) + lowest);    \
    }

KERNEL(quantize_elements_by_inverse,
       (DType type, void *restrict out, const float *values, const float *inverse_scales,
        const void *zero_points, int64_t count),
       (type, out, values, inverse_scales, zero_points, count)) {
    int32_t lowest = (int32_t)dtype_get_min(type);
    float max_level = (float)(dtype_get_max(type) - lowest);
    if (lowest < 0) {
        QUANTIZE_BY_INVERSE(int8_t)
    } else {
        QUANTIZE_BY_INVERSE(uint8_t)
    }
}

#define DEQUANTIZE(Quantized, Difference)                                                          \
    for (int64_t i = 0; i < count; i++)                                                            \
        out[i] = (float)((Difference)((const Quantized *)quantized_values)[i] -                    \
                         ((const Quantized *)zero_points)[i]) *                                    \
                 scales[i];                                                                        \
    break

KERNEL(dequantize_elements,
       (DType type, float *restrict out, const void *quantized_values, const float *scales,
        const void *zero_points, int64_t count),
       (type, out, quantized_values, scales, zero_points, count)) {
    switch (type) {
    case DTYPE_F32: DEQUANTIZE(float, float);
    case DTYPE_S32: DEQUANTIZE(int32_t, int64_t);
    case DTYPE_U16: DEQUANTIZE(uint16_t, int32_t);
    case DTYPE_S16: DEQUANTIZE(int16_t, int32_t);
    case DTYPE_U2:
    case DTYPE_U4:
    case DTYPE_U8: DEQUANTIZE(uint8_t, int32_t);
    default: DEQUANTIZE(int8_t, int32_t);
    }
}

static void map_quantize(const Tensor *tensor, const void *const *inputs, void *out,
                         int64_t count) {
    quantize_elements(tensor->type, out, inputs[0], inputs[1], inputs[2], count);
}

static void map_quantize_by_inverse(const Tensor *tensor, const void *const *inputs, void *out,
                                    int64_t count) {
    quantize_elements_by_inverse(tensor->type, out, inputs[0], inputs[1], inputs[2], count);
}

static void map_quantize_s32(const Tensor *, const void *const *inputs, void *out, int64_t count) {
    const double *values = inputs[0];
    const float *scales = inputs[1];
    const int32_t *zero_points = inputs[2];
    for (int64_t i = 0; i < count; i++) {
        double scaled = rint(values[i] / scales[i]);
        double quantized = (isnan(scaled) ? 0 : scaled) + zero_points[i];
        ((int32_t *)out)[i] = (int32_t)fmax(INT32_MIN, fmin(quantized, INT32_MAX));
    }
}

static void map_dequantize(const Tensor *tensor, const void *const *inputs, void *out,
                           int64_t count) {
    dequantize_elements(tensor->expression->operands[0]->type, out, inputs[0], inputs[1], inputs[2],
                        count);
}

static const TensorOpVTable QUANTIZE_OP = {.name = "codes", .map = map_quantize};
static const TensorOpVTable QUANTIZE_BY_INVERSE_OP = {.name = "codes by product",
                                                      .map = map_quantize_by_inverse};
static const TensorOpVTable QUANTIZE_S32_OP = {.name = "wide codes", .map = map_quantize_s32};
static const TensorOpVTable DEQUANTIZE_OP = {.name = "values", .map = map_dequantize};

// Returns an f32 scale and a zero point for each element of `reference`. Both are nullptr if either
// has an invalid shape or type.
static QuantParameters expand_parameters(Context *context, QuantParameters parameters,
                                         const Tensor *reference, Grouping grouping) {
    QuantParameters expanded = {
        .scale = group_expand_values(context, tensor_cast(context, parameters.scale, DTYPE_F32),
                                     reference, grouping),
        .zero_point = group_expand_values(context, parameters.zero_point, reference, grouping)};
    bool is_valid =
        expanded.scale && expanded.zero_point &&
        (dtype_is_quantized(expanded.zero_point->type) || expanded.zero_point->type == DTYPE_S32);
    return is_valid ? expanded : (QuantParameters){};
}

static const Tensor *quantize_by_inverse_scale(Context *context, const Tensor *values,
                                               QuantParameters parameters, Grouping grouping) {
    parameters.scale = parameters.inverse_scale;
    QuantParameters expanded = expand_parameters(context, parameters, values, grouping);
    if (!expanded.scale || !is_weight_only_type(expanded.zero_point->type)) return nullptr;
    return expression_intern(context, expanded.zero_point->type, tensor_get_shape(values),
                             (TensorExpression){.vtable = &QUANTIZE_BY_INVERSE_OP,
                                                OPERANDS(tensor_cast(context, values, DTYPE_F32),
                                                         expanded.scale, expanded.zero_point)});
}

// Transposes `tensor` by the inverse of `permutation`.
static const Tensor *apply_inverse_transpose(Context *context, const Tensor *tensor,
                                             const int *permutation, int rank) {
    if (!tensor || tensor->rank != rank) return tensor;
    int inverse[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) inverse[permutation[axis]] = axis;
    return tensor_transpose(context, tensor, inverse);
}

const Tensor *quant_quantize_tensor(Context *context, const Tensor *values,
                                    QuantParameters parameters, Grouping grouping) {
    // Quantized values are cheaper to transpose than floats, and a blocked layout often cancels the
    // transpose.
    int permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(values, permutation);
    if (original && grouping.block && grouping_is_valid(values, grouping)) {
        const Tensor **parts[] = {&parameters.scale, &parameters.zero_point,
                                  &parameters.inverse_scale};
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            *parts[i] = apply_inverse_transpose(context, *parts[i], permutation, values->rank);
        grouping.axis = permutation[grouping.axis];
        return tensor_transpose(
            context, quant_quantize_tensor(context, original, parameters, grouping), permutation);
    }
    if (parameters.inverse_scale)
        return quantize_by_inverse_scale(context, values, parameters, grouping);

    QuantParameters expanded = expand_parameters(context, parameters, values, grouping);
    if (!expanded.scale) return nullptr;
    DType type = expanded.zero_point->type;
    values = tensor_cast(context, values, type == DTYPE_S32 ? DTYPE_F64 : DTYPE_F32);
    if (dtype_is_minifloat(type)) {
        // Subtracting the negated zero point preserves -0, which adding 0 would not.
        const Tensor *zero = tensor_new_filled(context, DTYPE_F32, (Shape){}, 0);
        const Tensor *shift = tensor_apply_binary(
            context, BINARY_SUBTRACT, zero, tensor_cast(context, expanded.zero_point, DTYPE_F32));
        const Tensor *scaled = tensor_apply_binary(context, BINARY_DIVIDE, values, expanded.scale);
        return tensor_cast(context, tensor_apply_binary(context, BINARY_SUBTRACT, scaled, shift),
                           type);
    }
    return expression_intern(
        context, type, tensor_get_shape(values),
        (TensorExpression){.vtable = type == DTYPE_S32 ? &QUANTIZE_S32_OP : &QUANTIZE_OP,
                           OPERANDS(values, expanded.scale, expanded.zero_point)});
}

const Tensor *quant_dequantize_tensor(Context *context, const Tensor *quantized_values,
                                      QuantParameters parameters, Grouping grouping) {
    QuantParameters expanded = expand_parameters(context, parameters, quantized_values, grouping);
    if (!expanded.scale || expanded.zero_point->type != quantized_values->type) return nullptr;
    if (dtype_is_minifloat(quantized_values->type)) {
        quantized_values = tensor_cast(context, quantized_values, DTYPE_F32);
        expanded.zero_point = tensor_cast(context, expanded.zero_point, DTYPE_F32);
    }
    return expression_intern(
        context, DTYPE_F32, tensor_get_shape(quantized_values),
        (TensorExpression){.vtable = &DEQUANTIZE_OP,
                           OPERANDS(quantized_values, expanded.scale, expanded.zero_point)});
}
