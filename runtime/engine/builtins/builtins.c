// Finding and calling builtins, and converting their arguments.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/ir/symbolic.h"
#include "runtime/support/suggestion.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_LISTED_ELEMENTS = 1 << 16 };

// Conversions -------------------------------------------------------------------------------------

static Datum raise_kind_error(EvalContext *eval, const char *expected, Datum datum) {
    return raise_rule_error(eval, "expected %s, found %s", expected,
                            datum_get_kind_name(datum.kind));
}

static Datum read_elements(EvalContext *eval, const Tensor *tensor) {
    if (tensor->count > MAX_LISTED_ELEMENTS)
        return reject_match(eval,
                            "a constant of %" PRId64 " elements is too large to convert to a list",
                            tensor->count);
    size_t count = (size_t)tensor->count;
    Datum list = datum_list(eval->arena, count);
    if (dtype_is_integer(tensor->type) || tensor->type == DTYPE_BOOL) {
        int64_t *integers = NEW_ARRAY(eval->arena, int64_t, count);
        tensor_read_ints(eval->context, tensor, 0, tensor->count, integers);
        for (size_t i = 0; i < count; i++) list.list.items[i] = datum_int(integers[i]);
    } else {
        double *reals = NEW_ARRAY(eval->arena, double, count);
        tensor_read_doubles(eval->context, tensor, 0, tensor->count, reals);
        for (size_t i = 0; i < count; i++) list.list.items[i] = datum_float(reals[i]);
    }
    return add_steps(eval, count) ? list : NONE;
}

static bool is_tensor_like(Datum datum) {
    return datum.kind == DATUM_NONE || datum.kind == DATUM_VALUE || datum.kind == DATUM_TENSOR;
}

// The result of reading the elements of `datum`, which is not a constant.
static Datum get_missing_contents(Datum datum) {
    return datum.kind == DATUM_NONE ? datum : datum_unknown(UNKNOWN_CONTENTS);
}

Datum convert_to_list(EvalContext *eval, Datum datum) {
    if (datum.kind == DATUM_LIST) return datum;
    if (!is_tensor_like(datum)) return raise_kind_error(eval, "a list", datum);
    const Tensor *tensor = datum_get_constant(datum);
    return tensor ? read_elements(eval, tensor) : get_missing_contents(datum);
}

static Datum convert_to_number(EvalContext *eval, Datum datum) {
    if (datum_is_number(datum)) return datum;
    if (!is_tensor_like(datum)) return raise_kind_error(eval, "a number", datum);
    const Tensor *tensor = datum_get_constant(datum);
    if (!tensor) return get_missing_contents(datum);
    Datum elements = tensor->count == 1 ? read_elements(eval, tensor) : NONE;
    return elements.kind == DATUM_LIST ? elements.list.items[0] : datum_unknown(UNKNOWN_NUMBER);
}

static Datum convert_to_int(EvalContext *eval, Datum datum) {
    Datum number = convert_to_number(eval, datum);
    if (number.kind != DATUM_FLOAT) return number;
    if (number.real == floor(number.real) && fabs(number.real) < 0x1p63)
        return datum_int((int64_t)number.real);
    return datum.kind == DATUM_FLOAT ? raise_kind_error(eval, "an integer", datum) : NONE;
}

static Datum convert_to_ints(EvalContext *eval, Datum datum) {
    Datum source = convert_to_list(eval, datum);
    if (source.kind == DATUM_NONE) return source;
    Datum ints = datum_list(eval->arena, source.list.count);
    for (size_t i = 0; i < source.list.count; i++) {
        ints.list.items[i] = convert_to_int(eval, source.list.items[i]);
        if (ints.list.items[i].kind == DATUM_NONE) return datum_unknown(UNKNOWN_SIZE);
    }
    return ints;
}

static Datum convert_to_type(EvalContext *eval, Datum datum) {
    if (datum.kind == DATUM_STRING && dtype_from_name(datum.string))
        return datum_dtype(dtype_from_name(datum.string));
    if (datum.kind == DATUM_TYPE || is_tensor_like(datum))
        return datum_get_type(datum).element ? datum_dtype(datum_get_type(datum).element)
                                             : datum_unknown(UNKNOWN_ELEMENT_TYPE);
    return raise_kind_error(eval, "a type", datum);
}

typedef Vec(Datum) Leaves;

// Appends the scalars of `datum` to `leaves`. Returns false if the lists are ragged or an element
// is unknown.
static bool gather_leaves(EvalContext *eval, Datum datum, Shape shape, int axis, Leaves *leaves) {
    if (axis == shape.rank) {
        Datum number =
            datum.kind == DATUM_BOOL ? datum_int(datum.boolean) : convert_to_number(eval, datum);
        PUSH(eval->arena, *leaves, number);
        return number.kind != DATUM_NONE && add_steps(eval, 1);
    }
    if (datum.kind != DATUM_LIST || (int64_t)datum.list.count != shape.dims[axis]) return false;
    EACH (item, datum.list)
        if (!gather_leaves(eval, item, shape, axis + 1, leaves)) return false;
    return true;
}

const Tensor *convert_to_tensor(EvalContext *eval, Datum datum, DType element) {
    if (is_tensor_like(datum))
        return datum.kind == DATUM_TENSOR ? datum.tensor : datum_get_constant(datum);

    Shape shape = {};
    for (Datum first = datum; first.kind == DATUM_LIST && shape.rank < MAX_RANK;) {
        shape.dims[shape.rank++] = (int64_t)first.list.count;
        first = first.list.count ? first.list.items[0] : NONE;
    }
    Leaves leaves = {};
    if (!gather_leaves(eval, datum, shape, 0, &leaves)) return nullptr;

    bool all_integers = true;
    int64_t *integers = NEW_ARRAY(eval->arena, int64_t, leaves.count);
    double *reals = NEW_ARRAY(eval->arena, double, leaves.count);
    for (size_t i = 0; i < leaves.count; i++) {
        all_integers &= leaves.items[i].kind == DATUM_INT;
        integers[i] = all_integers ? leaves.items[i].integer : 0;
        reals[i] = datum_get_number(leaves.items[i]);
    }
    if (!element)
        element = datum.kind == DATUM_BOOL ? DTYPE_BOOL : all_integers ? DTYPE_S64 : DTYPE_F32;
    return all_integers ? tensor_from_ints(eval->context, element, shape, integers)
                        : tensor_from_doubles(eval->context, element, shape, reals);
}

const char *convert_to_text(EvalContext *eval, Datum datum) {
    return datum.kind == DATUM_STRING ? datum.string : datum_format(eval->context, datum);
}

Datum coerce_datum(EvalContext *eval, ParameterKind kind, Datum datum) {
    if (datum.kind == DATUM_NONE) return datum;
    switch (kind) {
    case PARAM_INT: return convert_to_int(eval, datum);
    case PARAM_NUMBER: return convert_to_number(eval, datum);
    case PARAM_TYPE: return convert_to_type(eval, datum);
    case PARAM_LIST: return convert_to_list(eval, datum);
    case PARAM_INTS: return convert_to_ints(eval, datum);
    case PARAM_CONSTANT:
        Datum constant = datum_tensor(convert_to_tensor(eval, datum, DTYPE_UNKNOWN));
        return datum_get_constant(constant) ? constant : datum_unknown(UNKNOWN_CONTENTS);
    case PARAM_STRING:
        return datum.kind == DATUM_STRING ? datum : raise_kind_error(eval, "a string", datum);
    case PARAM_VALUE:
        return datum.kind == DATUM_VALUE ? datum : raise_kind_error(eval, "a graph value", datum);
    default: return datum;
    }
}

Datum make_tensor_result(EvalContext *eval, const Tensor *tensor) {
    return tensor ? datum_tensor(tensor)
                  : reject_match(eval, "the constants have incompatible shapes or types");
}

Grouping convert_to_grouping(EvalContext *eval, const Tensor *tensor, Datum axis, Datum block) {
    if (axis.kind == DATUM_NONE) return WHOLE_TENSOR;
    int64_t size = block.kind == DATUM_NONE ? 0 : block.integer;
    if (axis.integer >= -tensor->rank && axis.integer < tensor->rank && size >= 0)
        return (Grouping){.axis =
                              (int)(axis.integer < 0 ? axis.integer + tensor->rank : axis.integer),
                          .block = size};
    reject_match(eval,
                 "a constant of rank %d has no axis %" PRId64 ", or the block size is negative",
                 tensor->rank, axis.integer);
    return WHOLE_TENSOR;
}

bool convert_to_shape(Datum ints, Shape *shape) {
    if (ints.list.count > MAX_RANK) return false;
    *shape = (Shape){(int)ints.list.count};
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] = ints.list.items[axis].integer;
    return true;
}

// Calls -------------------------------------------------------------------------------------------

const Builtin *builtin_next(const Builtin *previous) {
    static const Builtin *const tables[] = {number_builtins,     shape_builtins, graph_builtins,
                                            subgraph_builtins,   host_builtins,  tensor_builtins,
                                            annotation_builtins, nullptr};
    if (!previous) return tables[0];
    if (previous[1].name) return previous + 1;
    for (size_t i = 0; tables[i]; i++)
        for (const Builtin *builtin = tables[i]; builtin->name; builtin++)
            if (builtin == previous) return tables[i + 1];
    return nullptr;
}

size_t builtin_parameter_count(const Builtin *builtin) {
    size_t count = 0;
    while (count < MAX_BUILTIN_PARAMETERS && builtin->parameters[count].name) count++;
    return count;
}

static void apply_pins(EvalContext *eval, const Builtin *annotation, Datum *arguments) {
    const Rules *rules = eval->engine->rules;
    for (size_t rank = rules->pins.count; rank-- > 0;) { // the first pin takes precedence
        const Pin *pin = rules->pins.items[rank];
        if (!string_matches_glob(pin->header.name.text, arguments[0].value->name)) continue;
        eval->engine->pinned[rank] = true;
        Frame frame;
        EACH (argument, pin->arguments)
            for (size_t i = 1; i < builtin_parameter_count(annotation); i++)
                if (string_equal(argument.label.text, annotation->parameters[i].name))
                    arguments[i] = evaluate(eval, frame, argument.value);
    }
}

static Datum map_annotation(EvalContext *eval, const Builtin *annotation, const Datum *arguments) {
    Datum specs = datum_list(eval->arena, arguments[0].list.count);
    for (size_t i = 0; i < specs.list.count; i++) {
        Datum item_arguments[MAX_BUILTIN_PARAMETERS];
        memcpy(item_arguments, arguments, sizeof item_arguments);
        item_arguments[0] = arguments[0].list.items[i];
        specs.list.items[i] = builtin_call(eval, annotation, item_arguments);
    }
    return specs;
}

Datum builtin_call(EvalContext *eval, const Builtin *builtin,
                   Datum arguments[MAX_BUILTIN_PARAMETERS]) {
    if (builtin->is_annotation && arguments[0].kind == DATUM_LIST)
        return map_annotation(eval, builtin, arguments);
    if (builtin->is_annotation && arguments[0].kind == DATUM_VALUE)
        apply_pins(eval, builtin, arguments);

    for (size_t i = 0; i < MAX_BUILTIN_PARAMETERS && builtin->parameters[i].name; i++) {
        const BuiltinParameter *parameter = &builtin->parameters[i];
        if (eval_has_failed(eval)) return NONE;
        arguments[i] = coerce_datum(eval, parameter->kind, arguments[i]);
        if (eval->failure.is_rule_error)
            eval->failure.message = format(eval->arena, "%s, as `%s` of `%s`",
                                           eval->failure.message, parameter->name, builtin->name);
        if (eval_has_failed(eval)) return NONE;
        if (arguments[i].unknown && builtin->is_annotation && i > 0)
            return reject_match(eval, "`%s` of `%s` depends on %s", parameter->name, builtin->name,
                                datum_describe_unknown(arguments[i]));
        if (arguments[i].unknown && !builtin->accepts_unknown)
            return is_symbolic_integer(arguments[i]) ? datum_unknown(UNKNOWN_SIZE) : arguments[i];
        if (is_absent(arguments[i]) && !parameter->optional) return NONE;
    }
    return builtin->run((BuiltinCall){.eval = eval,
                                      .context = eval->context,
                                      .arguments = arguments,
                                      .variant = builtin->variant});
}

Datum builtin_call_named(EvalContext *eval, const char *name, DatumList actuals) {
    Suggestion nearest = {name};
    const Builtin *builtin = map_get(&eval->engine->rules->builtins, name);
    if (!builtin) {
        while ((builtin = builtin_next(builtin))) suggestion_add_candidate(&nearest, builtin->name);
        return raise_rule_error(eval, "there is no function `%s`%s", name,
                                suggestion_format(eval->arena, nearest));
    }

    Datum arguments[MAX_BUILTIN_PARAMETERS] = {};
    size_t count = builtin_parameter_count(builtin);
    if (count && builtin->parameters[count - 1].kind == PARAM_REST) {
        size_t fixed = actuals.count < count - 1 ? actuals.count : count - 1;
        arguments[count - 1] =
            (Datum){.kind = DATUM_LIST,
                    .list = {.items = actuals.items + fixed, .count = actuals.count - fixed}};
        actuals.count = fixed;
    }
    if (actuals.count > count)
        return raise_rule_error(eval, "`%s` takes at most %zu argument%s", name, count,
                                get_plural_suffix(count));
    for (size_t i = 0; i < actuals.count; i++) arguments[i] = actuals.items[i];
    return builtin_call(eval, builtin, arguments);
}
