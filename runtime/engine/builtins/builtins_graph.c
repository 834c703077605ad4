// Builtins that query the configuration and the graph. Any output of a node identifies that node.
#include "runtime/engine/analysis.h"
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/op_schema.h"
#include "runtime/engine/rule_monitor.h"
#include "runtime/statistics/statistics.h"

#include <math.h>
#include <xxhash.h>

// Configuration -----------------------------------------------------------------------------------

enum {
    CONFIG_MODE,
    CONFIG_TARGET,
    CONFIG_OPSET,
    CONFIG_HAS_PINS,
    CONFIG_HAS_TEXT,
    CONFIG_HAS_SAMPLES
};

static Datum run_config(BuiltinCall call) {
    const Configuration *configuration = &call.eval->engine->configuration;
    switch (call.variant) {
    case CONFIG_MODE: return datum_string(call.eval->engine->base_mode);
    case CONFIG_TARGET: return datum_string(configuration->target);
    case CONFIG_OPSET: return datum_int(call.eval->opset);
    case CONFIG_HAS_PINS: return datum_bool(call.eval->engine->rules->pins.count > 0);
    case CONFIG_HAS_TEXT: return datum_bool(configuration->has_text);
    default: return datum_bool(configuration->has_samples);
    }
}

static Datum run_is_tuned(BuiltinCall call) {
    const Engine *engine = call.eval->engine;
    EACH (rule, engine->rules->rules)
        EACH_REF (clause, rule->clauses)
            if (rule->stage == STAGE_TUNE && clause->kind == CLAUSE_SET &&
                string_equal(clause->option->header.name.text, call.arguments[0].string) &&
                is_name_allowed(rule->header.modifiers.targets, engine->configuration.target))
                return datum_bool(true);
    return datum_bool(false);
}

static Datum run_count(BuiltinCall call) {
    int64_t count = 0;
    Nodes nodes = model_collect_nodes(call.eval->engine->model, call.eval->arena);
    EACH (node, nodes) count += string_equal(node_get_op_type(node), call.arguments[0].string);
    return add_steps(call.eval, nodes.count) ? datum_int(count) : NONE;
}

static Datum run_constant_size(BuiltinCall call) {
    int64_t size = 0;
    Datum op = call.arguments[0];
    Nodes nodes = model_collect_nodes(call.eval->engine->model, call.eval->arena);
    EACH (node, nodes) {
        if (op.kind == DATUM_STRING && !string_equal(node_get_op_type(node), op.string)) continue;
        for (size_t slot = 0; slot < node->input_count; slot++) {
            const Value *input = node_get_input(node, slot);
            if (input && input->constant) size += input->constant->count;
        }
    }
    return add_steps(call.eval, nodes.count) ? datum_int(size) : NONE;
}

static Datum run_uses_type(BuiltinCall call) {
    Values values = model_collect_values(call.eval->engine->model, call.eval->arena);
    DType type = call.arguments[0].type.element;
    bool is_used = false;
    EACH (value, values) {
        is_used |= value->type.element == type;
        for (size_t slot = 0; value->producer && slot < value->producer->input_count; slot++) {
            const Value *input = node_get_input(value->producer, slot);
            is_used |= input && input->type.element == type;
        }
    }
    return add_steps(call.eval, values.count) ? datum_bool(is_used) : NONE;
}

// Statistics --------------------------------------------------------------------------------------

static Statistics *get_or_request_statistics(BuiltinCall call, Value *value) {
    Engine *engine = call.eval->engine;
    if (engine->statistics_requests && !value->statistics && !value->constant &&
        dtype_is_float(value->type.element)) {
        value->statistics = statistics_new(call.context, (RangeChoice){METHOD_MINMAX}, false);
        PUSH(call.context->arena, *engine->statistics_requests, value);
    }
    return value->statistics;
}

// For the arguments `x`, `axis` and `count`. Returns nullptr if there are no statistics.
static const Statistics *get_or_request_channels(BuiltinCall call) {
    enum { MAX_CHANNEL_COUNT = 1 << 20 };
    Statistics *statistics = get_or_request_statistics(call, call.arguments[0].value);
    int64_t axis = call.arguments[1].integer, count = call.arguments[2].integer;
    if (!statistics || axis < -MAX_RANK || axis >= MAX_RANK || count < 1 ||
        count > MAX_CHANNEL_COUNT)
        return nullptr;
    if (call.eval->engine->statistics_requests)
        statistics_enable_channels(call.context, statistics, (int)axis, (size_t)count);
    return statistics;
}

static Datum run_channel_peaks(BuiltinCall call) {
    int64_t skipped = call.arguments[3].kind == DATUM_NONE ? 0 : call.arguments[3].integer;
    if (skipped < 0 || skipped >= CHANNEL_TOP_K)
        return raise_rule_error(
            call.eval, "channel_peaks(): the number of skipped samples must be between 0 and %d",
            CHANNEL_TOP_K - 1);
    const Statistics *statistics = get_or_request_channels(call);
    if (!statistics) return NONE;
    return datum_tensor(
        statistics_get_channel_abs_max(call.context, statistics, (int)call.arguments[1].integer,
                                       (size_t)call.arguments[2].integer, (size_t)skipped));
}

static Datum run_channel_rms(BuiltinCall call) {
    const Statistics *statistics = get_or_request_channels(call);
    if (!statistics) return NONE;
    return datum_tensor(statistics_get_channel_rms(call.context, statistics,
                                                   (int)call.arguments[1].integer,
                                                   (size_t)call.arguments[2].integer));
}

static Datum run_mean_size(BuiltinCall call) {
    const Statistics *statistics = get_or_request_statistics(call, call.arguments[0].value);
    return statistics && statistics_has_finite_values(statistics)
               ? datum_float(statistics_get_mean_element_count(statistics))
               : NONE;
}

static Datum run_extent(BuiltinCall call) {
    Datum x = call.arguments[0], extent = datum_list(call.eval->arena, 2);
    const Tensor *constant = datum_get_constant(x);
    Range range;
    if (constant) {
        const Tensor *low = tensor_reduce(call.context, REDUCE_MIN, constant, WHOLE_TENSOR);
        const Tensor *high = tensor_reduce(call.context, REDUCE_MAX, constant, WHOLE_TENSOR);
        if (!low || !high) return NONE;
        range = (Range){.low = (float)tensor_read_first(call.context, low),
                        .high = (float)tensor_read_first(call.context, high)};
    } else if (x.kind == DATUM_VALUE && get_or_request_statistics(call, x.value) &&
               statistics_has_finite_values(x.value->statistics)) {
        range = statistics_get_min_max(x.value->statistics);
    } else {
        return NONE;
    }
    extent.list.items[0] = datum_float(range.low);
    extent.list.items[1] = datum_float(range.high);
    return extent;
}

static Datum run_finite(BuiltinCall call) {
    Datum x = call.arguments[0];
    if (!datum_get_constant(x))
        return x.kind == DATUM_VALUE && x.value->statistics
                   ? datum_bool(statistics_get_non_finite_count(x.value->statistics) == 0)
                   : NONE;
    Datum extent = run_extent(call);
    return datum_bool(extent.kind == DATUM_LIST && isfinite(extent.list.items[0].real) &&
                      isfinite(extent.list.items[1].real));
}

// Nodes -------------------------------------------------------------------------------------------

static const Node *get_producer(BuiltinCall call) {
    return call.arguments[0].value->producer;
}

static Datum run_name(BuiltinCall call) {
    return datum_string(call.arguments[0].value->name);
}

static Datum run_named(BuiltinCall call) {
    if (call.eval->engine->observer.monitor)
        monitor_record_glob(call.eval, call.arguments[1].string);
    const Node *node = get_producer(call);
    if (node)
        EACH (origin, node->origins)
            if (string_matches_glob(call.arguments[1].string, origin->name))
                return datum_bool(true);
    return datum_bool(false);
}

// Hashes the node's name or, if it has none, its index among the nodes of its operator. Quantizers
// preserve node names, and the order of the nodes that they do not modify.
static Datum run_node_seed(BuiltinCall call) {
    enum { SEED_COUNT = 1 << 24 }; // an f32 attribute holds each exactly
    const Node *node = get_producer(call);
    if (!node) return NONE;
    uint64_t seed = 0;
    Nodes nodes = model_collect_nodes(call.eval->engine->model, call.eval->arena);
    for (size_t i = 0; !*node->name && i < nodes.count && nodes.items[i] != node; i++)
        seed += string_equal(nodes.items[i]->op, node->op);
    const char *identity = *node->name ? node->name : node->op;
    seed = XXH3_64bits_withSeed(identity, strlen(identity), seed) % SEED_COUNT;
    return add_steps(call.eval, nodes.count) ? datum_int((int64_t)seed) : NONE;
}

static Datum run_op(BuiltinCall call) {
    return get_producer(call) ? datum_string(node_get_op_type(get_producer(call))) : NONE;
}

static Datum run_inputs(BuiltinCall call) {
    return get_producer(call) ? get_input_list(call.eval->arena, get_producer(call), 0) : NONE;
}

static Datum run_is_a(BuiltinCall call) {
    const char *name = call.arguments[1].string;
    const OperatorFamily *family = map_get(&call.eval->engine->rules->families, name);
    if (!family) return raise_rule_error(call.eval, "there is no family or trait `%s`", name);
    const Node *node = get_producer(call);
    return datum_bool(node && find_member_operator(&family->operators, node->op));
}

static const Declaration *find_producer_declaration(BuiltinCall call) {
    const Node *node = get_producer(call);
    return node ? engine_find_declaration(call.eval->engine, node) : nullptr;
}

static Datum run_operand(BuiltinCall call) {
    const Declaration *declaration = find_producer_declaration(call);
    int slot = declaration ? find_declared_input(declaration, call.arguments[1].string) : NO_SLOT;
    if (slot == NO_SLOT) return NONE;
    return declaration->inputs.items[slot].variadic
               ? get_input_list(call.eval->arena, get_producer(call), (size_t)slot)
               : datum_value(node_get_input(get_producer(call), (size_t)slot));
}

static Datum run_attribute(BuiltinCall call) {
    const Declaration *declaration = find_producer_declaration(call);
    const Parameter *declared =
        declaration ? find_declared_attribute(declaration, call.arguments[1].string) : nullptr;
    return declared ? get_attribute_value(call.eval->arena, get_producer(call), declared) : NONE;
}

static Value *find_first_output(const Node *node) {
    for (size_t slot = 0; node && slot < node->output_count; slot++)
        if (node->outputs[slot]) return node->outputs[slot];
    return nullptr;
}

static Datum run_readers(BuiltinCall call) {
    const Value *value = call.arguments[0].value;
    if (!add_steps(call.eval, value->use_count)) return NONE;
    Datum consumers = datum_list(call.eval->arena, value->use_count);
    consumers.list.count = 0;
    EACH_USE (use, value)
        if (find_first_output(use->node))
            consumers.list.items[consumers.list.count++] =
                datum_value(find_first_output(use->node));
    return consumers;
}

static Datum run_read_once(BuiltinCall call) {
    const Value *value = call.arguments[0].value;
    return datum_bool(value->use_count == 1 && value->uses->node);
}

static Datum run_is_output(BuiltinCall call) {
    return datum_bool(value_is_output(call.arguments[0].value));
}

static Datum run_is_input(BuiltinCall call) {
    const Value *value = call.arguments[0].value;
    return datum_bool(!value->producer && !value->constant);
}

static Datum run_in_subgraph(BuiltinCall call) {
    const Graph *graph = call.arguments[0].value->graph;
    return datum_bool(graph && graph->owner);
}

// Whether the value comes from the input model. In an example, every value does.
static Datum run_is_given(BuiltinCall call) {
    return datum_bool(call.arguments[0].value->source || !call.eval->engine->model->source);
}

// Whether a consumer is in another graph than the value. A new constant has no graph yet: it will
// be placed in the innermost graph that contains all of its consumers.
static Datum run_is_captured(BuiltinCall call) {
    const Value *value = call.arguments[0].value;
    const Graph *scope = value->graph;
    if (!add_steps(call.eval, value->use_count)) return NONE;
    EACH_USE (use, value) {
        if (use->node && scope && use->node->graph != scope) return datum_bool(true);
        if (use->node) scope = use->node->graph;
    }
    return datum_bool(false);
}

typedef struct NodeSearch {
    Arena *arena;
    Map visited;
    Nodes pending;
} NodeSearch;

static void enqueue_node(NodeSearch *search, Node *node) {
    if (!node || map_get_by_address(&search->visited, node)) return;
    map_put_by_address(search->arena, &search->visited, node, node);
    PUSH(search->arena, search->pending, node);
}

static void enqueue_neighbors(NodeSearch *search, const Node *node, bool downstream) {
    if (downstream) {
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot])
                EACH_USE (use, node->outputs[slot]) enqueue_node(search, use->node);
        enqueue_node(search, node->graph ? node->graph->owner : nullptr);
        return;
    }
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (node_get_input(node, slot)) enqueue_node(search, node_get_input(node, slot)->producer);
    EACH_SUBGRAPH (body, node)
        EACH (output, body->outputs) enqueue_node(search, output->value->producer);
}

// Breadth-first search for the nearest node of an operator, upstream or (if `call.variant`)
// downstream of the value's producer.
static Datum run_search(BuiltinCall call) {
    NodeSearch search = {arena_new(call.eval->arena)};
    const Node *found = nullptr;
    if (get_producer(call))
        enqueue_neighbors(&search, get_producer(call), call.variant);
    else if (call.variant)
        EACH_USE (use, call.arguments[0].value) enqueue_node(&search, use->node);
    for (size_t i = 0; i < search.pending.count && !found; i++) {
        const Node *node = search.pending.items[i];
        if (string_equal(node_get_op_type(node), call.arguments[1].string)) found = node;
        enqueue_neighbors(&search, node, call.variant);
    }
    arena_free(search.arena);
    return datum_value(find_first_output(found));
}

// For hooks, which cannot call an analysis by its name.
static Datum run_fact(BuiltinCall call) {
    const char *name = call.arguments[1].string;
    EACH (analysis, call.eval->engine->rules->analyses)
        if (string_equal(analysis->header.name.text, name))
            return analysis_get_fact(call.eval, analysis, call.arguments[0]);
    return raise_rule_error(call.eval, "there is no analysis `%s`", name);
}

// Constants ---------------------------------------------------------------------------------------

static Datum run_const(BuiltinCall call) {
    return datum_bool(datum_get_constant(call.arguments[0]));
}

static Value *find_used_constant(BuiltinCall call, const Tensor *tensor) {
    Value *value = map_get_by_address(&call.eval->engine->model->constants_by_tensor, tensor);
    return value && value->use_count ? value : nullptr;
}

static Datum run_find_constant(BuiltinCall call) {
    return datum_value(find_used_constant(call, call.arguments[0].tensor));
}

// Whether the model reads a constant that was derived in the same way.
static Datum run_in_use(BuiltinCall call) {
    return datum_bool(find_used_constant(call, call.arguments[0].tensor));
}

// A model stores each Tensor once, so this returns a distinct Tensor with the same lazy expression.
static Datum run_unshared(BuiltinCall call) {
    return datum_tensor(arena_copy(call.context->arena, call.arguments[0].tensor, sizeof(Tensor)));
}

// If the argument is a transpose of a constant that the model also uses, returns that constant and
// the permutation.
static Datum run_transposed_from(BuiltinCall call) {
    int permutation[MAX_RANK];
    const Tensor *base = tensor_match_transpose(call.arguments[0].tensor, permutation);
    if (!base || !find_used_constant(call, base)) return NONE;

    Datum pair = datum_list(call.eval->arena, 2),
          axes = datum_list(call.eval->arena, (size_t)base->rank);
    for (int axis = 0; axis < base->rank; axis++)
        axes.list.items[axis] = datum_int(permutation[axis]);
    pair.list.items[0] = datum_tensor(base);
    pair.list.items[1] = axes;
    return pair;
}

static Datum run_created_by(BuiltinCall call) {
    const Node *producer = call.arguments[0].value->producer;
    return producer && producer->rule ? datum_string(producer->rule) : NONE;
}

static Datum run_widened_from(BuiltinCall call) {
    return datum_tensor(tensor_match_widening(call.context, call.arguments[0].tensor));
}

// clang-format off
const Builtin graph_builtins[] = {
    {"mode",            run_config,    .variant = CONFIG_MODE},
    {"target",          run_config,    .variant = CONFIG_TARGET},
    {"opset",           run_config,    .variant = CONFIG_OPSET},
    {"has_samples",     run_config,    .variant = CONFIG_HAS_SAMPLES},
    {"has_text",        run_config,    .variant = CONFIG_HAS_TEXT},
    {"has_pins",        run_config,    .variant = CONFIG_HAS_PINS},
    {"is_tuned",        run_is_tuned,  {{"option", PARAM_STRING}}},
    {"count",           run_count,     {{"op", PARAM_STRING}}},
    {"constant_size",   run_constant_size, {{"op", PARAM_STRING, OPTIONAL}}},
    {"uses_type",       run_uses_type, {{"type", PARAM_TYPE}}},

    {"const",           run_const,     {{"x"}}},

    {"extent",          run_extent,    {{"x"}}},
    {"channel_rms",     run_channel_rms, {{"x", PARAM_VALUE}, {"axis", PARAM_INT}, {"count", PARAM_INT}}},
    {"channel_peaks",   run_channel_peaks, {{"x", PARAM_VALUE}, {"axis", PARAM_INT}, {"count", PARAM_INT},
                                           {"skip", PARAM_INT, OPTIONAL}}},
    {"mean_size",       run_mean_size, {{"x", PARAM_VALUE}}},
    {"finite",          run_finite,    {{"x"}}},

    {"name",            run_name,      {{"x", PARAM_VALUE}}},
    {"named",           run_named,     {{"x", PARAM_VALUE}, {"glob", PARAM_STRING}}},
    {"node_seed",       run_node_seed, {{"x", PARAM_VALUE}}},
    {"op",              run_op,        {{"x", PARAM_VALUE}}},
    {"is_a",            run_is_a,      {{"x", PARAM_VALUE}, {"family", PARAM_STRING}}},
    {"operand",         run_operand,   {{"x", PARAM_VALUE}, {"name", PARAM_STRING}}},
    {"inputs",          run_inputs,    {{"x", PARAM_VALUE}}},
    {"attribute",       run_attribute, {{"x", PARAM_VALUE}, {"name", PARAM_STRING}}},
    {"readers",         run_readers,   {{"x", PARAM_VALUE}}},
    {"read_once",       run_read_once, {{"x", PARAM_VALUE}}},
    {"is_input",        run_is_input,  {{"x", PARAM_VALUE}}},
    {"in_subgraph",     run_in_subgraph, {{"x", PARAM_VALUE}}},
    {"is_given",        run_is_given,  {{"x", PARAM_VALUE}}},
    {"is_output",       run_is_output, {{"x", PARAM_VALUE}}},
    {"is_captured",     run_is_captured, {{"x", PARAM_VALUE}}},
    {"upstream",        run_search,    {{"x", PARAM_VALUE}, {"op", PARAM_STRING}}, false},
    {"downstream",      run_search,    {{"x", PARAM_VALUE}, {"op", PARAM_STRING}}, true},
    {"fact",            run_fact,      {{"x"}, {"analysis", PARAM_STRING}}},
    {"in_use",          run_in_use,    {{"x", PARAM_CONSTANT}}},
    {"find_constant",   run_find_constant, {{"x", PARAM_CONSTANT}}},
    {"unshared",        run_unshared,  {{"x", PARAM_CONSTANT}}},
    {"created_by",      run_created_by, {{"x", PARAM_VALUE}}},
    {"widened_from",    run_widened_from, {{"x", PARAM_CONSTANT}}},
    {"transposed_from", run_transposed_from, {{"x", PARAM_CONSTANT}}},
    {},
};
// clang-format on
