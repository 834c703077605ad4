// Computes scales and zero points from ranges.
#include "runtime/quant/scale_fit.h"
#include "runtime/tensor/group.h"

#include <float.h>
#include <math.h>

Range quant_get_quantized_range(QuantScheme scheme) {
    Range full = {.low = (float)dtype_get_min(scheme.type),
                  .high = (float)dtype_get_max(scheme.type)};
    if (dtype_is_minifloat(scheme.type)) return full;
    // Types of at most 4 bits have too few values to drop one for symmetry.
    bool can_be_symmetric = full.low < 0 && dtype_get_bit_width(scheme.type) > 4;
    if (scheme.reduce_range)
        return (Range){.low = full.low / 2,
                       .high = can_be_symmetric ? -full.low / 2 : floorf(full.high / 2)};
    return (Range){.low = scheme.symmetric && can_be_symmetric ? -full.high : full.low,
                   .high = full.high};
}

// The values derived from a QuantScheme that the kernels use.
typedef struct QuantGrid {
    Range quantized_range;
    float min_range;
    int32_t symmetric;
} QuantGrid;

static QuantGrid make_grid(QuantScheme scheme) {
    return (QuantGrid){.quantized_range = quant_get_quantized_range(scheme),
                       .min_range = scheme.min_range,
                       .symmetric = scheme.symmetric || dtype_is_minifloat(scheme.type)};
}

static double get_quantized_midpoint(QuantGrid grid) {
    return rint(((double)grid.quantized_range.low + grid.quantized_range.high) / 2) +
           0.0; // never -0
}

// Returns the real range to represent: includes 0 and applies `min_range` and `symmetric`.
// Propagates NaN.
INLINE Range adjust_range(QuantGrid grid, MinMax min_max) {
    float low = min_max.low > 0 ? 0 : min_max.low, high = min_max.high < 0 ? 0 : min_max.high;
    high = high < low + grid.min_range ? low + grid.min_range : high;
    float abs_max = -low > high ? -low : high;
    return (Range){.low = grid.symmetric ? -abs_max : low, .high = grid.symmetric ? abs_max : high};
}

INLINE double compute_exact_scale(QuantGrid grid, Range range) {
    return ((double)range.high - range.low) /
           ((double)grid.quantized_range.high - grid.quantized_range.low);
}

INLINE float choose_scale(QuantGrid grid, MinMax min_max, float min_scale) {
    double exact = compute_exact_scale(grid, adjust_range(grid, min_max));
    float scale = exact < FLT_MIN ? (min_scale > 0 ? FLT_MIN : 1) : (float)exact;
    return min_scale > scale ? min_scale : scale;
}

// For an asymmetric `grid`. Returns 0 if the range is empty or not finite.
INLINE int32_t choose_zero_point(QuantGrid grid, MinMax min_max) {
    Range range = adjust_range(grid, min_max);
    double scale = compute_exact_scale(grid, range),
           zero_point = rint(grid.quantized_range.low - range.low / scale);
    return (int32_t)(((scale >= FLT_MIN) & (scale < INFINITY)) ? zero_point : 0);
}

QuantParameters quant_compute_range_parameters(Context *context, QuantScheme scheme, Range range) {
    if (!dtype_is_quantized(scheme.type)) return (QuantParameters){};
    QuantGrid grid = make_grid(scheme);
    MinMax min_max = {.low = range.low, .high = range.high};
    bool use_midpoint =
        grid.symmetric && compute_exact_scale(grid, adjust_range(grid, min_max)) >= FLT_MIN;
    return (QuantParameters){
        .scale = tensor_new_filled(context, DTYPE_F32, (Shape){}, choose_scale(grid, min_max, 0)),
        .zero_point = tensor_new_filled(context, scheme.type, (Shape){},
                                        use_midpoint ? get_quantized_midpoint(grid)
                                                     : choose_zero_point(grid, min_max))};
}

// Weights ----------------------------------------------------------------------------------------

KERNEL(choose_scales,
       (QuantGrid grid, float *restrict out, const MinMax *min_max, const float *min_scales,
        int64_t count),
       (grid, out, min_max, min_scales, count)) {
    for (int64_t i = 0; i < count; i++) out[i] = choose_scale(grid, min_max[i], min_scales[i]);
}

KERNEL(choose_zero_points,
       (QuantGrid grid, int32_t *restrict out, const MinMax *min_max, int64_t count),
       (grid, out, min_max, count)) {
    for (int64_t i = 0; i < count; i++) out[i] = choose_zero_point(grid, min_max[i]);
}

// Computes max(|a|, |b|, |a + b|). Non-negative floats are ordered as their bit patterns, with NaN
// as the maximum.
KERNEL(compute_pair_abs_max, (float *restrict out, const float *a, const float *b, int64_t count),
       (out, a, b, count)) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t first = bitcast_to_uint32(fabsf(a[i])), second = bitcast_to_uint32(fabsf(b[i]));
        uint32_t single = first > second ? first : second,
                 sum = bitcast_to_uint32(fabsf(a[i] + b[i]));
        out[i] = bitcast_to_float(sum > single ? sum : single);
    }
}

static void map_scale(const Tensor *tensor, const void *const *inputs, void *out, int64_t count) {
    choose_scales(*(const QuantGrid *)tensor->expression->attributes, out, inputs[0], inputs[1],
                  count);
}

static void map_zero_point(const Tensor *tensor, const void *const *inputs, void *out,
                           int64_t count) {
    choose_zero_points(*(const QuantGrid *)tensor->expression->attributes, out, inputs[0], count);
}

static void map_pair_abs_max(const Tensor *, const void *const *inputs, void *out, int64_t count) {
    compute_pair_abs_max(out, inputs[0], inputs[1], count);
}

static const TensorOpVTable SCALE = {.name = "scale", .map = map_scale};
static const TensorOpVTable ZERO_POINT = {.name = "zero point", .map = map_zero_point};
static const TensorOpVTable PAIR_ABS_MAX = {.name = "reach of pairs", .map = map_pair_abs_max};

// Replaces each pair along `axis` with the magnitude that its scale must cover. The pair's
// unrounded quantized values then sum to at most the quantized maximum, 127 for s8, plus an error
// far below 1. Rounding adds at most 0.5 to each, and the sum is an integer, so it is at most 128.
static const Tensor *merge_pairs(Context *context, const Tensor *weight, int axis) {
    int permutation[MAX_RANK];
    const Tensor *original = tensor_match_transpose(weight, permutation);
    if (original)
        return tensor_transpose(context, merge_pairs(context, original, permutation[axis]),
                                permutation);

    int64_t length = weight->dims[axis], pair_count = length / 2;
    const Tensor *parts[3] = {tensor_slice(context, weight, axis, 0, pair_count, 2),
                              tensor_slice(context, weight, axis, 1, pair_count, 2),
                              tensor_slice(context, weight, axis, length - 1, length % 2, 1)};
    for (int i = 0; i < 3; i++) parts[i] = tensor_cast(context, parts[i], DTYPE_F32);
    parts[1] = expression_intern(
        context, DTYPE_F32, tensor_get_shape(parts[0]),
        (TensorExpression){.vtable = &PAIR_ABS_MAX, OPERANDS(parts[0], parts[1])});
    return tensor_concat(context, parts + 1, 2, axis);
}

// Returns nullptr unless both elements of each pair are in the same group.
static const Tensor *reduce_pair_min_max(Context *context, const Tensor *weight, Grouping grouping,
                                         int axis) {
    if (axis < 0 || axis >= weight->rank) return nullptr;
    if (axis == grouping.axis && weight->dims[axis] > 1) {
        if (grouping.block < weight->dims[axis] && (grouping.block == 0 || grouping.block % 2))
            return nullptr;
        grouping.block = divide_round_up(grouping.block, 2);
    }
    if (axis != grouping.axis && grouping.block && weight->dims[axis] > 1) return nullptr;
    return tensor_reduce_min_max(context, merge_pairs(context, weight, axis), grouping);
}

QuantParameters quant_compute_weight_parameters(Context *context, const Tensor *weight,
                                                QuantScheme scheme, Grouping grouping,
                                                ScaleLimits limits) {
    if (!dtype_is_quantized(scheme.type) || !grouping_is_valid(weight, grouping))
        return (QuantParameters){};
    if (scheme.scale_method != SCALE_METHOD_MINMAX) {
        bool limited = limits.pair_axis != NO_AXIS || limits.min_scale;
        return limited ? (QuantParameters){} : fit_parameters(context, weight, scheme, grouping);
    }
    QuantGrid grid = make_grid(scheme);
    const Tensor *min_max = nullptr;
    if (limits.pair_axis == NO_AXIS)
        min_max = tensor_reduce_min_max(context, weight, grouping);
    else if (grid.symmetric)
        min_max = reduce_pair_min_max(context, weight, grouping, limits.pair_axis);

    Shape shape = group_get_shape(weight, grouping);
    const Tensor *min_scale = limits.min_scale
                                  ? tensor_cast(context, limits.min_scale, DTYPE_F32)
                                  : tensor_new_filled(context, DTYPE_F32, (Shape){}, 0);
    if (min_scale && min_scale->count == 1)
        min_scale = tensor_reshape(context, min_scale, (Shape){});
    min_scale = tensor_broadcast(context, min_scale, shape);
    const Tensor *scale = expression_intern(
        context, DTYPE_F32, shape,
        (TensorExpression){.vtable = &SCALE, OPERANDS(min_max, min_scale), ATTRIBUTES(grid)});
    if (!scale) return (QuantParameters){};
    if (grid.symmetric)
        return (QuantParameters){.scale = scale,
                                 .zero_point = tensor_new_filled(context, scheme.type, shape,
                                                                 get_quantized_midpoint(grid))};

    const Tensor *zero_point = expression_intern(
        context, DTYPE_S32, shape,
        (TensorExpression){.vtable = &ZERO_POINT, OPERANDS(min_max), ATTRIBUTES(grid)});
    return (QuantParameters){.scale = scale,
                             .zero_point = tensor_cast(context, zero_point, scheme.type)};
}
