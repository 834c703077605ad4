// Chooses the samples and the output path of each graph, before any graph is quantized.
#include "compiler/driver/directory/directory.h"
#include "runtime/onnx/onnx.h"
#include "runtime/support/flag_usage.h"

#include <unistd.h>

typedef struct PreparedGraph {
    const Rules *rules;
    Model *model; // nullptr after `fail`
} PreparedGraph;

// Loads the graph and opens its samples, as its command does. No flag is rejected as unused.
static PreparedGraph prepare_graph(Driver *driver) {
    Context *context = driver->context;
    context->flag_usage =
        BOX(context->arena, FlagUsage, .arena = context->arena, .graph_count = SIZE_MAX);
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, driver->command_line.operands.items[0]) : nullptr;
    return (PreparedGraph){.rules = rules,
                           .model = model && complete_job(driver, rules, model) ? model : nullptr};
}

// Samples -----------------------------------------------------------------------------------------

typedef enum SampleFlag { SAMPLE_FLAG_CALIB, SAMPLE_FLAG_EVAL } SampleFlag;
static const char *const sample_flag_names[] = {"--calib", "--eval"};

static const char **get_samples_field(GraphFile *graph, SampleFlag flag) {
    return flag == SAMPLE_FLAG_CALIB ? &graph->calib : &graph->eval;
}

static const char *find_own_samples(Arena *arena, const char *path, const GraphFile *graph) {
    static const char *const extensions[] = {"", ".npz", ".npy", ".txt", ".jsonl"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        const char *entry = format(arena, "%s/%s%s", path, graph->name, extensions[i]);
        if (access(entry, F_OK) == 0) return entry;
    }
    return nullptr;
}

// Returns whether the directory `path` has an entry for any graph.
static bool assign_own_samples(ModelDirectory *directory, SampleFlag flag, const char *path) {
    bool has_entry = false;
    EACH_REF (graph, directory->graphs) {
        const char *entry = find_own_samples(directory->context->arena, path, graph);
        *get_samples_field(graph, flag) = entry;
        has_entry = has_entry || entry;
    }
    return has_entry;
}

// Returns why `graph` cannot read the samples at `path`, or nullptr if it can.
static const char *find_sample_error(const ModelDirectory *directory, const GraphFile *graph,
                                     const char *path) {
    Driver *driver = create_graph_driver(directory, graph);
    Context *context = driver->context;
    driver->command_line.calib = nullptr;
    driver->command_line.eval = path;
    const char *error = prepare_graph(driver).model
                            ? nullptr
                            : format(directory->context->arena, "%s", context->error);
    arena_free(context->arena);
    return error;
}

static bool assign_shared_samples(ModelDirectory *directory, SampleFlag flag, const char *path) {
    enum { MAX_ERRORS_SHOWN = 4 };
    Text errors = {.arena = directory->context->arena};
    size_t error_count = 0;
    EACH_REF (graph, directory->graphs) {
        const char *error = find_sample_error(directory, graph, path);
        if (!error)
            *get_samples_field(graph, flag) = path;
        else if (error_count++ < MAX_ERRORS_SHOWN && !strstr(text_get_string(&errors), error))
            text_add(&errors, ". For %s: %s", graph->path, error);
    }
    return error_count < directory->graphs.count ||
           fail(directory->context, "no graph can use %s %s%s", sample_flag_names[flag], path,
                text_get_string(&errors));
}

static bool assign_samples(ModelDirectory *directory, SampleFlag flag, const char *path) {
    if (!path) return true;
    if (directory->graphs.count == 1)
        *get_samples_field(directory->graphs.items, flag) = path;
    else if (!assign_own_samples(directory, flag, path) &&
             !assign_shared_samples(directory, flag, path))
        return false;
    EACH_REF (graph, directory->graphs)
        if (!*get_samples_field(graph, flag))
            warn_user(directory->context,
                      "%s: %s %s has no samples for this graph; pass a directory with a "
                      "subdirectory for each graph, here %s",
                      graph->path, sample_flag_names[flag], path, graph->name);
    return true;
}

// Output paths ------------------------------------------------------------------------------------

// One dtype names all graphs, so that one `dtype` argument loads the model.
static bool choose_dtype(ModelDirectory *directory) {
    if (directory->command->id == COMMAND_TRANSFORM) {
        directory->dtype = "fp32";
        return true;
    }
    const GraphFile *graph = directory->graphs.items;
    Driver *driver = create_graph_driver(directory, graph);
    PreparedGraph prepared = prepare_graph(driver);
    Engine *engine = prepared.model ? engine_new(prepared.rules, prepared.model,
                                                 driver->command_line.job.configuration)
                                    : nullptr;
    Datum dtype = engine ? get_option(engine, OPTION_TRANSFORMERS_JS_DTYPE) : NONE;
    directory->dtype =
        format(directory->context->arena, "%s", dtype.kind == DATUM_STRING ? dtype.string : "q8");
    return finish_child_driver(directory, graph, driver);
}

bool plan_graphs(ModelDirectory *directory) {
    const CommandLine *command_line = &directory->driver->command_line;
    if (!assign_samples(directory, SAMPLE_FLAG_CALIB, command_line->calib) ||
        !assign_samples(directory, SAMPLE_FLAG_EVAL, command_line->eval) ||
        (directory->layout == LAYOUT_TRANSFORMERS_JS && !choose_dtype(directory)))
        return false;
    EACH_REF (graph, directory->graphs)
        graph->output_path = get_graph_output_path(directory, graph);
    return true;
}
