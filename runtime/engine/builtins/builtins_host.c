// Builtins that query the host on which qcc runs models. The output model must not depend on them.
#include "runtime/engine/builtins/builtins.h"

enum { MAX_QUERY_ELEMENTS = 4096, STEPS_PER_QUERY = 100 * 1000 };

static Datum run_host_saturates(BuiltinCall call) {
    const HostQueries *host = call.context->host_queries;
    return host ? datum_bool(host->has_saturating_kernels()) : NONE;
}

static Datum query_output_shape(BuiltinCall call, const Operator *op, Shape input) {
    const HostQueries *host = call.context->host_queries;
    Shape output;
    if (!host || !host->infer_shape(call.context, op, call.eval->opset, input, &output))
        return NONE;
    Datum shape = datum_list(call.context->arena, (size_t)output.rank);
    for (int axis = 0; axis < output.rank; axis++)
        shape.list.items[axis] = datum_int(output.dims[axis]);
    return shape;
}

// Each query creates a session, so the results are cached.
static Datum run_host_shape(BuiltinCall call) {
    Engine *engine = call.eval->engine;
    const Operator *op = map_get(&engine->rules->operators, call.arguments[0].string);
    if (!op)
        return raise_rule_error(
            call.eval,
            "host_shape(): the first argument must be the full name of a declared operator");
    Shape input = {};
    int64_t count = convert_to_shape(call.arguments[1], &input) ? shape_count_elements(&input) : -1;
    if (count < 1 || count > MAX_QUERY_ELEMENTS)
        return raise_rule_error(call.eval,
                                "host_shape(): the input shape must have 1 to %d elements",
                                MAX_QUERY_ELEMENTS);

    Arena *arena = call.context->arena;
    int64_t key[1 + MAX_RANK] = {(intptr_t)op};
    memcpy(key + 1, input.dims, sizeof input.dims);
    Datum **cached = (Datum **)map_find_or_insert(arena, engine->host_shapes, key, sizeof key);
    if (!*cached) {
        if (!add_steps(call.eval, STEPS_PER_QUERY)) return NONE;
        Datum shape = query_output_shape(call, op, input);
        *cached = arena_copy(arena, &shape, sizeof shape);
    }
    return **cached;
}

// clang-format off
const Builtin host_builtins[] = {
    {"host_saturates", run_host_saturates},
    {"host_shape",     run_host_shape, {{"op", PARAM_STRING}, {"shape", PARAM_INTS}}},
    {},
};
// clang-format on
