// The rules define the formats. The size and the rounding error of a weight in each format come
// from quantizing the model with it, which is lazy and so reads only the elements that are sampled.
// The errors of the weights are taken to add up, each in proportion to its sensitivity.
#include "runtime/passes/mixed_precision/size_budget.h"

#include "runtime/dataset/sampling.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/mixed_precision/budget_allocation.h"
#include "runtime/passes/mixed_precision/weight_sensitivity.h"
#include "runtime/passes/quantize/quantize_model.h"

#include <inttypes.h>
#include <math.h>

// About the part of a layer's error that remains after rounding with samples.
static constexpr double refined_error_ratio = 0.6;

typedef struct BudgetState {
    Compilation *compilation;
    Context *context;
    Arena *arena;
    Nodes nodes; // of the prepared model
    const Option *format_option;
    Strings formats; // the first is the reference format
    BudgetWeights weights;
    FormatCost *costs; // see allocate_formats
    size_t *choices;
} BudgetState;

// Formats -----------------------------------------------------------------------------------------

// Returns the value of the option `weight_format` that equals `name`, or nullptr.
static const char *find_format(const BudgetState *state, const char *name) {
    EACH (choice, state->format_option->choices)
        if (*name && string_equal(choice->literal.string, name)) return choice->literal.string;
    return nullptr;
}

static bool validate_formats(const BudgetState *state) {
    if (!state->format_option || !state->formats.count)
        return fail(
            state->context,
            "--size-budget needs the options `weight_format` and `budget_formats` in the rules");
    EACH (name, state->formats)
        if (!find_format(state, name))
            return fail_usage(state->context,
                              "`budget_formats` has '%s', which is not a value of `weight_format`, "
                              "such as 4/32",
                              string_escape(state->arena, name));
    return true;
}

// Candidates --------------------------------------------------------------------------------------

static void set_node_format(const BudgetState *state, Model *model, Node *node,
                            size_t format_index) {
    node->settings =
        BOX(model->arena, Setting, .option = state->format_option,
            .value = datum_string(state->formats.items[format_index]), .next = node->settings);
}

static void apply_choices(const BudgetState *state, Model *model) {
    Nodes nodes = model_collect_nodes(model, model->arena);
    for (size_t i = 0; i < state->weights.count; i++)
        EACH (use, state->weights.items[i]->uses)
            set_node_format(state, model, nodes.items[use.node_index], state->choices[i]);
}

static Compilation fork_without_rounder(const BudgetState *state) {
    Compilation candidate = fork_candidate(state->compilation, state->compilation->engine->model);
    candidate.solve_options.rounder = nullptr;
    return candidate;
}

static bool quantize_in_format(const BudgetState *state, size_t format_index,
                               Compilation *candidate) {
    *candidate = fork_without_rounder(state);
    Model *model = candidate->engine->model;
    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) set_node_format(state, model, node, format_index);
    return quantize_model(candidate);
}

static bool quantize_in_chosen_formats(const BudgetState *state, Compilation *candidate) {
    *candidate = fork_without_rounder(state);
    apply_choices(state, candidate->engine->model);
    return quantize_model(candidate);
}

static bool compute_chosen_size(const BudgetState *state, uint64_t *size) {
    Compilation candidate;
    bool succeeded =
        quantize_in_chosen_formats(state, &candidate) &&
        onnx_compute_max_size(candidate.engine->model, candidate.job.has_external_data, size);
    arena_free(candidate.engine->model->arena);
    return succeeded;
}

// Weights -----------------------------------------------------------------------------------------

// Returns nullptr if the candidate does not quantize that input as a weight.
static const ResolvedQuantSpec *find_weight_spec(const Compilation *candidate, size_t node_index,
                                                 size_t slot) {
    const Decision *decision = &candidate->decisions.items[node_index];
    const ResolvedQuantSpec *resolved =
        decision->status == QUANT_STATUS_QUANTIZED ? &decision->inputs[slot] : nullptr;
    return resolved && resolved->quantized && resolved->request->kind == SPEC_WEIGHT ? resolved
                                                                                     : nullptr;
}

static const Tensor *dequantize_weight(Context *context, const ResolvedQuantSpec *resolved) {
    return quant_dequantize_tensor(context, resolved->quantized, resolved->parameters,
                                   resolved->request->grouping);
}

// Those that `reference` quantizes in blocks.
static BudgetWeights find_weights(const BudgetState *state, const Compilation *reference) {
    Arena *arena = state->arena;
    BudgetWeights weights = {};
    Map by_source = {};
    for (size_t i = 0; i < state->nodes.count; i++) {
        for (size_t slot = 0; slot < state->nodes.items[i]->input_count; slot++) {
            const ResolvedQuantSpec *resolved = find_weight_spec(reference, i, slot);
            if (!resolved || !resolved->request->grouping.block) continue;
            const Tensor *source =
                tensor_strip_transpose(node_get_input(state->nodes.items[i], slot)->constant);
            BudgetWeight *weight = map_get_by_address(&by_source, source);
            if (!weight) {
                weight = BOX(arena, BudgetWeight,
                             .is_refined = state->compilation->solve_options.rounder);
                map_put_by_address(arena, &by_source, source, weight);
                PUSH(arena, weights, weight);
            }
            weight->is_refined &= resolved->request->im2col != nullptr;
            PUSH(arena, weight->uses,
                 (WeightUse){.node_index = i,
                             .slot = slot,
                             .rounded = dequantize_weight(state->context, resolved)});
        }
    }
    return weights;
}

// Returns the mean squared rounding error of some output channels from the middle of the weight.
static double sample_rounding_error(Context *context, const Tensor *weight,
                                    const ResolvedQuantSpec *resolved) {
    enum { CHANNEL_COUNT = 32 };
    int axis = resolved->request->grouping.block ? resolved->request->grouping.axis == 0
                                                 : resolved->request->grouping.axis;
    const Tensor *error =
        tensor_apply_binary(context, BINARY_SUBTRACT, dequantize_weight(context, resolved),
                            tensor_cast(context, weight, DTYPE_F32));
    if (axis != NO_AXIS && axis < weight->rank && weight->dims[axis] > CHANNEL_COUNT)
        error = tensor_slice(context, error, axis, (weight->dims[axis] - CHANNEL_COUNT) / 2,
                             CHANNEL_COUNT, 1);
    return tensor_read_first(context,
                             tensor_reduce(context, REDUCE_SQUARE_SUM, error, WHOLE_TENSOR)) /
           (double)error->count;
}

// The error is not yet multiplied by the sensitivity.
static FormatCost compute_format_cost(const BudgetState *state, const Compilation *candidate,
                                      const BudgetWeight *weight) {
    FormatCost cost = {};
    Map stored = {};
    EACH (use, weight->uses) {
        const ResolvedQuantSpec *resolved = find_weight_spec(candidate, use.node_index, use.slot);
        const Tensor *original =
                         node_get_input(state->nodes.items[use.node_index], use.slot)->constant,
                     *tensor = tensor_strip_transpose(resolved ? resolved->quantized : original);
        if (map_get_by_address(&stored, tensor)) continue;
        map_put_by_address(state->arena, &stored, tensor, (void *)tensor);
        cost.bytes += (double)(resolved ? get_resolved_byte_size(state->context, resolved)
                                        : tensor_get_byte_size(original));
        if (resolved)
            cost.error =
                fmax(cost.error, sample_rounding_error(state->context, original, resolved));
    }
    return cost;
}

static bool compute_format_costs(BudgetState *state) {
    size_t format_count = state->formats.count;
    for (size_t format_index = 0; format_index < format_count; format_index++) {
        Compilation candidate;
        if (!quantize_in_format(state, format_index, &candidate)) return false;
        if (format_index == 0) {
            state->weights = find_weights(state, &candidate);
            state->costs = NEW_ARRAY(state->arena, FormatCost, state->weights.count * format_count);
        }
        for (size_t i = 0; i < state->weights.count; i++)
            state->costs[i * format_count + format_index] =
                compute_format_cost(state, &candidate, state->weights.items[i]);
        arena_free(candidate.engine->model->arena);
    }
    return true;
}

// Choosing ----------------------------------------------------------------------------------------

// In a language model, each token is an observation. Returns nullptr if there are no samples.
static Samples *select_sensitivity_samples(const BudgetState *state) {
    enum { SAMPLE_COUNT = 4 };
    const Job *job = &state->compilation->job;
    Samples *samples = job->calibration ? job->calibration : state->compilation->accuracy.samples;
    return samples ? select_spread_samples(state->arena, samples,
                                           job->configuration.has_text ? 1 : SAMPLE_COUNT)
                   : nullptr;
}

// Converts the rounding errors to output errors.
static bool apply_sensitivities(BudgetState *state) {
    Samples *samples = select_sensitivity_samples(state);
    if (!find_weight_sensitivities(state->compilation, samples, state->weights, state->arena))
        return false;
    if (!samples)
        add_note(state->context,
                 "the formats for --size-budget are estimated; pass --calib to measure them");
    for (size_t i = 0; i < state->weights.count; i++) {
        const BudgetWeight *weight = state->weights.items[i];
        FormatCost *costs = &state->costs[i * state->formats.count];
        double factor = costs[0].error > 0
                            ? fmax(weight->sensitivity, 1e-12) *
                                  (weight->is_refined ? refined_error_ratio : 1) / costs[0].error
                            : 1;
        for (size_t j = 0; j < state->formats.count; j++) costs[j].error *= factor;
    }
    return true;
}

// Allocates `weight_bytes`, and stores the size of the whole model in `size`.
static bool allocate_and_measure(const BudgetState *state, double *weight_bytes, uint64_t *size) {
    *weight_bytes = allocate_formats(state->costs, state->weights.count, state->formats.count,
                                     *weight_bytes, state->choices);
    return compute_chosen_size(state, size);
}

// The rest of the file depends slightly on the formats, so an excess is subtracted until it fits.
static bool choose_formats(BudgetState *state, double budget) {
    state->choices = NEW_ARRAY(state->arena, size_t, state->weights.count);
    double weight_bytes = 0;
    uint64_t size;
    if (!allocate_and_measure(state, &weight_bytes, &size)) return false;
    if ((double)size > budget)
        return fail_limit(state->context,
                          "--size-budget is %.4g MB, but the smallest result has %.4g MB",
                          budget / 1e6, (double)size / 1e6);
    if (!apply_sensitivities(state)) return false;
    do {
        weight_bytes += budget - (double)size;
        if (!allocate_and_measure(state, &weight_bytes, &size)) return false;
    } while ((double)size > budget);
    return true;
}

// This differs from the chosen format if a `tune` rule or --block-size overrides that. Returns
// nullptr if the weight is not quantized in blocks.
static const char *find_effective_format(const BudgetState *state, const Compilation *candidate,
                                         WeightUse use) {
    const ResolvedQuantSpec *resolved = find_weight_spec(candidate, use.node_index, use.slot);
    return resolved ? find_format(state, format(state->arena, "%d/%" PRId64,
                                                dtype_get_bit_width(resolved->quantized->type),
                                                resolved->request->grouping.block))
                    : nullptr;
}

static bool record_formats(const BudgetState *state) {
    Compilation candidate;
    if (!quantize_in_chosen_formats(state, &candidate)) return false;
    for (size_t i = 0; i < state->weights.count; i++) {
        const char *chosen = find_format(state, state->formats.items[state->choices[i]]);
        EACH (use, state->weights.items[i]->uses) {
            const Node *node = state->nodes.items[use.node_index];
            const char *effective = find_effective_format(state, &candidate, use);
            if (node_get_output(node, 0))
                PUSH(state->context->arena, state->compilation->weight_formats,
                     (NodeSetting){.node_index = use.node_index,
                                   .op = node->op,
                                   .output_name = node->outputs[0]->name,
                                   .option = state->format_option,
                                   .choice = effective ? effective : chosen});
        }
    }
    arena_free(candidate.engine->model->arena);
    return true;
}

bool fit_size_budget(Compilation *compilation) {
    Engine *engine = compilation->engine;
    double budget = get_number_option(engine, OPTION_SIZE_BUDGET, INFINITY);
    if (budget == INFINITY) return true;
    BudgetState state = {.compilation = compilation,
                         .context = engine->context,
                         .arena = arena_new(engine->context->arena),
                         .format_option = engine->rules->known_options[OPTION_WEIGHT_FORMAT],
                         .formats = get_list_option(engine, OPTION_BUDGET_FORMATS)};
    if (!validate_formats(&state)) return false;
    state.nodes = model_collect_nodes(engine->model, state.arena);
    if (!compute_format_costs(&state) || !choose_formats(&state, budget) || !record_formats(&state))
        return false;
    apply_choices(&state, engine->model);
    arena_free(state.arena);
    return true;
}
