#include "runtime/ir/graph.h"
#include "runtime/ir/symbolic.h"

#include <inttypes.h>

bool datum_is_true(Datum datum) {
    return datum.kind == DATUM_BOOL ? datum.boolean : datum.kind != DATUM_NONE;
}

bool datum_is_number(Datum datum) {
    return datum.kind == DATUM_INT || datum.kind == DATUM_FLOAT;
}

double datum_get_number(Datum datum) {
    return datum.kind == DATUM_INT ? (double)datum.integer : datum.real;
}

const Tensor *datum_get_constant(Datum datum) {
    const Tensor *tensor = datum.kind == DATUM_TENSOR  ? datum.tensor
                           : datum.kind == DATUM_VALUE ? datum.value->constant
                                                       : nullptr;
    return tensor && !tensor_is_opaque(tensor) ? tensor : nullptr;
}

Type datum_get_type(Datum datum) {
    switch (datum.kind) {
    case DATUM_TYPE: return datum.type;
    case DATUM_TENSOR: return (Type){.element = datum.tensor->type, .rank = datum.tensor->rank};
    case DATUM_VALUE: return datum.value->type;
    default: return UNKNOWN_TYPE;
    }
}

static bool tensor_equals_datum(Context *context, const Tensor *tensor, Datum datum) {
    if (datum_is_number(datum))
        return tensor->count > 0 && tensor_is_filled_with(context, tensor, datum_get_number(datum));
    if (datum.kind != DATUM_LIST || tensor->rank != 1 || tensor->count != (int64_t)datum.list.count)
        return false;
    for (int64_t i = 0; i < tensor->count; i++) {
        const Tensor *element = tensor_slice(context, tensor, 0, i, 1, 1);
        if (!tensor_equals_datum(context, element, datum.list.items[i])) return false;
    }
    return true;
}

static bool are_lists_equal(Context *context, DatumList a, DatumList b) {
    if (a.count != b.count) return false;
    for (size_t i = 0; i < a.count; i++)
        if (!datum_equal(context, a.items[i], b.items[i])) return false;
    return true;
}

bool datum_equal(Context *context, Datum a, Datum b) {
    const Tensor *tensor_a = datum_get_constant(a), *tensor_b = datum_get_constant(b);
    if (tensor_a && tensor_b)
        return tensor_a == tensor_b || tensor_is_equal(context, tensor_a, tensor_b);
    if (tensor_a) return tensor_equals_datum(context, tensor_a, b);
    if (tensor_b) return tensor_equals_datum(context, tensor_b, a);
    if (a.kind != b.kind)
        return datum_is_number(a) && datum_is_number(b) &&
               datum_get_number(a) == datum_get_number(b);

    switch (a.kind) {
    case DATUM_NONE:
        return !a.unknown || !b.unknown || (a.unknown == b.unknown && is_symbolic_integer(a));
    case DATUM_BOOL: return a.boolean == b.boolean;
    case DATUM_INT: return a.integer == b.integer;
    case DATUM_FLOAT: return a.real == b.real;
    case DATUM_STRING: return string_equal(a.string, b.string);
    case DATUM_TYPE: return a.type.element == b.type.element;
    case DATUM_LIST: return are_lists_equal(context, a.list, b.list);
    case DATUM_TENSOR: return a.tensor == b.tensor;
    case DATUM_VALUE: return a.value == b.value;
    case DATUM_ATTRIBUTES: return a.attributes == b.attributes;
    case DATUM_QUANT_SPEC: return a.request == b.request;
    }
    return false;
}

const char *datum_get_kind_name(DatumKind kind) {
    static const char *const names[] = {
        [DATUM_NONE] = "none",
        [DATUM_BOOL] = "a boolean",
        [DATUM_INT] = "an integer",
        [DATUM_FLOAT] = "a real number",
        [DATUM_STRING] = "a string",
        [DATUM_TYPE] = "a type",
        [DATUM_LIST] = "a list",
        [DATUM_TENSOR] = "a constant",
        [DATUM_VALUE] = "a value",
        [DATUM_ATTRIBUTES] = "attributes",
        [DATUM_QUANT_SPEC] = "an annotation",
    };
    return names[kind];
}

const char *datum_describe_unknown(Datum datum) {
    switch (datum.unknown) {
    case UNKNOWN_ELEMENT_TYPE: return "an unknown element type";
    case UNKNOWN_SHAPE: return "an unknown shape";
    case UNKNOWN_CONTENTS: return "a tensor that is computed at run time";
    case UNKNOWN_NUMBER: return "a constant that is not a single number";
    case UNKNOWN_COMPARISON: return "a comparison with an unknown type, shape or number";
    default: return "a size that is not known until run time";
    }
}

// Prints the elements of a small constant, and the type and shape of any other.
static void append_tensor(Context *context, Text *text, const Tensor *tensor) {
    enum { MAX_PRINTED_ELEMENTS = 8 };
    if (tensor->rank <= 1 && tensor->count <= MAX_PRINTED_ELEMENTS && !tensor_is_opaque(tensor)) {
        double elements[MAX_PRINTED_ELEMENTS];
        tensor_read_doubles(context, tensor, 0, tensor->count, elements);
        text_add(text, tensor->rank ? "cast([" : "cast(");
        for (int64_t i = 0; i < tensor->count; i++)
            text_add(text, "%s%.9g", i ? ", " : "", elements[i]);
        text_add(text, "%s, %s)", tensor->rank ? "]" : "", dtype_get_name(tensor->type));
        return;
    }
    text_add(text, "const %s[", dtype_get_name(tensor->type));
    for (int axis = 0; axis < tensor->rank; axis++)
        text_add(text, "%s%" PRId64, axis ? ", " : "", tensor->dims[axis]);
    text_add(text, "]");
}

static void append_datum(Context *context, Text *text, Datum datum) {
    switch (datum.kind) {
    case DATUM_NONE:
        if (is_symbolic_integer(datum))
            symbolic_append(context, text, datum);
        else
            text_add(text, datum.unknown ? "unknown" : "none");
        break;
    case DATUM_BOOL: text_add(text, datum.boolean ? "true" : "false"); break;
    case DATUM_INT: text_add(text, "%" PRId64, datum.integer); break;
    case DATUM_FLOAT: text_add(text, "%.7g", datum.real); break;
    case DATUM_STRING: text_add(text, "\"%s\"", string_escape(text->arena, datum.string)); break;
    case DATUM_TYPE: text_add(text, "%s", dtype_get_name(datum.type.element)); break;
    case DATUM_TENSOR: append_tensor(context, text, datum.tensor); break;
    case DATUM_VALUE: text_add(text, "%s", string_escape(text->arena, datum.value->name)); break;
    case DATUM_LIST:
        text_add(text, "[");
        for (size_t i = 0; i < datum.list.count; i++) {
            if (i) text_add(text, ", ");
            append_datum(context, text, datum.list.items[i]);
        }
        text_add(text, "]");
        break;
    default: text_add(text, "%s", datum_get_kind_name(datum.kind));
    }
}

const char *datum_format(Context *context, Datum datum) {
    Text text = {context->arena};
    append_datum(context, &text, datum);
    return text_get_string(&text);
}
