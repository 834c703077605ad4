#include "runtime/passes/check/runtime_version.h"

#include "runtime/engine/evaluate.h"
#include "runtime/onnx/onnx.h"

typedef struct VersionQuery {
    Engine *engine;
    RuntimeVersion *version;
    Node *node; // the node that is being examined
} VersionQuery;

// Calls the hook that option `id` names. True if its result became the newest required release.
static bool query_hook(VersionQuery *query, KnownOption id, DatumList arguments) {
    Engine *engine = query->engine;
    Datum name = get_option(engine, id);
    if (name.kind != DATUM_STRING || engine->context->status != STATUS_OK) return false;

    EvalContext eval = eval_context_new(engine, query->node, BUILD_NOTHING);
    Hook hook = {.name = name.string, .span = engine->rules->known_options[id]->header.name.span};
    Datum release = evaluate_hook(&eval, &hook, arguments);
    if (!eval_has_failed(&eval) && release.kind != DATUM_STRING && release.kind != DATUM_NONE) {
        raise_rule_error(&eval, "hook '%s' must return a release such as \"1.23\", or nil",
                         hook.name);
        eval.failure.span = hook.span;
    }
    if (!ensure_no_rule_error(&eval) || release.kind != DATUM_STRING) return false;

    const char *newest = query->version->release;
    if (newest && strverscmp(release.string, newest) <= 0) return false;
    query->version->release = string_escape(engine->context->arena, release.string);
    return true;
}

static void query_format_release(VersionQuery *query, const char *key, const char *title,
                                 int number) {
    Arena *arena = query->engine->context->arena;
    Datum arguments[] = {datum_string(key), datum_int(number)};
    if (query_hook(query, OPTION_RUNTIME_FORMAT_HOOK,
                   (DatumList){.items = arguments, .count = COUNT_OF(arguments)}))
        query->version->cause = string_escape(arena, format(arena, "%s %d", title, number));
}

// An absent input or output is false, so that the Lua table has no holes.
static Datum list_types(Arena *arena, const Node *node, size_t count,
                        Value *get_value(const Node *, size_t)) {
    Datum types = datum_list(arena, count);
    for (size_t index = 0; index < count; index++) {
        const Value *value = get_value(node, index);
        types.list.items[index] =
            value ? datum_string(dtype_get_name(value->type.element)) : datum_bool(false);
    }
    return types;
}

// Each item is [name, value]. Only integers and strings have a value.
static Datum list_attributes(Arena *arena, const Node *node) {
    Datum pairs = datum_list(arena, node->attributes.count);
    for (size_t index = 0; index < node->attributes.count; index++) {
        const Attribute *attribute = &node->attributes.items[index];
        bool has_value = attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_STRING;
        Datum pair = pairs.list.items[index] = datum_list(arena, has_value ? 2 : 1);
        pair.list.items[0] = datum_string(attribute->name);
        if (has_value) pair.list.items[1] = attribute->datum;
    }
    return pairs;
}

static void query_node_release(VersionQuery *query, const Node *node) {
    const Model *model = query->engine->model;
    Datum arguments[] = {
        datum_string(node->op),
        datum_int(model_get_opset(model, node->domain)),
        list_types(model->arena, node, node->input_count, node_get_input),
        list_types(model->arena, node, node->output_count, node_get_output),
        list_attributes(model->arena, node),
        datum_value(node_get_output(node, 0)),
    };
    if (query_hook(query, OPTION_RUNTIME_NODE_HOOK,
                   (DatumList){.items = arguments, .count = COUNT_OF(arguments)}))
        query->version->cause = format_node_label(model->context->arena, query->node);
}

// Only the operator is known for a node inside a local function.
static bool query_function_operator_release(void *user, const char *op) {
    VersionQuery *query = user;
    const char *last_dot = strrchr(op, '.');
    const char *domain =
        string_copy(query->engine->model->arena, op, last_dot ? (size_t)(last_dot - op) : 0);
    query_node_release(query, &(Node){.op = op, .domain = domain});
    return false;
}

bool find_runtime_version(Engine *engine, int ir_version, RuntimeVersion *version) {
    const Model *model = engine->model;
    *version = (RuntimeVersion){};
    VersionQuery query = {.engine = engine, .version = version};
    // Version 0 gives the oldest release that the rules describe, which needs no cause.
    query_format_release(&query, "ir_version", "IR version", 0);
    version->cause = nullptr;
    EACH (opset, model->opsets)
        query_format_release(&query, opset.domain, *opset.domain ? opset.domain : "opset",
                             opset.version);
    query_format_release(&query, "ir_version", "IR version", ir_version);

    Map examined_functions = {};
    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) {
        query.node = node;
        if (!onnx_calls_function(model, node)) {
            query_node_release(&query, node);
        } else if (!map_get(&examined_functions, node->op)) {
            map_put(model->arena, &examined_functions, node->op, node);
            onnx_function_contains(model, node, query_function_operator_release, &query);
        }
    }
    return engine->context->status == STATUS_OK;
}
