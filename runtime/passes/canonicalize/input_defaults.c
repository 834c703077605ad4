#include "runtime/passes/canonicalize/input_defaults.h"

#include "runtime/engine/op_schema.h"
#include "runtime/onnx/onnx.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/globs.h"

#include <math.h>

typedef struct Classifier {
    Engine *engine;
    Arena *arena;
    Strings weight_operands, parameter_operands, bias_operators;
    // Sets of values.
    Map derived;       // computed from constants alone, other than by a layer with a weight
    Map layer_outputs; // outputs of the nodes that have a weight
    Map weights;       // the constants that weight operands are computed from
    Map parameters;    // the constants that parameter operands and biases are computed from
} Classifier;

static void add_value(Classifier *classifier, Map *set, Value *value) {
    map_put_by_address(classifier->arena, set, value, value);
}

// Tensors -----------------------------------------------------------------------------------------

// False for the contents of a default state or mask: one repeated number, or zero and one other
// number.
static bool has_learned_values(Context *context, const Tensor *tensor) {
    enum { CHUNK_SIZE = 256 };
    if (tensor_is_opaque(tensor)) return false;
    double elements[CHUNK_SIZE], first_nonzero = 0;
    for (int64_t start = 0; start < tensor->count; start += CHUNK_SIZE) {
        int64_t count = tensor->count - start < CHUNK_SIZE ? tensor->count - start : CHUNK_SIZE;
        tensor_read_doubles(context, tensor, start, count, elements);
        for (int64_t i = 0; i < count; i++) {
            if (elements[i] == 0 || isnan(elements[i])) continue;
            if (first_nonzero != 0 && elements[i] != first_nonzero) return true;
            first_nonzero = elements[i];
        }
    }
    return false;
}

// Whether at most one axis is longer than 1.
static bool is_vector(const Tensor *tensor) {
    int long_axis_count = 0;
    for (int axis = 0; axis < tensor->rank; axis++) long_axis_count += tensor->dims[axis] > 1;
    return long_axis_count <= 1;
}

// Operands ----------------------------------------------------------------------------------------

static bool is_derived_from_constants(const Classifier *classifier, const Value *value) {
    return value && (value->constant || map_get_by_address(&classifier->derived, value));
}

// The constants that a derived value is computed from.
static Values find_source_constants(Arena *arena, Value *value) {
    Values constants = {}, pending = {};
    Map visited = {};
    PUSH(arena, pending, value);
    while (pending.count) {
        value = pending.items[--pending.count];
        if (!value || map_get_by_address(&visited, value)) continue;
        map_put_by_address(arena, &visited, value, value);
        if (value->constant) PUSH(arena, constants, value);
        for (size_t slot = 0; !value->constant && slot < value->producer->input_count; slot++)
            PUSH(arena, pending, node_get_input(value->producer, slot));
    }
    return constants;
}

// Like "Conv.w", or "" if the operator or the slot is not declared.
static const char *format_operand_name(const Classifier *classifier, const Node *node,
                                       size_t slot) {
    const Declaration *declaration = engine_find_declaration(classifier->engine, node);
    const Parameter *parameter =
        declaration ? find_slot_parameter(declaration->inputs, slot) : nullptr;
    return parameter
               ? format(classifier->arena, "%s.%s", node_get_op_type(node), parameter->name.text)
               : "";
}

// Returns whether the operand is a weight: it is computed from a learned tensor of rank 2 or more.
static bool mark_weight(Classifier *classifier, Value *operand) {
    Values learned = {}, constants = find_source_constants(classifier->arena, operand);
    bool is_weight = false;
    EACH (constant, constants) {
        if (!has_learned_values(classifier->engine->context, constant->constant)) continue;
        PUSH(classifier->arena, learned, constant);
        is_weight |= constant->constant->rank >= 2;
    }
    if (is_weight)
        EACH (constant, learned) add_value(classifier, &classifier->weights, constant);
    return is_weight;
}

// A node has one weight, the first in the order of `weight_operands`, so the other operand of a
// product of two initializers stays an input.
static bool mark_layer(Classifier *classifier, const Node *node, Strings operand_names) {
    EACH (glob, classifier->weight_operands)
        for (size_t slot = 0; slot < node->input_count; slot++)
            if (operand_names.items[slot] && string_matches_glob(glob, operand_names.items[slot]) &&
                mark_weight(classifier, node_get_input(node, slot)))
                return true;
    return false;
}

static void mark_parameter(Classifier *classifier, Value *operand) {
    Values constants = find_source_constants(classifier->arena, operand);
    EACH (constant, constants)
        if (is_vector(constant->constant) ||
            has_learned_values(classifier->engine->context, constant->constant))
            add_value(classifier, &classifier->parameters, constant);
}

static void mark_bias(Classifier *classifier, const Node *node) {
    if (node->input_count != 2 || !matches_any_glob(classifier->bias_operators, node->op)) return;
    for (size_t slot = 0; slot < 2; slot++) {
        Value *bias = node_get_input(node, slot);
        if (bias && bias->constant && is_vector(bias->constant) &&
            map_get_by_address(&classifier->layer_outputs, node_get_input(node, 1 - slot)) &&
            has_learned_values(classifier->engine->context, bias->constant))
            add_value(classifier, &classifier->parameters, bias);
    }
}

static void classify_node(Classifier *classifier, const Node *node) {
    Strings operand_names = {}; // nullptr where the operand is not derived
    bool has_only_derived_inputs = true;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        Value *input = node_get_input(node, slot);
        const char *name = is_derived_from_constants(classifier, input)
                               ? format_operand_name(classifier, node, slot)
                               : nullptr;
        PUSH(classifier->arena, operand_names, name);
        has_only_derived_inputs &= !input || name;
        if (name && matches_any_glob(classifier->parameter_operands, name))
            mark_parameter(classifier, input);
    }
    EACH_REF (attribute, node->attributes) has_only_derived_inputs &= !attribute->graphs.count;
    mark_bias(classifier, node);
    bool is_layer = mark_layer(classifier, node, operand_names);
    for (size_t slot = 0; (is_layer || has_only_derived_inputs) && slot < node->output_count;
         slot++)
        if (node->outputs[slot])
            add_value(classifier, is_layer ? &classifier->layer_outputs : &classifier->derived,
                      node->outputs[slot]);
}

// Inputs ------------------------------------------------------------------------------------------

// Whether `listed` holds more than `listed_weight_share` of the elements of all weights. Otherwise
// the exporter did not list its weights, and each of `listed` is an intentional input.
static bool has_exporter_listed_weights(const Classifier *classifier, Values listed, Nodes nodes) {
    double listed_count = 0, total_count = 0;
    Map counted = {};
    EACH (input, listed)
        if (map_get_by_address(&classifier->weights, input))
            listed_count += (double)input->constant->count;
    EACH (node, nodes) {
        for (size_t slot = 0; slot < node->input_count; slot++) {
            Value *input = node_get_input(node, slot);
            if (!map_get_by_address(&classifier->weights, input) ||
                map_get_by_address(&counted, input))
                continue;
            map_put_by_address(classifier->arena, &counted, input, input);
            total_count += (double)input->constant->count;
        }
    }
    return listed_count >
           total_count * get_number_option(classifier->engine, OPTION_LISTED_WEIGHT_SHARE, 0);
}

// Whether the input has a declared shape other than its default's, or holds a state or a mask.
static bool is_state(const Classifier *classifier, const Value *input) {
    const Tensor *tensor = input->constant;
    return !onnx_declares_default_shape(input) ||
           (!is_vector(tensor) && !has_learned_values(classifier->engine->context, tensor));
}

// An exporter that lists every initializer also lists the constants of decomposed operators, which
// cannot be distinguished from default values. Such an operator has more than MAX_DEFAULT_COUNT of
// them.
static void mark_remaining_initializers(Classifier *classifier, Values listed) {
    enum { MAX_DEFAULT_COUNT = 2 };
    if (listed.count < classifier->engine->model->graph->initializers.count) return;
    Values remaining = {};
    EACH (input, listed)
        if (!map_get_by_address(&classifier->weights, input) &&
            !map_get_by_address(&classifier->parameters, input) && !is_state(classifier, input))
            PUSH(classifier->arena, remaining, input);
    if (remaining.count <= MAX_DEFAULT_COUNT) return;
    EACH (input, remaining) add_value(classifier, &classifier->parameters, input);
}

static bool check_globs(Engine *engine, KnownOption option, Values listed) {
    const char *name = known_options[option].name;
    Strings globs = get_list_option(engine, option);
    EACH (glob, globs) {
        bool is_matched = false;
        EACH (input, listed) is_matched |= string_matches_glob(glob, input->name);
        if (!is_matched &&
            !report_unused_flag(engine->context, name, glob,
                                "%s: '%s' matches no input with a default value", name, glob))
            return false;
    }
    return true;
}

// Like "inputs 'a', 'b', 'c' and 4 more".
static const char *format_inputs(Arena *arena, Values inputs) {
    enum { MAX_NAME_COUNT = 3 };
    Text text = {.arena = arena};
    text_add(&text, "input%s ", get_plural_suffix(inputs.count));
    for (size_t i = 0; i < inputs.count && i < MAX_NAME_COUNT; i++)
        text_add(&text, "%s'%s'", i ? ", " : "", inputs.items[i]->name);
    if (inputs.count > MAX_NAME_COUNT)
        text_add(&text, " and %zu more", inputs.count - MAX_NAME_COUNT);
    return string_escape(arena, text_get_string(&text));
}

static void classify_inputs(Classifier *classifier, Values listed) {
    Engine *engine = classifier->engine;
    Arena *arena = classifier->arena;
    Nodes nodes = model_collect_nodes(engine->model, arena);
    EACH (node, nodes) classify_node(classifier, node);
    bool is_exporter_list = has_exporter_listed_weights(classifier, listed, nodes);
    if (is_exporter_list) mark_remaining_initializers(classifier, listed);
    Strings constant_globs = get_list_option(engine, OPTION_CONSTANT_INPUTS),
            overridable_globs = get_list_option(engine, OPTION_OVERRIDABLE_INPUTS);

    Values *inputs = &engine->model->graph->inputs, removed = {}, overridable_weights = {};
    size_t kept_count = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        Value *input = inputs->items[i];
        bool is_weight = map_get_by_address(&classifier->weights, input);
        bool is_parameter = is_weight || map_get_by_address(&classifier->parameters, input);
        if (input->constant && !matches_any_glob(overridable_globs, input->name) &&
            ((is_exporter_list && is_parameter) || matches_any_glob(constant_globs, input->name))) {
            PUSH(arena, removed, input);
            continue;
        }
        inputs->items[kept_count++] = input;
        if (input->constant) onnx_make_overridable(input);
        if (is_weight) PUSH(arena, overridable_weights, input);
    }
    inputs->count = kept_count;

    if (removed.count)
        add_note(
            engine->context,
            "%s became constant, and cannot be overridden; -D overridable_inputs=GLOB keeps one",
            format_inputs(arena, removed));
    if (overridable_weights.count)
        add_note(
            engine->context,
            "overridable %s cannot be quantized as a weight; -D constant_inputs=GLOB allows it",
            format_inputs(arena, overridable_weights));
}

bool resolve_input_defaults(Engine *engine) {
    Model *model = engine->model;
    if (!engine->rules->known_options[OPTION_WEIGHT_OPERANDS]) return true;
    Classifier classifier = {
        .engine = engine,
        .arena = arena_new(model->arena),
        .weight_operands = get_list_option(engine, OPTION_WEIGHT_OPERANDS),
        .parameter_operands = get_list_option(engine, OPTION_PARAMETER_OPERANDS),
        .bias_operators = get_list_option(engine, OPTION_BIAS_OPERATORS),
    };
    Values listed = {};
    EACH (input, model->graph->inputs)
        if (input->constant && onnx_allows_overrides(model)) PUSH(classifier.arena, listed, input);
    if (check_globs(engine, OPTION_CONSTANT_INPUTS, listed) &&
        check_globs(engine, OPTION_OVERRIDABLE_INPUTS, listed) && listed.count)
        classify_inputs(&classifier, listed);
    arena_free(classifier.arena);
    return engine->context->status == STATUS_OK;
}

void copy_input_defaults(const Model *source, Model *target) {
    if (!onnx_allows_overrides(target)) return;
    Map overridable = {};
    EACH (input, source->graph->inputs)
        if (input->default_value) map_put(target->arena, &overridable, input->name, input);
    EACH (input, target->graph->inputs)
        if (input->constant && map_get(&overridable, input->name)) onnx_make_overridable(input);
}
