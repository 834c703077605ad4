// Builtins on types and shapes. A size is an integer or an unknown, which may have an expression.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/op_schema.h"
#include "runtime/ir/symbolic.h"

#include <inttypes.h>

// Types -------------------------------------------------------------------------------------------

static Datum run_dtype(BuiltinCall call) {
    Datum x = call.arguments[0];
    DatumList items = x.kind == DATUM_LIST ? x.list : (DatumList){.items = &x, .count = 1};
    bool has_tensor = false;
    EACH (item, items) {
        if (datum_get_type(item).element) return datum_dtype(datum_get_type(item).element);
        has_tensor |= item.kind == DATUM_VALUE || item.kind == DATUM_TYPE;
    }
    return has_tensor ? datum_unknown(UNKNOWN_ELEMENT_TYPE) : NONE;
}

enum { TYPE_FLOAT, TYPE_INTEGER, TYPE_SIGNED, TYPE_BITS, TYPE_LOWEST, TYPE_HIGHEST };

static Datum run_type_info(BuiltinCall call) {
    DType type = call.arguments[0].type.element;
    switch (call.variant) {
    case TYPE_FLOAT: return datum_bool(dtype_is_float(type) && type != DTYPE_F64);
    case TYPE_INTEGER: return datum_bool(dtype_is_integer(type));
    case TYPE_SIGNED: return datum_bool(dtype_is_signed(type));
    case TYPE_BITS: return datum_int(dtype_get_bit_width(type));
    case TYPE_LOWEST: return datum_float(dtype_get_min(type));
    default: return datum_float(dtype_get_max(type));
    }
}

static Datum run_typed(BuiltinCall call) {
    Datum element = call.arguments[0], rank = call.arguments[1];
    bool has_rank = rank.kind == DATUM_INT && rank.integer >= 0 && rank.integer <= MAX_RANK;
    return datum_type((Type){.element = datum_get_type(element).element,
                             .rank = has_rank ? (int)rank.integer : UNKNOWN_RANK});
}

static Datum convert_to_size(BuiltinCall call, Datum size) {
    if (size.kind == DATUM_STRING)
        return symbolic_intern_size(call.context, format(call.context->arena, "%s", size.string));
    size = coerce_datum(call.eval, PARAM_INT, size);
    return is_symbolic_integer(size) && size.integer >= 0 ? size : datum_unknown(UNKNOWN_SIZE);
}

// If the sizes are unknown, only a rank that `typed` gave is kept.
static Datum run_shaped(BuiltinCall call) {
    Datum source = call.arguments[0], sizes = call.arguments[1];
    bool has_sizes = sizes.kind == DATUM_LIST && sizes.list.count <= MAX_RANK;
    int rank = has_sizes                   ? (int)sizes.list.count
               : source.kind == DATUM_TYPE ? source.type.rank
                                           : UNKNOWN_RANK;
    Datum *converted = NEW_ARRAY(call.eval->arena, Datum, rank > 0 ? (size_t)rank : 1);
    for (int axis = 0; axis < rank; axis++)
        converted[axis] = convert_to_size(call, has_sizes ? sizes.list.items[axis] : NONE);
    return datum_type(
        (Type){.element = datum_get_type(source).element, .rank = rank, .sizes = converted});
}

static Datum run_same_type(BuiltinCall call) {
    Datum x = call.arguments[0];
    if (x.kind == DATUM_VALUE && x.value->type.sizes) return datum_type(x.value->type);
    call.arguments = (Datum[]){x, get_shape_list(call.eval->arena, x)};
    return run_shaped(call);
}

// Shapes ------------------------------------------------------------------------------------------

static Datum run_rank(BuiltinCall call) {
    int rank = datum_get_type(call.arguments[0]).rank;
    return rank == UNKNOWN_RANK ? datum_unknown(UNKNOWN_SHAPE) : datum_int(rank);
}

static Datum run_shape(BuiltinCall call) {
    return get_shape_list(call.eval->arena, call.arguments[0]);
}

static Datum run_size(BuiltinCall call) {
    Datum shape = run_shape(call), size = datum_int(1);
    if (shape.kind != DATUM_LIST) return shape;
    EACH (axis_size, shape.list)
        size = symbolic_apply(call.context, SYMBOLIC_MULTIPLY, size, axis_size);
    return size;
}

static Datum run_scalar(BuiltinCall call) {
    Datum size = run_size(call);
    return datum_bool(size.kind == DATUM_INT && size.integer == 1 &&
                      datum_get_type(call.arguments[0]).rank <= 1);
}

static Datum run_elements(BuiltinCall call) {
    Datum x = call.arguments[0];
    if (x.kind == DATUM_VALUE && !x.value->constant && x.value->elements.count)
        return (Datum){.kind = DATUM_LIST, .list = x.value->elements};
    Datum size = x.kind == DATUM_LIST ? datum_int(0) : run_size(call);
    if (size.kind != DATUM_INT || size.integer > MAX_TRACKED_ELEMENTS)
        return datum_unknown(UNKNOWN_CONTENTS);
    if (x.kind == DATUM_LIST || datum_get_constant(x)) return convert_to_list(call.eval, x);
    Datum list = datum_list(call.eval->arena, (size_t)size.integer);
    EACH_REF (element, list.list) *element = datum_unknown(UNKNOWN_CONTENTS);
    return list;
}

static Datum run_quotient(BuiltinCall call) {
    return symbolic_apply(call.context, SYMBOLIC_QUOTIENT, call.arguments[0], call.arguments[1]);
}

static Datum run_unify(BuiltinCall call) {
    Datum a = call.arguments[0], b = call.arguments[1];
    if (a.kind == DATUM_INT && b.kind == DATUM_INT && a.integer != b.integer)
        return reject_node(call.eval, "the sizes %" PRId64 " and %" PRId64 " must be equal",
                           a.integer, b.integer);
    return b.kind == DATUM_INT || !is_symbolic_integer(a) ? b : a;
}

static Datum broadcast_size(BuiltinCall call, Datum a, Datum b) {
    bool is_first_fixed = a.kind == DATUM_INT && a.integer != 1,
         is_second_fixed = b.kind == DATUM_INT && b.integer != 1;
    if (is_first_fixed && is_second_fixed && a.integer != b.integer)
        return reject_node(call.eval, "the sizes %" PRId64 " and %" PRId64 " do not broadcast",
                           a.integer, b.integer);
    return is_first_fixed    ? a
           : is_second_fixed ? b
                             : symbolic_apply(call.context, SYMBOLIC_BROADCAST, a, b);
}

static Datum run_broadcast_shapes(BuiltinCall call) {
    size_t rank = 0;
    EACH (shape, call.arguments[0].list) {
        if (shape.kind != DATUM_LIST) return datum_unknown(UNKNOWN_SHAPE);
        if (shape.list.count > rank) rank = shape.list.count;
    }
    Datum result = datum_list(call.eval->arena, rank);
    EACH_REF (size, result.list) *size = datum_int(1);
    EACH (shape, call.arguments[0].list) {
        Datum *sizes = result.list.items + rank - shape.list.count;
        for (size_t axis = 0; axis < shape.list.count; axis++)
            sizes[axis] = broadcast_size(call, sizes[axis], shape.list.items[axis]);
    }
    return result;
}

// clang-format off
#define SIZE_PAIR {{"a", PARAM_INT, OPTIONAL}, {"b", PARAM_INT, OPTIONAL}}

const Builtin shape_builtins[] = {
    {"dtype",     run_dtype,     {{"x"}}},
    {"float",     run_type_info, {{"x", PARAM_TYPE}}, TYPE_FLOAT},
    {"integer",   run_type_info, {{"x", PARAM_TYPE}}, TYPE_INTEGER},
    {"signed",    run_type_info, {{"x", PARAM_TYPE}}, TYPE_SIGNED},
    {"width",     run_type_info, {{"x", PARAM_TYPE}}, TYPE_BITS},
    {"lowest",    run_type_info, {{"x", PARAM_TYPE}}, TYPE_LOWEST},
    {"highest",   run_type_info, {{"x", PARAM_TYPE}}, TYPE_HIGHEST},
    {"typed",     run_typed,     {{"type", PARAM_TYPE, OPTIONAL}, {"rank", PARAM_INT, OPTIONAL}}, .accepts_unknown = true},
    {"shaped",    run_shaped,    {{"type", PARAM_ANY, OPTIONAL}, {"sizes", PARAM_LIST, OPTIONAL}}, .accepts_unknown = true},
    {"same_type", run_same_type, {{"x"}}},

    {"rank",      run_rank,      {{"x"}}},
    {"shape",     run_shape,     {{"x"}}},
    {"size",      run_size,      {{"x"}}},
    {"scalar",    run_scalar,    {{"x"}}},
    {"elements",  run_elements,  {{"x"}}},
    {"quotient",  run_quotient,  {{"a", PARAM_INT}, {"b", PARAM_INT}}, .accepts_unknown = true},
    {"unify",     run_unify,     SIZE_PAIR, .accepts_unknown = true},
    {"broadcast_shapes", run_broadcast_shapes, {{"shapes", PARAM_REST}}},
    {},
};
// clang-format on
