// Runs a command on each graph of a model directory in turn. Their outputs are committed together.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/file.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/output.h"

#include <unistd.h>

static const char *strip_trailing_slashes(Arena *arena, const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    return string_copy(arena, path, length);
}

static bool check_output_path(const ModelDirectory *directory) {
    Context *context = directory->context;
    const char *output = directory->output;
    if (!output)
        return directory->driver->command_line.dry_run ||
               fail_usage(context, "%s is a directory, so the output needs -o DIRECTORY",
                          directory->input);
    if (path_is_same_file(directory->input, output))
        return fail_usage(context, "-o %s: the output cannot be the input directory", output);
    bool names_file =
        !*output || string_equal(output, "-") || is_graph_file(output) || access(output, F_OK) == 0;
    return !names_file || path_is_directory(output) ||
           fail_usage(context, "-o %s: expected a directory, because the input is a directory",
                      output);
}

// Copies the results out of the graph's driver, which is then freed.
static void collect_results(const ModelDirectory *directory, GraphFile *graph, Driver *driver,
                            cJSON *graphs) {
    Context *parent = directory->context;
    const Context *context = driver->context;
    if (cJSON_HasObjectItem(driver->json, "data"))
        graph->data_path = format(parent->arena, "%s%s", graph->output_path, driver->data_suffix);
    EACH (warning, context->warnings) warn_user(parent, "%s: %s", graph->path, warning);
    if (context->status != STATUS_OK) {
        EACH (note, context->notes) add_note(parent, "%s: %s", graph->path, note);
        return;
    }
    cJSON *json = driver->json;
    cJSON_AddStringToObject(json, "name", graph->name);
    if (graph->calib) cJSON_AddStringToObject(json, "calib", graph->calib);
    if (graph->eval) cJSON_AddStringToObject(json, "eval", graph->eval);
    json_add_strings(json, "warnings", context->warnings);
    json_add_strings(json, "notes", context->notes);
    cJSON_AddItemToArray(graphs, cJSON_Duplicate(json, true));
}

static bool run_graphs(const ModelDirectory *directory, cJSON *graphs) {
    Context *context = directory->context;
    FlagUsage usage = {.arena = context->arena, .graph_count = directory->graphs.count};
    for (; usage.graph_index < usage.graph_count; usage.graph_index++) {
        GraphFile *graph = &directory->graphs.items[usage.graph_index];
        Driver *driver = create_graph_driver(directory, graph);
        if (usage.graph_count > 1) driver->context->flag_usage = &usage;
        outputs_transfer(context, driver->context);
        directory->command->run(driver);
        outputs_transfer(driver->context, context);
        collect_results(directory, graph, driver, graphs);
        if (!finish_child_driver(directory, graph, driver)) return false;
    }
    return true;
}

bool convert_graphs(const ModelDirectory *directory) {
    Driver *driver = directory->driver;
    return run_graphs(directory, cJSON_AddArrayToObject(driver->json, "graphs")) &&
           (driver->command_line.dry_run || complete_output_directory(directory));
}

static bool convert_directory(ModelDirectory *directory) {
    if (!check_output_path(directory) || !read_model_directory(directory) ||
        !open_directory_metric(directory) || !plan_graphs(directory) ||
        (!directory->driver->command_line.dry_run && !reserve_output_directory(directory)) ||
        !choose_shared_threshold(directory) || !convert_graphs(directory))
        return false;
    write_directory_summary(directory);
    return true;
}

bool run_on_directory(Driver *driver, const Command *command) {
    Context *context = driver->context;
    const CommandLine *command_line = &driver->command_line;
    ModelDirectory directory = {
        .driver = driver,
        .context = context,
        .command = command,
        .input = strip_trailing_slashes(context->arena, command_line->operands.items[0]),
        .output = command_line->output
                      ? strip_trailing_slashes(context->arena, command_line->output)
                      : nullptr};
    if (convert_directory(&directory)) return true;
    outputs_discard(context); // which STATUS_LIMIT_NOT_MET would otherwise commit
    return false;
}
