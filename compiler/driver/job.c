// Setup shared by the commands that take a model: the defaults of a job, and its output paths.
#include "compiler/driver/driver.h"
#include "runtime/execute/text_interface.h"
#include "runtime/passes/canonicalize/input_defaults.h"
#include "runtime/passes/canonicalize/interface.h"
#include "runtime/passes/check/target_check.h"
#include "runtime/pipeline/text_generator.h"
#include "runtime/support/destination.h"
#include "runtime/support/file.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/output.h"

// A ranges file holds the statistics of the graph of a static mode, so it selects the base mode.
static const char *choose_default_mode(const Driver *driver, const Rules *rules, Model *model) {
    const Job *job = &driver->command_line.job;
    EACH (flag, job->configuration.flags)
        if (string_equal(flag.option, "bits") || string_equal(flag.option, "size_budget"))
            return "weights";
    const char *mode = target_get_default_mode(rules, model, job->configuration);
    return job->ranges.count || job->saves_statistics ? get_base_mode(rules, mode) : mode;
}

static bool edit_interface(CommandLine *command_line, const Rules *rules, Model *model) {
    Job *job = &command_line->job;
    Engine *engine = engine_new_without_mode(rules, model, job->configuration);
    Strings shapes = command_line->shapes, cut_shapes = graph_io_defer_shapes(model, &shapes);
    if (!engine || !resolve_input_defaults(engine) || !graph_io_fix_shapes(model, shapes) ||
        !cut_model(engine, command_line->cut_inputs, command_line->cut_outputs) ||
        !graph_io_fix_shapes(model, cut_shapes))
        return false;
    // The mode's requirements are checked later, by the pipeline.
    engine = engine_new_unchecked(rules, model, job->configuration);
    engine->observer = job->observer;
    job->earlier_firings = engine->fired;
    return rewrite_interface(engine);
}

static bool is_synthetic(const char *path) {
    return path && string_equal(path, "synthetic");
}

static bool describe_model_for_samples(CommandLine *command_line, const Rules *rules,
                                       Model *model) {
    if (!command_line->calib && !command_line->eval) return true;
    command_line->samples.model_path = command_line->operands.items[0];
    Engine *engine = engine_new_without_mode(rules, model, command_line->job.configuration);
    const TextModel **text_model = &command_line->samples.text_model;
    if (!engine || !describe_text_model(engine, text_model)) return false;
    if (is_synthetic(command_line->calib) || is_synthetic(command_line->eval))
        *text_model = shrink_text_generator(engine, *text_model);
    return true;
}

bool complete_job(Driver *driver, const Rules *rules, Model *model) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    Job *job = &command_line->job;
    job->ranges_migration =
        (RangesMigration){.get_format1_index = get_format1_index, .user = driver};
    job->has_external_data = command_line->external_data;
    job->configuration.has_samples = command_line->calib || job->ranges.count;
    if (!job->configuration.target) job->configuration.target = "cpu";
    if (!job->configuration.mode)
        job->configuration.mode = choose_default_mode(driver, rules, model);
    if (!job->configuration.mode || !edit_interface(command_line, rules, model)) return false;
    if (command_line->samples.carry.count &&
        configuration_has_flag(&job->configuration, OPTION_INTEGER_IO))
        return fail_usage(
            context,
            "--integer-io would give the output and the input of a --carry different scales");
    if (command_line->op_libraries.count && !command_line->calib && !command_line->eval &&
        !command_line->metric.top1 &&
        !report_unused_flag(context, "--op-library", "",
                            "--op-library has no effect without samples"))
        return false;

    if (!describe_model_for_samples(command_line, rules, model)) return false;
    if (command_line->calib &&
        !(job->calibration = samples_open(model, command_line->calib, &command_line->samples)))
        return false;
    if (command_line->calib) samples_report_unsupplied_defaults(job->calibration);
    if (command_line->eval &&
        !(job->evaluation = samples_open(model, command_line->eval, &command_line->samples)))
        return false;
    const Samples *samples = job->evaluation ? job->evaluation : job->calibration;
    job->configuration.has_text = samples && samples_get_language_model(samples);
    SampleOptions unused_options = command_line->samples;
    if (!open_task_metric(driver, rules, model, &unused_options) ||
        !samples_check_flags(context, &unused_options, job->calibration, job->evaluation))
        return false;
    use_metric_images_for_validation(driver);
    return true;
}

const char *get_output_path(const Driver *driver, const char *suffix) {
    static constexpr char extension[] = ".onnx";
    if (driver->command_line.output) return driver->command_line.output;
    const char *path = driver->command_line.operands.items[0];
    size_t length = strlen(path);
    if (length > strlen(extension) && string_equal(path + length - strlen(extension), extension))
        length -= strlen(extension);
    return format(driver->context->arena, "%.*s.%s", (int)length, path, suffix);
}

// Names the flag or report that also prints to standard output, or returns nullptr.
static const char *find_printed_output(const CommandLine *command_line) {
    bool is_comparison = command_line->operands.count == 2;
    return command_line->json                      ? "--json"
           : command_line->trace                   ? "--trace"
           : command_line->dumps.count             ? "--dump"
           : is_comparison && !command_line->quiet ? "the comparison (without --quiet)"
                                                   : nullptr;
}

// The primary output is binary. The other outputs are text.
static bool check_destination(Driver *driver, const char *path, bool is_primary_output) {
    Context *context = driver->context;
    OutputDestination destination = resolve_destination(context->arena, path);
    if (destination.error || destination.kind == DESTINATION_FILE ||
        destination.kind == DESTINATION_NULL_DEVICE)
        return true;
    const char *printed = find_printed_output(&driver->command_line);
    if (printed && destination.kind == DESTINATION_STANDARD_OUTPUT)
        return fail_usage(context,
                          "'%s' and %s cannot both be written to standard output; name a file",
                          path, printed);
    if (is_primary_output && driver->command_line.external_data)
        return fail_usage(context, "-o %s: --external-data needs a regular file, not a stream",
                          path);
    return !is_primary_output || !destination_is_terminal(destination) ||
           fail_usage(
               context,
               "-o %s: will not write binary data to a terminal; redirect it, or name a file",
               path);
}

bool reserve_output_paths(Driver *driver, const char *primary_output) {
    const CommandLine *command_line = &driver->command_line;
    EACH (path, command_line->job.ranges) file_register_input(driver->context, path);
    EACH (path, command_line->op_libraries) file_register_input(driver->context, path);
    const char *paths[] = {primary_output, command_line->saved_rules, command_line->report,
                           command_line->tensorrt_table};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && (!check_destination(driver, paths[i], i == 0) ||
                         !reserve_output_path(driver->context, paths[i])))
            return false;
    return true;
}
