// Builtins that edit a subgraph or the model's inputs. Each takes effect only if its rule does.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/op_schema.h"

// Returns the attribute that the first two arguments name; nullptr after a rule error.
static const Attribute *find_graph_attribute(BuiltinCall call) {
    const Node *node = call.arguments[0].value->producer;
    const Attribute *attribute =
        node ? node_find_attribute(node, call.arguments[1].string) : nullptr;
    if (attribute && attribute->graphs.count == 1) return attribute;
    raise_rule_error(call.eval, "the node of '%s' has no subgraph `%s`",
                     call.arguments[0].value->name, call.arguments[1].string);
    return nullptr;
}

static Datum run_subgraph_inputs(BuiltinCall call) {
    const Attribute *attribute = find_graph_attribute(call);
    if (!attribute) return NONE;
    Values inputs = attribute->graphs.items[0]->inputs;
    Datum list = datum_list(call.eval->arena, inputs.count);
    for (size_t i = 0; i < inputs.count; i++) list.list.items[i] = datum_value(inputs.items[i]);
    return list;
}

// Returns the subgraph to edit; nullptr after a rule error.
static Graph *begin_subgraph_edit(BuiltinCall call) {
    const Attribute *attribute = find_graph_attribute(call);
    if (call.eval->build_mode != BUILD_NODES ||
        call.arguments[0].value->producer != call.eval->root || call.eval->subgraph_edit.graph)
        raise_rule_error(call.eval,
                         "a rewrite rule can edit one subgraph, which must belong to its root");
    return eval_has_failed(call.eval)
               ? nullptr
               : (call.eval->subgraph_edit.graph = attribute->graphs.items[0]);
}

static Datum run_inline(BuiltinCall call) {
    const Graph *body = begin_subgraph_edit(call);
    if (!body) return NONE;
    if (body->inputs.count) return reject_match(call.eval, "its subgraph has inputs");
    return get_subgraph_outputs(call.eval->arena, body);
}

enum { INPUT_INDEX = 2, BOUND_VALUE, OUTPUT_INDEX };

static Datum run_specialize(BuiltinCall call) {
    EvalContext *eval = call.eval;
    const Graph *body = begin_subgraph_edit(call);
    if (!body) return NONE;
    SubgraphEdit *edit = &eval->subgraph_edit;
    Graph *preview = BOX(eval->arena, Graph, .owner = body->owner);
    Datum input = call.arguments[INPUT_INDEX], output = call.arguments[OUTPUT_INDEX];
    for (size_t i = 0; i < body->inputs.count; i++)
        if (input.kind == DATUM_INT && input.integer == (int64_t)i)
            edit->input = body->inputs.items[i];
        else
            PUSH(eval->arena, preview->inputs, body->inputs.items[i]);
    for (size_t i = 0; i < body->outputs.count; i++)
        if (output.kind == DATUM_INT && output.integer == (int64_t)i)
            edit->output = body->outputs.items[i];
        else
            PUSH(eval->arena, preview->outputs, body->outputs.items[i]);
    if (edit->input)
        edit->value = build_value(eval, call.arguments[BOUND_VALUE], edit->input->type.element);
    if ((input.kind == DATUM_INT && !edit->value) || (output.kind == DATUM_INT && !edit->output))
        return raise_rule_error(eval, "specialize(): `input` and `output` must be indices of the "
                                      "subgraph's inputs and outputs, and `input` needs a `value`");

    RestAttributes *result = NEW(eval->arena, RestAttributes);
    Attribute attribute = *find_graph_attribute(call);
    attribute.graphs.items = edit->preview = BOX(eval->arena, Graph *, preview);
    attribute.graphs.capacity = 1;
    PUSH(eval->arena, result->attributes, attribute);
    return (Datum){.kind = DATUM_ATTRIBUTES, .attributes = &result->attributes};
}

static Datum run_graph_input(BuiltinCall call) {
    EvalContext *eval = call.eval;
    Model *model = eval->engine->model;
    Type type = datum_get_type(call.arguments[1]);
    if (!eval->rule || eval->rule->stage != STAGE_INTERFACE ||
        !map_get(&eval->engine->rules->operators, OP_INPUT))
        return raise_rule_error(eval, "only an `interface` rule can add a graph input");
    if (!type.element || type.rank == UNKNOWN_RANK)
        return raise_rule_error(eval, "graph_input(): `type` needs an element type and a shape, as "
                                      "in shaped(u8, [\"batch\", 3])");
    Node *node = node_new(model, "", OP_INPUT, 0, 1);
    Datum name = datum_string(format(call.context->arena, "%s", call.arguments[0].string));
    PUSH(eval->arena, node->attributes,
         (Attribute){.name = "name", .kind = ATTRIBUTE_STRING, .datum = name});
    node_set_output(node, 0, value_new(model, name.string, true));
    refine_value(model, node->outputs[0], type);
    PUSH(eval->arena, eval->built, node);
    return datum_value(node->outputs[0]);
}

// clang-format off
#define SUBGRAPH {"x", PARAM_VALUE}, {"name", PARAM_STRING}

const Builtin subgraph_builtins[] = {
    {"subgraph_inputs", run_subgraph_inputs, {SUBGRAPH}},
    {"inline",          run_inline,          {SUBGRAPH}},
    {"specialize",      run_specialize,      {SUBGRAPH, {"input", PARAM_INT, OPTIONAL}, {"value", PARAM_ANY, OPTIONAL},
                                              {"output", PARAM_INT, OPTIONAL}}},
    {"graph_input",     run_graph_input,     {{"name", PARAM_STRING}, {"type"}}},
    {},
};
// clang-format on
