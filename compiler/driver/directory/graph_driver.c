// The command line and the context of one graph. Freeing them releases all of the graph's memory.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/destination.h"
#include "runtime/support/file.h"

#include <unistd.h>

// Inserts the graph's name before the extension of `path`: report.html becomes report.NAME.html.
static const char *insert_graph_name(Arena *arena, const char *path, const GraphFile *graph) {
    const char *basename = path_get_basename(path), *extension = strrchr(basename, '.');
    if (!extension || extension == basename) extension = basename + strlen(basename);
    char *name = string_copy(arena, graph->name, strlen(graph->name));
    for (char *slash = name; (slash = strchr(slash, '/'));) *slash = '.';
    return format(arena, "%.*s.%s%s", (int)(extension - path), path, name, extension);
}

// A stream keeps its path.
static const char *get_graph_output_flag(Arena *arena, const char *path, const GraphFile *graph) {
    return path && resolve_destination(arena, path).kind == DESTINATION_FILE
               ? insert_graph_name(arena, path, graph)
               : path;
}

// A path that does not exist stands for a file for each graph, if any graph has one.
static bool is_per_graph_input(const ModelDirectory *directory, Arena *arena, const char *path) {
    if (access(path, F_OK) == 0) return false;
    EACH_REF (graph, directory->graphs)
        if (access(insert_graph_name(arena, path, graph), F_OK) == 0) return true;
    return false;
}

static Strings select_graph_inputs(const ModelDirectory *directory, Arena *arena, Strings paths,
                                   const GraphFile *graph) {
    Strings selected = {};
    EACH (path, paths) {
        const char *own_path = insert_graph_name(arena, path, graph);
        if (!is_per_graph_input(directory, arena, path))
            PUSH(arena, selected, path);
        else if (access(own_path, F_OK) == 0)
            PUSH(arena, selected, own_path);
    }
    return selected;
}

// A glob that matches the graph's file selects all of its nodes.
static Strings expand_file_globs(Arena *arena, Strings globs, const GraphFile *graph) {
    Strings expanded = {};
    EACH (glob, globs) {
        bool matches_file =
            is_graph_file(glob) && (string_matches_glob(glob, graph->path) ||
                                    string_matches_glob(glob, path_get_basename(graph->path)));
        PUSH(arena, expanded, matches_file ? "*" : glob);
    }
    return expanded;
}

static CommandLine build_command_line(const ModelDirectory *directory, Arena *arena,
                                      const GraphFile *graph) {
    CommandLine command_line = directory->driver->command_line;
    Job *job = &command_line.job;
    command_line.operands = (Strings){};
    PUSH(arena, command_line.operands, get_input_file(directory, graph->path));
    if (directory->output && graph->output_path)
        command_line.output = get_output_file(directory, graph->output_path);
    command_line.calib = graph->calib;
    command_line.eval = graph->eval;
    command_line.rules = select_graph_inputs(directory, arena, command_line.rules, graph);
    job->ranges = select_graph_inputs(directory, arena, job->ranges, graph);
    job->include = expand_file_globs(arena, job->include, graph);
    job->exclude = expand_file_globs(arena, job->exclude, graph);
    if (directory->graphs.count > 1) {
        command_line.report = get_graph_output_flag(arena, command_line.report, graph);
        command_line.saved_rules = get_graph_output_flag(arena, command_line.saved_rules, graph);
    }
    return command_line;
}

Driver *create_child_driver(const ModelDirectory *directory) {
    const Context *parent = directory->context;
    Arena *arena = arena_new(parent->arena);
    Driver *driver = driver_new(arena, directory->driver->out, directory->driver->err);
    driver->command_line = directory->driver->command_line;
    Context *context = driver->context;
    context->threads = parent->threads;
    context->op_libraries = parent->op_libraries;
    context->on_progress = parent->on_progress;
    context->host = parent->host;
    context->interrupts = parent->interrupts;
    return driver;
}

Driver *create_graph_driver(const ModelDirectory *directory, const GraphFile *graph) {
    Driver *driver = create_child_driver(directory);
    driver->command_line = build_command_line(directory, driver->context->arena, graph);
    driver->data_suffix = get_data_suffix(directory->layout);
    return driver;
}

bool finish_child_driver(const ModelDirectory *directory, const GraphFile *graph, Driver *driver) {
    Context *parent = directory->context;
    const Context *context = driver->context;
    if (context->status != STATUS_OK) {
        fail(parent, "%s", context->error);
        parent->status = context->status;
        parent->error_is_diagnostic = context->error_is_diagnostic;
        if (graph && !context->error_is_diagnostic && !strstr(context->error, graph->path))
            prefix_error(parent, graph->path);
    }
    arena_free(context->arena);
    return parent->status == STATUS_OK;
}
