#include "runtime/rule_test/interpreter.h"

#include "runtime/execute/executor.h"
#include "runtime/execute/legalize.h"
#include "runtime/quant/quant.h"

enum { DYNAMIC_QUANTIZE_OPSET = 11 };
static constexpr double MIN_ROW_SCALE = 1e-30;

// The execution state of one node.
typedef struct NodeExecution {
    Interpreter *interpreter;
    const Engine *engine;
    Context *context;
    const Node *node;
    SampleTensors *inputs, *outputs;  // indexed by slot
    Vec(const SampleTensors *) feeds; // for each input of the model that runs the node
} NodeExecution;

bool is_numeric(const SampleTensors *sample_tensors) {
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++)
        if (!sample_tensors->tensors[sample]) return false;
    return true;
}

bool has_same_shape(const Tensor *a, const Tensor *b) {
    for (int axis = 0; axis < a->rank && axis < b->rank; axis++)
        if (a->dims[axis] != b->dims[axis]) return false;
    return a->rank == b->rank;
}

static bool holds_numbers(const Array *array) {
    return array->data && !array->original;
}

// nullptr after `fail`.
static const Tensor *convert_array_to_tensor(Context *context, const Array *array) {
    if (!holds_numbers(array)) {
        fail(context, "'%s' is not a numeric tensor", array->name);
        return nullptr;
    }
    Storage storage = {.bytes = array_copy(context->arena, array).data,
                       .size = array_get_byte_size(array)};
    return tensor_new_stored(context, nullptr, array->type, array->shape, storage);
}

// In ONNX Runtime ---------------------------------------------------------------------------------

static Value *add_input(NodeExecution *execution, Model *model, const Value *original,
                        const SampleTensors *sample_tensors) {
    const Tensor *tensor = sample_tensors->tensors[0];
    if (original->constant) return model_intern_constant(model, tensor, "constant");
    Value *input = value_new(model, "input", true);
    PUSH(model->arena, execution->feeds, sample_tensors);
    input->type = (Type){.element = tensor->type, .rank = tensor->rank};
    // Some operators fail to load without static dimensions.
    input->dims = tensor->dims;
    for (size_t sample = 1; sample < INTERPRETED_SAMPLE_COUNT; sample++)
        if (!has_same_shape(tensor, sample_tensors->tensors[sample])) input->dims = nullptr;
    input->graph = model->graph;
    PUSH(model->arena, model->graph->inputs, input);
    return input;
}

// Copies `original` into the model of `engine`, with the producers of its non-numeric inputs.
// If `inputs` is nullptr, the node has already run, so that its inputs are cached.
static Node *copy_node(NodeExecution *execution, Engine *engine, const Node *original,
                       const char *op_type, const SampleTensors *inputs) {
    Model *model = engine->model;
    Node *node =
        node_new(model, original->domain, op_type, original->input_count, original->output_count);
    node->attributes = original->attributes;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *value = node_get_input(original, slot);
        if (!value) continue;
        const SampleTensors *input =
            inputs ? &inputs[slot]
                   : interpret_value(execution->interpreter, execution->engine, value,
                                     model_get_opset(model, ""));
        if (!input) return nullptr;
        if (is_numeric(input)) {
            node_set_input(node, slot, add_input(execution, model, value, input));
            continue;
        }
        const Node *producer = value->producer,
                   *copy =
                       copy_node(execution, engine, producer, node_get_op_type(producer), nullptr);
        if (!copy) return nullptr;
        for (size_t output = 0; output < producer->output_count; output++)
            if (producer->outputs[output] == value)
                node_set_input(node, slot, copy->outputs[output]);
    }
    for (size_t slot = 0; slot < node->output_count; slot++) {
        if (!original->outputs[slot]) continue;
        node_set_output(node, slot, value_new(model, "output", true));
        node->outputs[slot]->type.element = original->outputs[slot]->type.element;
    }
    node_insert(node, model->graph, nullptr);
    engine_import_domain(engine, node);
    return node;
}

static Model *build_node_model(NodeExecution *execution, const char *op_type, int opset) {
    Model *model = model_new(execution->context);
    Engine *engine = engine_for_model(execution->engine, model);
    EACH (imported, execution->engine->model->opsets)
        model_set_opset(model, imported.domain, imported.version);
    model_set_opset(model, "", opset);

    Node *node = copy_node(execution, engine, execution->node, op_type, execution->inputs);
    if (!node) return nullptr;
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) graph_add_output(model, model->graph, node->outputs[slot]);
    return legalize_model(engine) ? model : nullptr;
}

static bool run_sample(NodeExecution *execution, const Model *model, Executor *executor,
                       size_t sample) {
    const Node *node = execution->node;
    Arrays inputs = {}, outputs;
    EACH (feed, execution->feeds) {
        Array input =
            arrays_from_tensors(execution->context, model->arena, &feed->tensors[sample], 1)
                .items[0];
        input.name = model->graph->inputs.items[inputs.count]->name;
        PUSH(model->arena, inputs, input);
    }
    if (!executor_run(executor, model->arena, inputs, &outputs)) return false;
    const Array *output = outputs.items;
    for (size_t slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        if (holds_numbers(output))
            execution->outputs[slot].tensors[sample] =
                convert_array_to_tensor(execution->context, output);
        output++;
    }
    return execution->context->status == STATUS_OK;
}

static bool run_in_runtime(NodeExecution *execution, const char *op_type, int opset) {
    Model *model = build_node_model(execution, op_type, opset);
    if (!model) return false;
    Executor *executor = executor_new(model, model->arena, (ExecutorOptions){});
    bool succeeded = executor;
    for (size_t sample = 0; succeeded && sample < INTERPRETED_SAMPLE_COUNT; sample++)
        succeeded = run_sample(execution, model, executor, sample);
    arena_free(model->arena);
    return succeeded;
}

// qcc's internal operators, whose semantics must not depend on any rule ---------------------------

static int64_t get_integer_attribute(const Node *node, const char *name, int64_t fallback) {
    const Attribute *attribute = node_find_attribute(node, name);
    return attribute ? attribute->datum.integer : fallback;
}

static bool run_conversion(NodeExecution *execution) {
    Context *context = execution->context;
    const Node *node = execution->node;
    DType type = node->outputs[0]->type.element;
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++) {
        const Tensor *x = execution->inputs[0].tensors[sample],
                     **y = &execution->outputs[0].tensors[sample];
        QuantParameters parameters = {.scale = execution->inputs[1].tensors[sample],
                                      .zero_point = execution->inputs[2].tensors[sample]};
        if (parameters.zero_point && !parameters.zero_point->rank)
            parameters.zero_point = tensor_broadcast(context, parameters.zero_point,
                                                     tensor_get_shape(parameters.scale));
        Grouping grouping = {.axis = (int)get_integer_attribute(node, "axis", NO_AXIS),
                             .block = get_integer_attribute(node, "block", 0)};
        if (node_find_attribute(node, "axis") && grouping.axis < 0) grouping.axis += x->rank;
        *y = string_equal(node->op, OP_QUANTIZE)
                 ? quant_quantize_tensor(context, tensor_cast(context, x, DTYPE_F32), parameters,
                                         grouping)
                 : tensor_cast(context, quant_dequantize_tensor(context, x, parameters, grouping),
                               type ? type : DTYPE_F32);
        if (!*y)
            return fail(context, "the scale and zero point of a %s are incompatible with its input",
                        node->op);
    }
    return true;
}

static bool run_cast(NodeExecution *execution) {
    DType type = (DType)get_integer_attribute(execution->node, "to", DTYPE_UNKNOWN);
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++)
        if (!(execution->outputs[0].tensors[sample] =
                  tensor_cast(execution->context, execution->inputs[0].tensors[sample], type)))
            return fail(execution->context, "a %s needs a numeric type", execution->node->op);
    return true;
}

// The smallest scale of each row with which `zero_point` clips none of its elements, where 0 stands
// for a row that has no negative one.
static const Tensor *compute_row_scales(Context *context, const Tensor *x, double zero_point) {
    Grouping rows = {.axis = x->rank - 1, .block = INT32_MAX};
    const Tensor *scales = tensor_new_filled(context, DTYPE_F32, (Shape){}, MIN_ROW_SCALE);
    const double limits[] = {[REDUCE_MIN] = -zero_point, [REDUCE_MAX] = UINT8_MAX - zero_point};
    for (ReduceOp op = zero_point ? REDUCE_MIN : REDUCE_MAX; op <= REDUCE_MAX; op++) {
        const Tensor *factor = tensor_new_filled(context, DTYPE_F32, (Shape){}, 1 / limits[op]);
        scales =
            tensor_apply_binary(context, BINARY_MAX, scales,
                                tensor_apply_binary(context, BINARY_MULTIPLY,
                                                    tensor_reduce(context, op, x, rows), factor));
    }
    return scales;
}

static bool quantize_rows(NodeExecution *execution, double zero_point) {
    Context *context = execution->context;
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++) {
        const Tensor *x = execution->inputs[0].tensors[sample];
        const Tensor *scales = compute_row_scales(context, x, zero_point);
        if (!scales)
            return fail(context, "a %s with a scale for each row needs an axis",
                        OP_DYNAMIC_QUANTIZE);
        const Tensor *zero = tensor_new_filled(context, DTYPE_U8, (Shape){}, zero_point);
        QuantParameters parameters = {
            .scale = scales,
            .zero_point = tensor_broadcast(context, zero, tensor_get_shape(scales))};
        execution->outputs[0].tensors[sample] = quant_quantize_tensor(
            context, x, parameters, (Grouping){.axis = x->rank - 1, .block = INT32_MAX});
        execution->outputs[1].tensors[sample] = scales;
        execution->outputs[2].tensors[sample] = zero;
    }
    return true;
}

static bool run_dynamic_quantize(NodeExecution *execution) {
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++) {
        const Tensor **x = &execution->inputs[0].tensors[sample];
        *x = tensor_cast(execution->context, *x, DTYPE_F32);
    }
    int64_t row_zero_point = get_integer_attribute(execution->node, "row_zero_point", -1);
    if (row_zero_point >= 0) return quantize_rows(execution, (double)row_zero_point);
    return run_in_runtime(execution, "DynamicQuantizeLinear", DYNAMIC_QUANTIZE_OPSET);
}

// The graph ---------------------------------------------------------------------------------------

static bool execute_node(NodeExecution *execution, int opset) {
    const char *op = execution->node->op;
    for (size_t slot = 0; slot < execution->node->input_count; slot++)
        if (node_get_input(execution->node, slot) && !is_numeric(&execution->inputs[slot]))
            return run_in_runtime(execution, node_get_op_type(execution->node), opset);
    if (string_equal(op, OP_QUANTIZE) || string_equal(op, OP_DEQUANTIZE))
        return run_conversion(execution);
    if (string_equal(op, OP_DYNAMIC_QUANTIZE)) return run_dynamic_quantize(execution);
    if (string_equal(op, OP_CONVERT)) return run_cast(execution);
    return run_in_runtime(execution, node_get_op_type(execution->node), opset);
}

bool interpret_node(Interpreter *interpreter, const Engine *engine, const Node *node, int opset,
                    int upstream_opset) {
    Arena *arena = interpreter->arena;
    NodeExecution execution = {.interpreter = interpreter,
                               .engine = engine,
                               .context = engine->context,
                               .node = node,
                               .inputs = NEW_ARRAY(arena, SampleTensors, node->input_count),
                               .outputs = NEW_ARRAY(arena, SampleTensors, node->output_count)};
    for (size_t slot = 0; slot < node->input_count; slot++) {
        if (!node_get_input(node, slot)) continue;
        const SampleTensors *input =
            interpret_value(interpreter, engine, node_get_input(node, slot), upstream_opset);
        if (!input) return false;
        execution.inputs[slot] = *input;
    }
    bool succeeded = execute_node(&execution, opset);
    for (size_t slot = 0; succeeded && slot < node->output_count; slot++)
        if (node->outputs[slot])
            map_put_by_address(arena, &interpreter->value_cache, node->outputs[slot],
                               &execution.outputs[slot]);
    return succeeded;
}

static const SampleTensors *read_input_or_constant(Interpreter *interpreter, Context *context,
                                                   const Value *value) {
    SampleTensors *sample_tensors = NEW(interpreter->arena, SampleTensors);
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++) {
        Arrays inputs;
        if (!value->constant &&
            !samples_read(interpreter->samples, sample, interpreter->arena, &inputs))
            return nullptr;
        sample_tensors->tensors[sample] =
            value->constant ? value->constant
                            : convert_array_to_tensor(context, arrays_find(inputs, value->name));
        if (!sample_tensors->tensors[sample]) return nullptr;
    }
    return sample_tensors;
}

const SampleTensors *interpret_value(Interpreter *interpreter, const Engine *engine,
                                     const Value *value, int opset) {
    if (value->constant || !value->producer)
        return read_input_or_constant(interpreter, engine->context, value);
    if (!map_get_by_address(&interpreter->value_cache, value))
        interpret_node(interpreter, engine, value->producer, opset, opset);
    return map_get_by_address(&interpreter->value_cache, value);
}
