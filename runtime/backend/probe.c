#include "runtime/backend/probe.h"

#include "runtime/backend/custom_operator.h"

#include <stdio.h>

#define PROBE_DOMAIN "qcc.probe"
#define PROBE_OPERATOR "Probe"
#define PROBE_PREFIX PROBE_DOMAIN "#"
#define INDEX_ATTRIBUTE "number"

// In the graph ------------------------------------------------------------------------------------

// The runtime orders nodes by a depth-first search from the last node without consumers. So probes
// appended to a graph in reverse execution order each run immediately after their value's producer.
// At any other position they would run last, and keep every activation live until then.
Nodes probes_insert(Model *model, Values values) {
    model_set_opset(model, PROBE_DOMAIN, 1);
    Nodes probes = {.items = NEW_ARRAY(model->arena, Node *, values.count),
                    .count = values.count,
                    .capacity = values.count};
    for (size_t index = values.count; index-- > 0;) {
        Node *probe = probes.items[index] = node_new(model, PROBE_DOMAIN, PROBE_OPERATOR, 1, 0);
        probe->name = format(model->arena, PROBE_PREFIX "%zu", index);
        PUSH(model->arena, probe->attributes,
             (Attribute){.name = INDEX_ATTRIBUTE,
                         .kind = ATTRIBUTE_INT,
                         .datum = datum_int((int64_t)index)});
        node_set_input(probe, 0, values.items[index]);
        node_insert(probe, values.items[index]->graph, nullptr);
    }
    return probes;
}

bool probe_parse_error_index(const char *error, size_t *index) {
    const char *name = strstr(error, PROBE_PREFIX);
    if (name) *index = strtoul(name + strlen(PROBE_PREFIX), nullptr, 10);
    return name;
}

// In the runtime ----------------------------------------------------------------------------------

typedef struct ProbeOperator {
    OrtCustomOp interface; // must be first: create_kernel casts its address to ProbeOperator
    const Ort *ort;
    Probes probes;
    int thread_count;
    KernelState *state;
} ProbeOperator;

typedef struct ProbeKernel {
    const ProbeOperator *op;
    size_t index;
} ProbeKernel;

typedef struct KernelWorkers {
    Workers interface; // must be first: run_in_parallel casts its address to KernelWorkers
    const ProbeOperator *op;
    const OrtKernelContext *context;
} KernelWorkers;

typedef struct ProbeParallelLoop {
    void (*work)(void *user, size_t index);
    void *user;
    atomic_size_t completed_count;
} ProbeParallelLoop;

// The runtime synchronizes its threads, but is not instrumented for ThreadSanitizer. The atomic
// accesses to completed_count make the happens-before relation visible to it.
static void run_loop_iteration(void *argument, size_t index) {
    ProbeParallelLoop *loop = argument;
    atomic_load(&loop->completed_count);
    loop->work(loop->user, index);
    loop->completed_count++;
}

static void run_in_parallel(const Workers *interface, void (*work)(void *, size_t), size_t count,
                            void *user) {
    const KernelWorkers *workers = (const KernelWorkers *)interface;
    const ProbeOperator *op = workers->op;
    ProbeParallelLoop loop = {.work = work, .user = user};
    atomic_store(&loop.completed_count, 0);
    check_kernel_status(
        op->ort, op->state,
        op->ort->KernelContext_ParallelFor(workers->context, run_loop_iteration, count, 0, &loop));
    if (loop.completed_count != count) op->state->has_failed = true;
}

// Uses malloc instead of an arena, since running out of memory must not longjmp across the
// runtime's stack frames.
static void *create_kernel(const OrtCustomOp *interface, const OrtApi *,
                           const OrtKernelInfo *info) {
    const ProbeOperator *op = (const ProbeOperator *)interface;
    int64_t index;
    OrtStatus *status = op->ort->KernelInfoGetAttribute_int64(info, INDEX_ATTRIBUTE, &index);
    check_kernel_status(op->ort, op->state, status);
    ProbeKernel *kernel = status ? nullptr : malloc(sizeof *kernel);
    if (kernel)
        *kernel = (ProbeKernel){.op = op, .index = (size_t)index};
    else
        op->state->has_failed = true;
    return kernel;
}

static void run_kernel(void *state, OrtKernelContext *context) {
    const ProbeKernel *kernel = state;
    if (!kernel || kernel->op->state->are_probes_disabled) return;
    const ProbeOperator *op = kernel->op;
    const OrtValue *value = nullptr;
    check_kernel_status(op->ort, op->state, op->ort->KernelContext_GetInput(context, 0, &value));

    KernelWorkers workers = {.interface = {.count = op->thread_count, .run = run_in_parallel},
                             .op = op,
                             .context = context};
    Array array = {};
    if (!ort_view_value(op->ort, value, &array))
        op->state->has_failed = true;
    else if (array.data)
        op->probes.callback(op->probes.user, kernel->index, &array, &workers.interface);
}

static const char *get_operator_name(const OrtCustomOp *) {
    return PROBE_OPERATOR;
}

// UNDEFINED accepts any element type.
static ONNXTensorElementDataType get_element_type(const OrtCustomOp *, size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

static size_t get_output_count(const OrtCustomOp *) {
    return 0;
}

bool register_probes(Context *context, Arena *arena, const Ort *ort, OrtSessionOptions *options,
                     const Probes *probes, int thread_count, KernelState *state) {
    ProbeOperator *op = BOX(arena, ProbeOperator, .ort = ort, .probes = *probes,
                            .thread_count = thread_count, .state = state);
    op->interface = (OrtCustomOp){
        .CreateKernel = create_kernel,
        .GetName = get_operator_name,
        .GetInputType = get_element_type,
        .GetOutputType = get_element_type,
        .GetOutputTypeCount = get_output_count,
        .KernelCompute = run_kernel,
        .KernelDestroy = free,
    };
    return register_custom_operator(context, arena, ort, options, PROBE_DOMAIN, &op->interface);
}
