// Inserts the Q, DQ and Convert nodes that the resolved specs require.
#include "runtime/passes/quantize/solver.h"

typedef struct Inserter {
    Solver *solver;
    Model *model;
    const Decision *annotation;
    Node *next;     // new nodes go before this one, or last if it is nullptr
    bool dedicated; // the new nodes have a single consumer
    Map cache;      // the dequantized and retyped values, by all their parameters
} Inserter;

static const char *derive_name(const Inserter *inserter, const Value *value, const char *suffix) {
    return format(inserter->model->arena, "%s_%s", value->name, suffix);
}

static Value *create_value(const Inserter *inserter, const Value *source, const char *suffix,
                           Type type) {
    Value *value = value_new(inserter->model, derive_name(inserter, source, suffix), true);
    value->type = type;
    return value;
}

static void add_attribute(const Inserter *inserter, Node *node, const char *name,
                          AttributeKind kind, Datum datum) {
    PUSH(inserter->model->arena, node->attributes,
         (Attribute){.name = name, .kind = kind, .datum = datum});
}

static Node *add_node(Inserter *inserter, const char *op, Value *const *inputs, size_t input_count,
                      Value *const *outputs, size_t output_count) {
    const Node *owner = inserter->annotation->node;
    Node *node = node_new(inserter->model, "", op, input_count, output_count);
    for (size_t slot = 0; slot < input_count; slot++) node_set_input(node, slot, inputs[slot]);
    for (size_t slot = 0; slot < output_count; slot++) node_set_output(node, slot, outputs[slot]);
    node->rule = inserter->annotation->rule->header.name.text;
    node->settings = owner->settings;
    node->distinct = inserter->dedicated;
    node_insert(node, owner->graph, inserter->next);
    return node;
}

static void add_conversion(Inserter *inserter, const char *op, const ResolvedQuantSpec *resolved,
                           Value *input, Value *output) {
    const QuantSpec *spec = resolved->request;
    Model *model = inserter->model;
    Value *inputs[] = {
        input,
        model_intern_constant(model, resolved->parameters.scale,
                              derive_name(inserter, spec->value, "scale")),
        model_intern_constant(model, resolved->parameters.zero_point,
                              derive_name(inserter, spec->value, "zero_point")),
    };
    Node *node = add_node(inserter, op, inputs, COUNT_OF(inputs), &output, 1);
    Grouping grouping = get_resolved_grouping(resolved);
    if (grouping.axis != NO_AXIS)
        add_attribute(inserter, node, "axis", ATTRIBUTE_INT, datum_int(grouping.axis));
    if (grouping.block)
        add_attribute(inserter, node, "block", ATTRIBUTE_INT, datum_int(grouping.block));
    if (spec->role && string_equal(op, OP_DEQUANTIZE))
        add_attribute(inserter, node, "role", ATTRIBUTE_STRING, datum_string(spec->role));
}

// With a scale for each row, the DQ has one block along its last axis.
static void add_dynamic_pair(Inserter *inserter, const QuantSpec *spec, Value *input,
                             Value *output) {
    int rank = input->type.rank;
    Value *outputs[] = {
        create_value(inserter, spec->value, "quantized", (Type){.element = DTYPE_U8, .rank = rank}),
        create_value(inserter, spec->value, "scale",
                     (Type){.element = DTYPE_F32, .rank = spec->per_row ? rank : 0}),
        create_value(inserter, spec->value, "zero_point", (Type){.element = DTYPE_U8, .rank = 0})};
    Node *quantize = add_node(inserter, OP_DYNAMIC_QUANTIZE, &input, 1, outputs, COUNT_OF(outputs));
    Node *dequantize = add_node(inserter, OP_DEQUANTIZE, outputs, COUNT_OF(outputs), &output, 1);
    if (!spec->per_row) return;
    add_attribute(inserter, quantize, "row_zero_point", ATTRIBUTE_INT,
                  datum_int(spec->row_zero_point));
    add_attribute(inserter, dequantize, "axis", ATTRIBUTE_INT, datum_int(-1));
    add_attribute(inserter, dequantize, "block", ATTRIBUTE_INT, datum_int(INT32_MAX));
    add_attribute(inserter, dequantize, "role", ATTRIBUTE_STRING, datum_string("rows"));
}

static void add_qdq_pair(Inserter *inserter, const ResolvedQuantSpec *resolved, Value *input,
                         Value *output) {
    const QuantSpec *spec = resolved->request;
    const Value *source = spec->value;
    if (spec->kind == SPEC_DYNAMIC) {
        add_dynamic_pair(inserter, spec, input, output);
        return;
    }
    Value *quantized;
    if (resolved->quantized && !spec->unrounded) {
        quantized = model_intern_constant(inserter->model, resolved->quantized,
                                          derive_name(inserter, source, "quantized"));
    } else {
        quantized = create_value(
            inserter, source, "quantized",
            (Type){.element = resolved->parameters.zero_point->type, .rank = input->type.rank});
        add_conversion(inserter, OP_QUANTIZE, resolved, input, quantized);
    }
    add_conversion(inserter, OP_DEQUANTIZE, resolved, quantized, output);
}

// Returns a slot of `cache`. `graph` is nullptr for a value that is itself the output of a Q/DQ
// pair with these parameters.
static Value **get_dequantized_slot(Inserter *inserter, const ResolvedQuantSpec *resolved,
                                    const Graph *graph) {
    const QuantSpec *spec = resolved->request;
    const uintptr_t key[] = {(uintptr_t)spec->value,
                             (uintptr_t)graph,
                             (uintptr_t)resolved->parameters.scale,
                             (uintptr_t)resolved->parameters.zero_point,
                             (uintptr_t)resolved->quantized,
                             (uintptr_t)spec->role,
                             spec->unrounded,
                             spec->per_row,
                             spec->row_zero_point};
    return (Value **)map_find_or_insert(inserter->solver->arena, &inserter->cache, key, sizeof key);
}

// Float types -------------------------------------------------------------------------------------

static const QuantSpec *find_use_spec(const Solver *solver, const Use *use) {
    const Decision *consumer =
        use->node ? map_get_by_address(&solver->decision_by_node, use->node) : nullptr;
    return consumer && consumer->status == QUANT_STATUS_QUANTIZED
               ? consumer->inputs[use - use->node->inputs].request
               : nullptr;
}

// Returns a slot of `cache`. `graph` is nullptr for the retyped value that the producer writes.
static Value **get_retyped_slot(Inserter *inserter, const QuantSpec *spec, const Graph *graph) {
    const uintptr_t key[] = {(uintptr_t)spec->value, (uintptr_t)graph, spec->float_type};
    return (Value **)map_find_or_insert(inserter->solver->arena, &inserter->cache, key, sizeof key);
}

static Value *create_retyped_value(const Inserter *inserter, const QuantSpec *spec) {
    return create_value(inserter, spec->value, dtype_get_name(spec->float_type),
                        (Type){.element = spec->float_type, .rank = spec->value->type.rank});
}

static void add_convert(Inserter *inserter, Node *next, Value *input, Value *output) {
    inserter->next = next;
    inserter->dedicated = false;
    Node *node = add_node(inserter, OP_CONVERT, &input, 1, &output, 1);
    add_attribute(inserter, node, "to", ATTRIBUTE_INT, datum_int(output->type.element));
}

static void retype_input(Inserter *inserter, size_t slot) {
    Node *node = inserter->annotation->node;
    const QuantSpec *spec = inserter->annotation->inputs[slot].request;
    Value *value = spec->value;
    if (value->type.element == spec->float_type) return;

    Value *retyped = *get_retyped_slot(inserter, spec, nullptr);
    if (value->constant)
        retyped = model_intern_constant(
            inserter->model, cast_requested_constant(inserter->solver->context, spec),
            derive_name(inserter, value, dtype_get_name(spec->float_type)));
    if (spec->role) {
        Value *stored = retyped;
        retyped = create_value(inserter, value, dtype_get_name(value->type.element), value->type);
        add_convert(inserter, node, stored, retyped);
    }
    if (!retyped) retyped = *get_retyped_slot(inserter, spec, node->graph);
    if (!retyped) {
        retyped = *get_retyped_slot(inserter, spec, node->graph) =
            create_retyped_value(inserter, spec);
        add_convert(inserter, node, value, retyped);
    }
    node_set_input(node, slot, retyped);
}

// Changes the type of the value in place, unless some consumer needs another type.
static void retype_output(Inserter *inserter, size_t slot) {
    Node *node = inserter->annotation->node;
    const QuantSpec *spec = inserter->annotation->outputs[slot].request;
    Value *value = spec->value;
    bool all_consumers_match = true;
    EACH_USE (use, value) {
        const QuantSpec *consumer_spec = find_use_spec(inserter->solver, use);
        all_consumers_match &= consumer_spec && consumer_spec->kind == SPEC_FLOAT_CAST &&
                               consumer_spec->float_type == spec->float_type;
    }
    if (all_consumers_match || value->type.element == spec->float_type) {
        value->type.element = spec->float_type;
        return;
    }
    Value *retyped = *get_retyped_slot(inserter, spec, nullptr) =
        create_retyped_value(inserter, spec);
    node_set_output(node, slot, retyped);
    add_convert(inserter, node->next, retyped, value);
}

// Quantized types ---------------------------------------------------------------------------------

static void quantize_input(Inserter *inserter, size_t slot) {
    Node *node = inserter->annotation->node;
    const ResolvedQuantSpec *resolved = &inserter->annotation->inputs[slot];
    Value *value = resolved->request->value;
    if (*get_dequantized_slot(inserter, resolved, nullptr)) return;

    inserter->next = node;
    inserter->dedicated = resolved->request->dedicated;
    Value *converted =
        inserter->dedicated ? nullptr : *get_dequantized_slot(inserter, resolved, node->graph);
    if (!converted) {
        converted = create_value(inserter, value, "dequantized", value->type);
        converted->dims = value->dims;
        if (resolved->request->float_type) converted->type.element = resolved->request->float_type;
        add_qdq_pair(inserter, resolved, value, converted);
        if (!inserter->dedicated)
            *get_dequantized_slot(inserter, resolved, node->graph) = converted;
    }
    node_set_input(node, slot, converted);
}

static bool has_dedicated_consumer(const Solver *solver, const Value *value) {
    EACH_USE (use, value) {
        const QuantSpec *spec = find_use_spec(solver, use);
        if (spec && spec->dedicated) return true;
    }
    return false;
}

// The value keeps its name and its consumers, and becomes the output of the Q/DQ pair.
static void quantize_output(Inserter *inserter, size_t slot) {
    Node *node = inserter->annotation->node;
    const ResolvedQuantSpec *resolved = &inserter->annotation->outputs[slot];
    Value *value = resolved->request->value;
    if (resolved->request->optional || !value->use_count ||
        has_dedicated_consumer(inserter->solver, value))
        return;

    Value *unquantized = create_value(inserter, value, "unrounded", value->type);
    node_set_output(node, slot, unquantized);
    inserter->next = node->next;
    inserter->dedicated = false;
    add_qdq_pair(inserter, resolved, unquantized, value);
    *get_dequantized_slot(inserter, resolved, nullptr) = value;
}

void insert_conversions(Solver *solver) {
    Inserter inserter = {.solver = solver, .model = solver->engine->model};
    EACH_QUANTIZED (annotation, solver) {
        inserter.annotation = annotation;
        EACH_RESOLVED_SPEC (resolved, annotation) {
            bool is_float_cast = resolved->request->kind == SPEC_FLOAT_CAST;
            if (resolved < annotation->outputs)
                (is_float_cast ? retype_input : quantize_input)(
                    &inserter, (size_t)(resolved - annotation->inputs));
            else
                (is_float_cast ? retype_output : quantize_output)(
                    &inserter, (size_t)(resolved - annotation->outputs));
        }
    }
}
