#include "runtime/passes/mixed_precision/candidates.h"

#include "runtime/execute/legalize.h"
#include "runtime/passes/quantize/quantize_model.h"

// An upper bound of this many times the mean error comes from a few samples, which an arbitrary
// subset would miss.
static constexpr double outlier_factor = 4;

void apply_levels(const SearchState *state, const int *levels, Model *model) {
    Nodes nodes = model_collect_nodes(model, model->arena);
    for (size_t i = 0; levels && i < state->layers.count; i++) {
        Node *node = nodes.items[state->layers.items[i]];
        if (levels[i])
            node->settings =
                BOX(model->arena, Setting, .option = state->level_options.items[levels[i] - 1],
                    .value = datum_bool(true), .next = node->settings);
    }
}

static void create_candidate(const SearchState *state, const int *levels, Compilation *candidate) {
    *candidate = fork_candidate(state->compilation, state->prepared);
    apply_levels(state, levels, candidate->engine->model);
}

bool quantize_candidate(const SearchState *state, const int *levels, Compilation *candidate) {
    create_candidate(state, levels, candidate);
    return quantize_model(candidate);
}

// A layer may be profitable only among quantized neighbours. To measure its error while they are
// float, it must keep the annotation that it had in the initial candidate.
static void force_initial_annotations(const SearchState *state, const int *levels,
                                      Compilation *candidate) {
    Model *model = candidate->engine->model;
    Nodes nodes = model_collect_nodes(model, model->arena);
    Map *forced = NEW(model->arena, Map);
    for (size_t i = 0; i < state->layers.count; i++) {
        Node *node = nodes.items[state->layers.items[i]];
        if (!levels[i] && state->quantizes_activations[state->layers.items[i]])
            map_put_by_address(model->arena, forced, node, node);
    }
    candidate->solve_options.forced_nodes = forced;
}

bool evaluate_model(const SearchState *state, const Compilation *candidate, bool is_full,
                    Evaluation *evaluation) {
    Model *runnable = legalize_copy(candidate->engine, candidate->engine->model);
    if (!runnable) return false;
    bool succeeded =
        is_full ? evaluate_full(state->compilation->accuracy.evaluator, runnable, evaluation)
                : evaluate_subset(state->compilation->accuracy.evaluator, runnable,
                                  state->subset_size, &evaluation->error.high);
    arena_free(runnable->arena);
    return succeeded;
}

static void start_round(void *user, size_t evaluation_count) {
    SearchState *state = user;
    state->progress.task =
        format(state->arena, "searching precisions, round %zu", ++state->progress.round_count);
    state->progress.done = 0;
    state->progress.total = evaluation_count;
    report_progress(state->context, state->progress.task, 0, evaluation_count);
}

// A round that exceeds its estimate stays just short of complete.
static void advance_progress(SearchState *state) {
    if (state->progress.done + 1 < state->progress.total) state->progress.done++;
    report_progress(state->context, state->progress.task, state->progress.done,
                    state->progress.total);
}

bool evaluate_candidate(void *user, const int *levels, bool is_full, double *error) {
    SearchState *state = user;
    Compilation candidate;
    Evaluation evaluation;
    create_candidate(state, levels, &candidate);
    if (!is_full) force_initial_annotations(state, levels, &candidate);
    if (!quantize_model(&candidate) || !evaluate_model(state, &candidate, is_full, &evaluation))
        return false;
    arena_free(candidate.engine->model->arena);
    *error = evaluation.error.high;
    if (is_full && *error <= decibels_to_error(state->compilation->accuracy.min_sqnr)) {
        state->passing_levels =
            arena_copy(state->arena, levels, state->layers.count * sizeof *levels);
        state->passing_evaluation = evaluation;
    }
    advance_progress(state);
    return true;
}

static void select_worst_samples(void *user) {
    const SearchState *state = user;
    evaluator_focus(state->compilation->accuracy.evaluator, state->subset_size);
}

bool prepare_search(SearchState *state, double max_error, PrecisionSearch *search) {
    Compilation *compilation = state->compilation;
    size_t count = state->layers.count;
    *search = (PrecisionSearch){.arena = state->arena,
                                .layer_levels = NEW_ARRAY(state->arena, LayerLevels, count),
                                .layer_count = count,
                                .level_count = (int)state->level_options.count,
                                .max_error = max_error,
                                .max_subset_runs = MAX_SUBSET_RUNS,
                                .evaluate = evaluate_candidate,
                                .select_worst_samples = select_worst_samples,
                                .start_round = start_round,
                                .user = state};
    if (!compute_level_costs(state, search,
                             get_number_option(compilation->engine, OPTION_SPEED_WEIGHT, 1)))
        return false;
    ErrorEstimate error = compilation->accuracy.evaluation.error;
    if (error.high > outlier_factor * error.mean) select_worst_samples(state);
    return true;
}
