// A node whose result is larger than its inputs is deferred: its result is kept as a lazy tensor
// expression, so that a consumer can fold them both. That is how W + A * B folds for a thin A and
// B.
#include "runtime/engine/folding.h"

#include "runtime/engine/op_schema.h"
#include "runtime/engine/rewrite.h"
#include "runtime/onnx/onnx.h"

enum {
    MAX_FOLD_GROWTH = 1024, // number of elements that a fold may add, unless `keeps_size` is set
    MAX_DEFERRED_ELEMENTS = 1 << 28,
    MAX_SHARING_CONSUMERS = 256,
};

typedef struct DeferredFold {
    const Tensor *tensor;
    int64_t source_cost; // of the constants that are removed together with the value
} DeferredFold;

ConstantFolder folder_new(Engine *engine) {
    return (ConstantFolder){.engine = engine,
                            .source_size = onnx_get_source_size(engine->model),
                            .keeps_size = get_bool_option(engine, OPTION_FOLDING_KEEPS_SIZE),
                            .looks_ahead = get_bool_option(engine, OPTION_SIMPLIFY)};
}

// Costs -------------------------------------------------------------------------------------------

// A weight that will be quantized costs the same whatever type it has now.
static int64_t get_tensor_cost(const ConstantFolder *folder, const Tensor *tensor) {
    return folder->keeps_size ? (int64_t)tensor_get_byte_size(tensor) : tensor->count;
}

// A lower bound on the bytes that removing `node` saves in the file.
static int64_t get_node_cost(const Node *node) {
    size_t size = strlen(node->op) + strlen(node->name);
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (node_get_input(node, slot)) size += strlen(node_get_input(node, slot)->name);
    return (int64_t)size;
}

static bool has_constant_inputs(const ConstantFolder *folder, const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input && !input->constant && !map_get_by_address(&folder->deferred, input))
            return false;
    }
    return true;
}

static const Declaration *find_foldable_declaration(const ConstantFolder *folder,
                                                    const Node *node) {
    if (!node || !node_get_input(node, 0) || !has_constant_inputs(folder, node)) return nullptr;
    const Declaration *declaration = engine_find_declaration(folder->engine, node);
    return declaration && find_clause(declaration->clauses, CLAUSE_FOLD) ? declaration : nullptr;
}

// The part of the cost of `input` that folding one of its consumers saves. Consumers that each fold
// a part of a weight share its cost.
static int64_t get_released_cost(const ConstantFolder *folder, const Value *input) {
    const DeferredFold *deferred = map_get_by_address(&folder->deferred, input);
    int64_t cost = deferred ? deferred->source_cost : get_tensor_cost(folder, input->constant);
    if (!folder->keeps_size) return cost;
    if (input->use_count > MAX_SHARING_CONSUMERS) return 0;
    EACH_USE (use, input)
        if (!find_foldable_declaration(folder, use->node)) return 0;
    return cost / (int64_t)input->use_count;
}

// The element count of a result is limited to the size of the model files in bits, which stops
// repeated concatenation of a constant with itself.
static bool are_results_bounded(const ConstantFolder *folder, DatumList results) {
    EACH (result, results)
        if (folder->source_size &&
            (uint64_t)datum_get_constant(result)->count > 8 * folder->source_size + MAX_FOLD_GROWTH)
            return false;
    return true;
}

// Folding -----------------------------------------------------------------------------------------

// Returns a copy of `node`, outside the graph, that has a constant for each deferred input.
static const Node *substitute_deferred_inputs(const ConstantFolder *folder, const Node *node) {
    Model *model = folder->engine->model;
    Node *copy = node_new(model, node->domain, node_get_op_type(node), node->input_count,
                          node->output_count);
    copy->attributes = node->attributes;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        Value *input = node_get_input(node, slot);
        const DeferredFold *deferred =
            input ? map_get_by_address(&folder->deferred, input) : nullptr;
        if (deferred)
            value_set_constant(input = value_new(model, input->name, true), deferred->tensor);
        node_set_input(copy, slot, input);
    }
    return copy;
}

static void defer_results(ConstantFolder *folder, const Node *node, DatumList results,
                          int64_t released_cost) {
    Arena *arena = folder->engine->model->arena;
    for (size_t slot = 0; folder->looks_ahead && slot < node->output_count; slot++) {
        const Tensor *tensor = datum_get_constant(results.items[slot]);
        if (node->outputs[slot] && tensor->count <= MAX_DEFERRED_ELEMENTS)
            map_put_by_address(arena, &folder->deferred, node->outputs[slot],
                               BOX(arena, DeferredFold, .tensor = tensor,
                                   .source_cost = released_cost / (int64_t)node->output_count));
    }
}

bool fold_constants(ConstantFolder *folder, Node *node, Nodes *inserted) {
    const Declaration *declaration = find_foldable_declaration(folder, node);
    if (!declaration) return false;
    Match match = match_single_node(folder->engine, node, BUILD_NOTHING);
    Datum folded =
        fold_node(&match.eval, declaration,
                  folder->deferred.count ? substitute_deferred_inputs(folder, node) : node);
    if (!ensure_no_rule_error(&match.eval) || folded.kind != DATUM_LIST ||
        !are_results_bounded(folder, folded.list))
        return false;

    int64_t released_cost = folder->keeps_size ? get_node_cost(node) : 0, added_cost = 0;
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (node_get_input(node, slot))
            released_cost += get_released_cost(folder, node_get_input(node, slot));
    bool is_graph_output = false;
    for (size_t slot = 0; slot < node->output_count; slot++) {
        is_graph_output |= node->outputs[slot] && value_is_output(node->outputs[slot]);
        added_cost += get_tensor_cost(folder, datum_get_constant(folded.list.items[slot]));
        match_add_replacement(&match, node->outputs[slot], folded.list.items[slot]);
    }
    int64_t allowed_growth = folder->keeps_size ? folder->saved_bytes : MAX_FOLD_GROWTH;
    bool is_too_large = added_cost - released_cost > allowed_growth;
    node->is_too_large_to_fold = is_too_large && folder->keeps_size;
    if (is_graph_output || is_too_large) {
        defer_results(folder, node, folded.list, released_cost);
        return false;
    }
    bool is_committed = commit_match(&match, inserted);
    if (is_committed) folder->saved_bytes += released_cost - added_cost;
    return ensure_no_rule_error(&match.eval) && is_committed;
}
