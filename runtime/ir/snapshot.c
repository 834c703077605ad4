// Copies of a model, for passes that may be undone or that only observe it.
#include "runtime/ir/graph.h"

typedef struct ModelCopier {
    Model *model; // the copy
    Arena *scratch;
    Map values; // from each original value to its copy
} ModelCopier;

static Value *copy_value(ModelCopier *copier, const Value *value) {
    if (!value) return nullptr;
    void **slot = map_find_or_insert(copier->scratch, &copier->values, &value, sizeof(Value *));
    if (!*slot) {
        Value *copy = *slot = arena_copy(copier->model->arena, value, sizeof *value);
        copy->producer = nullptr;
        copy->graph = nullptr;
        copy->uses = nullptr;
        copy->use_count = 0;
    }
    return *slot;
}

static Values copy_values(ModelCopier *copier, Values values, Graph *graph) {
    Values copies = {};
    EACH (value, values) {
        PUSH(copier->model->arena, copies, copy_value(copier, value));
        LAST(copies)->graph = graph;
    }
    return copies;
}

static Graph *copy_graph(ModelCopier *copier, const Graph *graph);

static Node *copy_node(ModelCopier *copier, const Node *node) {
    Arena *arena = copier->model->arena;
    Node *copy = arena_copy(arena, node, sizeof *node);
    copy->graph = nullptr;
    copy->origins.capacity = copy->origins.count; // shared until it grows

    copy->inputs = NEW_ARRAY(arena, Use, node->input_count);
    for (size_t slot = 0; slot < node->input_count; slot++)
        copy->inputs[slot] =
            (Use){.value = copy_value(copier, node_get_input(node, slot)), .node = copy};
    copy->outputs = NEW_ARRAY(arena, Value *, node->output_count);
    for (size_t slot = 0; slot < node->output_count; slot++)
        node_set_output(copy, slot, copy_value(copier, node->outputs[slot]));
    copy->is_inferred = node->is_inferred;

    copy->attributes = (Attributes){};
    EACH_REF (attribute, node->attributes) {
        PUSH(arena, copy->attributes, *attribute);
        Attribute *attribute_copy = &LAST(copy->attributes);
        memset(&attribute_copy->graphs, 0, sizeof attribute_copy->graphs);
        EACH (body, attribute->graphs)
            PUSH(arena, attribute_copy->graphs, copy_graph(copier, body));
    }
    return copy;
}

static Graph *copy_graph(ModelCopier *copier, const Graph *graph) {
    Graph *copy = graph_new(copier->model);
    copy->source = graph->source;
    copy->inputs = copy_values(copier, graph->inputs, copy);
    copy->initializers = copy_values(copier, graph->initializers, copy);
    EACH_NODE (node, graph) node_insert(copy_node(copier, node), copy, nullptr);
    EACH (output, graph->outputs)
        graph_add_output(copier->model, copy, copy_value(copier, output->value));
    return copy;
}

Model *model_snapshot(const Model *model) {
    Model *copy = model_new(model->context);
    ModelCopier copier = {.model = copy, .scratch = arena_new(copy->arena)};
    copy->source = model->source;
    copy->graph = copy_graph(&copier, model->graph);
    copy->new_constants = copy_values(&copier, model->new_constants, nullptr);
    EACH (constant, copy->new_constants)
        map_put_by_address(copy->arena, &copy->constants_by_tensor, constant->constant, constant);
    EACH (opset, model->opsets) PUSH(copy->arena, copy->opsets, opset);
    EACH (function, model->inlined) PUSH(copy->arena, copy->inlined, function);
    arena_free(copier.scratch);
    return copy;
}
