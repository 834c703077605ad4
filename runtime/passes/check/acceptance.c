#include "runtime/passes/check/acceptance.h"

#include "runtime/execute/legalize.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/check/kernel_check.h"
#include "runtime/passes/check/target_check.h"
#include "runtime/passes/task_metric/task_metric.h"

#include <math.h>

bool check_input_limits(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Findings findings = target_check_model(engine);
    EACH (finding, findings)
        if (finding->is_certain)
            return fail_usage(engine->context, "--target %s: %s", engine->configuration.target,
                              finding->text);
    return true;
}

static bool check_threshold(const Compilation *compilation) {
    Context *context = compilation->engine->context;
    const Accuracy *accuracy = &compilation->accuracy;
    const Evaluation *evaluation = &accuracy->evaluation;
    bool any_is_quantized = false;
    EACH_REF (decision, compilation->decisions)
        any_is_quantized |= decision->status == QUANT_STATUS_QUANTIZED;
    TaskMetric *metric = compilation->job.metric;
    bool is_graph_of_directory = metric && metric->scores_directory;
    if (is_graph_of_directory && any_is_quantized && evaluation->worst)
        metric->worst_sqnr = fmin(metric->worst_sqnr, error_to_decibels(evaluation->error.high));
    if (accuracy->fallbacks.count && !any_is_quantized && !is_graph_of_directory)
        return fail_limit(
            context, "no quantized configuration meets %s; quantizing every layer gives %.1f dB",
            accuracy->goal, error_to_decibels(accuracy->initial_error));

    bool is_explicit = configuration_has_flag(&compilation->job.configuration, OPTION_MIN_SQNR);
    if (!accuracy_check(context, accuracy, is_explicit && any_is_quantized)) return false;
    double decibels = error_to_decibels(evaluation->error.mean);
    return is_explicit || metric || accuracy->min_sqnr > -INFINITY || !evaluation->worst ||
           decibels >= get_number_option(compilation->engine, OPTION_UNUSABLE_SQNR, -INFINITY) ||
           fail_limit(context,
                      "the result is unusable: '%s' has an SQNR of %.1f dB%s. Pass --min-sqnr DB "
                      "to let layers fall back, or --min-sqnr off to write it as it is",
                      evaluation->worst->name, decibels,
                      score_has_divergence(evaluation->worst)
                          ? format(context->arena, ", with a KL divergence of %.3g",
                                   score_get_divergence(evaluation->worst))
                          : "");
}

static bool check_speed(Compilation *compilation) {
    Model *runnable = legalize_copy(compilation->engine, compilation->engine->model);
    if (!runnable) return false;
    Accuracy *accuracy = &compilation->accuracy;
    bool succeeded =
        measure_speed(compilation->engine, evaluator_unload_baseline(accuracy->evaluator), runnable,
                      accuracy->samples, &accuracy->speed);
    arena_free(runnable->arena);
    return succeeded;
}

bool check_accuracy(Compilation *compilation) {
    Accuracy *accuracy = &compilation->accuracy;
    if (!accuracy->samples) return true;
    bool succeeded = check_threshold(compilation) && check_speed(compilation);
    truncate_outputs(compilation->engine->model, accuracy->output_count);
    arena_free(accuracy->arena);
    return succeeded;
}

// Only a precision fallback can exceed the budget.
bool check_size_budget(Compilation *compilation) {
    double budget = get_number_option(compilation->engine, OPTION_SIZE_BUDGET, INFINITY);
    uint64_t size;
    if (budget == INFINITY || !compilation->accuracy.fallbacks.count) return true;
    return onnx_compute_max_size(compilation->engine->model, compilation->job.has_external_data,
                                 &size) &&
           ((double)size <= budget ||
            fail_limit(compilation->engine->context,
                       "the result that meets %s has %.4g MB, which exceeds --size-budget",
                       compilation->accuracy.goal, (double)size / 1e6));
}

bool check_size_limit(Compilation *compilation) {
    double limit = get_number_option(compilation->engine, OPTION_MAX_SIZE, INFINITY), percent;
    if (limit == INFINITY) return true;
    if (!onnx_compute_size_percent(compilation->engine->model, &percent)) return false;
    if (percent <= limit) return true;
    Context *context = compilation->engine->context;
    const char *cause =
        compilation->accuracy.fallbacks.count
            ? format(context->arena, "the result that meets %s is", compilation->accuracy.goal)
            : "the result is";
    return fail_limit(context, "%s %.1f%% of the input model's size, which exceeds --max-size %g",
                      cause, percent, limit);
}

bool check_target_support(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Context *context = engine->context;
    const char *target = engine->configuration.target;
    Findings findings;
    if (!target_lint(engine, STAGE_FORBID, &findings)) return false;
    EACH (finding, findings) {
        EACH (node, finding->nodes)
            if (!finding->rule && node->rule &&
                (!node->origins.count || !string_equal(node->origins.items[0]->op, node->op)))
                return fail_usage(context, "--target %s: rule `%s` created a %s, but %s", target,
                                  node->rule, node->op, finding->text);
        warn_user(context, "--target %s: %s", target, format_finding(context->arena, finding));
    }
    return true;
}

bool check_integer_kernels(Compilation *compilation) {
    if (!compilation->accuracy.samples) return true;
    Context *context = compilation->engine->context;
    KernelCheck check;
    if (!check_kernels(compilation->engine, &check)) return false;
    EACH (finding, check.findings)
        warn_user(context, "%s", format_finding_in_detail(context->arena, finding));
    if (check.skip_reason) add_note(context, "%s", check.skip_reason);
    return true;
}
