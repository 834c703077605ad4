#include "runtime/execute/host_queries.h"

#include "runtime/execute/executor.h"

static Model *create_single_node_model(Context *context, const char *domain, const char *op_type,
                                       int opset, const Shape *shape) {
    Model *model = model_new(context);
    model_set_opset(model, "", opset);
    if (*domain) model_set_opset(model, domain, 1);

    Value *x = value_new(model, "x", false), *y = value_new(model, "y", false);
    x->type = (Type){.element = DTYPE_F32, .rank = shape->rank};
    x->dims = shape->dims;
    x->graph = model->graph;
    y->type.element = DTYPE_F32;
    PUSH(model->arena, model->graph->inputs, x);
    graph_add_output(model, model->graph, y);

    Node *node = node_new(model, domain, op_type, 1, 1);
    node_set_input(node, 0, x);
    node_set_output(node, 0, y);
    node_insert(node, model->graph, nullptr);
    return model;
}

static bool infer_shape(Context *context, const Operator *op, int opset, Shape input,
                        Shape *output) {
    Model *model = create_single_node_model(context, op->domain, op->op_type, opset, &input);
    Executor *executor = executor_new(model, model->arena, (ExecutorOptions){});
    Array zeros = array_new(model->arena, "x", DTYPE_F32, input);
    Arrays outputs;
    bool succeeded = executor && executor_run(executor, arena_new(model->arena),
                                              (Arrays){.items = &zeros, .count = 1}, &outputs);
    if (succeeded)
        *output = outputs.items[0].shape;
    else
        clear_error(context);
    arena_free(model->arena);
    return succeeded;
}

static bool has_saturating_kernels() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && !__builtin_cpu_supports("avx512vnni") &&
           !__builtin_cpu_supports("avxvnni");
#else
    return false;
#endif
}

const HostQueries host_queries = {.has_saturating_kernels = has_saturating_kernels,
                                  .infer_shape = infer_shape};
