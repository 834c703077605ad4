#include "runtime/passes/evaluate/value_matching.h"

// The suffixes that quantizers append to a value's name, in order of preference.
static const char *const suffixes[] = {"", "_dequantized", "_DequantizeLinear_Output", "_quantized",
                                       "_f16"};

// The two branches of an If may use the same names, so a key includes the path of subgraphs.
static const char *format_key(Arena *arena, const Value *value, const char *suffix) {
    Text key = {arena};
    for (const Graph *graph = value->graph; graph && graph->owner; graph = graph_get_parent(graph))
        EACH_SUBGRAPH (body, graph->owner)
            if (body == graph) text_add(&key, "%s\n", body_holder->name);
    text_add(&key, "%s%s", value->name, suffix);
    return text_get_string(&key);
}

// A key that two values share is ambiguous, and maps to nullptr.
static void index_value(ValueIndex *index, Value *value) {
    const char *key = format_key(index->arena, value, "");
    Value **entry = map_get(&index->by_key, key);
    if (!entry)
        map_put(index->arena, &index->by_key, key, BOX(index->arena, Value *, value));
    else if (*entry != value)
        *entry = nullptr;
}

ValueIndex value_index_new(const Model *model, Arena *arena) {
    ValueIndex index = {arena};
    Values values = model_collect_values(model, arena);
    EACH (value, values) index_value(&index, value);
    Nodes nodes = model_collect_nodes(model, arena);
    EACH (node, nodes)
        for (size_t slot = 0; slot < node->input_count; slot++)
            if (node_get_input(node, slot)) index_value(&index, node_get_input(node, slot));
    return index;
}

static Value *find_with_suffix(const ValueIndex *index, const Value *original, const char *suffix) {
    Value **found = map_get(&index->by_key, format_key(index->arena, original, suffix));
    return found ? *found : nullptr;
}

static Value *find_consumer_output(const Value *value, const char *op_type) {
    if (!value) return nullptr;
    EACH_USE (use, value)
        if (node_has_op_type(use->node, op_type) && use == use->node->inputs)
            return node_get_output(use->node, 0);
    return nullptr;
}

static const Tensor *get_scalar_constant(const Value *value) {
    const Tensor *tensor = value ? value->constant : nullptr;
    return tensor && tensor->count == 1 && !tensor_is_opaque(tensor) ? tensor : nullptr;
}

// Reads a scale from the input `slot` and a zero point from the next. All zero if they are not
// such.
static ScalarQuantParams read_qparams(Context *context, const Node *node, size_t slot) {
    const Tensor *scale = get_scalar_constant(node_get_input(node, slot)),
                 *zero_point = get_scalar_constant(node_get_input(node, slot + 1));
    if (!scale || !zero_point || !dtype_is_float(scale->type) || dtype_is_float(zero_point->type))
        return (ScalarQuantParams){};
    return (ScalarQuantParams){.type = zero_point->type,
                               .scale = tensor_read_first(context, scale),
                               .zero_point = tensor_read_first(context, zero_point)};
}

// Quantized operators take the scale and the zero point in the two slots after a quantized input.
static ScalarQuantParams find_qparams(Context *context, const Value *quantized) {
    EACH_USE (use, quantized) {
        if (!use->node) continue;
        size_t slot = (size_t)(use - use->node->inputs);
        ScalarQuantParams qparams = read_qparams(context, use->node, slot + 1);
        if (qparams.type) return qparams;
    }
    return (ScalarQuantParams){};
}

// The parameters of a quantized operator's output are its first two inputs, or else its last such
// pair. A node that has none, such as a Reshape, keeps those of its first input.
static ScalarQuantParams find_producer_qparams(Context *context, const Value *quantized) {
    DType type = quantized->type.element;
    for (const Value *value = quantized; value && value->producer && value->type.element == type;
         value = node_get_input(value->producer, 0)) {
        ScalarQuantParams qparams = read_qparams(context, value->producer, 0);
        for (size_t slot = value->producer->input_count; slot > 0 && !qparams.type; slot--)
            qparams = read_qparams(context, value->producer, slot - 1);
        if (qparams.type) return qparams.type == type ? qparams : (ScalarQuantParams){};
    }
    return (ScalarQuantParams){};
}

MatchedValue find_matching_value(Context *context, const ValueIndex *index, const Value *original) {
    Value *value = nullptr;
    for (size_t i = 0; i < COUNT_OF(suffixes) && !value; i++)
        value = find_with_suffix(index, original, suffixes[i]);
    if (!value || value->constant) return (MatchedValue){};

    Value *quantized = find_consumer_output(value, "QuantizeLinear"),
          *dequantized = find_consumer_output(quantized, "DequantizeLinear");
    if (dequantized)
        return (MatchedValue){.value = dequantized, .qparams = find_qparams(context, quantized)};
    if (node_has_op_type(value->producer, "DequantizeLinear") && node_get_input(value->producer, 0))
        return (MatchedValue){.value = value,
                              .qparams = find_qparams(context, node_get_input(value->producer, 0))};
    ScalarQuantParams qparams = find_qparams(context, quantized ? quantized : value);
    // A consumer such as ArgMax reads a quantized tensor without its parameters.
    if (!qparams.type && dtype_is_float(original->type.element) &&
        !dtype_is_float(value->type.element))
        qparams = find_producer_qparams(context, value);
    return (MatchedValue){.value = quantized && qparams.type ? quantized : value,
                          .qparams = qparams};
}

Value *find_value_by_name(const ValueIndex *index, const Value *original) {
    return find_with_suffix(index, original, "");
}

bool weight_is_changed(Context *context, const ValueIndex *index, const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        const Tensor *weight = input ? input->constant : nullptr;
        if (!weight || !dtype_is_float(weight->type) || weight->rank < 2 || weight->count == 1)
            continue;
        const Value *match = find_value_by_name(index, input);
        if (!match || !match->constant || !tensor_is_equal(context, match->constant, weight))
            return true;
    }
    return false;
}
