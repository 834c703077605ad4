#include "runtime/passes/canonicalize/graph_io.h"

#include "runtime/engine/ast.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/suggestion.h"

#include <ctype.h>
#include <inttypes.h>

// Shapes ------------------------------------------------------------------------------------------

static Value *find_input(const Model *model, const char *name) {
    EACH (input, model->graph->inputs)
        if (!input->constant && string_equal(input->name, name)) return input;
    return nullptr;
}

static bool parse_shape(const char *text, Shape *shape) {
    for (char *end; shape->rank < MAX_RANK && isdigit((unsigned char)*text); text = end + 1) {
        int64_t size = shape->dims[shape->rank++] = strtoll(text, &end, 10);
        if (size > INT32_MAX || *end != 'x') return size <= INT32_MAX && !*end;
    }
    return false;
}

static bool fix_input_shape(Model *model, const char *flag) {
    Context *context = model->context;
    const char *equals = strrchr(flag, '=');
    Shape shape = {};
    if (!equals || !parse_shape(equals + 1, &shape))
        return fail_usage(context, "--shape %s: expected a form like x=1x3x224x224", flag);

    Suggestion suggestion = {string_copy(model->arena, flag, (size_t)(equals - flag))};
    EACH (input, model->graph->inputs)
        if (!input->constant) suggestion_add_candidate(&suggestion, input->name);
    Value *input = find_input(model, suggestion.misspelled);
    if (!input)
        return report_unused_flag(
            context, "--shape", flag, "--shape %s: the model has no input '%s'%s", flag,
            suggestion.misspelled, suggestion_format(model->arena, suggestion));
    if (input->type.rank != UNKNOWN_RANK && input->type.rank != shape.rank)
        return fail_usage(context, "--shape %s: the input has %d axes", flag, input->type.rank);
    for (int axis = 0; input->dims && axis < shape.rank; axis++)
        if (input->dims[axis] >= 0 && input->dims[axis] != shape.dims[axis])
            return fail_usage(context, "--shape %s: the model fixes axis %d at %" PRId64, flag,
                              axis, input->dims[axis]);
    const Tensor *default_value = input->default_value;
    if (default_value &&
        (default_value->rank != shape.rank ||
         memcmp(default_value->dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims) != 0))
        return fail_usage(context, "--shape %s: the input's default value has a different shape",
                          flag);
    input->type.rank = shape.rank;
    input->dims = arena_copy(context->arena, shape.dims, sizeof shape.dims);
    return true;
}

Strings graph_io_defer_shapes(const Model *model, Strings *shapes) {
    Strings kept = {}, deferred = {};
    EACH (flag, *shapes) {
        const char *equals = strrchr(flag, '=');
        bool is_input =
            equals && find_input(model, string_copy(model->arena, flag, (size_t)(equals - flag)));
        PUSH(model->arena, *(is_input ? &kept : &deferred), flag);
    }
    *shapes = kept;
    return deferred;
}

bool graph_io_fix_shapes(Model *model, Strings shapes) {
    EACH (flag, shapes)
        if (!fix_input_shape(model, flag)) return false;
    return true;
}

// Ports -------------------------------------------------------------------------------------------

static void insert_unary_node(Model *model, const char *op, Value *input, Value *output,
                              Node *next) {
    Node *node = node_new(model, "", op, 1, 1);
    node_set_input(node, 0, input);
    node_set_output(node, 0, output);
    node_insert(node, model->graph, next);
}

// Creates a value with the type of `outer`, and makes the nodes that consume `outer` consume it.
static Value *redirect_uses_to_new_value(Model *model, Value *outer) {
    Value *inner = value_new(model, outer->name, true);
    inner->type = outer->type;
    for (Use *use = outer->uses, *next; use; use = next) {
        next = use->next;
        if (use->node) use_set(use, inner);
    }
    return inner;
}

// Moves the consumers and the producer of the graph output `output` to a new value, and returns it.
static Value *detach_output(Model *model, Value *output) {
    Value *inner = redirect_uses_to_new_value(model, output);
    Node *producer = output->producer;
    for (size_t slot = 0; slot < producer->output_count; slot++)
        if (producer->outputs[slot] == output) node_set_output(producer, slot, inner);
    return inner;
}

static bool can_have_port(const Value *value) {
    return value->type.element == DTYPE_F32 && !value->constant && !value->default_value &&
           value->use_count;
}

Ports graph_io_add_ports(Model *model) {
    Arena *arena = model->context->arena;
    Ports ports = {};
    EACH (input, model->graph->inputs) {
        if (!can_have_port(input) || value_is_output(input)) continue;
        insert_unary_node(model, OP_PORT, input, redirect_uses_to_new_value(model, input),
                          model->graph->first);
        PUSH(arena, ports, (Port){.name = input->name, .is_input = true});
    }
    EACH (use, model->graph->outputs) {
        Value *output = use->value;
        if (!can_have_port(output) || !output->producer ||
            string_equal(output->producer->op, OP_PORT))
            continue;
        insert_unary_node(model, OP_PORT, detach_output(model, output), output, nullptr);
        PUSH(arena, ports, (Port){.name = output->name});
    }
    return ports;
}

// Stores the parameters of `node` in `port`. False unless `node` is an `op_type` with one constant
// scale and zero point, which equal any that `port` already has.
static bool read_qparams(Context *context, const Node *node, const char *op_type, Port *port) {
    if (!node || !string_equal(node_get_op_type(node), op_type)) return false;
    const Tensor *scale = datum_get_constant(datum_value(node_get_input(node, 1)));
    const Tensor *zero_point = datum_get_constant(datum_value(node_get_input(node, 2)));
    if (!scale || !zero_point || scale->count != 1) return false;
    Port found = {.name = port->name,
                  .is_input = port->is_input,
                  .type = zero_point->type,
                  .scale = tensor_read_first(context, scale),
                  .zero_point = tensor_read_first(context, zero_point)};
    bool is_consistent = !port->type || (port->type == found.type && port->scale == found.scale &&
                                         port->zero_point == found.zero_point);
    *port = found;
    return is_consistent;
}

static bool strip_input_quantize(Model *model, Port *port) {
    Value *input = find_input(model, port->name);
    Nodes consumers = {};
    EACH_USE (use, input) {
        if (!read_qparams(model->context, use->node, "QuantizeLinear", port)) return false;
        PUSH(model->arena, consumers, use->node);
    }
    EACH (consumer, consumers) {
        value_replace_uses(consumer->outputs[0], input);
        node_remove(model, consumer);
    }
    input->type.element = port->type;
    return port->type;
}

static bool strip_output_dequantize(Model *model, Port *port) {
    Value *output = nullptr;
    EACH (use, model->graph->outputs)
        if (string_equal(use->value->name, port->name)) output = use->value;
    if (!output) return false;
    Node *node = output->producer;
    if (!read_qparams(model->context, node, "DequantizeLinear", port)) return false;
    detach_output(model, output);
    output->type.element = port->type;
    insert_unary_node(model, "Identity", node_get_input(node, 0), output, nullptr);
    if (!node_has_uses(node)) node_remove(model, node);
    return true;
}

bool graph_io_strip_conversions(Model *model, Ports ports) {
    EACH_REF (port, ports)
        if (!(port->is_input ? strip_input_quantize : strip_output_dequantize)(model, port))
            return fail(model->context,
                        "%s '%s' cannot be a quantized tensor: no rule gave it a per-tensor scale",
                        port->is_input ? "input" : "output", port->name);
    if (ports.count) model_finalize(model);
    return true;
}
