#include "runtime/passes/task_metric/scorers.h"

#include <math.h>

// The rounding error of a drop, relative to the scores: 0.93 - 0.92 exceeds 0.01 in binary.
static constexpr double drop_tolerance = 1e-12;
// A gain of this fraction of the float model's score suggests that a lower score is better.
static constexpr double suspicious_gain = 0.25;
static constexpr double min_error_fraction = 0.01;
static constexpr double max_error_fraction = 0.25;

TaskMetric *get_graph_metric(const Job *job) {
    return job->metric && !job->metric->scores_directory ? job->metric : nullptr;
}

double compute_drop(const TaskMetric *metric, double score) {
    if (!isfinite(score)) return INFINITY;
    return metric->is_lower_better ? score - metric->float_score : metric->float_score - score;
}

bool is_within_max_drop(const TaskMetric *metric, double score) {
    return compute_drop(metric, score) <=
           metric->max_drop + drop_tolerance * (fabs(metric->float_score) + metric->max_drop);
}

// Assumes that the drop is proportional to the error.
double estimate_error_fraction(const TaskMetric *metric, double score) {
    double fraction = metric->max_drop / compute_drop(metric, score);
    return fmin(fmax(fraction, min_error_fraction), max_error_fraction);
}

void check_score_direction(Context *context, const TaskMetric *metric) {
    double gain = -compute_drop(metric, metric->score);
    if (metric->command && !metric->is_lower_better && gain > metric->max_drop &&
        gain > suspicious_gain * fabs(metric->float_score))
        warn_user(context,
                  "the quantized model scores %g and the float model %g, which counts as an "
                  "improvement; pass --lower-is-better if it is not",
                  metric->score, metric->float_score);
}

static bool sets_min_sqnr(Engine *engine) {
    const Rules *rules = engine->rules;
    EACH (item, rules->settings)
        EACH_REF (clause, item->clauses)
            if (clause->option == rules->known_options[OPTION_MIN_SQNR] &&
                engine_enables(engine, &item->header.modifiers))
                return true;
    return configuration_has_flag(&engine->configuration, OPTION_MIN_SQNR);
}

void set_accuracy_goal(Compilation *compilation) {
    const TaskMetric *metric = compilation->job.metric;
    Engine *engine = compilation->engine;
    Accuracy *accuracy = &compilation->accuracy;
    accuracy->min_sqnr = !metric || sets_min_sqnr(engine)
                             ? get_number_option(engine, OPTION_MIN_SQNR, -INFINITY)
                             : -INFINITY;
    Text goal = {.arena = engine->context->arena};
    if (!metric || accuracy->min_sqnr > -INFINITY)
        text_add(&goal, "--min-sqnr %g", accuracy->min_sqnr);
    if (metric) text_add(&goal, "%s--max-drop %g", goal.length ? " and " : "", metric->max_drop);
    accuracy->goal = text_get_string(&goal);
}

// The command gets a model in the form of the output file.
static bool run_command_on_copy(const Compilation *compilation, const char *path, double *score) {
    Model *model = model_snapshot(compilation->engine->model);
    Ports ports = {};
    EACH (port, compilation->ports) PUSH(model->arena, ports, port);
    model_finalize(model);
    bool succeeded =
        graph_io_strip_conversions(model, ports) &&
        run_metric_command(model->context, compilation->job.metric, model, path, score);
    arena_free(model->arena);
    return succeeded;
}

static void count_call(Context *context, TaskMetric *metric) {
    report_progress(context, "calling the metric", metric->call_count++, MAX_METRIC_CALLS);
}

static bool check_call_result(Context *context, bool is_float_model, bool succeeded, double score) {
    if (!succeeded)
        return prefix_error(context, is_float_model ? "scoring the float model"
                                                    : "scoring a quantized model");
    return !is_float_model || isfinite(score) ||
           fail(context, "the metric gives %g for the float model; expected a finite number",
                score);
}

static bool call_metric(const Compilation *compilation, bool is_float_model, double *score) {
    TaskMetric *metric = compilation->job.metric;
    Context *context = compilation->engine->context;
    count_call(context, metric);
    *score = NAN;
    bool succeeded =
        metric->images
            ? measure_top1_accuracy(metric->images, compilation->engine, is_float_model, score)
            : run_command_on_copy(compilation, is_float_model ? metric->input_path : nullptr,
                                  score);
    return check_call_result(context, is_float_model, succeeded, *score);
}

bool score_float_model(Compilation *compilation) {
    TaskMetric *metric = get_graph_metric(&compilation->job);
    return !metric || call_metric(compilation, true, &metric->float_score);
}

bool score_candidate(const Compilation *candidate, double *score) {
    return call_metric(candidate, false, score);
}

bool score_directory(Context *context, TaskMetric *metric, const char *path, double *score) {
    count_call(context, metric);
    *score = NAN;
    bool succeeded = run_metric_command(context, metric, nullptr, path, score);
    return check_call_result(context, path == metric->input_path, succeeded, *score);
}

bool check_task_metric(Compilation *compilation) {
    TaskMetric *metric = get_graph_metric(&compilation->job);
    if (!metric) return true;
    Context *context = compilation->engine->context;
    if (!compilation->accuracy.samples && !score_candidate(compilation, &metric->score))
        return false;
    if (!is_within_max_drop(metric, metric->score))
        return fail_limit(context,
                          "the quantized model scores %g and the float model %g, which misses "
                          "--max-drop %g. To let layers fall back, pass samples with --calib PATH "
                          "or --eval PATH",
                          metric->score, metric->float_score, metric->max_drop);
    check_score_direction(context, metric);
    return true;
}
