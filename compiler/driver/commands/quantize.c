// `qcc MODEL` and `qcc calibrate MODEL`.
#include "compiler/driver/report/report.h"
#include "compiler/driver/report/rule_report.h"
#include "compiler/driver/report/trace.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/mixed_precision/precision_search.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/output.h"

#include <inttypes.h>

static MetadataEntry build_metadata(const Compilation *compilation) {
    const Configuration *configuration = &compilation->job.configuration;
    Text text = {.arena = compilation->engine->context->arena};
    text_add(&text, "mode %s, target %s", configuration->mode, configuration->target);
    if (compilation->provenance.random)
        text_add(&text, "; calibrated on random data, unfit to deploy");
    EACH_REF (port, compilation->ports) text_add(&text, "; %s", format_port(text.arena, port));
    return (MetadataEntry){.key = "qcc", .value = text_get_string(&text)};
}

static bool save_rules(Context *context, const Compilation *compilation, const char *path) {
    if (!compilation->accuracy.samples && !compilation->weight_formats.count)
        return report_unused_flag(context, "--save-rules", "",
                                  "--save-rules has no effect without validation samples");
    const char *text = export_precision_rules(context->arena, compilation);
    return output_write_file(context, path, text, strlen(text));
}

bool run_quantize(Driver *driver) {
    Context *context = driver->context;
    const CommandLine *command_line = &driver->command_line;
    const char *input = command_line->operands.items[0],
               *mode = command_line->job.configuration.mode;
    if (mode && string_equal(mode, MODE_TRANSFORM))
        return fail_usage(context, "--mode transform quantizes nothing; run `qcc transform MODEL`");
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, input) : nullptr;
    if (!model) return false;
    watch_user_rules(driver, rules, model);
    if (!install_tracer(driver) || !complete_job(driver, rules, model)) return false;

    const char *output =
        get_output_path(driver, format(context->arena, "%s.onnx",
                                       get_base_mode(rules, command_line->job.configuration.mode)));
    Compilation compilation;
    SaveResult saved;
    if (!reserve_output_paths(driver, command_line->dry_run ? nullptr : output) ||
        !pipeline_run(&compilation, GOAL_MODEL, rules, model, command_line->job) ||
        !report_measure_layers(driver, &compilation) ||
        !graph_io_strip_conversions(compilation.engine->model, compilation.ports) ||
        (command_line->saved_rules &&
         !save_rules(context, &compilation, command_line->saved_rules)) ||
        !onnx_save(compilation.engine->model, output,
                   (SaveOptions){.producer = "qcc",
                                 .version = QCC_VERSION,
                                 .metadata = build_metadata(&compilation),
                                 .dry_run = command_line->dry_run,
                                 .size_limit = command_line->external_data ? 1 : 0,
                                 .data_suffix = driver->data_suffix},
                   &saved))
        return false;
    ModelFiles files = {.input = input,
                        .output = output,
                        .size_before = onnx_get_source_size(model),
                        .size_after = saved.size,
                        .data_path = saved.data_path};
    if (!find_runtime_version(compilation.engine, saved.ir_version, &files.runtime)) return false;
    warn_about_unused_rules(driver, &compilation);
    write_summary(driver, &compilation, files);
    return report_write(driver, &compilation);
}

static void describe_ranges(cJSON *json, const Compilation *compilation) {
    cJSON *ranges = cJSON_AddObjectToObject(json, "ranges");
    EACH (entry, compilation->ranges->entries) {
        if (!entry->statistics || !statistics_has_finite_values(entry->statistics)) continue;
        Range range = statistics_estimate_range(compilation->engine->context, entry->statistics,
                                                compilation->solve_options.range_choice,
                                                (QuantScheme){.type = DTYPE_U8});
        cJSON_AddItemToObject(ranges, entry->name,
                              cJSON_CreateDoubleArray((double[]){range.low, range.high}, 2));
    }
}

bool run_calibrate(Driver *driver) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    const char *input = command_line->operands.items[0], *table = command_line->tensorrt_table;
    const char *output = get_output_path(driver, "ranges");
    if (!command_line->calib && !command_line->job.ranges.count)
        return fail_usage(context, "`qcc calibrate` needs --calib PATH or --ranges FILE");

    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, input) : nullptr;
    command_line->job.saves_statistics = true;
    // TensorRT reads the original model file, in which no channel is rescaled.
    if (table)
        PUSH(context->arena, command_line->job.configuration.flags,
             (Flag){.option = "plain", .value = "true", .spelling = "--tensorrt-table"});
    Compilation compilation;
    if (!model || !complete_job(driver, rules, model) || !reserve_output_paths(driver, output) ||
        !pipeline_run(&compilation, GOAL_STATISTICS, rules, model, command_line->job))
        return false;

    model = compilation.engine->model;
    if ((table && !ranges_export_tensorrt(model, compilation.solve_options.range_choice, table)) ||
        !onnx_check_unchanged(model) || !ranges_save(compilation.ranges, output))
        return false;

    cJSON_AddStringToObject(driver->json, "output", output);
    cJSON_AddNumberToObject(driver->json, "samples", (double)compilation.provenance.sample_count);
    if (command_line->json) describe_ranges(driver->json, &compilation);
    progress_clear(context);
    if (command_line->quiet) return true;
    fprintf(driver->err, "%s: statistics of %" PRIu64 " sample%s\n",
            string_escape(context->arena, output), compilation.provenance.sample_count,
            get_plural_suffix(compilation.provenance.sample_count));
    EACH (note_text, context->notes)
        fprintf(driver->err, "  %s\n", string_escape(context->arena, note_text));
    return true;
}
