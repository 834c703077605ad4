#include "runtime/ir/graph.h"

// Models and graphs -------------------------------------------------------------------------------

Model *model_new(Context *context) {
    Arena *arena = arena_new(context->arena);
    Model *model = BOX(arena, Model, .context = context, .arena = arena);
    model->graph = graph_new(model);
    return model;
}

int model_get_opset(const Model *model, const char *domain) {
    EACH (opset, model->opsets)
        if (string_equal(opset.domain, domain)) return opset.version;
    return 0;
}

void model_set_opset(Model *model, const char *domain, int version) {
    EACH_REF (opset, model->opsets) {
        if (!string_equal(opset->domain, domain)) continue;
        opset->version = version;
        return;
    }
    PUSH(model->arena, model->opsets, (Opset){.domain = domain, .version = version});
}

Value *model_intern_constant(Model *model, const Tensor *tensor, const char *name) {
    Value *value = map_get_by_address(&model->constants_by_tensor, tensor);
    if (value) return value;
    value = value_new(model, name ? name : tensor->label ? tensor->label : "constant", true);
    value_set_constant(value, tensor);
    map_put_by_address(model->arena, &model->constants_by_tensor, tensor, value);
    PUSH(model->arena, model->new_constants, value);
    return value;
}

static void collect_nodes(const Graph *graph, Arena *arena, Nodes *nodes) {
    EACH_NODE (node, graph) {
        PUSH(arena, *nodes, node);
        EACH_SUBGRAPH (body, node) collect_nodes(body, arena, nodes);
    }
}

Nodes model_collect_nodes(const Model *model, Arena *arena) {
    Nodes nodes = {};
    collect_nodes(model->graph, arena, &nodes);
    return nodes;
}

static void collect_values(const Graph *graph, Arena *arena, Values *values) {
    EACH (input, graph->inputs) PUSH(arena, *values, input);
    EACH_NODE (node, graph) {
        EACH_SUBGRAPH (body, node) collect_values(body, arena, values);
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) PUSH(arena, *values, node->outputs[slot]);
    }
}

Values model_collect_values(const Model *model, Arena *arena) {
    Values values = {};
    collect_values(model->graph, arena, &values);
    return values;
}

Graph *graph_new(Model *model) {
    return NEW(model->arena, Graph);
}

Graph *graph_get_parent(const Graph *graph) {
    return graph->owner ? graph->owner->graph : nullptr;
}

// Uses --------------------------------------------------------------------------------------------

static void link_use(Use *use) {
    Value *value = use->value;
    if (!value) return;
    use->previous = nullptr;
    use->next = value->uses;
    if (value->uses) value->uses->previous = use;
    value->uses = use;
    value->use_count++;
    value->dropped = false;
}

static void unlink_use(Use *use) {
    Value *value = use->value;
    if (!value) return;
    if (use->previous)
        use->previous->next = use->next;
    else
        value->uses = use->next;
    if (use->next) use->next->previous = use->previous;
    if (--value->use_count == 0 && value->constant) value->dropped = true;
}

void use_set(Use *use, Value *value) {
    bool is_linked = !use->node || use->node->graph;
    if (is_linked) unlink_use(use);
    use->value = value;
    if (use->node) use->node->is_inferred = false;
    if (is_linked) link_use(use);
}

void graph_add_output(Model *model, Graph *graph, Value *value) {
    Use *use = BOX(model->arena, Use, .value = value);
    link_use(use);
    PUSH(model->arena, graph->outputs, use);
}

// Values ------------------------------------------------------------------------------------------

Value *value_new(Model *model, const char *name, bool name_is_hint) {
    return BOX(model->arena, Value, .name = name, .name_is_hint = name_is_hint,
               .type = UNKNOWN_TYPE);
}

void value_set_constant(Value *value, const Tensor *tensor) {
    value->constant = tensor;
    value->type = (Type){.element = tensor->type, .rank = tensor->rank};
    value->dims = tensor->dims;
}

void value_clear_dims(const Model *model, Value *value) {
    int64_t *dims = NEW_ARRAY(model->context->arena, int64_t, MAX_RANK);
    for (int axis = 0; axis < value->type.rank; axis++) dims[axis] = -1;
    value->dims = dims;
}

void value_turn_into_input(Model *model, Value *value) {
    Node *producer = value->producer;
    if (!producer && !value->constant) return;
    RETAIN(initializer, model->graph->initializers, initializer != value);
    RETAIN(input, model->graph->inputs, input != value);
    for (size_t slot = 0; producer && slot < producer->output_count; slot++)
        if (producer->outputs[slot] == value)
            node_set_output(producer, slot, value_new(model, value->name, true));
    value->producer = nullptr;
    value->constant = nullptr;
    // The caller may now pass any contents, and any size that is not fixed.
    value->elements = (DatumList){};
    value->type.sizes = nullptr;
    PUSH(model->arena, model->graph->inputs, value);
}

bool value_is_output(const Value *value) {
    EACH_USE (use, value)
        if (!use->node) return true;
    return false;
}

void value_replace_uses(Value *value, Value *replacement) {
    while (value != replacement && value->uses) use_set(value->uses, replacement);
}

// Nodes -------------------------------------------------------------------------------------------

Node *node_new(Model *model, const char *domain, const char *op_type, size_t input_count,
               size_t output_count) {
    Node *node = BOX(model->arena, Node, .domain = domain, .name = "", .input_count = input_count,
                     .output_count = output_count);
    node->op = *domain ? format(model->arena, "%s.%s", domain, op_type) : op_type;
    node->inputs = NEW_ARRAY(model->arena, Use, input_count);
    node->outputs = NEW_ARRAY(model->arena, Value *, output_count);
    for (size_t slot = 0; slot < input_count; slot++) node->inputs[slot].node = node;
    return node;
}

const char *node_get_op_type(const Node *node) {
    return *node->domain ? node->op + strlen(node->domain) + 1 : node->op;
}

Value *node_get_input(const Node *node, size_t slot) {
    return slot < node->input_count ? node->inputs[slot].value : nullptr;
}

Value *node_get_output(const Node *node, size_t slot) {
    return slot < node->output_count ? node->outputs[slot] : nullptr;
}

void node_set_input(Node *node, size_t slot, Value *value) {
    use_set(&node->inputs[slot], value);
}

void node_set_output(Node *node, size_t slot, Value *value) {
    node->outputs[slot] = value;
    node->is_inferred = false;
    if (!value) return;
    value->producer = node;
    value->graph = node->graph;
}

const Attribute *attributes_find(const Attributes *attributes, const char *name) {
    EACH_REF (attribute, *attributes)
        if (string_equal(attribute->name, name)) return attribute;
    return nullptr;
}

const Attribute *node_find_attribute(const Node *node, const char *name) {
    return attributes_find(&node->attributes, name);
}

bool node_has_op_type(const Node *node, const char *op_type) {
    return node && string_equal(node_get_op_type(node), op_type);
}

bool node_has_subgraph(const Node *node) {
    EACH_REF (attribute, node->attributes)
        if (attribute->graphs.count) return true;
    return false;
}

bool node_has_uses(const Node *node) {
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Value *output = node->outputs[slot];
        if (output && output->producer == node && output->use_count) return true;
    }
    return false;
}

static void link_node(Node *node, Graph *graph, Node *next) {
    node->graph = graph;
    node->next = next;
    node->previous = next ? next->previous : graph->last;
    if (node->previous)
        node->previous->next = node;
    else
        graph->first = node;
    if (next)
        next->previous = node;
    else
        graph->last = node;
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) node->outputs[slot]->graph = graph;
}

void node_insert(Node *node, Graph *graph, Node *next) {
    link_node(node, graph, next);
    for (size_t slot = 0; slot < node->input_count; slot++) link_use(&node->inputs[slot]);
    EACH_SUBGRAPH (body, node) body->owner = node;
}

// Preserves `node->previous` and `node->next`, so that an iteration at `node` can continue.
static void unlink_node(Node *node) {
    if (node->previous)
        node->previous->next = node->next;
    else
        node->graph->first = node->next;
    if (node->next)
        node->next->previous = node->previous;
    else
        node->graph->last = node->previous;
    node->graph = nullptr;
}

void node_move(Node *node, Graph *graph, Node *next) {
    unlink_node(node);
    link_node(node, graph, next);
}

void graph_hoist_contents(Model *model, Graph *body) {
    Graph *parent = graph_get_parent(body);
    for (Node *node; (node = body->first);) {
        node_move(node, parent, body->owner);
        node->name_is_hint = *node->name;
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) node->outputs[slot]->name_is_hint = true;
    }
    EACH (initializer, body->initializers) {
        initializer->graph = parent;
        initializer->name_is_hint = true;
        PUSH(model->arena, parent->initializers, initializer);
    }
    body->initializers = (Values){};
}

// Also unlinks the producer if it has no other uses. Constants are kept until model_finalize,
// because a later rewrite may use them again.
static void release_use(Model *model, Use *use, Nodes *dead_nodes) {
    unlink_use(use);
    Node *producer = use->value && !use->value->constant ? use->value->producer : nullptr;
    if (!producer || !producer->graph || node_has_uses(producer)) return;
    unlink_node(producer);
    PUSH(model->arena, *dead_nodes, producer);
}

void node_remove(Model *model, Node *node) {
    Nodes dead_nodes = {};
    unlink_node(node);
    for (; node; node = dead_nodes.count ? dead_nodes.items[--dead_nodes.count] : nullptr) {
        for (size_t slot = 0; slot < node->input_count; slot++)
            release_use(model, &node->inputs[slot], &dead_nodes);
        EACH_SUBGRAPH (body, node) {
            if (body->owner != node) continue; // it has moved to the node's replacement
            EACH (output, body->outputs) release_use(model, output, &dead_nodes);
            while (body->first) {
                PUSH(model->arena, dead_nodes, body->first);
                unlink_node(body->first);
            }
        }
    }
}
