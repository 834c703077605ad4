#include "runtime/passes/mixed_precision/precision_search.h"

#include "runtime/execute/legalize.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/evaluate/evaluator_setup.h"
#include "runtime/passes/mixed_precision/candidates.h"
#include "runtime/passes/task_metric/task_metric.h"

#include <math.h>

static bool read_level_options(SearchState *state) {
    Engine *engine = state->compilation->engine;
    Strings names = get_list_option(engine, OPTION_GUARD_STEPS);
    PUSH(state->arena, names, "in_float");
    EACH (name, names) {
        const Option *option = rules_find_option(engine->rules, name);
        if (!option || option->kind != DATUM_BOOL ||
            state->level_options.count == MAX_PRECISION_LEVELS)
            return fail(state->context,
                        "`guard_steps` must list bool options, for at most %d precision levels; "
                        "'%s' is invalid",
                        MAX_PRECISION_LEVELS, name);
        PUSH(state->arena, state->level_options, option);
    }
    return true;
}

static bool check_candidate_size(SearchState *state, const int *levels, bool *fits) {
    double limit = get_number_option(state->compilation->engine, OPTION_MAX_SIZE, INFINITY),
           percent = 0;
    if (limit < INFINITY) {
        Compilation candidate;
        if (!quantize_candidate(state, levels, &candidate) ||
            !onnx_compute_size_percent(candidate.engine->model, &percent))
            return false;
        arena_free(candidate.engine->model->arena);
    }
    *fits = percent <= limit;
    return true;
}

// If the result exceeds --max-size, the search is repeated with a speed weight of 0.
static bool choose_levels(SearchState *state, double initial_error, int *levels) {
    PrecisionSearch search;
    bool fits;
    return prepare_search(state, decibels_to_error(state->compilation->accuracy.min_sqnr),
                          &search) &&
           precision_search_run(&search, initial_error, levels) &&
           check_candidate_size(state, levels, &fits) &&
           (fits || (compute_level_costs(state, &search, 0) &&
                     precision_search_run(&search, initial_error, levels)));
}

static bool is_every_layer_float(const SearchState *state, const int *levels) {
    for (size_t i = 0; i < state->layers.count; i++)
        if (levels[i] < (int)state->level_options.count) return false;
    return true;
}

// Searches the primary layers, and then every node if none of those can stay quantized.
static bool search_levels(SearchState *state, double initial_error, int *levels) {
    if (state->layers.count && !choose_levels(state, initial_error, levels)) return false;
    if (!is_every_layer_float(state, levels) || state->layers.count == state->quantized_nodes.count)
        return true;
    state->layers = state->quantized_nodes;
    state->passing_levels = nullptr;
    return choose_levels(state, initial_error, levels);
}

static void record_fallbacks(SearchState *state, const int *levels) {
    Nodes nodes = model_collect_nodes(state->prepared, state->arena);
    for (size_t i = 0; i < state->layers.count; i++) {
        const Node *node = nodes.items[state->layers.items[i]];
        size_t slot = 0;
        while (slot + 1 < node->output_count && !node->outputs[slot]) slot++;
        if (levels[i] && node_get_output(node, slot))
            PUSH(state->context->arena, state->compilation->accuracy.fallbacks,
                 (NodeSetting){.node_index = state->layers.items[i],
                               .op = node->op,
                               .output_name = node->outputs[slot]->name,
                               .slot = slot,
                               .option = state->level_options.items[levels[i] - 1]});
    }
}

// An output that depends on a discrete decision is evaluated through a proxy before the decision,
// which does not cover the layers after it.
static void select_post_selection_outputs(SearchState *state) {
    Nodes nodes = model_collect_nodes(state->prepared, state->arena);
    EACH (layer, state->layers)
        if (map_get_by_address(&state->selection.post_selection_values,
                               node_get_output(nodes.items[layer], 0)))
            evaluate_post_selection_floats(&state->selection);
}

static bool initialize_search(SearchState *state) {
    Compilation *compilation = state->compilation;
    OperatorTraits traits = get_operator_traits(compilation->engine);
    if (!read_level_options(state) ||
        !select_outputs(state->prepared, &traits, compilation->job.evaluated_outputs,
                        &state->selection))
        return false;
    compilation->accuracy.output_count = state->prepared->graph->outputs.count;
    expose_inner_values(state->prepared, &state->selection);
    model_finalize(state->prepared);
    compilation->accuracy.unmeasurable = state->selection.unmeasurable;
    compilation->accuracy.prepared_model = legalize_copy(compilation->engine, state->prepared);
    return compilation->accuracy.prepared_model &&
           (compilation->accuracy.evaluator =
                create_evaluator(compilation, &state->selection, state->arena));
}

static bool evaluate_chosen_levels(SearchState *state, const int *levels) {
    Accuracy *accuracy = &state->compilation->accuracy;
    if (state->passing_levels &&
        !memcmp(state->passing_levels, levels, state->layers.count * sizeof *levels)) {
        accuracy->evaluation = state->passing_evaluation;
        return true;
    }
    Compilation candidate;
    if (!quantize_candidate(state, levels, &candidate) ||
        !evaluate_model(state, &candidate, true, &accuracy->evaluation))
        return false;
    arena_free(candidate.engine->model->arena);
    return true;
}

// Fills in `levels`, and the compilation's evaluation of the chosen candidate.
static bool find_accurate_levels(SearchState *state, int **levels) {
    Accuracy *accuracy = &state->compilation->accuracy;
    Compilation candidate;
    if (!quantize_candidate(state, nullptr, &candidate)) return false;
    find_layers(state, candidate.decisions);
    select_post_selection_outputs(state);
    if (!evaluate_model(state, &candidate, true, &accuracy->evaluation) ||
        !check_float_rewrites(state->compilation, state->compilation->accuracy.evaluator,
                              &accuracy->evaluation))
        return false;
    arena_free(candidate.engine->model->arena);

    ErrorEstimate error = accuracy->evaluation.error;
    accuracy->initial_error = error.mean;
    *levels = NEW_ARRAY(state->arena, int, state->quantized_nodes.count);
    if (error.high <= decibels_to_error(accuracy->min_sqnr) || !state->quantized_nodes.count)
        return true;
    return search_levels(state, error.high, *levels) && evaluate_chosen_levels(state, *levels);
}

bool search_precisions(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Accuracy *accuracy = &compilation->accuracy;
    if (!accuracy->samples) return true;
    const TaskMetric *metric = compilation->job.metric;
    if (metric && metric->scores_directory)
        accuracy->min_sqnr = fmax(accuracy->min_sqnr, metric->shared_min_sqnr);
    accuracy->arena = arena_new(engine->context->arena);
    SearchState *state =
        BOX(accuracy->arena, SearchState, .compilation = compilation, .context = engine->context,
            .arena = accuracy->arena, .prepared = engine->model);
    int *levels;
    bool has_changed;
    if (!initialize_search(state) || !find_accurate_levels(state, &levels) ||
        !meet_task_metric(state, levels, &has_changed) ||
        (has_changed && !evaluate_chosen_levels(state, levels)))
        return false;
    record_fallbacks(state, levels);
    accuracy_add_blank_outputs(engine->context->arena, accuracy);
    report_accuracy_warnings(engine->context, accuracy);

    engine->model = model_snapshot(state->prepared);
    apply_levels(state, levels, engine->model);
    return true;
}
