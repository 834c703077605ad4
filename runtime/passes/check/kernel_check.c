#include "runtime/passes/check/kernel_check.h"

#include "runtime/engine/rewrite.h"
#include "runtime/execute/optimized_graph.h"

#include <errno.h>

// The runtime gets nodes that are named by this prefix and their index. The name of a fused node
// contains the name of the product that it replaces.
#define NODE_NAME_PREFIX "qcc_node_"

static constexpr char FINDING_TEXT[] =
    "runs in float: ONNX Runtime uses no integer kernel, and dequantizes the operands on every "
    "inference";

typedef struct OperatorSets {
    Strings products, dequantizing, passing, barriers;
} OperatorSets;

static bool has_operator_in(const Node *node, Strings operators) {
    EACH (op, operators)
        if (node && string_equal(node->op, op)) return true;
    return false;
}

// Returns the quantized tensor of which `value` is a dequantized copy, or nullptr.
static const Value *find_quantized_source(const OperatorSets *sets, const Value *value,
                                          bool crosses_barriers) {
    while (value) {
        const Node *node = value->producer;
        if (has_operator_in(node, sets->dequantizing)) return node_get_input(node, 0);
        bool is_barrier = has_operator_in(node, sets->barriers) && node->input_count == 1;
        if (!has_operator_in(node, sets->passing) && !(is_barrier && crosses_barriers)) break;
        value = node_get_input(node, 0);
    }
    return nullptr;
}

// A float layer may follow a quantized one, so one dequantized activation is not a finding. Nor is
// a product of activations that a barrier keeps in float.
static bool is_dequantizing_product(const OperatorSets *sets, const Node *node) {
    if (!has_operator_in(node, sets->products)) return false;
    bool are_both_quantized = true;
    for (size_t slot = 0; slot < 2; slot++) {
        const Value *operand = node_get_input(node, slot);
        const Value *source = find_quantized_source(sets, operand, true);
        if (source && source->constant) return true;
        are_both_quantized &= find_quantized_source(sets, operand, false) != nullptr;
    }
    return are_both_quantized;
}

// Returns a finalized copy of the model with indexed node names. The `measure` rules are not
// applied, since they change the fusions. nullptr after `fail`.
static Model *create_indexed_copy(const Engine *engine, Arena *arena) {
    Engine *copy = engine_fork(engine, engine->model);
    Nodes nodes = model_collect_nodes(copy->model, arena);
    for (size_t i = 0; i < nodes.count; i++) {
        nodes.items[i]->name = format(copy->model->arena, NODE_NAME_PREFIX "%zu_", i);
        nodes.items[i]->name_is_hint = false;
    }
    if (!decompose_operators(copy)) return nullptr;
    model_finalize(copy->model);
    return copy->model;
}

// Returns the index in the name of an optimized node, or SIZE_MAX if it has none.
static size_t parse_node_index(const Node *node) {
    const char *prefix = strstr(node->name, NODE_NAME_PREFIX);
    return prefix ? strtoul(prefix + strlen(NODE_NAME_PREFIX), nullptr, 10) : SIZE_MAX;
}

typedef struct FindingCollector {
    const OperatorSets *sets;
    Nodes nodes;         // of the checked model
    bool *runs_in_float; // for each of `nodes`
    Arena *arena;        // of the findings
    Findings findings;   // about the optimized nodes that have no index
} FindingCollector;

static void inspect_optimized_graph(void *user, const Model *optimized) {
    FindingCollector *collector = user;
    Arena *arena = collector->arena;
    Nodes optimized_nodes = model_collect_nodes(optimized, optimized->arena);
    EACH (node, optimized_nodes) {
        if (!is_dequantizing_product(collector->sets, node)) continue;
        size_t index = parse_node_index(node);
        if (index < collector->nodes.count) {
            collector->runs_in_float[index] = true;
            continue;
        }
        const char *text = format(arena, "%s of the optimized graph: %s",
                                  format_node_label(arena, node), FINDING_TEXT);
        PUSH(arena, collector->findings, BOX(arena, Finding, .text = text));
    }
}

static Findings collect_findings(FindingCollector *collector) {
    Arena *arena = collector->arena;
    Finding *finding = BOX(arena, Finding, .text = FINDING_TEXT);
    for (size_t i = 0; i < collector->nodes.count; i++)
        if (collector->runs_in_float[i]) PUSH(arena, finding->nodes, collector->nodes.items[i]);
    if (finding->nodes.count) PUSH(arena, collector->findings, finding);
    return collector->findings;
}

static bool is_memory_error(const char *message) {
    return strstr(message, "out of memory") || strstr(message, strerror(ENOMEM));
}

// A failure to get the optimized graph skips the check, unless the process is out of memory.
static bool check_optimized_graph(Engine *engine, const OperatorSets *sets, Nodes nodes,
                                  Arena *scratch, KernelCheck *check) {
    Context *context = engine->context;
    bool fuses_signed_activations = get_bool_option(engine, OPTION_FUSES_SIGNED_ACTIVATIONS);
    Model *copy = create_indexed_copy(engine, scratch);
    if (!copy || context->status != STATUS_OK) return false;
    FindingCollector collector = {.sets = sets,
                                  .nodes = nodes,
                                  .runs_in_float = NEW_ARRAY(scratch, bool, nodes.count),
                                  .arena = context->arena};
    OptimizedGraphVisitor visitor = {.visit = inspect_optimized_graph, .user = &collector};
    if (visit_optimized_graphs(copy, get_segmentation(engine), fuses_signed_activations, visitor)) {
        check->findings = collect_findings(&collector);
    } else if (!is_memory_error(context->error)) {
        check->skip_reason =
            format(context->arena, "the check for integer kernels was skipped: %s", context->error);
        clear_error(context);
    }
    arena_free(copy->arena);
    return context->status == STATUS_OK;
}

bool check_kernels(Engine *engine, KernelCheck *check) {
    *check = (KernelCheck){};
    Context *context = engine->context;
    if (!get_bool_option(engine, OPTION_CHECK_KERNELS)) return context->status == STATUS_OK;
    OperatorSets sets = {.products = get_list_option(engine, OPTION_FLOAT_PRODUCT_OPERATORS),
                         .dequantizing = get_list_option(engine, OPTION_DEQUANTIZING_OPERATORS),
                         .passing = get_list_option(engine, OPTION_PASSING_OPERATORS),
                         .barriers = get_list_option(engine, OPTION_BARRIER_OPERATORS)};
    Arena *scratch = arena_new(context->arena);
    Nodes nodes = model_collect_nodes(engine->model, scratch);
    bool has_dequantizing_node = false;
    EACH (node, nodes) has_dequantizing_node |= has_operator_in(node, sets.dequantizing);
    bool succeeded =
        !has_dequantizing_node || check_optimized_graph(engine, &sets, nodes, scratch, check);
    arena_free(scratch);
    return succeeded && context->status == STATUS_OK;
}
