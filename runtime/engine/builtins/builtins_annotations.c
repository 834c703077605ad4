// The annotation builtins of `quantize` rules. Each returns a QuantSpec, or records a match failure
// if the spec cannot be satisfied.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/quant_spec.h"
#include "runtime/statistics/statistics.h"

#include <math.h>

// Argument indices: those that `calibrated` and `rounded` share, then those specific to each.
enum {
    VALUE,
    TYPE,
    SYMMETRIC,
    MIN_RANGE,
    RANGE,
    SCALE,
    ZERO_POINT,
    REDUCED,
    UNROUNDED,
    SHARED_COUNT
};
enum { OPTIONAL_OUTPUT = SHARED_COUNT, DEDICATED };
enum { AXIS = SHARED_COUNT, BLOCK, PAIRS, ROLE, FIT, SCALE_TYPE };

static QuantSpec *create_spec(BuiltinCall call, QuantSpecKind kind) {
    Value *value = call.arguments[VALUE].value;
    DType element = value->type.element;
    if (call.eval->build_mode != BUILD_ANNOTATION)
        raise_rule_error(call.eval, "annotations are allowed only in a `quantize` rule");
    if (!element) reject_match(call.eval, "the tensor type is unknown");
    if (!dtype_is_float(element) || element == DTYPE_F64)
        reject_match(call.eval, "the tensor type is %s", dtype_get_name(element));
    if (value->constant && tensor_is_opaque(value->constant))
        reject_match(call.eval, "a constant input is a sparse tensor");
    return BOX(call.eval->arena, QuantSpec, .kind = kind, .value = value, .grouping = WHOLE_TENSOR,
               .pair_axis = NO_AXIS);
}

static Datum make_spec_datum(const QuantSpec *spec) {
    return (Datum){.kind = DATUM_QUANT_SPEC, .request = spec};
}

static void read_range(BuiltinCall call, QuantSpec *spec) {
    DatumList range = call.arguments[RANGE].list;
    spec->has_range = call.arguments[RANGE].kind != DATUM_NONE;
    if (!spec->has_range) return;
    if (range.count == 2 && datum_is_number(range.items[0]) && datum_is_number(range.items[1]))
        spec->range = (Range){.low = (float)datum_get_number(range.items[0]),
                              .high = (float)datum_get_number(range.items[1])};
    else
        spec->range = (Range){.low = NAN, .high = NAN};
    if (!(spec->range.low <= spec->range.high) || !isfinite(spec->range.high - spec->range.low))
        raise_rule_error(call.eval,
                         "`range` must be a list [min, max] of finite numbers with min <= max");
}

static void read_fixed_parameters(BuiltinCall call, QuantSpec *spec) {
    if (call.arguments[SCALE].kind == DATUM_NONE) return;
    Context *context = call.context;
    const Tensor *scale = tensor_cast(context, call.arguments[SCALE].tensor, DTYPE_F32);
    const Tensor *zero_point =
        call.arguments[ZERO_POINT].kind == DATUM_NONE
            ? tensor_new_filled(context, spec->scheme.type, (Shape){}, 0)
            : tensor_cast(context, call.arguments[ZERO_POINT].tensor, spec->scheme.type);
    spec->fixed = (QuantParameters){
        .scale = scale,
        .zero_point = tensor_broadcast(context, zero_point, tensor_get_shape(scale))};
    if (!spec->fixed.zero_point ||
        !(tensor_read_first(context, tensor_reduce(context, REDUCE_MIN, scale, WHOLE_TENSOR)) > 0))
        raise_rule_error(call.eval, "`scale` must be positive, and `zero_point` must be a scalar "
                                    "or have the shape of `scale`");
}

static void read_scheme(BuiltinCall call, QuantSpec *spec) {
    const Datum *arguments = call.arguments;
    DType type = arguments[TYPE].type.element;
    spec->scheme = (QuantScheme){.type = type,
                                 .symmetric = datum_is_true(arguments[SYMMETRIC]),
                                 .reduce_range = datum_is_true(arguments[REDUCED]),
                                 .min_range = arguments[MIN_RANGE].kind == DATUM_NONE
                                                  ? 0
                                                  : (float)datum_get_number(arguments[MIN_RANGE])};
    spec->unrounded = datum_is_true(arguments[UNROUNDED]);
    if (!dtype_is_quantized(type))
        raise_rule_error(call.eval, "%s is not a quantized type", dtype_get_name(type));
    if (eval_has_failed(call.eval)) return;
    read_range(call, spec);
    read_fixed_parameters(call, spec);
}

// Constants ---------------------------------------------------------------------------------------

static const Tensor *require_constant(BuiltinCall call) {
    const Tensor *tensor = datum_get_constant(call.arguments[VALUE]);
    if (!tensor) reject_match(call.eval, "its weight or bias is computed at run time");
    if (tensor && !tensor->count) reject_match(call.eval, "a constant input is empty");
    return eval_has_failed(call.eval) ? nullptr : tensor;
}

static void require_finite(BuiltinCall call, const Tensor *tensor) {
    const Tensor *size = tensor_reduce(call.context, REDUCE_ABS_MAX, tensor, WHOLE_TENSOR);
    if (!size || !isfinite(tensor_read_first(call.context, size)))
        reject_match(call.eval, "a constant input contains NaN or infinity");
}

// Whether a non-finite weight must be rejected; the check costs a pass over the weight. With a
// scale per channel it is unnecessary, since the affected output channel is non-finite in float
// too.
static bool can_propagate_infinity(const QuantSpec *spec) {
    return spec->scheme.scale_method == SCALE_METHOD_MINMAX &&
           (spec->role || spec->grouping.axis == NO_AXIS);
}

// Computes the scales to check that `spec->pair_axis` is feasible. The reductions over `tensor` are
// memoized for the solver.
static void resolve_pair_axis(BuiltinCall call, const Tensor *tensor, QuantSpec *spec) {
    for (;;) {
        ScaleLimits limits = {spec->pair_axis};
        QuantParameters parameters = quant_compute_weight_parameters(
            call.context, tensor, spec->scheme, spec->grouping, limits);
        if (parameters.scale || spec->pair_axis == NO_AXIS) {
            if (can_propagate_infinity(spec)) require_finite(call, parameters.scale);
            return;
        }
        // The pairs cross group boundaries. A range reduced by one bit also bounds their sums.
        spec->pair_axis = NO_AXIS;
        spec->scheme.reduce_range = true;
    }
}

static ScaleMethod parse_scale_method(EvalContext *eval, Datum name) {
    static const char *const names[] = {[SCALE_METHOD_MINMAX] = "range",
                                        [SCALE_METHOD_FULL_RANGE] = "nearest",
                                        [SCALE_METHOD_MSE] = "search"};
    for (ScaleMethod fit = 0; fit < COUNT_OF(names); fit++)
        if (name.kind == DATUM_NONE || string_equal(name.string, names[fit])) return fit;
    raise_rule_error(eval, "`fit` must be \"range\", \"nearest\" or \"search\"");
    return SCALE_METHOD_MINMAX;
}

static Datum run_rounded(BuiltinCall call) {
    const Datum *arguments = call.arguments;
    QuantSpec *spec = create_spec(call, SPEC_WEIGHT);
    read_scheme(call, spec);
    const Tensor *tensor = require_constant(call);
    if (!tensor) return NONE;

    spec->scheme.scale_method = parse_scale_method(call.eval, arguments[FIT]);
    if (arguments[SCALE_TYPE].kind != DATUM_NONE)
        spec->scheme.scale_type = arguments[SCALE_TYPE].type.element;
    if (spec->scheme.scale_type && spec->scheme.scale_type != DTYPE_F16)
        return raise_rule_error(call.eval, "rounded(): `scale_type` must be f16 or none");
    bool has_one_scale = spec->has_range || (spec->fixed.scale && spec->fixed.scale->rank == 0);
    if (!has_one_scale)
        spec->grouping = convert_to_grouping(call.eval, tensor, arguments[AXIS], arguments[BLOCK]);
    if (spec->scheme.symmetric)
        spec->pair_axis = convert_to_grouping(call.eval, tensor, arguments[PAIRS], NONE).axis;
    spec->role = arguments[ROLE].kind == DATUM_STRING ? arguments[ROLE].string : nullptr;
    if (spec->fixed.scale &&
        !quant_quantize_tensor(call.context, tensor, spec->fixed, spec->grouping))
        return raise_rule_error(call.eval,
                                "the shape of `scale` is incompatible with the shape of '%s'",
                                spec->value->name);
    if (!spec->fixed.scale && !spec->has_range && !eval_has_failed(call.eval))
        resolve_pair_axis(call, tensor, spec);
    return make_spec_datum(spec);
}

enum {
    INPUT = 1,
    OUTPUT_CHANNEL_AXIS,
    INPUT_CHANNEL_AXIS,
    ROW_COUNT,
    GPTQ_BLOCK_SIZE,
    GROUPS,
    STRIDES,
    DILATIONS,
    PADS,
    ALGORITHM
};

static int64_t get_int_or_default(Datum list, int index, int64_t default_value) {
    bool has_item = list.kind == DATUM_LIST && (size_t)index < list.list.count;
    return has_item ? list.list.items[index].integer : default_value;
}

static bool is_in_int32_range(int64_t number, int64_t min) {
    return min <= number && number <= INT32_MAX;
}

// Fills in `im2col`. Returns false if `arguments` are not a valid access pattern for `weight`.
static bool read_im2col_spec(const Datum *arguments, const Tensor *weight, Im2colSpec *im2col) {
    int64_t outputs = arguments[OUTPUT_CHANNEL_AXIS].integer;
    if (weight->rank < 2 || weight->rank > 2 + MAX_WINDOW_RANK || outputs < 0 || outputs > 1)
        return false;
    *im2col =
        (Im2colSpec){.input = arguments[INPUT].value,
                     .outputs = (int)outputs,
                     .input_channel_axis = arguments[INPUT_CHANNEL_AXIS].integer,
                     .groups = arguments[GROUPS].kind == DATUM_NONE ? 1 : arguments[GROUPS].integer,
                     .window_rank = weight->rank - 2,
                     .rows = arguments[ROW_COUNT].integer,
                     .span = arguments[GPTQ_BLOCK_SIZE].integer};
    for (int i = 0; i < im2col->window_rank; i++) {
        WindowAxis window_axis = im2col->window[i] = (WindowAxis){
            .size = weight->dims[2 + i],
            .stride = get_int_or_default(arguments[STRIDES], i, 1),
            .dilation = get_int_or_default(arguments[DILATIONS], i, 1),
            .pad_before = get_int_or_default(arguments[PADS], i, 0),
            .pad_after = get_int_or_default(arguments[PADS], im2col->window_rank + i, 0)};
        if (!is_in_int32_range(window_axis.stride, 1) ||
            !is_in_int32_range(window_axis.dilation, 1) ||
            !is_in_int32_range(window_axis.pad_before, 0) ||
            !is_in_int32_range(window_axis.pad_after, 0))
            return false;
    }
    return is_in_int32_range(im2col->input_channel_axis, -MAX_RANK) && im2col->groups > 0 &&
           weight->dims[outputs] % im2col->groups == 0;
}

// Takes the result of `rounded`, and returns it unchanged if GPTQ does not support the weight.
static Datum run_refined(BuiltinCall call) {
    Datum rounded = call.arguments[VALUE];
    if (rounded.kind != DATUM_QUANT_SPEC || rounded.request->kind != SPEC_WEIGHT)
        return raise_rule_error(call.eval,
                                "refined(): the first argument must be the result of rounded()");
    if (call.arguments[ROW_COUNT].integer < 1 || call.arguments[GPTQ_BLOCK_SIZE].integer < 1)
        return raise_rule_error(call.eval, "refined(): `rows` and `span` must be at least 1");
    Im2colSpec im2col;
    if (!read_im2col_spec(call.arguments, rounded.request->value->constant, &im2col))
        return rounded;
    QuantSpec *spec = arena_copy(call.eval->arena, rounded.request, sizeof *spec);
    im2col.weight = spec->value;
    spec->im2col = arena_copy(call.eval->arena, &im2col, sizeof im2col);
    if (call.arguments[ALGORITHM].kind == DATUM_STRING)
        spec->algorithm = call.arguments[ALGORITHM].string;
    return make_spec_datum(spec);
}

static Datum run_accumulated(BuiltinCall call) {
    QuantSpec *spec = create_spec(call, SPEC_BIAS);
    spec->source = call.arguments[1].value;
    spec->weight = call.arguments[2].value;
    const Tensor *tensor = require_constant(call);
    if (tensor) require_finite(call, tensor);
    return make_spec_datum(spec);
}

// Activations -------------------------------------------------------------------------------------

// If the input model has a Q or DQ adjacent to `spec->value`, uses the parameters of that node.
static void use_existing_parameters(BuiltinCall call, QuantSpec *spec) {
    const Value *value = spec->value;
    const Node *node = value->producer;
    if (!node || !string_equal(node->op, OP_DEQUANTIZE)) {
        node = value->use_count == 1 ? value->uses->node : nullptr;
        if (!node || !string_equal(node->op, OP_QUANTIZE)) return;
    }
    const Tensor *scale = datum_get_constant(datum_value(node_get_input(node, 1)));
    const Tensor *zero_point = datum_get_constant(datum_value(node_get_input(node, 2)));
    if (!scale || !zero_point || scale->count != 1 || zero_point->count != 1 ||
        zero_point->type == DTYPE_S32) {
        reject_match(call.eval,
                     "the tensor is already quantized, with parameters that cannot be shared");
        return;
    }
    spec->scheme.type = zero_point->type;
    spec->fixed = (QuantParameters){.scale = tensor_cast(call.context, scale, DTYPE_F32),
                                    .zero_point = zero_point};
}

// Whether the calibrated range of an overridable input equals the range of its default value.
static bool has_default_range(Context *context, const Value *value) {
    const Tensor *low = tensor_reduce(context, REDUCE_MIN, value->default_value, WHOLE_TENSOR);
    const Tensor *high = tensor_reduce(context, REDUCE_MAX, value->default_value, WHOLE_TENSOR);
    Range extent = statistics_get_min_max(value->statistics);
    return low && high && extent.low == tensor_read_first(context, low) &&
           extent.high == tensor_read_first(context, high);
}

static void require_calibrated_range(BuiltinCall call, const QuantSpec *spec) {
    const Statistics *statistics = spec->value->statistics;
    if (!statistics || !statistics_has_finite_values(statistics)) {
        reject_match(call.eval,
                     "the tensor has no calibrated range: no sample produced a finite value");
    } else if (spec->value->default_value && has_default_range(call.context, spec->value)) {
        reject_match(call.eval, "an overridable input was calibrated only on its default value");
    } else {
        Range extent = statistics_get_min_max(statistics);
        if (!isfinite(2 * fmaxf(-extent.low, extent.high)))
            reject_match(call.eval, "calibrated range [%g, %g] of '%s' overflows f32", extent.low,
                         extent.high, spec->value->name);
    }
}

static Datum run_calibrated(BuiltinCall call) {
    bool is_constant = call.arguments[VALUE].value->constant;
    QuantSpec *spec = create_spec(call, is_constant ? SPEC_WEIGHT : SPEC_STATIC);
    read_scheme(call, spec);
    if (spec->fixed.scale && spec->fixed.scale->rank)
        return raise_rule_error(call.eval, "`scale` must be a scalar for an activation");
    if (is_constant) {
        const Tensor *tensor = require_constant(call);
        if (tensor && !spec->fixed.scale && !spec->has_range) require_finite(call, tensor);
        return make_spec_datum(spec);
    }
    spec->optional = datum_is_true(call.arguments[OPTIONAL_OUTPUT]);
    spec->dedicated = datum_is_true(call.arguments[DEDICATED]);
    use_existing_parameters(call, spec);
    if (!spec->fixed.scale && !spec->has_range) require_calibrated_range(call, spec);
    return make_spec_datum(spec);
}

static Datum run_joined(BuiltinCall call) {
    QuantSpec *spec = create_spec(call, SPEC_SHARED);
    spec->source = call.arguments[1].value;
    spec->includes_range = call.arguments[2].kind == DATUM_NONE || datum_is_true(call.arguments[2]);
    if (spec->value->constant || spec->source->constant)
        return reject_match(call.eval, "quantization parameters cannot be shared with a constant");
    return make_spec_datum(spec);
}

static Datum run_dynamic(BuiltinCall call) {
    QuantSpec *spec = create_spec(call, SPEC_DYNAMIC);
    Datum zero_point = call.arguments[1];
    spec->per_row = zero_point.kind != DATUM_NONE;
    spec->row_zero_point = (uint8_t)zero_point.integer;
    if (spec->per_row && (zero_point.integer < 0 || zero_point.integer >= UINT8_MAX))
        return raise_rule_error(call.eval, "dynamic(): `row_zero_point` must be from 0 to 254");
    return make_spec_datum(spec);
}

// Given the result of `rounded`, converts the constant before it is quantized.
static Datum run_converted(BuiltinCall call) {
    Datum x = call.arguments[VALUE];
    DType type = call.arguments[TYPE].type.element;
    if (x.kind == DATUM_NONE) return NONE;
    if (type != DTYPE_F16 && type != DTYPE_BF16 && type != DTYPE_F32)
        return raise_rule_error(call.eval, "converted(): `type` must be f16, bf16 or f32; got %s",
                                dtype_get_name(type));
    bool is_rounded = x.kind == DATUM_QUANT_SPEC && x.request->kind == SPEC_WEIGHT;
    if (!is_rounded && x.kind != DATUM_VALUE)
        return raise_rule_error(
            call.eval,
            "converted(): the first argument must be a graph value or the result of rounded()");
    QuantSpec *spec = is_rounded ? arena_copy(call.eval->arena, x.request, sizeof *x.request)
                                 : create_spec(call, SPEC_FLOAT_CAST);
    spec->float_type = type;
    if (datum_is_true(call.arguments[TYPE + 1])) {
        if (is_rounded || !spec->value->constant)
            return raise_rule_error(call.eval,
                                    "converted(): `storage` is only for a float constant");
        spec->role = ROLE_STORAGE;
    }
    return make_spec_datum(spec);
}

// clang-format off
#define FLAG(name) {name, PARAM_ANY, OPTIONAL}
#define SHARED_PARAMETERS                                                                          \
    {"x", PARAM_VALUE}, {"type", PARAM_TYPE}, FLAG("symmetric"), {"min_range", PARAM_NUMBER, OPTIONAL}, \
    {"range", PARAM_LIST, OPTIONAL}, {"scale", PARAM_CONSTANT, OPTIONAL},                          \
    {"zero_point", PARAM_CONSTANT, OPTIONAL}, FLAG("reduced"), FLAG("unrounded")

const Builtin annotation_builtins[] = {
    {"calibrated",  run_calibrated,  {SHARED_PARAMETERS, FLAG("optional"), FLAG("dedicated")}, .is_annotation = true},
    {"rounded",     run_rounded,     {SHARED_PARAMETERS, {"axis", PARAM_INT, OPTIONAL}, {"block", PARAM_INT, OPTIONAL},
                                      {"pairs", PARAM_INT, OPTIONAL}, {"role", PARAM_STRING, OPTIONAL},
                                      {"fit", PARAM_STRING, OPTIONAL}, {"scale_type", PARAM_TYPE, OPTIONAL}}, .is_annotation = true},
    {"refined",     run_refined,     {{"weight"}, {"x", PARAM_VALUE}, {"outputs", PARAM_INT}, {"along", PARAM_INT},
                                      {"rows", PARAM_INT}, {"span", PARAM_INT}, {"groups", PARAM_INT, OPTIONAL},
                                      {"strides", PARAM_INTS, OPTIONAL}, {"dilations", PARAM_INTS, OPTIONAL},
                                      {"pads", PARAM_INTS, OPTIONAL}, {"algorithm", PARAM_STRING, OPTIONAL}}},
    {"accumulated", run_accumulated, {{"bias", PARAM_VALUE}, {"x", PARAM_VALUE}, {"weight", PARAM_VALUE}}, .is_annotation = true},
    {"joined",      run_joined,      {{"x", PARAM_VALUE}, {"partner", PARAM_VALUE}, FLAG("counted")}, .is_annotation = true},
    {"dynamic",     run_dynamic,     {{"x", PARAM_VALUE}, {"row_zero_point", PARAM_INT, OPTIONAL}}, .is_annotation = true},
    {"converted",   run_converted,   {{"x"}, {"type", PARAM_TYPE}, {"storage", PARAM_ANY, OPTIONAL}}, .is_annotation = true},
    {},
};
// clang-format on
