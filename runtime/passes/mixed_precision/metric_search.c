// Chooses precision levels for a task metric. The error on the samples ranks the layers, and the
// metric decides how many fall back.
#include "runtime/passes/mixed_precision/candidates.h"
#include "runtime/passes/task_metric/task_metric.h"

#include <math.h>

// Keeps the score of the latest passing candidate, or while none has passed, the best one.
static bool call_metric_on_candidate(SearchState *state, const int *levels, bool *passes) {
    TaskMetric *metric = state->compilation->job.metric;
    Compilation candidate;
    double score;
    if (!quantize_candidate(state, levels, &candidate)) return false;
    truncate_outputs(candidate.engine->model, state->compilation->accuracy.output_count);
    if (!score_candidate(&candidate, &score)) return false;
    arena_free(candidate.engine->model->arena);
    *passes = is_within_max_drop(metric, score);
    if (*passes || compute_drop(metric, score) <= compute_drop(metric, metric->score))
        metric->score = score;
    return true;
}

// A candidate that misses --min-sqnr fails without a call of the metric.
static bool test_candidate(void *user, const int *levels, bool *passes) {
    SearchState *state = user;
    double error = 0, max_error = decibels_to_error(state->compilation->accuracy.min_sqnr);
    if (max_error < INFINITY && !evaluate_candidate(state, levels, true, &error)) return false;
    *passes = error <= max_error;
    return !*passes || call_metric_on_candidate(state, levels, passes);
}

static bool bisect_levels(SearchState *state, int *levels, bool *passes) {
    const TaskMetric *metric = state->compilation->job.metric;
    // An all-zero output has error 1, so a larger one says no more about the drop.
    double error = fmin(state->compilation->accuracy.evaluation.error.high, 1);
    Bisection bisection = {.initial_error = error,
                           .max_test_count = MAX_METRIC_CALLS - metric->call_count,
                           .test = test_candidate};
    PrecisionSearch search;
    if (!prepare_search(state, error * estimate_error_fraction(metric, metric->score), &search) ||
        !precision_search_bisect(&search, &bisection, levels))
        return false;
    *passes = bisection.has_passed;
    return true;
}

bool meet_task_metric(SearchState *state, int *levels, bool *has_changed) {
    TaskMetric *metric = get_graph_metric(&state->compilation->job);
    *has_changed = false;
    if (!metric) return true;
    if (!state->layers.count) state->layers = state->quantized_nodes;
    metric->score = NAN;
    bool passes;
    if (!call_metric_on_candidate(state, levels, &passes)) return false;
    *has_changed = !passes;
    if (!passes && state->layers.count && !bisect_levels(state, levels, &passes)) return false;
    return passes ||
           fail_limit(state->context,
                      "no quantized configuration meets %s after %zu calls of the metric; the best "
                      "scores %g, and the float model %g",
                      state->compilation->accuracy.goal, metric->call_count, metric->score,
                      metric->float_score);
}
