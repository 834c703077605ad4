// `qcc pattern MODEL --from A --to B`: finds the subgraph, and prints it as a rule.
#include "compiler/driver/driver.h"
#include "compiler/driver/report/pattern_printer.h"
#include "runtime/engine/folding.h"
#include "runtime/engine/inference.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/canonicalize/canonicalize.h"
#include "runtime/support/suggestion.h"

// Brings the model to the state in which a user's `prepare` rule first sees it: its constants are
// folded, but no standard rule has rewritten it.
static Engine *prepare_model(const Rules *rules, Model *model) {
    Configuration configuration = {.mode = MODE_TRANSFORM, .target = "cpu"};
    Compilation compilation = {.engine = engine_new(rules, model, configuration)};
    Engine *engine = compilation.engine;
    if (!engine || !inline_functions(&compilation) || !infer_types(&compilation) ||
        !upgrade_opset(&compilation))
        return nullptr;

    model = engine->model;
    ConstantFolder folder = folder_new(engine);
    ShapeInferrer *inferrer = inferrer_new(engine, model->arena);
    Nodes nodes = model_collect_nodes(model, model->arena), inserted = {};
    EACH (node, nodes)
        if (node->graph && inferrer_update_node(inferrer, node))
            fold_constants(&folder, node, &inserted);
    return engine->context->status == STATUS_OK ? engine : nullptr;
}

// `name` is that of a tensor, or of a node, which stands for its first output.
static Value *find_tensor(const Model *model, const char *flag, const char *name) {
    Values values = model_collect_values(model, model->arena);
    Suggestion nearest = {.misspelled = name};
    Value *node_output = nullptr;
    EACH (value, values) {
        if (value->constant) continue;
        if (string_equal(value->name, name)) return value;
        if (!node_output && value->producer && string_equal(value->producer->name, name))
            node_output = value;
        suggestion_add_candidate(&nearest, value->name);
    }
    if (!node_output)
        fail_usage(model->context, "%s '%s' is not in the model, or folds to a constant%s", flag,
                   name, suggestion_format(model->arena, nearest));
    return node_output;
}

static void mark_value(Arena *arena, Map *set, const Value *value) {
    if (value) map_put_by_address(arena, set, value, set);
}

static bool is_marked(const Map *set, const Value *value) {
    return value && map_get_by_address(set, value);
}

// Returns the nodes of the graph of `output` that depend on one of `inputs`, and compute none.
static Nodes find_downstream_nodes(Arena *arena, Values inputs, const Value *output) {
    Map input_set = {}, reached = {};
    EACH (input, inputs) mark_value(arena, &input_set, input);
    Nodes nodes = {};
    EACH_NODE (node, output->producer->graph) {
        bool is_downstream = !inputs.count && node == output->producer;
        for (size_t slot = 0; slot < node->input_count; slot++)
            is_downstream |= is_marked(&input_set, node_get_input(node, slot)) ||
                             is_marked(&reached, node_get_input(node, slot));
        for (size_t slot = 0; slot < node->output_count; slot++)
            is_downstream &= !is_marked(&input_set, node->outputs[slot]);
        if (!is_downstream) continue;
        PUSH(arena, nodes, node);
        for (size_t slot = 0; slot < node->output_count; slot++)
            mark_value(arena, &reached, node->outputs[slot]);
    }
    return nodes;
}

// Finds the nodes on the paths from `inputs` to `output`, in order. False after `fail`.
static bool find_subgraph(Context *context, Values inputs, const Value *output, Nodes *nodes) {
    Arena *arena = context->arena;
    if (!output->producer) return fail_usage(context, "--to '%s' is a graph input", output->name);
    *nodes = find_downstream_nodes(arena, inputs, output);
    Map needed = {};
    mark_value(arena, &needed, output);
    for (size_t i = nodes->count; i-- > 0;) {
        const Node *node = nodes->items[i];
        bool is_needed = false;
        for (size_t slot = 0; slot < node->output_count; slot++)
            is_needed |= is_marked(&needed, node->outputs[slot]);
        for (size_t slot = 0; is_needed && slot < node->input_count; slot++)
            mark_value(arena, &needed, node_get_input(node, slot));
        if (!is_needed) nodes->items[i] = nullptr;
    }
    RETAIN(node, *nodes, node);
    EACH (input, inputs)
        if (input == output || !is_marked(&needed, input))
            return fail_usage(context, "there is no path from --from '%s' to --to '%s'",
                              input->name, output->name);
    return nodes->count || fail_usage(context, "--from and --to name outputs of the same node");
}

bool run_pattern(Driver *driver) {
    Context *context = driver->context;
    const CommandLine *command_line = &driver->command_line;
    if (!command_line->pattern_output)
        return fail_usage(context, "`qcc pattern` needs --to TENSOR");
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, command_line->operands.items[0]) : nullptr;
    if (!model || !graph_io_fix_shapes(model, command_line->shapes)) return false;
    Engine *engine = prepare_model(rules, model);
    if (!engine) return false;

    Values inputs = {};
    EACH (name, command_line->pattern_inputs)
        PUSH(context->arena, inputs, find_tensor(engine->model, "--from", name));
    const Value *output = find_tensor(engine->model, "--to", command_line->pattern_output);
    Nodes nodes = {};
    Text text = {.arena = context->arena};
    if (context->status != STATUS_OK || !find_subgraph(context, inputs, output, &nodes) ||
        !print_pattern_rule(&text, engine, nodes, inputs, output))
        return false;
    cJSON_AddStringToObject(driver->json, "source", text_get_string(&text));
    if (!command_line->json) fputs(text_get_string(&text), driver->out);
    return true;
}
