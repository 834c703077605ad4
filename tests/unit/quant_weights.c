// Quantization parameters and quantized values, against their formulas applied to each element.
#include "runtime/quant/quant.h"
#include "tests/unit/tensor_support.h"

#include <float.h>

static const ScaleLimits NO_LIMITS = {NO_AXIS};

static void expect_parameters(QuantScheme scheme, Range range, double *scale, double *zero_point) {
    Range integers = quant_get_quantized_range(scheme);
    range.high = fmaxf(range.high, range.low + scheme.min_range);
    if (scheme.symmetric) {
        range.high = fmaxf(range.high, -range.low);
        range.low = -range.high;
    }
    double exact = ((double)range.high - range.low) / (integers.high - integers.low);
    *scale = exact < FLT_MIN ? 1 : (float)exact;
    *zero_point = scheme.symmetric  ? rintf((integers.low + integers.high) / 2)
                  : exact < FLT_MIN ? 0
                                    : rint(integers.low - range.low / exact);
}

static bool check_quantization_formulas(Context *context, Random *random) {
    static const DType TYPES[] = {DTYPE_U2, DTYPE_S2, DTYPE_U4,  DTYPE_S4,
                                  DTYPE_U8, DTYPE_S8, DTYPE_U16, DTYPE_S16};
    QuantScheme scheme = {TYPES[draw_int_below(random, COUNT_OF(TYPES))]};
    scheme.symmetric = draw_int_below(random, 2);
    scheme.reduce_range = draw_int_below(random, 3) == 0;
    scheme.min_range = draw_int_below(random, 4) ? 0 : 0.1F;
    const Tensor *weight = draw_weight(context, random);
    Grouping grouping = draw_grouping(random, weight);
    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, scheme, grouping, NO_LIMITS);

    int64_t groups = parameters.scale->count;
    double *values = read_all_doubles(context, weight);
    Range *ranges = NEW_ARRAY(context->arena, Range, groups);
    for (int64_t i = 0; i < weight->count; i++) {
        Range *range = &ranges[get_group_index(weight, grouping, i)];
        *range = (Range){fminf(range->low, (float)values[i]), fmaxf(range->high, (float)values[i])};
    }
    double *scales = NEW_ARRAY(context->arena, double, groups);
    double *zero_points = NEW_ARRAY(context->arena, double, groups);
    for (int64_t i = 0; i < groups; i++)
        expect_parameters(scheme, ranges[i], &scales[i], &zero_points[i]);

    double *integers = NEW_ARRAY(context->arena, double, weight->count);
    for (int64_t i = 0; i < weight->count; i++) {
        int64_t group = get_group_index(weight, grouping, i);
        double integer = rintf((float)values[i] / (float)scales[group]) + zero_points[group];
        integers[i] = fmax(dtype_get_min(scheme.type), fmin(integer, dtype_get_max(scheme.type)));
        values[i] = (float)(integers[i] - zero_points[group]) * (float)scales[group];
    }
    const Tensor *quantized = quant_quantize_tensor(context, weight, parameters, grouping);
    return has_values(context, quantized, integers) &&
           has_values(context, parameters.scale, scales) &&
           has_values(context, parameters.zero_point, zero_points) &&
           has_values(context, quant_dequantize_tensor(context, quantized, parameters, grouping),
                      values);
}

// No pair overflows, and no scale is larger than its group's pairs require.
static bool check_pair_sums(Context *context, Random *random) {
    const Tensor *weight = draw_weight(context, random);
    int axis = (int)draw_int_below(random, weight->rank);
    Grouping grouping = draw_grouping(random, weight);
    if (grouping.axis == axis)
        grouping.block = 2 * (1 + draw_int_below(random, 20));
    else
        grouping.block = 0;
    QuantParameters parameters = quant_compute_weight_parameters(
        context, weight, (QuantScheme){DTYPE_S8, true}, grouping, (ScaleLimits){axis});
    double *values = read_all_doubles(context, weight);
    double *integers =
        read_all_doubles(context, quant_quantize_tensor(context, weight, parameters, grouping));
    double *scales = NEW_ARRAY(context->arena, double, parameters.scale->count);
    int64_t step = get_axis_stride(weight, axis);
    for (int64_t i = 0; i < weight->count; i++) {
        double reach = fabs(values[i]), *scale = &scales[get_group_index(weight, grouping, i)];
        if (i / step % weight->dims[axis] % 2) {
            if (fabs(integers[i] + integers[i - step]) > 128) return false;
            reach = fmax(reach, fabsf((float)values[i] + (float)values[i - step]));
        }
        *scale = fmax(*scale, (float)(reach / 127));
    }
    for (int64_t i = 0; i < parameters.scale->count; i++)
        if (scales[i] == 0) scales[i] = 1;
    return has_values(context, parameters.scale, scales);
}

static void test_quantized_ranges() {
    const struct {
        DType type;
        Range full, symmetric, reduce_range;
    } cases[] = {
        {DTYPE_U4, {0, 15}, {0, 15}, {0, 7}},
        {DTYPE_S4, {-8, 7}, {-8, 7}, {-4, 3}},
        {DTYPE_U8, {0, 255}, {0, 255}, {0, 127}},
        {DTYPE_S8, {-128, 127}, {-127, 127}, {-64, 64}},
        {DTYPE_U16, {0, 65535}, {0, 65535}, {0, 32767}},
        {DTYPE_S16, {-32768, 32767}, {-32767, 32767}, {-16384, 16384}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const Range expected[] = {cases[i].full, cases[i].symmetric, cases[i].reduce_range};
        bool right = true;
        for (int j = 0; j < 3; j++) {
            Range range = quant_get_quantized_range((QuantScheme){cases[i].type, j >= 1, j == 2});
            right &= range.low == expected[j].low && range.high == expected[j].high;
        }
        OK(right, "the quantized ranges of %s", dtype_get_name(cases[i].type));
    }
}

static bool has_parameters(Context *context, QuantParameters parameters, const double *scales,
                           const double *zero_points) {
    return has_values(context, parameters.scale, scales) &&
           has_values(context, parameters.zero_point, zero_points);
}

static void test_special_cases(Context *context) {
    const QuantScheme u8 = {DTYPE_U8}, s8 = {DTYPE_S8, true};
    const Grouping each = {};
    OK(has_parameters(context, quant_compute_range_parameters(context, u8, (Range){-10, 500}),
                      DOUBLES(2), DOUBLES(5)),
       "parameters for a range");
    OK(has_parameters(
           context,
           quant_compute_range_parameters(context, (QuantScheme){DTYPE_U8, true}, (Range){0, 0}),
           DOUBLES(1), DOUBLES(0)),
       "an empty range gets a scale of 1");

    const Tensor *weight = VECTOR(context, DTYPE_F32, 0, 0, 127, 127);
    ScaleLimits limits = {NO_AXIS, VECTOR(context, DTYPE_F32, 0, 0.25, 0.25, 4)};
    OK(has_parameters(context, quant_compute_weight_parameters(context, weight, s8, each, limits),
                      DOUBLES(1, 0.25, 1, 4), DOUBLES(0, 0, 0, 0)),
       "a minimum scale bounds each scale, and replaces that of an all-zero group");
    OK(!quant_compute_weight_parameters(context, weight, s8, each, (ScaleLimits){}).scale &&
           !quant_compute_weight_parameters(context, weight, u8, WHOLE_TENSOR, (ScaleLimits){})
                .scale,
       "pairs must lie in one group, and be symmetric");

    weight = VECTOR(context, DTYPE_F32, NAN, INFINITY, -INFINITY);
    QuantParameters parameters =
        quant_compute_weight_parameters(context, weight, u8, each, NO_LIMITS);
    OK(has_parameters(context, parameters, DOUBLES(NAN, INFINITY, INFINITY), DOUBLES(0, 0, 0)) &&
           has_values(context, quant_quantize_tensor(context, weight, parameters, each),
                      DOUBLES(0, 0, 0)),
       "non-finite weights propagate to their scales");
    parameters = quant_compute_range_parameters(context, u8, (Range){-10, 500});
    OK(has_values(context, quant_quantize_tensor(context, weight, parameters, WHOLE_TENSOR),
                  DOUBLES(5, 255, 0)),
       "non-finite weights saturate under a finite scale");

    weight = VECTOR(context, DTYPE_F32, -896, 34, 38, 0.003);
    parameters = quant_compute_weight_parameters(context, weight, (QuantScheme){DTYPE_F8E4M3},
                                                 WHOLE_TENSOR, NO_LIMITS);
    const Tensor *integers = quant_quantize_tensor(context, weight, parameters, WHOLE_TENSOR);
    OK(has_parameters(context, parameters, DOUBLES(2), DOUBLES(0)) &&
           has_values(context, quant_dequantize_tensor(context, integers, parameters, WHOLE_TENSOR),
                      DOUBLES(-896, 32, 40, 0x1p-8)),
       "fp8 spans 448 and rounds ties to even");

    parameters = (QuantParameters){VECTOR(context, DTYPE_F32, 3), VECTOR(context, DTYPE_S32, 0)};
    integers = quant_quantize_tensor(context, VECTOR(context, DTYPE_F32, 0x1p30, -1e20), parameters,
                                     WHOLE_TENSOR);
    OK(has_values(context, integers, DOUBLES(357913941, INT32_MIN)),
       "s32 quantization is computed in f64");
}

void run_tests(Context *context) {
    test_quantized_ranges();
    test_special_cases(context);
    check_seeds(context, "parameters, quantized and dequantized values match their formulas", 600,
                check_quantization_formulas);
    check_seeds(context, "the quantized values of a pair sum to at most 128", 400, check_pair_sums);
}
