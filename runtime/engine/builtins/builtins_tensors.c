// Builtins that derive constants. Each builds a lazy tensor expression, so none reads a weight.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/quant/quant.h"

#include <math.h>

enum { MAX_RANDOM_ELEMENTS = 1 << 22 };

static Datum run_cast(BuiltinCall call) {
    DType type = call.arguments[1].type.element;
    const Tensor *tensor = convert_to_tensor(call.eval, call.arguments[0], type);
    return tensor ? make_tensor_result(call.eval, tensor_cast(call.context, tensor, type))
                  : datum_unknown(UNKNOWN_CONTENTS);
}

// A dimension of -1 is inferred from the element count.
static Datum run_reshape(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    Shape shape;
    if (!convert_to_shape(call.arguments[1], &shape)) return make_tensor_result(call.eval, nullptr);
    int64_t rest = tensor->count;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 0) rest /= shape.dims[axis];
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == -1) shape.dims[axis] = rest;
    return make_tensor_result(call.eval, tensor_reshape(call.context, tensor, shape));
}

static Datum run_broadcast(BuiltinCall call) {
    Shape shape;
    bool is_valid_shape = convert_to_shape(call.arguments[1], &shape);
    return make_tensor_result(
        call.eval,
        is_valid_shape ? tensor_broadcast(call.context, call.arguments[0].tensor, shape) : nullptr);
}

static Datum run_fill(BuiltinCall call) {
    Shape shape;
    bool is_valid_shape = convert_to_shape(call.arguments[0], &shape);
    DType type = call.arguments[2].kind == DATUM_NONE ? DTYPE_F32 : call.arguments[2].type.element;
    return make_tensor_result(
        call.eval, is_valid_shape ? tensor_new_filled(call.context, type, shape,
                                                      datum_get_number(call.arguments[1]))
                                  : nullptr);
}

static Datum run_transpose(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    Datum axes = call.arguments[1];
    if (axes.kind == DATUM_LIST && axes.list.count != (size_t)tensor->rank)
        return make_tensor_result(call.eval, nullptr);
    int permutation[MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++)
        permutation[axis] =
            axes.kind == DATUM_NONE
                ? tensor->rank - 1 - axis
                : convert_to_grouping(call.eval, tensor, axes.list.items[axis], NONE).axis;
    return eval_has_failed(call.eval)
               ? NONE
               : make_tensor_result(call.eval, tensor_transpose(call.context, tensor, permutation));
}

// Counts a negative `index` from the end, and clamps the result to [`min`, `max`].
static int64_t clamp_index(int64_t index, int64_t size, int64_t min, int64_t max) {
    if (index < 0) index += size;
    return index > max ? max : index < min ? min : index;
}

static Datum run_slice(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    int axis = convert_to_grouping(call.eval, tensor, call.arguments[1], NONE).axis;
    int64_t step = call.arguments[4].kind == DATUM_NONE ? 1 : call.arguments[4].integer;
    if (axis == NO_AXIS || step == 0 || step == INT64_MIN)
        return make_tensor_result(call.eval, nullptr);

    int64_t size = tensor->dims[axis], backwards = step < 0;
    int64_t start = clamp_index(call.arguments[2].integer, size, 0, size - backwards);
    int64_t end = clamp_index(call.arguments[3].integer, size, -backwards, size - backwards);
    int64_t span = backwards ? start - end : end - start;
    int64_t count = span > 0 ? (span - 1) / llabs(step) + 1 : 0;
    return make_tensor_result(call.eval, tensor_slice(call.context, tensor, axis, count ? start : 0,
                                                      count, count > 1 ? step : 1));
}

static Datum run_concat(BuiltinCall call) {
    DatumList parts = call.arguments[0].list;
    const Tensor **tensors = NEW_ARRAY(call.eval->arena, const Tensor *, parts.count);
    for (size_t i = 0; i < parts.count; i++) {
        tensors[i] =
            convert_to_tensor(call.eval, parts.items[i], i ? tensors[0]->type : DTYPE_UNKNOWN);
        if (!tensors[i]) return is_absent(parts.items[i]) ? NONE : datum_unknown(UNKNOWN_CONTENTS);
    }
    int axis = parts.count
                   ? convert_to_grouping(call.eval, tensors[0], call.arguments[1], NONE).axis
                   : NO_AXIS;
    return make_tensor_result(
        call.eval,
        axis == NO_AXIS ? nullptr : tensor_concat(call.context, tensors, parts.count, axis));
}

static Datum run_pad(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    int axis = convert_to_grouping(call.eval, tensor, call.arguments[1], NONE).axis;
    return make_tensor_result(call.eval,
                              tensor_pad(call.context, tensor, axis, call.arguments[2].integer,
                                         datum_get_number(call.arguments[3])));
}

static Datum run_pack(BuiltinCall call) {
    return make_tensor_result(call.eval, tensor_pack(call.context, call.arguments[0].tensor));
}

static Datum run_matmul(BuiltinCall call) {
    return make_tensor_result(
        call.eval, tensor_matmul(call.context, call.arguments[0].tensor, call.arguments[1].tensor));
}

static Datum run_gather(BuiltinCall call) {
    const Tensor *data = call.arguments[0].tensor;
    int axis = convert_to_grouping(call.eval, data, call.arguments[2], NONE).axis;
    return make_tensor_result(call.eval,
                              tensor_gather(call.context, data, call.arguments[1].tensor, axis));
}

static Datum run_select(BuiltinCall call) {
    const Tensor *a =
        convert_to_tensor(call.eval, call.arguments[1], datum_get_type(call.arguments[2]).element);
    const Tensor *b = convert_to_tensor(call.eval, call.arguments[2], a ? a->type : DTYPE_UNKNOWN);
    return a && b ? make_tensor_result(call.eval,
                                       tensor_select(call.context, call.arguments[0].tensor, a, b))
                  : datum_unknown(UNKNOWN_CONTENTS);
}

static Datum run_reduce(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    Grouping grouping =
        convert_to_grouping(call.eval, tensor, call.arguments[1], call.arguments[2]);
    return make_tensor_result(call.eval,
                              tensor_reduce(call.context, call.variant, tensor, grouping));
}

static Datum run_convert(BuiltinCall call) {
    const Tensor *tensor = call.arguments[0].tensor;
    QuantParameters parameters = {
        .scale = tensor_cast(call.context, call.arguments[1].tensor, DTYPE_F32),
        .zero_point = call.arguments[2].tensor};
    Grouping grouping =
        convert_to_grouping(call.eval, tensor, call.arguments[3], call.arguments[4]);
    return make_tensor_result(call.eval,
                              (call.variant ? quant_quantize_tensor : quant_dequantize_tensor)(
                                  call.context, tensor, parameters, grouping));
}

// Returns the next SplitMix64 output, scaled to (0, 1].
static double generate_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return (double)(((bits ^ (bits >> 31)) >> 11) + 1) * 0x1p-53;
}

// Uniform between -1 and 1. Successive calls in one evaluation differ, but every run is identical.
static Datum run_random(BuiltinCall call) {
    Datum dims = coerce_datum(call.eval, PARAM_INTS, call.arguments[0]);
    Shape shape;
    const Tensor *zeros = dims.kind == DATUM_LIST && convert_to_shape(dims, &shape)
                              ? tensor_new_filled(call.context, DTYPE_F32, shape, 0)
                              : nullptr;
    if (!zeros || zeros->count > MAX_RANDOM_ELEMENTS)
        return raise_rule_error(call.eval,
                                "random(): the shape must be valid and have at most %d elements",
                                MAX_RANDOM_ELEMENTS);
    if (!add_steps(call.eval, (size_t)zeros->count)) return NONE;

    double *values = NEW_ARRAY(call.eval->arena, double, (size_t)zeros->count);
    for (int64_t i = 0; i < zeros->count; i++)
        values[i] = 2 * generate_uniform(&call.eval->random_state) - 1;
    return make_tensor_result(call.eval,
                              tensor_from_doubles(call.context, DTYPE_F32, shape, values));
}

// clang-format off
#define X {"x", PARAM_CONSTANT}
#define GROUPING {"axis", PARAM_INT, OPTIONAL}, {"block", PARAM_INT, OPTIONAL}
#define PARAMETERS {"scale", PARAM_CONSTANT}, {"zero_point", PARAM_CONSTANT}

const Builtin tensor_builtins[] = {
    {"cast",           run_cast,      {{"x"}, {"type", PARAM_TYPE}}},
    {"reshape",        run_reshape,   {X, {"shape", PARAM_INTS}}},
    {"broadcast",      run_broadcast, {X, {"shape", PARAM_INTS}}},
    {"fill",           run_fill,      {{"shape", PARAM_INTS}, {"value", PARAM_NUMBER}, {"type", PARAM_TYPE, OPTIONAL}}},
    {"transpose",      run_transpose, {X, {"axes", PARAM_INTS, OPTIONAL}}},
    {"slice",          run_slice,     {X, {"axis", PARAM_INT}, {"start", PARAM_INT}, {"end", PARAM_INT}, {"step", PARAM_INT, OPTIONAL}}},
    {"concat",         run_concat,    {{"parts", PARAM_LIST}, {"axis", PARAM_INT}}},
    {"pad",            run_pad,       {X, {"axis", PARAM_INT}, {"multiple", PARAM_INT}, {"value", PARAM_NUMBER}}},
    {"pack",           run_pack,      {X}},
    {"matmul",         run_matmul,    {{"a", PARAM_CONSTANT}, {"b", PARAM_CONSTANT}}},
    {"gather",         run_gather,    {X, {"indices", PARAM_CONSTANT}, {"axis", PARAM_INT}}},
    {"select",         run_select,    {{"condition", PARAM_CONSTANT}, {"a"}, {"b"}}},
    {"min_of",         run_reduce,    {X, GROUPING}, REDUCE_MIN},
    {"max_of",         run_reduce,    {X, GROUPING}, REDUCE_MAX},
    {"abs_max_of",     run_reduce,    {X, GROUPING}, REDUCE_ABS_MAX},
    {"sum_of",         run_reduce,    {X, GROUPING}, REDUCE_SUM},
    {"abs_sum_of",     run_reduce,    {X, GROUPING}, REDUCE_ABS_SUM},
    {"square_sum_of",  run_reduce,    {X, GROUPING}, REDUCE_SQUARE_SUM},
    {"to_codes",       run_convert,   {X, PARAMETERS, GROUPING}, true},
    {"from_codes",     run_convert,   {X, PARAMETERS, GROUPING}, false},
    {"random",         run_random,    {{"sizes", PARAM_REST}}},
    {},
};
// clang-format on
