#include "runtime/execute/segmentation.h"

#include <math.h>

Segmentation get_segmentation(Engine *engine) {
    return (Segmentation){
        .weight_budget = get_number_option(engine, OPTION_SEGMENT_SIZE, INFINITY) * 1e6,
        .stochastic_operators = get_list_option(engine, OPTION_STOCHASTIC_OPERATORS)};
}

double compute_weight_bytes(const Model *model) {
    Arena *arena = arena_new(model->arena);
    Nodes nodes = model_collect_nodes(model, arena);
    double total = 0;
    EACH (node, nodes)
        for (size_t slot = 0; slot < node->input_count; slot++) {
            const Value *input = node_get_input(node, slot);
            if (input && input->constant) total += (double)tensor_get_byte_size(input->constant);
        }
    arena_free(arena);
    return total;
}
