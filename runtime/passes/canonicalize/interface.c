#include "runtime/passes/canonicalize/interface.h"

#include "runtime/engine/inference.h"
#include "runtime/engine/rewrite.h"
#include "runtime/support/suggestion.h"

void declare_inferred_sizes(const Model *model, Value *value) {
    // The exporter writes a shape whose address differs from that of the imported one.
    if (value->constant)
        value->dims = arena_copy(model->context->arena, tensor_get_shape(value->constant).dims,
                                 MAX_RANK * sizeof *value->dims);
    if (!value->type.sizes) return;
    int64_t *dims = NEW_ARRAY(model->context->arena, int64_t, MAX_RANK);
    for (int axis = 0; axis < value->type.rank; axis++) {
        Datum size = value->type.sizes[axis];
        dims[axis] = size.kind == DATUM_INT ? size.integer : value->dims ? value->dims[axis] : -1;
    }
    if (!value->dims || memcmp(dims, value->dims, (size_t)value->type.rank * sizeof *dims) != 0)
        value->dims = dims;
}

// Cutting -----------------------------------------------------------------------------------------

static Value *find_named_value(const Model *model, Values values, const char *flag,
                               const char *name) {
    Suggestion nearest = {.misspelled = name};
    EACH (value, values)
        if (value->graph == model->graph && string_equal(value->name, name)) return value;
    EACH (value, values)
        if (value->graph == model->graph) suggestion_add_candidate(&nearest, value->name);
    fail_usage(model->context, "%s: the main graph has no tensor '%s'%s", flag, name,
               suggestion_format(model->arena, nearest));
    return nullptr;
}

static bool find_named_values(const Model *model, const char *flag, Strings lists, Values *found) {
    Values values = model_collect_values(model, model->arena);
    EACH (value, model->graph->initializers) PUSH(model->arena, values, value);
    EACH (list, lists) {
        for (const char *name = list; *name; name += *name == ',') {
            size_t length = strcspn(name, ",");
            Value *value =
                find_named_value(model, values, flag, string_copy(model->arena, name, length));
            if (!value) return false;
            if (!value->type.element)
                return fail(
                    model->context,
                    "%s: the element type of '%s' is unknown; declare its operator with `op`", flag,
                    value->name);
            bool is_repeated = false;
            EACH (earlier, *found) is_repeated |= earlier == value;
            if (!is_repeated) PUSH(model->arena, *found, value);
            declare_inferred_sizes(model, value);
            name += length;
        }
    }
    return true;
}

// What was inferred downstream of an input may have followed from its former producer or shape.
static void forget_inferred_facts(const Model *model) {
    Values values = model_collect_values(model, model->arena);
    EACH (value, values) {
        value->type.sizes = nullptr;
        value->elements = (DatumList){};
        if (value->producer) value->producer->is_inferred = false;
    }
}

bool cut_model(Engine *engine, Strings input_names, Strings output_names) {
    Model *model = engine->model;
    Graph *graph = model->graph;
    Values inputs = {}, outputs = {};
    if (!input_names.count && !output_names.count) return true;
    if (!infer_loaded_model(engine) ||
        !find_named_values(model, "--inputs", input_names, &inputs) ||
        !find_named_values(model, "--outputs", output_names, &outputs))
        return false;

    if (outputs.count) {
        EACH (output, graph->outputs) use_set(output, nullptr);
        graph->outputs.count = 0;
        EACH (output, outputs) graph_add_output(model, graph, output);
    }
    EACH (input, inputs) value_turn_into_input(model, input);
    for (Node *node = graph->last; node; node = node->previous)
        if (node->graph && !node_has_uses(node)) node_remove(model, node);
    EACH (input, inputs)
        if (!input->use_count)
            return fail_usage(model->context, "--inputs: no output depends on '%s'", input->name);
    RETAIN(input, graph->inputs, input->use_count);
    forget_inferred_facts(model);
    model_finalize(model);
    return true;
}

// The `interface` stage ---------------------------------------------------------------------------

static Node *insert_boundary_node(Model *model, const char *op, Value *input, Value *output,
                                  const char *name, Node *next) {
    Node *node = node_new(model, "", op, input != nullptr, 1);
    PUSH(model->arena, node->attributes,
         (Attribute){.name = "name", .kind = ATTRIBUTE_STRING, .datum = datum_string(name)});
    PUSH(model->arena, node->origins, BOX(model->context->arena, Origin, .name = name, .op = op));
    if (input) node_set_input(node, 0, input);
    node_set_output(node, 0, output);
    node_insert(node, model->graph, next);
    return node;
}

static bool is_runtime_input(const Value *input) {
    return !input->constant && !input->default_value;
}

// Each graph input becomes the output of an `Input` node, and each graph output the input of an
// `Output` node. The values take their names from those nodes again afterwards. Returns the results
// of the `Output` nodes, which keep their identity when a rule replaces them.
static Values add_boundary_nodes(Model *model) {
    Graph *graph = model->graph;
    Values results = {};
    Node *first = graph->first;
    EACH (input, graph->inputs) {
        if (!is_runtime_input(input)) continue;
        insert_boundary_node(model, OP_INPUT, nullptr, input, input->name, first);
        input->name_is_hint = true;
    }
    RETAIN(input, graph->inputs, !is_runtime_input(input));
    EACH (output, graph->outputs) {
        Value *value = output->value, *result = value_new(model, value->name, true);
        insert_boundary_node(model, OP_OUTPUT, value, result, value->name, nullptr);
        value->name_is_hint |= value->producer != nullptr;
        use_set(output, nullptr);
        PUSH(model->arena, results, result);
    }
    graph->outputs.count = 0;
    return results;
}

typedef struct BoundaryNames {
    Model *model;
    Map owners; // of the names in use, other than hints
} BoundaryNames;

static bool assign_boundary_name(BoundaryNames *names, const Node *node, Value *value) {
    const Attribute *attribute = node_find_attribute(node, "name");
    Model *model = names->model;
    const char *name =
        format(model->context->arena, "%s", attribute ? attribute->datum.string : "");
    const Value *owner = map_get(&names->owners, name);
    if (!*name || (owner && owner != value))
        return fail(
            model->context,
            "rule `%s` names a graph input or output '%s', which is empty or already in use",
            node->rule                                 ? node->rule
            : owner->producer && owner->producer->rule ? owner->producer->rule
                                                       : "",
            name);
    if (!value->type.element)
        return !node->rule ||
               fail(model->context, "rule `%s` adds the output '%s', whose element type is unknown",
                    node->rule, name);
    map_put(model->arena, &names->owners, name, value);
    value->name = name;
    value->name_is_hint = false;
    if (node->rule) declare_inferred_sizes(model, value);
    return true;
}

static bool remove_output_node(BoundaryNames *names, Node *node) {
    Model *model = names->model;
    Value *value = node_get_input(node, 0);
    const Attribute *name = node_find_attribute(node, "name");
    bool has_other_name = (!value->producer || value_is_output(value) || value->constant) &&
                          !(name && string_equal(name->datum.string, value->name));
    value_replace_uses(node->outputs[0], value);
    if (has_other_name) {
        Node *identity = node_new(model, "", "Identity", 1, 1);
        node_set_input(identity, 0, value);
        node_set_output(identity, 0, value_new(model, value->name, true));
        identity->outputs[0]->type = value->type;
        identity->origins = node->origins;
        node_insert(identity, model->graph, node);
        value = identity->outputs[0];
    }
    graph_add_output(model, model->graph, value);
    node_remove(model, node);
    return assign_boundary_name(names, node, value);
}

// The outputs that `results` stand for keep their order, and those that rules have added follow.
static bool remove_output_nodes(BoundaryNames *names, Values results, Nodes nodes) {
    EACH (result, results) {
        Node *node = result->producer;
        if (!node || !node->graph) continue;
        if (!string_equal(node->op, OP_OUTPUT))
            return fail(names->model->context,
                        "rule `%s` replaces the output '%s' with the result of %s; pass that to an "
                        "Output node",
                        node->rule, result->name, node->op);
        if (!remove_output_node(names, node)) return false;
    }
    EACH (node, nodes)
        if (node->graph && string_equal(node->op, OP_OUTPUT) && !remove_output_node(names, node))
            return false;
    return names->model->graph->outputs.count ||
           fail(names->model->context, "the `interface` rules leave the model no output");
}

static bool remove_boundary_nodes(Model *model, Values results) {
    BoundaryNames names = {.model = model};
    Values values = model_collect_values(model, model->arena), inputs = {};
    EACH (value, model->graph->initializers) PUSH(model->arena, values, value);
    EACH (value, values)
        if (!value->name_is_hint) map_put(model->arena, &names.owners, value->name, value);

    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) {
        bool is_input = string_equal(node->op, OP_INPUT);
        if (!is_input && !string_equal(node->op, OP_OUTPUT)) continue;
        if (node->graph != model->graph)
            return fail(model->context, "rule `%s` adds a graph input or output inside a subgraph",
                        node->rule);
        if (!is_input) continue;
        Value *input = node->outputs[0];
        if (!assign_boundary_name(&names, node, input)) return false;
        node_remove(model, node);
        input->producer = nullptr;
        PUSH(model->arena, inputs, input);
    }
    EACH (input, model->graph->inputs) PUSH(model->arena, inputs, input);
    model->graph->inputs = inputs;
    return remove_output_nodes(&names, results, nodes);
}

bool rewrite_interface(Engine *engine) {
    Model *model = engine->model;
    if (!build_rule_index(engine, STAGE_INTERFACE, model_get_opset(model, "")).all.count)
        return true;
    if (!options_configure(engine) || !infer_loaded_model(engine)) return false;
    Values results = add_boundary_nodes(model);
    if (!rewrite_stage(engine, STAGE_INTERFACE) || !remove_boundary_nodes(model, results))
        return false;
    model_finalize(model);
    return true;
}
