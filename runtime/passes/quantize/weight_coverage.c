#include "runtime/passes/quantize/weight_coverage.h"

enum { MIN_WEIGHT_ELEMENTS = 1024 };

// Returns the stored tensor of `value` if it is large and is not a vector; otherwise nullptr.
static const Tensor *get_weight_tensor(const Value *value) {
    if (!value) return nullptr;
    const Tensor *tensor = value->constant ? value->constant : value->default_value;
    if (!tensor || tensor->count < MIN_WEIGHT_ELEMENTS) return nullptr;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] == tensor->count) return nullptr;
    return tensor;
}

static bool is_quantized_weight(const Tensor *tensor) {
    return tensor && dtype_is_quantized(tensor->type);
}

// The float constants of such a node are the scales of that weight.
static bool reads_quantized_weight(const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++)
        if (is_quantized_weight(get_weight_tensor(node_get_input(node, slot)))) return true;
    return false;
}

static bool quantizes_any_weight(Decisions decisions) {
    EACH_REF (decision, decisions)
        if (decision->status == QUANT_STATUS_QUANTIZED && decision_quantizes_weight(decision))
            return true;
    return false;
}

// Returns why input `slot` stays float, or nullptr if it does not. A conversion to another float
// type counts as staying float only if `expects_integers`.
static const char *get_float_reason(const Decision *decision, size_t slot, bool expects_integers) {
    if (!node_get_input(decision->node, slot)->constant)
        return "it is a graph input with a default value";
    if (decision->status != QUANT_STATUS_QUANTIZED) return decision->reason;
    const QuantSpec *spec = decision->inputs[slot].request;
    if (!spec) return "the rule for its consumer does not quantize this input";
    if (spec->unrounded) return "it is stored as floats, before a QuantizeLinear";
    return spec->kind == SPEC_FLOAT_CAST && expects_integers
               ? "it is only converted to another float type"
               : nullptr;
}

// Adds `tensor` to the set `tensors`, and returns whether it was absent.
static bool insert_tensor(Arena *arena, Map *tensors, const Tensor *tensor) {
    if (map_get_by_address(tensors, tensor)) return false;
    map_put_by_address(arena, tensors, tensor, (Tensor *)tensor);
    return true;
}

static void count_block_weights(Context *context, Arena *arena, Decisions decisions,
                                WeightCoverage *coverage) {
    Map counted = {};
    EACH_REF (decision, decisions) {
        if (decision->status != QUANT_STATUS_QUANTIZED) continue;
        EACH_RESOLVED_SPEC (resolved, decision) {
            if (!resolved->quantized || !resolved->request->grouping.block ||
                !insert_tensor(arena, &counted, tensor_strip_transpose(resolved->quantized)))
                continue;
            coverage->block_weight_count += (uint64_t)resolved->quantized->count;
            coverage->block_weight_bytes += get_resolved_byte_size(context, resolved);
        }
    }
}

WeightCoverage measure_weight_coverage(Context *context, Arena *arena, Decisions decisions) {
    WeightCoverage coverage = {};
    count_block_weights(context, arena, decisions, &coverage);
    Map counted = {}, listed = {};
    bool expects_integers = quantizes_any_weight(decisions);
    EACH_REF (decision, decisions) {
        const Node *node = decision->node;
        bool is_prequantized = reads_quantized_weight(node);
        for (size_t slot = 0; slot < node->input_count; slot++) {
            const Value *input = node_get_input(node, slot);
            const Tensor *tensor = get_weight_tensor(input);
            bool is_float = tensor && dtype_is_float(tensor->type) && !is_prequantized;
            if (!is_float && !is_quantized_weight(tensor)) continue;
            uint64_t bytes = tensor_get_byte_size(tensor);
            if (insert_tensor(arena, &counted, tensor)) coverage.total_bytes += bytes;

            const char *reason =
                is_float ? get_float_reason(decision, slot, expects_integers) : nullptr;
            if (!reason || !insert_tensor(arena, &listed, tensor)) continue;
            coverage.float_bytes += bytes;
            PUSH(arena, coverage.float_weights,
                 (FloatWeight){.name = tensor->label ? tensor->label : input->name,
                               .bytes = bytes,
                               .op = node_get_op_type(node),
                               .reason = reason});
        }
    }
    return coverage;
}
