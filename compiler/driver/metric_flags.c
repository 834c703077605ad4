// Turns --metric-command, --top1 and their related flags into the job's task metric.
#include "compiler/driver/driver.h"
#include "runtime/dataset/sampling.h"
#include "runtime/passes/task_metric/task_metric.h"

#include <math.h>

enum { MAX_RANKING_SAMPLES = 32 };

static constexpr double default_max_drop = 0.01;

static bool check_metric_flags(Context *context, const MetricFlags *options) {
    if (options->command && options->top1)
        return fail_usage(context, "--metric-command and --top1 cannot be combined");
    if (options->command && !options->command[strspn(options->command, " \t\r\n")])
        return fail_usage(context, "--metric-command is empty");
    if (options->max_drop && !options->command && !options->top1)
        return fail_usage(context, "--max-drop has no effect without --metric-command or --top1");
    if (options->is_lower_better && !options->command)
        return fail_usage(context, "--lower-is-better has no effect without --metric-command");
    return !options->labels || options->top1 ||
           fail_usage(context, "--labels has no effect without --top1");
}

static bool parse_max_drop(Context *context, const MetricFlags *options, double *max_drop) {
    *max_drop = default_max_drop;
    if (!options->max_drop) return true;
    char *end;
    *max_drop = strtod(options->max_drop, &end);
    if (end == options->max_drop || *end || !isfinite(*max_drop) || *max_drop < 0)
        return fail_usage(
            context, "--max-drop %s: expected a number of at least 0, in the units of the score",
            options->max_drop);
    return !options->top1 || *max_drop < 1 ||
           fail_usage(context, "--max-drop %s: top-1 accuracy is a fraction, so one point is 0.01",
                      options->max_drop);
}

static bool has_edited_interface(const CommandLine *command_line, const Rules *rules) {
    EACH (rule, rules->rules)
        if (command_line->job.earlier_firings[rule->index]) return true;
    return command_line->cut_inputs.count || command_line->cut_outputs.count;
}

bool parse_task_metric(Driver *driver) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    const MetricFlags *options = &command_line->metric;
    if (!check_metric_flags(context, options)) return false;
    if (!options->command && !options->top1) return true;
    TaskMetric *metric = command_line->job.metric =
        BOX(context->arena, TaskMetric, .command = options->command,
            .is_lower_better = options->is_lower_better,
            .uses_external_data = command_line->external_data);
    return parse_max_drop(context, options, &metric->max_drop);
}

bool open_task_metric(Driver *driver, const Rules *rules, const Model *model,
                      SampleOptions *unused_options) {
    CommandLine *command_line = &driver->command_line;
    const MetricFlags *options = &command_line->metric;
    if (command_line->job.metric) return true;
    if (!parse_task_metric(driver)) return false;
    TaskMetric *metric = command_line->job.metric;
    if (!metric) return true;
    if (!has_edited_interface(command_line, rules))
        metric->input_path = command_line->operands.items[0];
    if (!options->top1) return true;

    unused_options->normalize = unused_options->image_size = unused_options->image_fit =
        unused_options->image_colors = unused_options->image_layout = nullptr;
    metric->images =
        open_labeled_images(model, options->top1, options->labels, &command_line->samples);
    return metric->images;
}

void use_metric_images_for_validation(Driver *driver) {
    Job *job = &driver->command_line.job;
    if (job->metric && job->metric->images && !job->calibration && !job->evaluation)
        job->evaluation = select_spread_samples(driver->context->arena,
                                                job->metric->images->samples, MAX_RANKING_SAMPLES);
}
