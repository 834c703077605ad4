#include "runtime/execute/partition.h"

#include "runtime/execute/static_size.h"
#include "runtime/tensor/array.h"

// Integer kernels ---------------------------------------------------------------------------------

// The most nodes that the runtime fuses between a DequantizeLinear and a QuantizeLinear, besides
// the product.
enum { MAX_FUSION_DISTANCE = 3 };

static bool is_only_quantized(const Value *value) {
    EACH_USE (use, value)
        if (!node_has_op_type(use->node, "QuantizeLinear")) return false;
    return value->use_count;
}

static bool precedes_quantization(const Value *value) {
    for (int distance = 0; value && distance <= MAX_FUSION_DISTANCE; distance++) {
        if (is_only_quantized(value)) return true;
        const Node *user = value->use_count == 1 ? value->uses->node : nullptr;
        value = user ? node_get_output(user, 0) : nullptr;
    }
    return false;
}

// Returns the only input of `node` that is not a constant, or nullptr.
static const Value *find_single_activation(const Node *node) {
    const Value *activation = nullptr;
    for (size_t slot = 0; node && slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (!input || input->constant) continue;
        if (activation) return nullptr;
        activation = input;
    }
    return activation;
}

static bool follows_dequantization(const Value *value) {
    for (int distance = 0; value && distance <= MAX_FUSION_DISTANCE; distance++) {
        if (node_has_op_type(value->producer, "DequantizeLinear")) return true;
        value = find_single_activation(value->producer);
    }
    return false;
}

// On x86, the runtime converts an s8 Q/DQ pair to u8 only if it sees both nodes.
static bool is_inside_integer_kernel(const Value *value) {
    if (dtype_is_float(value->type.element) && !node_has_op_type(value->producer, "QuantizeLinear"))
        return precedes_quantization(value) || follows_dequantization(value);
    return value->type.element == DTYPE_S8 && node_has_op_type(value->producer, "QuantizeLinear");
}

// Liveness ----------------------------------------------------------------------------------------

// Of one node of the main graph, and of the cut before it.
typedef struct NodeSummary {
    double weight_bytes;
    // Its outputs depend only on constants, like a dequantized weight. Each segment that uses them
    // computes them again, since a checkpoint would store a copy for every sample.
    bool is_recomputed;
    size_t index;
    ptrdiff_t live_count, uncuttable_count;
} NodeSummary;

typedef struct Liveness {
    NodeSummary *summaries; // by node index
    Map last_users;         // from a computed value to the summary of its last consumer
    Values values;          // those of the main graph that a later node uses
} Liveness;

size_t partition_get_index(const Partition *partition, const Value *value) {
    const Node *node = value->producer ? value->producer : value->graph->owner;
    const NodeSummary *summary = node ? map_get_by_address(&partition->indices, node) : nullptr;
    return summary ? summary->index : 0;
}

size_t partition_get_first_use(const Partition *partition, const Value *value) {
    size_t first = partition->nodes.count;
    EACH_USE (use, value) {
        const NodeSummary *user =
            use->node ? map_get_by_address(&partition->indices, use->node) : nullptr;
        if (user && user->index < first) first = user->index;
    }
    return first;
}

static void record_use(const Partition *partition, Liveness *liveness, Arena *arena,
                       NodeSummary *user, Value *value) {
    if (value && value->constant)
        user->weight_bytes += (double)tensor_get_byte_size(value->constant);
    if (!value || value->constant || !value->producer || value->graph != partition->model->graph)
        return;
    const NodeSummary *producer = map_get_by_address(&partition->indices, value->producer);
    if (producer->is_recomputed) {
        user->weight_bytes += producer->weight_bytes;
        return;
    }
    if (!map_get_by_address(&liveness->last_users, value)) PUSH(arena, liveness->values, value);
    map_put_by_address(arena, &liveness->last_users, value, user);
}

static bool can_recompute(const Partition *partition, const Node *node,
                          Strings stochastic_operators) {
    EACH (op, stochastic_operators)
        if (node_has_op_type(node, op)) return false;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (!input || input->constant) continue;
        const NodeSummary *producer =
            input->producer ? map_get_by_address(&partition->indices, input->producer) : nullptr;
        if (!producer || !producer->is_recomputed) return false;
    }
    return !node_has_subgraph(node);
}

static size_t get_last_use(const Liveness *liveness, const Value *value) {
    return ((const NodeSummary *)map_get_by_address(&liveness->last_users, value))->index;
}

// Each live range adds 1 at its start and subtracts it after its end, so prefix sums give the
// counts.
static void count_live_values(const Partition *partition, Liveness *liveness,
                              bool keeps_integer_kernels) {
    NodeSummary *summaries = liveness->summaries;
    EACH (value, liveness->values) {
        NodeSummary *start = &summaries[partition_get_index(partition, value) + 1],
                    *end = &summaries[get_last_use(liveness, value) + 1];
        bool is_uncuttable = !array_type_is_numeric(value->type.element) ||
                             (keeps_integer_kernels && is_inside_integer_kernel(value));
        start->live_count++;
        end->live_count--;
        start->uncuttable_count += is_uncuttable;
        end->uncuttable_count -= is_uncuttable;
    }
    for (size_t i = 1; i < partition->nodes.count; i++) {
        summaries[i].live_count += summaries[i - 1].live_count;
        summaries[i].uncuttable_count += summaries[i - 1].uncuttable_count;
    }
}

static Liveness analyze_liveness(Partition *partition, Arena *arena, Strings stochastic_operators) {
    Nodes nodes = model_collect_nodes(partition->model, arena);
    Liveness liveness = {.summaries = NEW_ARRAY(arena, NodeSummary, nodes.count + 1)};
    EACH (node, nodes) {
        bool is_in_main_graph = node->graph == partition->model->graph;
        if (is_in_main_graph) PUSH(arena, partition->nodes, node);
        NodeSummary *summary = &liveness.summaries[partition->nodes.count - 1];
        summary->index = partition->nodes.count - 1;
        if (is_in_main_graph)
            summary->is_recomputed = can_recompute(partition, node, stochastic_operators);
        map_put_by_address(arena, &partition->indices, node, summary);
        for (size_t slot = 0; slot < node->input_count; slot++)
            record_use(partition, &liveness, arena, summary, node_get_input(node, slot));
        EACH_SUBGRAPH (body, node)
            EACH (output, body->outputs)
                record_use(partition, &liveness, arena, summary, output->value);
    }
    return liveness;
}

// Cutting -----------------------------------------------------------------------------------------

bool partition_can_cut(const Partition *partition, size_t index) {
    return index < partition->nodes.count &&
           !partition->liveness->summaries[index].uncuttable_count;
}

size_t partition_find_cut(const Partition *partition, size_t first, size_t limit) {
    const NodeSummary *summaries = partition->liveness->summaries;
    size_t best = limit;
    double bytes = 0, budget = partition->weight_budget;
    for (size_t index = first; index < limit; index++) {
        const NodeSummary *node = &summaries[index];
        if (index > first && bytes >= budget / 2 && partition_can_cut(partition, index) &&
            (best == limit || node->live_count <= summaries[best].live_count))
            best = index;
        bytes += node->weight_bytes;
        if (bytes > budget && best < limit) return best;
    }
    return limit;
}

Values partition_get_live_values(const Partition *partition, size_t index, Arena *arena) {
    Values values = {};
    EACH (value, partition->liveness->values)
        if (partition_get_index(partition, value) < index &&
            get_last_use(partition->liveness, value) >= index)
            PUSH(arena, values, value);
    return values;
}

Partition partition_model(const Model *model, Arena *arena, Segmentation segmentation,
                          bool keeps_integer_kernels) {
    Partition partition = {.model = model, .weight_budget = segmentation.weight_budget};
    Liveness liveness = analyze_liveness(&partition, arena, segmentation.stochastic_operators);
    count_live_values(&partition, &liveness, keeps_integer_kernels);
    partition.liveness = arena_copy(arena, &liveness, sizeof liveness);
    return partition;
}

// Segments ----------------------------------------------------------------------------------------

bool segment_is_whole_model(const Partition *partition, Segment segment) {
    return segment.first == 0 && segment.end == partition->nodes.count;
}

bool segment_contains(const Partition *partition, Segment segment, const Value *value) {
    size_t index = partition_get_index(partition, value);
    return segment_is_whole_model(partition, segment) ||
           (index >= segment.first && index < segment.end);
}

static bool is_model_output(const Partition *partition, const Value *value) {
    EACH (output, partition->model->graph->outputs)
        if (output->value == value) return true;
    return false;
}

Values segment_get_outputs(const Partition *partition, Segment segment, bool includes_model_outputs,
                           Arena *arena) {
    Values outputs = partition_get_live_values(partition, segment.end, arena);
    RETAIN(value, outputs,
           segment_contains(partition, segment, value) &&
               !(includes_model_outputs && is_model_output(partition, value)));
    EACH (output, partition->model->graph->outputs)
        if (includes_model_outputs && segment_contains(partition, segment, output->value))
            PUSH(arena, outputs, output->value);
    return outputs;
}

// Extracting --------------------------------------------------------------------------------------

static Map map_values_to_copies(const Model *model, const Model *copy, Arena *arena) {
    Values values = model_collect_values(model, arena), copies = model_collect_values(copy, arena);
    Map map = {};
    for (size_t i = 0; i < values.count; i++)
        map_put_by_address(arena, &map, values.items[i], copies.items[i]);
    // An output may be an initializer.
    for (size_t i = 0; i < model->graph->outputs.count; i++)
        map_put_by_address(arena, &map, model->graph->outputs.items[i]->value,
                           copy->graph->outputs.items[i]->value);
    return map;
}

static void clear_outputs(Graph *graph) {
    EACH (output, graph->outputs) use_set(output, nullptr);
    graph->outputs.count = 0;
}

static void add_node_outputs(Model *model, const Node *node) {
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) graph_add_output(model, model->graph, node->outputs[slot]);
}

// The segment's values are graph outputs meanwhile, so that none of its nodes is removed as dead.
// Unless `keeps_recomputed_nodes`, those stay only if they are used.
static void remove_other_nodes(const Partition *partition, Model *model, Segment segment,
                               Values retained_values, bool keeps_recomputed_nodes) {
    Graph *graph = model->graph;
    clear_outputs(graph);
    EACH (value, retained_values)
        if (value->graph == graph) graph_add_output(model, graph, value);
    Nodes others = {};
    size_t index = 0;
    EACH_NODE (node, graph) {
        if (index >= segment.first && index < segment.end &&
            (keeps_recomputed_nodes || !partition->liveness->summaries[index].is_recomputed))
            add_node_outputs(model, node);
        else
            PUSH(model->arena, others, node);
        index++;
    }
    // A Constant node or a recomputed node before the segment stays if it is used.
    for (size_t i = others.count; i-- > 0;)
        if (others.items[i]->graph && !node_has_uses(others.items[i]))
            node_remove(model, others.items[i]);
    RETAIN(input, graph->inputs, input->use_count);
    clear_outputs(graph);
}

// The input keeps its static sizes, on which the runtime's fusions depend.
static void turn_into_segment_input(Model *model, Value *value) {
    int64_t *dims = NEW_ARRAY(model->arena, int64_t, MAX_RANK);
    for (int axis = 0; axis < value->type.rank; axis++) dims[axis] = get_static_size(value, axis);
    value_turn_into_input(model, value);
    value->dims = dims;
}

Model *extract_segment(const Partition *partition, Segment segment, Values outputs, Values values) {
    Model *model = model_snapshot(partition->model);
    Map copies = map_values_to_copies(partition->model, model, model->arena);
    EACH_REF (value, values) *value = map_get_by_address(&copies, *value);
    if (segment_is_whole_model(partition, segment)) return model;

    Values live_values = partition_get_live_values(partition, segment.first, model->arena),
           retained_values = {};
    EACH (value, live_values) turn_into_segment_input(model, map_get_by_address(&copies, value));
    EACH (value, values) PUSH(model->arena, retained_values, value);
    EACH (value, outputs) PUSH(model->arena, retained_values, map_get_by_address(&copies, value));
    remove_other_nodes(partition, model, segment, retained_values, !outputs.count);
    EACH (output, outputs)
        graph_add_output(model, model->graph, map_get_by_address(&copies, output));
    if (!outputs.count) add_node_outputs(model, model->graph->last);
    return model;
}
