// Linear quantization of constants: value = (quantized value - zero point) * scale. Scales are f32
// for every value type. The results are lazy tensor expressions, with the conventions of tensor.h.
#pragma once

#include "runtime/tensor/tensor.h"

// How quant_compute_weight_parameters chooses a group's scale. All but SCALE_METHOD_MINMAX are for
// weight-only quantization: types of at most 8 bits, without `reduce_range`, `min_range` or
// ScaleLimits. Their scales are exactly representable in the weight's type, 0 for an all-zero group
// and, if symmetric, of either sign. A signed type's quantized values and zero points are those of
// the unsigned type minus half its range.
typedef enum ScaleMethod {
    // Maps the group's range to quant_get_quantized_range.
    SCALE_METHOD_MINMAX,
    // Maps the group's range to the type's full range or, if symmetric, maps the value of largest
    // magnitude to the minimum quantized value.
    SCALE_METHOD_FULL_RANGE,
    // Minimizes, per block, the sum of (x^2 + 4 * the block's mean x^2) * error^2. Its unweighted
    // squared error never exceeds that of SCALE_METHOD_FULL_RANGE, to which it falls back for
    // groups that are not blocks of at most MAX_MSE_BLOCK_SIZE elements.
    SCALE_METHOD_MSE,
} ScaleMethod;
enum { MAX_MSE_BLOCK_SIZE = 256 };

// How to compute quantization parameters from a range.
typedef struct QuantScheme {
    DType type; // see dtype_is_quantized
    bool symmetric;
    bool reduce_range;        // use one bit less
    float min_range;          // 0 for none
    ScaleMethod scale_method; // for weights only
    // For weight-only methods: the float type that represents the scales of an f32 weight; 0 is
    // f32.
    DType scale_type;
} QuantScheme;

typedef struct Range {
    float low, high;
} Range;

static inline Range range_merge(Range a, Range b) {
    return (Range){.low = a.low < b.low ? a.low : b.low, .high = a.high > b.high ? a.high : b.high};
}

typedef struct QuantParameters {
    const Tensor *scale, *zero_point;
    // If not nullptr, values are multiplied by this instead of divided by `scale`. Code that
    // changes `scale` must clear it.
    const Tensor *inverse_scale;
} QuantParameters;

// Returns the range of quantized values that `scheme` maps a real range to.
Range quant_get_quantized_range(QuantScheme scheme);

// Scalar parameters for a finite range.
QuantParameters quant_compute_range_parameters(Context *, QuantScheme, Range);

// Constraints on a weight's scales, imposed by the kernels that consume it.
typedef struct ScaleLimits {
    // The kernel adds elements 2i and 2i+1 along this axis, which must be in the same group, so the
    // sum of their quantized values must fit the quantized range. Symmetric schemes only. NO_AXIS
    // for no constraint.
    int pair_axis;
    // The minimum scale of each group, or nullptr. A positive minimum also replaces the default
    // scale of 1 for an all-zero group.
    const Tensor *min_scale;
} ScaleLimits;

// Computes per-group parameters. A symmetric scheme's zero point does not depend on `weight`.
QuantParameters quant_compute_weight_parameters(Context *, const Tensor *weight, QuantScheme,
                                                Grouping, ScaleLimits);

// SCALE_METHOD_MSE, with each element's squared error also weighted by `importance`, an f32 tensor
// that broadcasts to `weight`. The error bound then applies to that weighted sum.
QuantParameters quant_compute_importance_parameters(Context *, const Tensor *weight, QuantScheme,
                                                    Grouping, const Tensor *importance);

// As ONNX QuantizeLinear, to the zero point's type. s32 results are computed in f64. With an
// `inverse_scale`, the zero point is added before rounding, and ties round up.
const Tensor *quant_quantize_tensor(Context *, const Tensor *values, QuantParameters, Grouping);
// As ONNX DequantizeLinear, to f32.
const Tensor *quant_dequantize_tensor(Context *, const Tensor *quantized_values, QuantParameters,
                                      Grouping);
