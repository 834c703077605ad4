// The summary of a whole directory, which follows those of its graphs.
#include "compiler/driver/directory/directory.h"

enum { MAX_PATHS_SHOWN = 12 };

static uint64_t sum_sizes(const cJSON *graphs, const char *key) {
    double sum = 0;
    for (const cJSON *graph = graphs->child; graph; graph = graph->next)
        sum += cJSON_GetNumberValue(cJSON_GetObjectItem(graph, key));
    return (uint64_t)sum;
}

static const char *format_paths(Arena *arena, Strings paths) {
    Text text = {.arena = arena};
    for (size_t i = 0; i < paths.count && i < MAX_PATHS_SHOWN; i++)
        text_add(&text, "%s%s", i ? ", " : "", paths.items[i]);
    if (paths.count > MAX_PATHS_SHOWN)
        text_add(&text, " and %zu more", paths.count - MAX_PATHS_SHOWN);
    return text_get_string(&text);
}

static void add_graph_rows(Text *summary, const ModelDirectory *directory) {
    EACH_REF (graph, directory->graphs) {
        Text text = {.arena = summary->arena};
        text_add(&text, "%s", graph->output_path);
        if (graph->calib) text_add(&text, ", with --calib %s", graph->calib);
        if (graph->eval) text_add(&text, ", with --eval %s", graph->eval);
        add_summary_row(summary, graph == directory->graphs.items ? "graphs" : "",
                        text_get_string(&text));
    }
}

// Adds a row for each reason.
static void add_skipped_rows(Text *summary, const ModelDirectory *directory) {
    Arena *arena = summary->arena;
    Map listed_reasons = {};
    EACH_REF (first, directory->skipped_files) {
        if (map_get(&listed_reasons, first->reason)) continue;
        Strings paths = {};
        EACH (file, directory->skipped_files)
            if (string_equal(file.reason, first->reason)) PUSH(arena, paths, file.path);
        add_summary_row(summary, listed_reasons.count ? "" : "skipped",
                        format(arena, "%s: %s", format_paths(arena, paths), first->reason));
        map_put(arena, &listed_reasons, first->reason, first);
    }
}

static const char *format_summary(const ModelDirectory *directory, ModelFiles files) {
    Arena *arena = directory->context->arena;
    Text summary = {.arena = arena};
    text_add(&summary, "%s", string_escape(arena, files.input));
    if (files.output) text_add(&summary, " -> %s", string_escape(arena, files.output));
    text_add(&summary, " (%s layout%s)\n", get_layout_name(directory->layout),
             directory->driver->command_line.dry_run ? "; not written" : "");
    add_summary_row(&summary, "size", format_size_change(arena, files));
    add_graph_rows(&summary, directory);
    if (directory->dtype)
        add_summary_row(&summary, "dtype",
                        format(arena, "%s, which %s now selects", directory->dtype, CONFIG_NAME));
    if (directory->copied_files.count)
        add_summary_row(&summary, "copied", format_paths(arena, directory->copied_files));
    add_skipped_rows(&summary, directory);
    const struct TaskMetric *metric = directory->driver->command_line.job.metric;
    if (metric) add_summary_row(&summary, "metric", format_task_metric(arena, metric));
    return text_get_string(&summary);
}

static void describe_directory(cJSON *json, const ModelDirectory *directory, ModelFiles files) {
    describe_model_files(json, files);
    cJSON_AddStringToObject(json, "layout", get_layout_name(directory->layout));
    if (directory->dtype) cJSON_AddStringToObject(json, "dtype", directory->dtype);
    const struct TaskMetric *metric = directory->driver->command_line.job.metric;
    if (metric) describe_task_metric(json, metric);
    json_add_strings(json, "copied", directory->copied_files);
    cJSON *skipped = cJSON_AddArrayToObject(json, "skipped");
    EACH (file, directory->skipped_files) {
        cJSON *entry = json_append_object(skipped);
        cJSON_AddStringToObject(entry, "path", file.path);
        cJSON_AddStringToObject(entry, "reason", file.reason);
    }
}

void write_directory_summary(const ModelDirectory *directory) {
    Driver *driver = directory->driver;
    const cJSON *graphs = cJSON_GetObjectItem(driver->json, "graphs");
    ModelFiles files = {.input = directory->input,
                        .output = directory->output,
                        .size_before = sum_sizes(graphs, "size_before"),
                        .size_after = sum_sizes(graphs, "size_after")};
    describe_directory(driver->json, directory, files);
    if (!driver->command_line.quiet) fputs(format_summary(directory, files), driver->err);
}
