// `qcc transform MODEL`: applies the float rewrites, and writes a float model.
#include "compiler/driver/report/rule_report.h"
#include "compiler/driver/report/trace.h"
#include "runtime/onnx/onnx.h"

#include <math.h>

typedef struct NodeCounts {
    size_t before, after;
} NodeCounts;

static size_t count_nodes(const Model *model) {
    Arena *arena = arena_new(model->arena);
    size_t count = model_collect_nodes(model, arena).count;
    arena_free(arena);
    return count;
}

static void add_rule_firings(Text *summary, const Engine *engine) {
    const char *heading = "rules";
    EACH (rule, engine->rules->rules) {
        if (!engine->fired[rule->index]) continue;
        add_summary_row(
            summary, heading,
            format(summary->arena, "%zu %s", engine->fired[rule->index], rule->header.name.text));
        heading = "";
    }
    if (*heading) add_summary_row(summary, heading, "none fired");
}

static const char *format_verification(Arena *arena, const Compilation *compilation) {
    const Samples *samples = compilation->job.verification;
    if (!samples) return "no; pass --verify to run the model before and after";
    const char *kind = samples_are_random(samples) ? "random" : "validation";
    return isinf(compilation->verified_sqnr)
               ? format(arena, "identical outputs on %s samples", kind)
               : format(arena, "%.1f dB on %s samples", compilation->verified_sqnr, kind);
}

static void write_transform_summary(Driver *driver, const Compilation *compilation,
                                    ModelFiles files, NodeCounts nodes) {
    Context *context = driver->context;
    Arena *arena = context->arena;
    describe_model_files(driver->json, files);
    cJSON_AddNumberToObject(driver->json, "nodes_before", (double)nodes.before);
    cJSON_AddNumberToObject(driver->json, "nodes_after", (double)nodes.after);
    describe_rule_firings(driver->json, compilation->engine);
    if (compilation->job.verification)
        cJSON_AddNumberToObject(driver->json, "sqnr", compilation->verified_sqnr);

    Text summary = {.arena = arena};
    text_add(&summary, "%s -> %s%s\n", string_escape(arena, files.input),
             string_escape(arena, files.output),
             driver->command_line.dry_run ? " (not written)" : "");
    add_summary_row(&summary, "size", format_size_change(arena, files));
    if (files.data_path)
        add_summary_row(&summary, "weights",
                        format(arena, "in %s, which must stay beside the model", files.data_path));
    add_summary_row(&summary, "nodes", format(arena, "%zu -> %zu", nodes.before, nodes.after));
    add_rule_firings(&summary, compilation->engine);
    EACH (note_text, context->notes) add_summary_row(&summary, "note", note_text);
    add_summary_row(&summary, "verified", format_verification(arena, compilation));
    progress_clear(context);
    if (!driver->command_line.quiet) fputs(text_get_string(&summary), driver->err);
}

bool run_transform(Driver *driver) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    Job *job = &command_line->job;
    job->configuration.mode = MODE_TRANSFORM;
    if (command_line->verify && !command_line->eval) command_line->eval = "random";

    ModelFiles files = {.input = command_line->operands.items[0],
                        .output = get_output_path(driver, "transform.onnx")};
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, files.input) : nullptr;
    if (!model) return false;
    NodeCounts nodes = {.before = count_nodes(model)};
    watch_user_rules(driver, rules, model);
    if (!install_tracer(driver) || !complete_job(driver, rules, model)) return false;
    job->verification = job->evaluation;

    Compilation compilation;
    SaveResult saved;
    if (!reserve_output_paths(driver, command_line->dry_run ? nullptr : files.output) ||
        !pipeline_run(&compilation, GOAL_TRANSFORM, rules, model, *job) ||
        !onnx_save(compilation.engine->model, files.output,
                   (SaveOptions){.dry_run = command_line->dry_run,
                                 .size_limit = command_line->external_data ? 1 : 0,
                                 .data_suffix = driver->data_suffix},
                   &saved))
        return false;
    nodes.after = count_nodes(compilation.engine->model);
    files.size_before = onnx_get_source_size(model);
    files.size_after = saved.size;
    files.data_path = saved.data_path;
    warn_about_unused_rules(driver, &compilation);
    write_transform_summary(driver, &compilation, files, nodes);
    return true;
}
