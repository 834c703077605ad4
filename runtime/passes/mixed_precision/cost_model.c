// Estimates what each precision level of each layer costs in size and in run time.
#include "runtime/onnx/onnx.h"
#include "runtime/passes/mixed_precision/candidates.h"

#include <math.h>

// A subset has two samples or more, unless one alone exceeds the work budget.
enum { MIN_SUBSET_SAMPLES = 2 };

// The work of a subset evaluation, in multiplications: about 50 ms.
static constexpr double subset_work_budget = 4e9;
// Processing one element of an activation takes about as long as this many multiplications.
static constexpr double work_per_element = 40;

// The cost of one node at one precision level.
typedef struct Footprint {
    double bytes, work;
    bool is_exact, has_integer_kernel;
    const Rule *rule;
} Footprint;

// `resolved` is nullptr for the input of a float node.
static double get_stored_bytes(const Tensor *constant, const ResolvedQuantSpec *resolved) {
    const QuantSpec *spec = resolved ? resolved->request : nullptr;
    if (spec && spec->kind == SPEC_FLOAT_CAST)
        return (double)constant->count * dtype_get_bit_width(spec->float_type) / 8;
    return (double)tensor_get_byte_size(resolved && resolved->quantized ? resolved->quantized
                                                                        : constant);
}

static Footprint compute_footprint(const Decision *decision, const Node *node) {
    bool is_quantized = decision->status == QUANT_STATUS_QUANTIZED;
    Footprint footprint = {.is_exact = !is_quantized,
                           .rule = is_quantized ? decision->rule : nullptr};
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        const ResolvedQuantSpec *resolved = is_quantized ? &decision->inputs[slot] : nullptr;
        if (input && input->constant)
            footprint.bytes += get_stored_bytes(input->constant, resolved);
        if (input && !input->constant && resolved && resolved->request)
            footprint.has_integer_kernel = true;
    }
    return footprint;
}

// In multiplications. Each output element takes one per weight of its channel.
static double estimate_work(const Decision *decision, const Node *node) {
    const Value *output = node_get_output(node, 0);
    double element_count = output && output->statistics
                               ? statistics_get_mean_element_count(output->statistics)
                               : 0,
           work = 0;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const ResolvedQuantSpec *resolved = &decision->inputs[slot];
        if (!resolved->quantized || resolved->request->kind != SPEC_WEIGHT) continue;
        const Tensor *weight = resolved->request->value->constant;
        int axis = resolved->request->grouping.axis;
        double channel_count = weight->rank ? (double)weight->dims[axis == NO_AXIS ? 0 : axis] : 1;
        work += (double)weight->count * (element_count ? element_count / channel_count : 1);
    }
    return work + element_count * work_per_element;
}

static bool converts_floats(const Decision *decision) {
    for (size_t slot = 0; slot < decision->node->input_count; slot++) {
        const QuantSpec *spec = decision->inputs[slot].request;
        if (spec && spec->kind == SPEC_FLOAT_CAST) return true;
    }
    return false;
}

// An integer operator without a weight usually falls back with its neighbours, unless it is forced.
// Any f16 node can overflow by itself.
static bool is_primary_layer(const SearchState *state, const Decision *decision) {
    return !decision->is_propagated || decision->benefit > 1 ||
           state->compilation->solve_options.force || decision_quantizes_weight(decision) ||
           converts_floats(decision);
}

void find_layers(SearchState *state, Decisions decisions) {
    state->quantizes_activations = NEW_ARRAY(state->arena, bool, decisions.count);
    for (size_t i = 0; i < decisions.count; i++) {
        const Decision *decision = &decisions.items[i];
        if (decision->status != QUANT_STATUS_QUANTIZED || op_is_internal(decision->node->op))
            continue;
        state->quantizes_activations[i] = !decision->reason;
        PUSH(state->arena, state->quantized_nodes, i);
        if (is_primary_layer(state, decision)) PUSH(state->arena, state->layers, i);
    }
}

bool compute_level_costs(SearchState *state, PrecisionSearch *search, double speed_weight) {
    Nodes nodes = model_collect_nodes(state->prepared, state->arena);
    size_t count = state->layers.count;
    Footprint *previous = NEW_ARRAY(state->arena, Footprint, count);
    double *work = NEW_ARRAY(state->arena, double, count), total_work = 1,
           total_bytes = 1 + (double)onnx_get_source_size(state->prepared);
    int *levels = NEW_ARRAY(state->arena, int, count);
    for (int level = 0; level <= search->level_count; level++) {
        for (size_t i = 0; i < count; i++) levels[i] = level;
        Compilation candidate;
        if (!quantize_candidate(state, levels, &candidate)) return false;
        for (size_t i = 0; i < count && level == 0; i++)
            total_work += work[i] =
                estimate_work(&candidate.decisions.items[state->layers.items[i]],
                              nodes.items[state->layers.items[i]]);
        for (size_t i = 0; i < count; i++) {
            LayerLevels *layer = &search->layer_levels[i];
            Footprint current =
                compute_footprint(&candidate.decisions.items[state->layers.items[i]],
                                  nodes.items[state->layers.items[i]]);
            layer->cost[level] =
                current.bytes / total_bytes +
                (current.has_integer_kernel ? 0 : speed_weight * work[i] / total_work);
            if (level == search->level_count) continue;
            layer->is_exact[level] = current.is_exact;
            layer->is_duplicate[level] =
                level && current.rule == previous[i].rule && current.bytes == previous[i].bytes;
            previous[i] = current;
        }
        arena_free(candidate.engine->model->arena);
    }
    double affordable_count = total_work > subset_work_budget
                                  ? 1
                                  : fmax(subset_work_budget / total_work, MIN_SUBSET_SAMPLES);
    state->subset_size = (size_t)fmin(
        affordable_count, (double)samples_get_count(state->compilation->accuracy.samples));
    return true;
}
